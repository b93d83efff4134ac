// Kernels whose shape, rather than whose arithmetic, is unusual.

// case: unused groups=1 size=5 in:u32[4] i32:9 local:64 out:u32[5] f32:1 in:u8[1]
kernel void unused(global uint *a, int b, local uint *c, global uint *out, float d, constant uchar *e) {
    out[get_global_id(0)] = 7;
}

#define EIGHT(type, name) type name##0, type name##1, type name##2, type name##3, type name##4, type name##5, type name##6, type name##7
#define SUM(name) (name##0 + 2 * name##1 + 3 * name##2 + 4 * name##3 + 5 * name##4 + 6 * name##5 + 7 * name##6 + 8 * name##7)

// case: many groups=2 size=3 out:u64[6]
//   in:u8[6] in:u8[6] in:u8[6] in:u8[6] in:u8[6] in:u8[6] in:u8[6] in:u8[6]
//   value:u64[4] value:u64[4] value:u64[4] value:u64[4] value:u64[4] value:u64[4] value:u64[4] value:u64[4]
//   value:u32[4] value:u8[2]
kernel void many(global ulong *out, EIGHT(global uchar *, p), EIGHT(ulong4, v), uint3 three, uchar2 two) {
    uint i = get_global_id(0);
    ulong4 sum = SUM(v);
    out[i] = p0[i] + p1[i] * p2[i] + (p3[i] ^ p4[i]) + p5[i] * p6[i] - p7[i] + sum.x + 3 * sum.y + 5 * sum.z + sum.w
        + three.z + two.y;
}

typedef struct {
    uint words[200];
} Large;

// case: large_value groups=1 size=40 out:u32[40] value:u32[200]
kernel void large_value(global uint *out, Large large) {
    out[get_global_id(0)] = large.words[get_global_id(0) * 5] + large.words[199];
}

// case: count groups=3000 size=3 out:u32[2]
// case: count groups=2,70,9 size=1,1,33 out:u32[2]
// case: count groups=1,1,2 size=4,16,16 out:u32[2]
// case: count groups=1,2 size=1,1000 out:u32[2]
// case: count groups=1,1,70000 size=1 out:u32[2]
kernel void count(global uint *out) {
    atomic_inc(out);
    atomic_add(out + 1, get_global_id(0) * 3 + get_global_id(1) * get_global_id(2) + get_local_id(1) + get_group_id(2));
}

// case: dimensions groups=2,2 size=2,1 out:u32[1]
// case: dimensions groups=2 size=2 out:u32[1]
// case: dimensions groups=1,1,2 size=2 out:u32[1]
kernel void dimensions(global uint *out) {
    *out = get_work_dim();
}

// case: all_local_memory groups=3 size=256 out:u32[768] local:65536
kernel void all_local_memory(global uint *out, local uint *words) {
    for (uint i = get_local_id(0); i < 16384; i += 256)
        words[i] = i * (get_group_id(0) + 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = words[16383 - get_local_id(0) * 61];
}

// case: huge_private groups=2 size=33 out:u32[66] u32:77
kernel void huge_private(global uint *out, uint step) {
    uint table[5000];
    for (uint i = 0; i < 5000; i += step)
        table[i] = i ^ get_global_id(0);
    out[get_global_id(0)] = table[get_global_id(0) % 60 * step];
}
