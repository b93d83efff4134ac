// Half-precision arithmetic. Each operation fills one row of the output.
#ifdef REFERENCE
#define half _Float16
typedef _Float16 half4 __attribute__((ext_vector_type(4)));
#else
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#pragma OPENCL FP_CONTRACT OFF

#define ROW(value) out[row++ * get_global_size(0) + i] = (value)

// case: exact groups=1 size=48 in:f16[2*48] out:f16[7*48]
kernel void exact(global const half *in, global half *out) {
    uint i = get_global_id(0), row = 0;
    half a = in[i], b = in[get_global_size(0) + i];
    ROW(a + b);
    ROW(a * b);
    ROW(-a);
    ROW(a - (half)1.5f);
    ROW(a < b ? a : b);
    ROW((half)(int)(i * 977 - 9000));
    ROW((half)((float)a * 0.3f));
}

// case: approximate groups=1 size=48 in:f16[2*48]=0.25..8 out:f16[3*48]~2
kernel void approximate(global const half *in, global half *out) {
    uint i = get_global_id(0), row = 0;
    half a = in[i], b = in[get_global_size(0) + i];
    ROW(a / b);
    ROW(a * b + a);
    ROW((half)(short)(a * 16));
}

// case: packed groups=1 size=24 in:f16[96]=-4..4 out:f16[96]
kernel void packed(global const half4 *in, global half4 *out) {
    uint i = get_global_id(0);
    out[i] = in[i].wzyx * in[23 - i];
}
