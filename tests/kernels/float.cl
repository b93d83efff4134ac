// Single precision. Each operation fills one row of the output.
#pragma OPENCL FP_CONTRACT OFF

#define ROW(value) out[row++ * get_global_size(0) + i] = (value)
#define OPERANDS                                                \
    uint i = get_global_id(0), n = get_global_size(0), row = 0; \
    float a = in[i], b = in[n + i], c = in[2 * n + i]

// case: exact groups=1 size=48 in:f32[3*48] out:f32[17*48]
kernel void exact(global const float *in, global float *out) {
    OPERANDS;
    ROW(a + b);
    ROW(a - c);
    ROW(a * b);
    ROW(fma(a, b, c));
    ROW(-fabs(a));
    ROW(copysign(a, isnan(b) ? 1 : b));
    ROW(fmin(a, 2.5f));
    ROW(fmax(a, -2.5f));
    ROW(floor(a));
    ROW(ceil(a));
    ROW(trunc(a));
    ROW(rint(a));
    ROW(round(a));
    ROW(ldexp(a, (int)i - 24));
    ROW(nextafter(a, b));
    ROW(fdim(a, b));
    ROW(a < b ? c : b);
}

// case: classify groups=1 size=48 in:f32[3*48] out:u32[2*48]
kernel void classify(global const float *in, global uint *out) {
    OPERANDS;
    ROW(isnan(a) | isinf(a) << 1 | isnormal(a) << 2 | isfinite(a) << 3 | signbit(a) << 4);
    ROW((a < b) | (a <= c) << 1 | (a != b) << 2 | (b == c) << 3 | isunordered(a, b) << 4 | !(a > c) << 5);
}

// case: divide groups=1 size=48 in:f32[3*48] out:f32[4*48]~3
kernel void divide(global const float *in, global float *out) {
    OPERANDS;
    ROW(a / b);
    ROW(1 / c);
    ROW(sqrt(a));
    ROW(rsqrt(fabs(b)));
}

// case: convert groups=1 size=48 in:f32[3*48] out:i64[10*48]
kernel void convert(global const float *in, global long *out) {
    OPERANDS;
    ROW(convert_int_sat(a));
    ROW(convert_int_sat_rte(a));
    ROW(convert_int_sat_rtp(b));
    ROW(convert_int_sat_rtn(b));
    ROW(convert_uint_sat(c));
    ROW(convert_uchar_sat_rte(a));
    ROW(convert_short_sat(b));
    ROW(convert_long_sat(c));
    ROW(convert_ulong_sat(a));
    ROW((int)clamp(isnan(b) ? 0 : b, -1e6f, 1e6f));
}

// case: from_integer groups=1 size=48 in:i64[48] out:f32[9*48]
kernel void from_integer(global const long *in, global float *out) {
    uint i = get_global_id(0), row = 0;
    long a = in[i];
    ROW((char)a);
    ROW((ushort)a);
    ROW((int)a);
    ROW((uint)a);
    ROW(a);
    ROW((ulong)a);
    ROW(convert_float_rtz((int)a));
    ROW(convert_float_rtp((uint)a));
    ROW(convert_float_rtn(a));
}

// case: half_storage groups=1 size=48 in:f32[48] in:f16[48] out:f16[4*48] out:f32[48]
kernel void half_storage(global const float *wide, global const half *narrow, global half *narrowed,
                         global float *widened) {
    uint i = get_global_id(0), n = get_global_size(0);
    vstore_half(wide[i], i, narrowed);
    vstore_half_rtz(wide[i], n + i, narrowed);
    vstore_half_rtp(wide[i], 2 * n + i, narrowed);
    vstore_half_rtn(wide[i], 3 * n + i, narrowed);
    widened[i] = vload_half(i, narrow);
}
