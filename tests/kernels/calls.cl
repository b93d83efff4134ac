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
#ifdef REFERENCE
uint paths(uint depth, uint seed) {
    uint table[7][7];
    for (uint d = 0; d < 7; d++)
        for (uint step = 0; step + d < 7; step++)
            table[d][step] = d < 2 ? seed + step + d : table[d - 1][step] * 3 ^ table[d - 2][step + 1];
    return table[depth][0];
}
#else
__attribute__((noinline)) uint paths(uint depth, uint seed) {
    if (depth < 2)
        return seed + depth;
    return paths(depth - 1, seed) * 3 ^ paths(depth - 2, seed + 1);
}
#endif

// case: recursion groups=2 size=24 in:u32[48]=0..7 out:u32[48]
kernel void recursion(global const uint *in, global uint *out) {
    out[get_global_id(0)] = paths(in[get_global_id(0)], get_global_id(0));
}
