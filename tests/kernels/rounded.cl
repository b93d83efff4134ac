// Correctly rounded division and square root, which use the macro instructions.
// options: -cl-fp32-correctly-rounded-divide-sqrt

// case: divide groups=4 size=64 in:f32[512] out:f32[512]
kernel void divide(global const float *in, global float *out) {
    uint i = get_global_id(0), n = get_global_size(0);
    out[i] = in[i] / in[n + i];
    out[n + i] = sqrt(in[i]);
}
