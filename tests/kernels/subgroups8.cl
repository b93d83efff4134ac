// Sub-groups of eight, which only DG2 has.
// devices: dg2

// case: lanes8 groups=2 size=24 in:i32[48]=-1000..1000 out:i32[48*4]
#ifdef REFERENCE
kernel void lanes8(global const int *in, global int4 *out) {
    uint i = get_global_id(0), first = i & ~7;
    int sum = 0, before = 0;
    for (uint other = first; other < first + 8; other++) {
        sum += in[other];
        before += other < i ? in[other] : 0;
    }
    out[i] = (int4)(i - first, sum, before, in[first + (in[i] & 7)]);
}
#else
__attribute__((intel_reqd_sub_group_size(8))) kernel void lanes8(global const int *in, global int4 *out) {
    int a = in[get_global_id(0)];
    out[get_global_id(0)] = (int4)(get_sub_group_local_id(), sub_group_reduce_add(a), sub_group_scan_exclusive_add(a),
                                   sub_group_shuffle(a, a & 7));
}
#endif
