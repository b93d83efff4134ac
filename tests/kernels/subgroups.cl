// Sub-group operations at each width. Each operation fills one row of the output.

#define ROW(value) out[row++ * get_global_size(0) + i] = (value)

#ifdef REFERENCE
#define WIDTH(width)
static void operations(global const int *in, global int *out, uint width) {
    uint i = get_global_id(0), row = 0, lane = i % width, odd = 0;
    global const int *lanes = in + i - lane;
    int a = in[i], sum = 0, least = a, most = a, before = 0, most_so_far = a;
    for (uint other = 0; other < width; other++) {
        sum += lanes[other];
        least = min(least, lanes[other]);
        most = max(most, lanes[other]);
        odd |= (uint)(lanes[other] & 1) << other;
        before += other < lane ? lanes[other] : 0;
        most_so_far = other < lane ? max(most_so_far, lanes[other]) : most_so_far;
    }
    ROW(lane | get_local_id(0) / width << 8 | get_local_size(0) / width << 16 | width << 24);
    ROW(sum);
    ROW(least);
    ROW(most);
    ROW(sum * 4);
    ROW(before + a);
    ROW(before);
    ROW(most_so_far);
    ROW(lanes[5]);
    ROW((most > 950) + 2 * (least > -950));
    ROW(lanes[a & (width - 1)]);
    ROW(lanes[lane ^ 3]);
    ROW(odd);
}
#else
#define WIDTH(width) __attribute__((intel_reqd_sub_group_size(width)))
static void operations(global const int *in, global int *out, uint width) {
    uint i = get_global_id(0), row = 0;
    int a = in[i];
    ROW(get_sub_group_local_id() | get_sub_group_id() << 8 | get_num_sub_groups() << 16 | get_sub_group_size() << 24);
    ROW(sub_group_reduce_add(a));
    ROW(sub_group_reduce_min(a));
    ROW(sub_group_reduce_max((float)a));
    ROW(sub_group_reduce_add(a * (1L << 30)) >> 28);
    ROW(sub_group_scan_inclusive_add(a));
    ROW(sub_group_scan_exclusive_add(a));
    ROW(sub_group_scan_inclusive_max(a));
    ROW(sub_group_broadcast(a, 5));
    ROW(!!sub_group_any(a > 950) + 2 * !!sub_group_all(a > -950));
    ROW(sub_group_shuffle(a, a & (width - 1)));
    ROW(sub_group_shuffle_xor(a, 3));
    ROW(sub_group_ballot(a & 1).x);
}
#endif

// case: lanes16 groups=2 size=32 in:i32[64]=-1000..1000 out:i32[13*64]
WIDTH(16) kernel void lanes16(global const int *in, global int *out) {
    operations(in, out, 16);
}

// case: lanes32 groups=1 size=64 in:i32[64]=-1000..1000 out:i32[13*64]
WIDTH(32) kernel void lanes32(global const int *in, global int *out) {
    operations(in, out, 32);
}
