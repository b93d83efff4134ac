// Small whole programs of the kind that people write.

// case: mandelbrot groups=3,2 size=7,9 out:u16[21*18] i32:40
kernel void mandelbrot(global ushort *out, int limit) {
#pragma OPENCL FP_CONTRACT OFF
    float2 c = (float2)(get_global_id(0) * 0.125f - 2, get_global_id(1) * 0.125f - 1), z = 0;
    int n = 0;
    for (; n < limit && z.x * z.x + z.y * z.y < 4; n++)
        z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
    out[get_global_id(1) * get_global_size(0) + get_global_id(0)] = n;
}

// case: sobel groups=2,2 size=9,5 in:u8[180] out:u8[180]
kernel void sobel(global const uchar *image, global uchar *edges) {
    int x = get_global_id(0), y = get_global_id(1), w = get_global_size(0), h = get_global_size(1);
    const int weights[3][3] = {{-1, 0, 1}, {-2, 0, 2}, {-1, 0, 1}};
    int2 sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) {
            int pixel = image[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
            sum += pixel * (int2)(weights[dy + 1][dx + 1], weights[dx + 1][dy + 1]);
        }
    edges[y * w + x] = convert_uchar_sat(abs(sum.x) + abs(sum.y) >> 2);
}

// case: bitonic groups=2 size=128 inout:i32[256] local:512
kernel void bitonic(global int *data, local int *keys) {
    uint id = get_local_id(0);
    keys[id] = data[get_global_id(0)];
    for (uint size = 2; size <= get_local_size(0); size *= 2)
        for (uint stride = size / 2; stride > 0; stride /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            int mine = keys[id], other = keys[id ^ stride];
            barrier(CLK_LOCAL_MEM_FENCE);
            keys[id] = ((id & size) == 0) == ((id & stride) == 0) ? min(mine, other) : max(mine, other);
        }
    data[get_global_id(0)] = keys[id];
}

// case: nbody groups=2 size=16 in:f32[128]=0.1..4 out:f32[128]~0,1e-3
kernel void nbody(global const float4 *bodies, global float4 *forces) {
    float4 me = bodies[get_global_id(0)];
    float3 force = 0;
    for (uint j = 0; j < get_global_size(0); j++) {
        float3 d = bodies[j].xyz - me.xyz;
        float r = rsqrt(dot(d, d) + 0.1f);
        force += d * (bodies[j].w * r * r * r);
    }
    forces[get_global_id(0)] = (float4)(force, 0);
}

// case: black_scholes groups=1 size=50 in:f32[150]=0.5..3 out:f32[50]~0,1e-5
kernel void black_scholes(global const float *in, global float *call) {
    float3 p = vload3(get_global_id(0), in);
    float d1 = (log(p.x / p.y) + 0.065f * p.z) / (0.3f * sqrt(p.z)), d2 = d1 - 0.3f * sqrt(p.z);
    call[get_global_id(0)] = p.x * 0.5f * erfc(-d1 * M_SQRT1_2_F) - p.y * exp(-0.02f * p.z) * 0.5f * erfc(-d2 * M_SQRT1_2_F);
}

// case: crc groups=1 size=33 in:u8[200] out:u32[33]
kernel void crc(global const uchar *text, global uint *out) {
    uint crc = ~0u;
    for (uint i = 0; i < get_global_id(0) * 3; i++) {
        crc ^= text[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (-(crc & 1) & 0xedb88320);
    }
    out[get_global_id(0)] = ~crc;
}

// case: power_modulo groups=1 size=35 in:u64[70] out:u64[35]
kernel void power_modulo(global const ulong *in, global ulong *out) {
    ulong base = in[2 * get_global_id(0)] % 4294967291UL, modulus = in[get_global_id(0)] % 4000000000UL + 2, result = 1;
    for (ulong e = in[2 * get_global_id(0) + 1]; e; e >>= 1) {
        if (e & 1)
            result = result * base % modulus;
        base = base * base % modulus;
    }
    out[get_global_id(0)] = result;
}

// case: edit_distance groups=2 size=9 in:u8[64]=97..101 out:i16[18]
kernel void edit_distance(global const char *text, global short *out) {
    global const char *a = text + get_global_id(0), *b = text + 30;
    short rows[2][21];
    int length = 3 + get_global_id(0);
    for (int j = 0; j <= 20; j++)
        rows[0][j] = j;
    for (int i = 1; i <= length; i++) {
        short *now = rows[i & 1], *before = rows[~i & 1];
        now[0] = i;
        for (int j = 1; j <= 20; j++)
            now[j] = min(min(now[j - 1], before[j]) + 1, before[j - 1] + (a[i - 1] != b[j - 1]));
    }
    out[get_global_id(0)] = rows[length & 1][20];
}

typedef struct __attribute__((packed)) {
    uchar tag;
    uint key;
    ulong value;
    short rest[3];
} Record;

// case: packed_records groups=1 size=21 in:u8[399] out:u8[399]
kernel void packed_records(global const Record *in, global Record *out) {
    Record record = in[20 - get_global_id(0)];
    record.value += record.key;
    record.rest[record.tag % 3] ^= 0x55;
    out[get_global_id(0)] = record;
}

// case: quantised_dot groups=1 size=24 in:i8[24*16] in:u8[16] out:i32[24]
kernel void quantised_dot(global const char4 *rows, constant uchar4 *vector, global int *out) {
    int sum = 0;
    for (int k = 0; k < 4; k++) {
        char4 a = rows[get_global_id(0) * 4 + k];
        uchar4 b = vector[k];
        sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
    out[get_global_id(0)] = sum;
}

// case: sha_rounds groups=1 size=19 in:u32[19*16] out:u32[19*8]
kernel void sha_rounds(global const uint *blocks, global uint8 *out) {
    uint w[32], s[8];
    for (int i = 0; i < 16; i++)
        w[i] = blocks[get_global_id(0) * 16 + i];
    for (int i = 16; i < 32; i++)
        w[i] = w[i - 16] + (rotate(w[i - 15], 25u) ^ rotate(w[i - 15], 14u) ^ w[i - 15] >> 3) + w[i - 7];
    for (int i = 0; i < 8; i++)
        s[i] = 0x9e3779b9 * (i + 1);
    for (int i = 0; i < 32; i++) {
        uint t = s[7] + (rotate(s[4], 26u) ^ rotate(s[4], 21u)) + bitselect(s[6], s[5], s[4]) + w[i];
        uint u = rotate(s[0], 30u) + (s[0] & s[1] ^ s[0] & s[2] ^ s[1] & s[2]);
        for (int j = 7; j > 0; j--)
            s[j] = s[j - 1];
        s[4] += t;
        s[0] = t + u;
    }
    out[get_global_id(0)] = vload8(0, s);
}

// case: softmax groups=3 size=32 inout:f32[300]=-9..9~64 local:128 i32:100
kernel void softmax(global float *rows, local float *shared, int width) {
    global float *row = rows + get_group_id(0) * width;
    int id = get_local_id(0);
    float most = -INFINITY, sum = 0;
    for (int i = id; i < width; i += 32)
        most = fmax(most, row[i]);
    shared[id] = most;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < 32; i++)
        most = fmax(most, shared[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = id; i < width; i += 32)
        sum += row[i] = exp(row[i] - most);
    shared[id] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    sum = 0;
    for (int i = 0; i < 32; i++)
        sum += shared[i];
    for (int i = id; i < width; i += 32)
        row[i] /= sum;
}
