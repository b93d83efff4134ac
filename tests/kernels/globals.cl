// Constants and program-scope variables, with pointers among them that need relocations.

constant uint primes[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71};
constant char first[] = "tile", second[] = "wright";
constant char *constant words[] = {first, second, second + 2};

// case: constants groups=1 size=40 in:u32[8] out:u32[40]
kernel void constants(constant uint *weights, global uint *out) {
    uint i = get_global_id(0);
    out[i] = primes[i % 20] * weights[i % 8] + words[i % 3][i % 4];
}

#ifndef REFERENCE
global uint initialised[4] = {10, 20, 30, 40};
global uint zeroed[64];
#endif

// case: variables groups=1 size=40 out:u32[40]
kernel void variables(global uint *out) {
    uint i = get_global_id(0);
#ifdef REFERENCE
    uint other = (i + 30) % 64;
    out[i] = other < 40 ? 10 + other % 4 * 10 + other : 0;
#else
    zeroed[i] += initialised[i % 4] + i;
    barrier(CLK_GLOBAL_MEM_FENCE);
    out[i] = zeroed[(i + 30) % 64];
#endif
}

__attribute__((noinline)) void bump(uint *anywhere, uint amount) {
    *anywhere += amount;
}

// case: generic_pointers groups=1 size=24 inout:u32[24] out:u32[24]
kernel void generic_pointers(global uint *data, global uint *out) {
    local uint shared[24];
    uint i = get_global_id(0), own = 5;
    shared[i] = 7;
    bump(i % 3 == 0 ? (uint *)&own : i % 3 == 1 ? (uint *)&shared[i] : (uint *)&data[i], i);
    out[i] = own * 1000 + shared[i];
}
