// The kernels of ze-tour.c.

kernel void add_group_count(global uint *data) {
    data[get_global_id(0)] += get_num_groups(0);
}

// Each work-item ends with what its counterpart in the next group wrote before the root barrier.
kernel void pass_along(global uint *data) {
    size_t count = get_global_size(0), id = get_global_id(0);
    data[count + id] = id;
    global_barrier();
    data[id] = data[count + (id + get_local_size(0)) % count];
}
