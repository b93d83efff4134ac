// Single-precision built-in functions. The tolerance is OpenCL's bound plus PoCL's own error.

#define ROW(value) out[row++ * get_global_size(0) + i] = (value)
#define OPERANDS                                                \
    uint i = get_global_id(0), n = get_global_size(0), row = 0; \
    float a = in[i], b = in[n + i]

// case: exponential groups=1 size=40 in:f32[2*40]=-20..20 out:f32[9*40]~5
// case: exponential groups=1 size=40 in:f32[2*40] out:f32[9*40]~5
kernel void exponential(global const float *in, global float *out) {
    OPERANDS;
    ROW(exp(a));
    ROW(exp2(b));
    ROW(expm1(a));
    ROW(log(a));
    ROW(log2(fabs(b)));
    ROW(log10(fabs(a)));
    ROW(log1p(b));
    ROW(cbrt(a));
    ROW(hypot(a, b));
}

// case: trigonometric groups=1 size=40 in:f32[2*40]=-7..7 out:f32[7*40]~7
// case: trigonometric groups=1 size=40 in:f32[2*40] out:f32[7*40]~7
kernel void trigonometric(global const float *in, global float *out) {
    OPERANDS;
    ROW(sin(a));
    ROW(cos(b));
    ROW(tan(a));
    ROW(asin(a * 0.125f));
    ROW(atan2(a, b));
    ROW(tanh(a));
    ROW(sinpi(b));
}

// case: special groups=1 size=40 in:f32[2*40]=-6..6 out:f32[7*40]~18
kernel void special(global const float *in, global float *out) {
    OPERANDS;
    int exponent;
    ROW(pow(fabs(a), b));
    ROW(pown(a, (int)b));
    ROW(erf(a));
    ROW(fmod(a * 64, b));
    ROW(remainder(a, b));
    ROW(frexp(a, &exponent));
    ROW(exponent);
}

// case: native groups=1 size=40 in:f32[2*40]=0.1..3 out:f32[7*40]~0,1e-3
kernel void native(global const float *in, global float *out) {
    OPERANDS;
    ROW(native_sin(a));
    ROW(native_cos(a));
    ROW(native_exp(a));
    ROW(native_log2(a));
    ROW(native_sqrt(a));
    ROW(native_divide(a, b));
    ROW(native_powr(a, b));
}
