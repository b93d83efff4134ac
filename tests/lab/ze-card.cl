// The kernels of ze-card.c.
//
// devices: bmg dg2 pvc

// Keeps an engine busy until the host says otherwise.
kernel void hold(global volatile uint *open) {
    while (!*open) {
    }
}

// Advances a counter, but only in its turn. So launches that ran out of order leave it short.
kernel void take_turn(global uint *counters, uint counter, uint turn) {
    if (get_global_id(0) == 0 && counters[counter] == turn)
        counters[counter] = turn + 1;
}

// The same for the waves of a reservation set, each of `groups` work-groups.
kernel void take_turns_in_waves(global uint *counters, uint groups, local uint *room) {
    uint wave = get_group_id(0) / groups;
    room[get_local_id(0)] = wave;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_global_id(0) == wave * groups * get_local_size(0) && counters[0] == room[1])
        counters[0] = wave + 1;
}
