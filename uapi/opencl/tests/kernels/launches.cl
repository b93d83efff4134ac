// Kernels for the tests of arguments and ranges.

// What one work-item knows of itself: eight queries along each axis, the dimensions, and how often
// it ran.
#define REPORT(out)                                                    \
    global ulong *mine = out + 26 * get_global_linear_id();            \
    for (int axis = 0; axis < 3; axis++) {                             \
        mine[8 * axis] = get_global_id(axis);                          \
        mine[8 * axis + 1] = get_local_id(axis);                       \
        mine[8 * axis + 2] = get_group_id(axis);                       \
        mine[8 * axis + 3] = get_global_size(axis);                    \
        mine[8 * axis + 4] = get_local_size(axis);                     \
        mine[8 * axis + 5] = get_enqueued_local_size(axis);            \
        mine[8 * axis + 6] = get_num_groups(axis);                     \
        mine[8 * axis + 7] = get_global_offset(axis);                  \
    }                                                                  \
    mine[24] = get_work_dim();                                         \
    mine[25]++

kernel void locate(global ulong *out) { REPORT(out); }

__attribute__((reqd_work_group_size(4, 2, 1))) __attribute__((intel_reqd_sub_group_size(16)))
kernel void locate_required(global ulong *out) { REPORT(out); }

// Recursion forces a real call, which reads the implicit arguments.
__attribute__((noinline)) uint report(global ulong *out, uint depth) {
    if (depth > 0)
        return report(out, depth - 1) * 3 ^ report(out, depth / 2 - 1);
    REPORT(out);
    return 0;
}

kernel void locate_by_call(global ulong *out, uint zero) {
    if (report(out, zero))
        out[0] = 0;
}

// Reverses each group's part of `in`, and adds `table[0] * factor` to it, or -1 if there is no table.
kernel void reverse(global int *restrict out, global const volatile int *in, constant int *table,
                    int factor, local int *passed) {
    passed[get_local_id(0)] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = passed[get_local_size(0) - 1 - get_local_id(0)] + (table ? table[0] * factor : -1);
}

kernel void count(global int *counts) { counts[get_global_id(0)]++; }

kernel void follow(global int *global *pointer) { **pointer += 5; }
