// A prefix sum over the whole grid in one launch: all work-items meet after each step.
kernel void prefix_sum(global uint *values, global uint *spare) {
    uint i = get_global_id(0);
    for (uint distance = 1; distance < get_global_size(0); distance *= 2) {
        spare[i] = values[i] + (i >= distance ? values[i - distance] : 0);
        global_barrier();
        values[i] = spare[i];
        global_barrier();
    }
}
