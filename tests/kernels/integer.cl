// Integer arithmetic at every width. Each operation fills one row of the output.

#define ROW(value) out[row++ * get_global_size(0) + i] = (value)

// The 64-bit `mad_sat` adds nothing, since Intel's compiler misses an overflow of that sum.
#define ARITHMETIC(T, U)                                                           \
    kernel void arithmetic_##T(global const T *in, global T *out) {                \
        uint i = get_global_id(0), n = get_global_size(0), row = 0;                \
        T a = in[i], b = in[n + i], c = in[2 * n + i];                             \
        T divisor = b == 0 || b == (T)-1 ? 7 : b;                                  \
        ROW((U)a + (U)b - (U)c);                                                   \
        ROW((ulong)a * (ulong)b);                                                  \
        ROW(a / divisor);                                                          \
        ROW(a % divisor);                                                          \
        ROW(a / 10 + b % 7);                                                       \
        ROW(mul_hi(a, b));                                                         \
        ROW((a & b) | (~a & c));                                                   \
        ROW((U)a << (b & (8 * sizeof(T) - 1)));                                    \
        ROW(a >> (b & (8 * sizeof(T) - 1)));                                       \
        ROW(rotate(a, b));                                                         \
        ROW(clz(a));                                                               \
        ROW(ctz(a));                                                               \
        ROW(popcount(a));                                                          \
        ROW(add_sat(a, b));                                                        \
        ROW(sub_sat(a, b));                                                        \
        ROW(mad_sat(a, b, (T)(sizeof(T) == 8 ? 0 : c)));                           \
        ROW(hadd(a, b) ^ rhadd(b, c));                                             \
        ROW(abs(a));                                                               \
        ROW(abs_diff(a, b));                                                       \
        ROW(clamp(a, min(b, c), max(b, c)));                                       \
        ROW((a < b) | (a >= c) << 1 | (b == c) << 2);                              \
    }

// case: arithmetic_char groups=1 size=40 in:i8[3*40] out:i8[21*40]
ARITHMETIC(char, uchar)
// case: arithmetic_uchar groups=1 size=40 in:u8[3*40] out:u8[21*40]
ARITHMETIC(uchar, uchar)
// case: arithmetic_short groups=1 size=40 in:i16[3*40] out:i16[21*40]
ARITHMETIC(short, ushort)
// case: arithmetic_ushort groups=1 size=40 in:u16[3*40] out:u16[21*40]
ARITHMETIC(ushort, ushort)
// case: arithmetic_int groups=1 size=40 in:i32[3*40] out:i32[21*40]
ARITHMETIC(int, uint)
// case: arithmetic_uint groups=1 size=40 in:u32[3*40] out:u32[21*40]
ARITHMETIC(uint, uint)
// case: arithmetic_long groups=1 size=40 in:i64[3*40] out:i64[21*40]
ARITHMETIC(long, ulong)
// case: arithmetic_ulong groups=1 size=40 in:u64[3*40] out:u64[21*40]
ARITHMETIC(ulong, ulong)

// case: bit_fields groups=1 size=40 in:u32[2*40] out:u32[6*40]
kernel void bit_fields(global const uint *in, global uint *out) {
    uint i = get_global_id(0), row = 0;
    uint a = in[i], b = in[get_global_size(0) + i];
    ROW(a >> 5 & 0x7ff);
    ROW((int)(a << 9) >> 20);
    ROW((a & ~0xff0u) | (b << 4 & 0xff0));
    ROW(mad24(a & 0xffffff, b & 0xff, a));
    ROW(upsample((ushort)a, (ushort)b));
    ROW(as_uint(as_uchar4(a).wzyx));
}
