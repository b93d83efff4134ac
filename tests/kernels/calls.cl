// Functions that stay functions: subroutines, and calls with a stack frame.

__attribute__((noinline)) uint greatest_divisor(uint a, uint b) {
    while (b != 0) {
        uint rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

__attribute__((noinline)) void accumulate(uint *sums, uint a, uint b) {
    if (a % 5 == 0)
        return;
    sums[a % 4] += greatest_divisor(a, b);
}

// case: subroutines groups=2 size=24 in:u32[49]=1..5000 out:u32[48]
kernel void subroutines(global const uint *in, global uint *out) {
    uint i = get_global_id(0), sums[4] = {0};
    for (uint round = 0; round <= i % 4; round++)
        accumulate(sums, in[i] + round, in[i + 1]);
    out[i] = sums[0] + 3 * sums[1] + 5 * sums[2] + 7 * sums[3] + (i & 1 ? greatest_divisor(in[i], 360) : 0);
}

// Recursion is an extension of Intel's compiler, and forces a stack.
__attribute__((noinline)) uint paths(uint depth, uint seed) {
    if (depth < 2)
        return seed + depth;
    return paths(depth - 1, seed) * 3 ^ paths(depth - 2, seed + 1);
}

// case: recursion groups=2 size=24 in:u32[48]=0..7 out:u32[48]
kernel void recursion(global const uint *in, global uint *out) {
    uint i = get_global_id(0);
#ifdef POCL_DEVICE_ADDRESS_BITS
    uint table[7][7];
    for (uint depth = 0; depth < 7; depth++)
        for (uint step = 0; step + depth < 7; step++)
            table[depth][step] = depth < 2 ? i + step + depth : table[depth - 1][step] * 3 ^ table[depth - 2][step + 1];
    out[i] = table[in[i]][0];
#else
    out[i] = paths(in[i], i);
#endif
}
