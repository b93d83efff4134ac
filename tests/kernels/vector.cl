// Vector types, and loads and stores of every width and alignment.

// case: bytes groups=1 size=24 in:u8[24*16] out:u8[24*16]
kernel void bytes(global const uchar16 *in, global uchar16 *out) {
    uint i = get_global_id(0);
    uchar16 a = in[i], b = in[23 - i];
    out[i] = add_sat(a.sfedcba9876543210, b >> (uchar)1) ^ select(a, b, a > b);
}

// case: unaligned groups=1 size=24 in:u8[200] in:i16[200] in:i32[200] out:u8[24*3] out:i16[24*8] out:i32[24*3]
kernel void unaligned(global const uchar *a, global const short *b, global const int *c, global uchar *x,
                      global short *y, global int *z) {
    uint i = get_global_id(0);
    vstore3(vload3(i, a + 1).zxy, i, x);
    vstore8(vload8(0, b + 3 * i + 1), i, y);
    vstore3(vload4(0, c + i).wyx, i, z);
}

// case: shuffles groups=1 size=24 in:u32[24*8] out:u32[24*8]
kernel void shuffles(global const uint8 *in, global uint8 *out) {
    uint i = get_global_id(0);
    uint8 a = in[i], b = in[23 - i];
    out[i] = shuffle2(a, b, b >> 3) + (uint8)(a.odd, b.even) + any(as_int8(a & b)) + 2 * all(as_int2(a.s01));
}

// case: geometry groups=1 size=24 in:f32[24*4]=-2..2 out:f32[24*8]~8,1e-5
kernel void geometry(global const float4 *in, global float8 *out) {
    uint i = get_global_id(0);
    float4 a = in[i], b = in[23 - i];
    out[i] = (float8)(cross(a.xyz, normalize(b.xyz)), dot(a, b), length(a), distance(a.xy, b.zw),
                      mix(a.x, b.x, 0.25f), smoothstep(-1.0f, 1.0f, a.w));
}

// case: widths groups=1 size=24 in:i64[24*4] out:i8[24*4] out:u16[24*4] out:i64[24*4]
kernel void widths(global const long4 *in, global char4 *x, global ushort4 *y, global long4 *z) {
    uint i = get_global_id(0);
    long4 a = in[i];
    x[i] = convert_char4_sat(a);
    y[i] = convert_ushort4(a >> 7);
    z[i] = convert_long4(convert_int4_sat(a)) * convert_long4(convert_short4(a.yzwx));
}
