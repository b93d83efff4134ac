// Kernels for the tests of reservation sets.
//
// devices: bmg pvc
// options: -I../../../../uapi/runtime/include

#include "tilewright_pipe.h"

static uint group_number(void) {
    return (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) +
           get_group_id(0);
}

// Packet `i` is the group's number times 1000, plus `first + i`.
kernel void produce(rs_pipe out, uint first, uint count) {
    if (get_local_linear_id() == 0)
        for (uint i = 0; i < count; i++) {
            uint packet = group_number() * 1000 + first + i;
            write_rs_pipe(out, &packet);
        }
}

kernel void consume(rs_pipe in, global uint *packets, uint count) {
    if (get_local_linear_id() == 0)
        for (uint i = 0; i < count; i++)
            read_rs_pipe(in, packets + group_number() * count + i);
}

// Passes packets of any size on, through local memory.
kernel void relay(rs_pipe in, rs_pipe out, uint count, local uchar *packet) {
    for (uint i = 0; i < count; i++) {
        work_group_read_rs_pipe(in, packet);
        work_group_write_rs_pipe(out, packet);
    }
}

// Fills its part of `data`, says so through the pipe, and waits to hear that it was read.
kernel void publish(rs_pipe ready, rs_pipe done, global uint *data) {
    uchar token = 1;
    data[get_global_id(0)] = get_global_id(0) * 3;
    work_group_barrier(CLK_GLOBAL_MEM_FENCE, memory_scope_device);
    if (get_local_id(0) == 0) {
        write_rs_pipe(ready, &token);
        read_rs_pipe(done, &token);
    }
    work_group_barrier(CLK_GLOBAL_MEM_FENCE, memory_scope_device);
    data[get_global_id(0)] = 0;
}

kernel void subscribe(rs_pipe ready, rs_pipe done, global const uint *data, global uint *copy) {
    uchar token;
    if (get_local_id(0) == 0)
        read_rs_pipe(ready, &token);
    work_group_barrier(CLK_GLOBAL_MEM_FENCE, memory_scope_device);
    copy[get_global_id(0)] = data[get_global_id(0)];
    work_group_barrier(CLK_GLOBAL_MEM_FENCE, memory_scope_device);
    if (get_local_id(0) == 0)
        write_rs_pipe(done, &token);
}
