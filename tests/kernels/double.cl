// Double precision, which DG2 does not have. Each operation fills one row of the output.
// devices: bmg pvc
#pragma OPENCL FP_CONTRACT OFF

#define ROW(value) out[row++ * get_global_size(0) + i] = (value)
#define OPERANDS                                                \
    uint i = get_global_id(0), n = get_global_size(0), row = 0; \
    double a = in[i], b = in[n + i]

// case: exact groups=1 size=40 in:f64[2*40] out:f64[13*40] f64:0.1
kernel void exact(global const double *in, global double *out, double c) {
    OPERANDS;
    ROW(a + b);
    ROW(a * b);
    ROW(fma(a, b, c));
    ROW(a / b);
    ROW(1 / b);
    ROW(sqrt(a));
    ROW(floor(a));
    ROW(rint(b));
    ROW(fmax(a, c));
    ROW(a < b ? -a : 1e300);
    ROW((float)a);
    ROW(convert_float_rtz(b));
    ROW(ldexp(a, (int)i * 9 - 180));
}

// case: convert groups=1 size=40 in:f64[2*40] in:i64[40] out:i64[7*40]
kernel void convert(global const double *in, global const long *integers, global long *out) {
    OPERANDS;
    ROW(convert_int_sat(a));
    ROW(convert_uint_sat_rte(b));
    ROW(convert_long_sat(a));
    ROW(convert_ulong_sat_rtp(b));
    ROW(as_long((double)integers[i]));
    ROW(as_long((double)(ulong)integers[i]));
    ROW(as_long((double)(int)integers[i]));
}

// case: functions groups=1 size=24 in:f64[2*24]=-9..9 out:f64[6*24]~17
kernel void functions(global const double *in, global double *out) {
    OPERANDS;
    ROW(exp(a));
    ROW(log(fabs(a)));
    ROW(sin(b));
    ROW(atan(a));
    ROW(rsqrt(fabs(b)));
    ROW(pow(fabs(a), b));
}
