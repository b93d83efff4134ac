// Work-group functions, and Intel's sub-group block accesses and shuffles.

// case: collectives groups=2 size=70 in:i32[140]=-999..999 out:i32[140*4]
kernel void collectives(global const int *in, global int4 *out) {
    uint i = get_global_id(0), id = get_local_id(0);
#ifdef REFERENCE
    int sum = 0, before = 0, most = INT_MIN;
    for (uint other = 0; other < get_local_size(0); other++) {
        int value = in[i - id + other];
        sum += value;
        before += other < id ? value : 0;
        most = max(most, value);
    }
    out[i] = (int4)(sum, before, in[i - id + 41], most > 990);
#else
    out[i] = (int4)(work_group_reduce_add(in[i]), work_group_scan_exclusive_add(in[i]), work_group_broadcast(in[i], 41),
                    !!work_group_any(in[i] > 990));
#endif
}

// case: blocks groups=2 size=32 in:u32[256] out:u32[128] out:u16[64]
#ifdef REFERENCE
kernel void blocks(global const uint *in, global uint *out, global ushort *narrow) {
    uint lane = get_global_id(0) % 16, base = get_global_id(0) - lane;
    global const uint *rows = in + base * 4;
    out[base * 2 + lane] = rows[lane] + rows[48 + lane];
    out[base * 2 + 16 + lane] = rows[16 + lane + 3];
    narrow[base + lane] = rows[16 + lane - 2];
}
#else
__attribute__((intel_reqd_sub_group_size(16)))
kernel void blocks(global const uint *in, global uint *out, global ushort *narrow) {
    uint base = get_global_id(0) - get_sub_group_local_id();
    uint4 rows = intel_sub_group_block_read4(in + base * 4);
    intel_sub_group_block_write2(out + base * 2, (uint2)(rows.x + rows.w, intel_sub_group_shuffle_down(rows.y, rows.z, 3)));
    intel_sub_group_block_write_us(narrow + base, intel_sub_group_shuffle_up(rows.x, rows.y, 2));
}
#endif

// case: partial groups=2 size=21 in:f32[42]=1..9 out:f32[42*2]~8
#ifdef REFERENCE
kernel void partial(global const float *in, global float2 *out) {
    uint i = get_global_id(0), id = get_local_id(0), first = i - id % 16;
    float sum = 0, large = 0;
    for (uint other = first; other < first + (id < 16 ? 16 : 5); other++) {
        sum += in[other];
        large = in[other] > 4 && in[other] < 7 ? max(large, in[other]) : large;
    }
    out[i] = (float2)(sum, in[i] > 4 && in[i] < 7 ? large : 0);
}
#else
__attribute__((intel_reqd_sub_group_size(16))) kernel void partial(global const float *in, global float2 *out) {
    float a = in[get_global_id(0)], sum = sub_group_reduce_add(a), large = 0;
    if (a > 4 && a < 7)
        large = sub_group_non_uniform_reduce_max(a);
    out[get_global_id(0)] = (float2)(sum, large);
}
#endif
