// Kernels for the tests of root groups.

// Each work-item writes its number, meets the others if told to, and reads its mirror's number.
static void exchange_with_mirror(global uint *numbers, global uint *seen, uint meet) {
    uint i = get_global_linear_id();
    uint items = get_global_size(0) * get_global_size(1) * get_global_size(2);
    numbers[i] = i + 1;
    if (meet) {
        global_barrier();
        seen[i] = numbers[items - 1 - i];
    }
}

kernel void exchange(global uint *numbers, global uint *seen, uint meet) {
    exchange_with_mirror(numbers, seen, meet);
}

kernel void exchange_with_local(global uint *numbers, global uint *seen, uint meet,
                                local uint *scratch) {
    scratch[get_local_id(0)] = meet;
    barrier(CLK_LOCAL_MEM_FENCE);
    exchange_with_mirror(numbers, seen, scratch[0]);
}

kernel void no_barrier(global uint *out) {
    out[get_global_id(0)] = 7;
}
