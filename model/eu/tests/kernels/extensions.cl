// Intel's extensions that have instructions of their own.

// devices: bmg pvc

#ifdef REFERENCE
#define SIMD16
#else
#define SIMD16 __attribute__((intel_reqd_sub_group_size(16)))
#endif

// An 8 x 32 matrix of bytes times a 32 x 16 one. Each work-item holds columns of all three.
// case: matrix_bytes groups=1 size=16 in:i8[256] in:u8[512] inout:i32[128]=-99999..99999
SIMD16 kernel void matrix_bytes(global const char *a, global const uchar *b, global int *c) {
    uint i = get_global_id(0);
#ifdef REFERENCE
    for (uint row = 0; row < 8; row++)
        for (uint k = 0; k < 32; k++)
            c[8 * i + row] += a[k / 2 * 16 + row * 2 + k % 2] * b[32 * i + k];
#else
    short8 left = ((global const short8 *)a)[i];
    uint8 right = ((global const uint8 *)b)[i];
    vstore8(intel_sub_group_i8_u8_matrix_mad_k32(left, right, vload8(i, c)), i, c);
#endif
}

// The same in bfloat16, on small whole numbers so that the order of the sums does not matter.
// case: matrix_bfloat groups=1 size=16 in:i32[128]=-99..99 in:i32[256]=-99..99 out:f32[128]
SIMD16 kernel void matrix_bfloat(global const int *a, global const int *b, global float *c) {
    uint i = get_global_id(0);
#ifdef REFERENCE
    for (uint row = 0; row < 8; row++)
        for (uint k = 0; k < 16; k++)
            c[8 * i + row] += a[8 * k + row] * b[16 * i + k];
#else
    ushort8 left = intel_convert_bfloat168_as_ushort8(convert_float8(vload8(i, a)));
    ushort16 right = intel_convert_bfloat1616_as_ushort16(convert_float16(vload16(i, b)));
    float8 product = intel_sub_group_bf16_bf16_matrix_mad_k16(as_short8(left), as_int8(right), (float8)0);
    vstore8(product, i, c);
#endif
}

// case: bfloat groups=1 size=64 in:f32[64]=-1000..1000 out:u16[64]
kernel void bfloat(global const float *in, global ushort *out) {
    uint i = get_global_id(0);
#ifdef REFERENCE
    uint bits = as_uint(in[i]);
    out[i] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#else
    out[i] = intel_convert_bfloat16_as_ushort(in[i]);
#endif
}

// case: dot_products groups=1 size=64 in:u32[3*64] out:u32[2*64]
kernel void dot_products(global const uint *in, global uint *out) {
    uint i = get_global_id(0), a = in[i], b = in[64 + i], c = in[128 + i];
#ifdef REFERENCE
    int4 mixed = convert_int4(as_char4(a)) * convert_int4(as_uchar4(b));
    uint4 plain = convert_uint4(as_uchar4(a)) * convert_uint4(as_uchar4(b));
    out[i] = mixed.x + mixed.y + mixed.z + mixed.w;
    out[64 + i] = add_sat(plain.x + plain.y + plain.z + plain.w, c);
#else
    out[i] = dot_4x8packed_su_int(a, b);
    out[64 + i] = dot_acc_sat_4x8packed_uu_uint(a, b, c);
#endif
}

// Operands of every magnitude, so that the steps of a division leave the normal range.
// options: -cl-fp32-correctly-rounded-divide-sqrt
// case: extreme_floats groups=4 size=128 in:u32[2*512] out:f32[2*512]
kernel void extreme_floats(global const uint *in, global float *out) {
    uint i = get_global_id(0);
    float a = as_float(in[i] * 0x9E3779B1u + i), b = as_float(in[512 + i] * 0x85EBCA6Bu);
    out[i] = a / b;
    out[512 + i] = sqrt(a);
}

// case: extreme_doubles groups=4 size=128 in:u64[2*512] out:f64[2*512]
kernel void extreme_doubles(global const ulong *in, global double *out) {
    uint i = get_global_id(0);
    double a = as_double(in[i] * 0x9E3779B97F4A7C15ul + i), b = as_double(in[512 + i] * 0xC2B2AE3D27D4EB4Ful);
    out[i] = a / b;
    out[512 + i] = sqrt(a);
}

// Results that lie a hair from halfway between two doubles, or exactly there among the denormals.
// case: hard_to_round groups=1 size=128 out:f64[3*128] out:f32[3*128]
kernel void hard_to_round(global double *doubles, global float *floats) {
    uint i = get_global_id(0);
    double near_one = as_double(as_ulong(i & 64 ? 0x1p1023 : 1.0) + (i & 63) - 32);
    doubles[i] = sqrt(near_one);
    doubles[128 + i] = as_double(as_ulong(1.0) + i % 3) / near_one;
    doubles[256 + i] = as_double(3ul * (2 * i + 1) * (i + 1)) / (6.0 * (i + 1));
    float single = as_float(as_uint(i & 64 ? 2.0f : 1.0f) + (i & 63) - 32);
    floats[i] = sqrt(single);
    floats[128 + i] = as_float(as_uint(1.0f) + i % 3) / single;
    floats[256 + i] = as_float(3 * (2 * i + 1) * (i + 1)) / (6.0f * (i + 1));
}
