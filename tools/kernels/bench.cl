// The kernels of `tilewright bench`. All take the same arguments.

// The least that a launch can do and still be counted.
kernel void tick(global const uint *in, global uint *out, uint step) {
    *out += step;
}

kernel void stream(global const uint4 *in, global uint4 *out, uint mask) {
    out[get_global_id(0)] = in[get_global_id(0)] ^ mask;
}

// 128 multiply-adds a round, in eight chains so that none waits for the one before it.
kernel void multiply_add(global const uint *in, global float *out, uint rounds) {
    float8 x = (float8)(0, 1, 2, 3, 4, 5, 6, 7) + (float)get_local_id(0);
    // 1, which the compiler cannot know. Each multiply-add then adds one to the sum.
    float one = in[0] == in[1] ? 2 : 1;
    for (uint round = 0; round < rounds; round++) {
#pragma unroll
        for (int repeat = 0; repeat < 16; repeat++)
            x = fma(x, one, one);
    }
    out[get_global_id(0)] = x.s0 + x.s1 + x.s2 + x.s3 + x.s4 + x.s5 + x.s6 + x.s7;
}
