// The smallest kernels, and every way to ask where a work-item is.

// case: vector_add groups=4 size=32 in:f32[128]=-9..9 in:f32[128]=-9..9 out:f32[128]
// case: vector_add groups=3 size=7 in:f32[32]=-9..9 in:f32[32]=-9..9 out:f32[32]
// case: vector_add groups=1 size=1 in:f32[4]=-9..9 in:f32[4]=-9..9 out:f32[4]
kernel void vector_add(global const float *a, global const float *b, global float *sum) {
    size_t i = get_global_id(0);
    sum[i] = a[i] + b[i];
}

// case: guarded_scale groups=2 size=64 inout:i32[128] i32:-3 u32:101
kernel void guarded_scale(global int *data, int factor, uint count) {
    uint i = get_global_id(0);
    if (i >= count)
        return;
    data[i] = (uint)data[i] * factor;
}

// PoCL gets these functions wrong unless the axis is a constant.
#define AXES(function) (uint3)(function(0), function(1), function(2))

// case: identify groups=3 size=33 out:u32[99] out:u32[16]
// case: identify groups=2,3 size=5,7 out:u32[210] out:u32[16]
// case: identify groups=2,1,3 size=3,5,4 out:u32[360] out:u32[16]
// case: identify groups=1,2,2 size=8,4,2 out:u32[256] out:u32[16]
// case: identify groups=1,2 size=1,17 out:u32[34] out:u32[16]
// case: identify groups=1 size=1024 out:u32[1024] out:u32[16]
kernel void identify(global uint *ids, global uint4 *sizes) {
    uint3 id = AXES(get_group_id) * 64 + AXES(get_local_id);
    ids[get_global_linear_id()] = (id.x * 1291 + id.y) * 1291 + id.z + 7 * get_local_linear_id();
    if (get_global_linear_id() == 0) {
        sizes[0] = (uint4)(AXES(get_global_size), 1);
        sizes[1] = (uint4)(AXES(get_local_size), 2);
        sizes[2] = (uint4)(AXES(get_num_groups), 3);
        sizes[3] = (uint4)(AXES(get_global_offset), 4);
    }
}

// case: scalars groups=1 size=2 out:i64[14] i8:-5 u16:65000 i32:-70000 u64:81985529216486895 f32:2.5
//   u8:200 i64:-9000000000
kernel void scalars(global long *out, char a, ushort b, int c, ulong d, float e, uchar f, long g) {
    long values[] = {a, b, c, d, e * 4, f, g};
    for (int i = 0; i < 7; i++)
        out[2 * i + get_global_id(0)] = values[i] + get_global_id(0);
}

typedef struct {
    uchar small;
    ushort medium;
    uint table[5];
    ulong large;
} Settings;

// case: by_value groups=1 size=20 out:u64[20] value:u8[32] value:u32[4]
kernel void by_value(global ulong *out, Settings settings, uint4 vector) {
    uint i = get_global_id(0);
    out[i] = settings.large + settings.table[i % 5] * settings.small + settings.medium + (vector.x ^ vector.w);
}

// case: fixed_size groups=2,2 size=8,4 out:u32[128]
__attribute__((reqd_work_group_size(8, 4, 1))) kernel void fixed_size(global uint *out) {
    out[get_global_id(1) * get_global_size(0) + get_global_id(0)] = get_local_id(1) << 8 | get_local_id(0);
}
