// Sub-group operations at each width. Each operation fills one row of the output.

#define ROW(value) out[row++ * get_global_size(0) + i] = (value)

#define OPERATIONS(width)                                                                  \
    __attribute__((intel_reqd_sub_group_size(width)))                                      \
    kernel void lanes##width(global const int *in, global int *out) {                      \
        uint i = get_global_id(0), row = 0;                                                \
        int a = in[i];                                                                     \
        ROW(get_sub_group_local_id() | get_sub_group_id() << 8 | get_num_sub_groups() << 16 \
            | get_sub_group_size() << 24);                                                 \
        ROW(sub_group_reduce_add(a));                                                      \
        ROW(sub_group_reduce_min(a));                                                      \
        ROW(sub_group_reduce_max((float)a));                                               \
        ROW(sub_group_reduce_add((long)a << 20) >> 18);                                    \
        ROW(sub_group_scan_inclusive_add(a));                                              \
        ROW(sub_group_scan_exclusive_add(a));                                              \
        ROW(sub_group_scan_inclusive_max(a));                                              \
        ROW(sub_group_broadcast(a, 5));                                                    \
        ROW(!!sub_group_any(a > 950) + 2 * !!sub_group_all(a > -950));                     \
        ROW(sub_group_shuffle(a, a & (width - 1)));                                        \
        ROW(sub_group_shuffle_xor(a, 3));                                                  \
        ROW(sub_group_ballot(a & 1).x);                                                    \
    }

// case: lanes16 groups=2 size=32 in:i32[64]=-1000..1000 out:i32[13*64]
OPERATIONS(16)
// case: lanes32 groups=1 size=64 in:i32[64]=-1000..1000 out:i32[13*64]
OPERATIONS(32)
