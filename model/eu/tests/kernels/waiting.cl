// Kernels that wait. The tests choose the order in which their groups run.

// Groups take turns from the last to the first. The results are those of that order.
// case: relay groups=3 size=40 out:u32[1] out:u32[3]
kernel void relay(volatile global uint *turn, global uint *order) {
    uint mine = get_num_groups(0) - 1 - get_group_id(0);
#ifndef REFERENCE
    if (get_local_id(0) == 0)
        while (atomic_or(turn, 0) != mine) {}
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
    if (get_local_id(0) == 39) {
        uint taken = atomic_inc(turn);
#ifdef REFERENCE
        taken = mine;
#endif
        order[get_group_id(0)] = taken;
    }
}

// The first thread polls for a store by the second.
// case: neighbours groups=1 size=64 out:u32[2]
kernel void neighbours(volatile global uint *words) {
    if (get_local_id(0) == 63)
        atomic_xchg(words, 7);
#ifndef REFERENCE
    if (get_local_id(0) == 0)
        while (atomic_or(words, 0) == 0) {}
#endif
    if (get_local_id(0) == 0)
        words[1] = 1;
}

// A loop that reads the same word over and over, and yet ends.
// case: patient groups=1 size=1 inout:u32[2] u32:3000
kernel void patient(volatile global uint *words, uint count) {
    uint sum = 0;
    for (uint i = 0; i < count; i++)
        sum += words[0];
    words[1] = sum;
}

// Only the first `count` work-items come to the barrier.
// case: deserters groups=1 size=128 out:u32[128] u32:128
kernel void deserters(global uint *out, uint count) {
    if (get_local_id(0) >= count)
        return;
    out[get_local_id(0)] = 1;
    barrier(CLK_GLOBAL_MEM_FENCE);
    out[count - 1 - get_local_id(0)] += 2;
}
