// Private arrays, in registers and in memory, and register spills.

#define SORT(name, T, length)                                        \
    kernel void name(global const T *in, global T *out) {            \
        uint i = get_global_id(0);                                   \
        T sorted[length];                                            \
        for (uint n = 0; n < length; n++) {                          \
            T value = in[i + n];                                     \
            uint place = n;                                          \
            for (; place > 0 && sorted[place - 1] > value; place--)  \
                sorted[place] = sorted[place - 1];                   \
            sorted[place] = value;                                   \
        }                                                            \
        out[i] = sorted[in[i] % length];                             \
    }

// case: small_words groups=2 size=20 in:u32[48] out:u32[40]
SORT(small_words, uint, 6)
// case: small_bytes groups=2 size=20 in:u8[56] out:u8[40]
SORT(small_bytes, uchar, 12)
// case: small_longs groups=2 size=20 in:u64[48] out:u64[40]
SORT(small_longs, ulong, 4)

// case: large groups=3 size=40 in:u32[120] out:u32[120]
kernel void large(global const uint *in, global uint *out) {
    uint table[300], value = in[get_global_id(0)];
    for (uint n = 0; n < 300; n++)
        table[n] = value + n * n;
    for (uint n = 0; n < 20; n++)
        value = table[value % 300]++ ^ value >> 3;
    out[get_global_id(0)] = value;
}

// More live values than there are registers.
// case: spill groups=2 size=64 in:u32[256] out:u32[128] u32:3
__attribute__((intel_reqd_sub_group_size(32))) kernel void spill(global const uint *in, global uint *out, uint rounds) {
    uint i = get_global_id(0), state[80], sum = 0;
#pragma unroll
    for (uint n = 0; n < 80; n++)
        state[n] = in[i + n];
    for (uint round = 0; round < rounds; round++) {
#pragma unroll
        for (uint n = 0; n < 80; n++)
            state[n] += state[(n + 37) % 80] >> 1;
    }
#pragma unroll
    for (uint n = 0; n < 80; n++)
        sum = sum * 2 + (sum >> 31) ^ state[n];
    out[i] = sum;
}
