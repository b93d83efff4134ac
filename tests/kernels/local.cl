// Local memory and barriers.

// case: reverse groups=2 size=50 inout:u16[100] local:100
// case: reverse groups=1 size=1024 inout:u16[1024] local:2048
kernel void reverse(global ushort *data, local ushort *staged) {
    staged[get_local_id(0)] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_global_id(0)] = staged[get_local_size(0) - 1 - get_local_id(0)];
}

// case: scan groups=2 size=96 inout:u64[192] local:768 local:768
kernel void scan(global ulong *data, local ulong *from, local ulong *to) {
    uint id = get_local_id(0);
    from[id] = data[get_global_id(0)];
    for (uint step = 1; step < get_local_size(0); step *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        to[id] = from[id] + (id >= step ? from[id - step] : 0);
        local ulong *swap = from;
        from = to;
        to = swap;
    }
    data[get_global_id(0)] = from[id];
}

// case: transpose groups=2,3 size=8,8 in:u32[384] out:u32[384]
kernel void transpose(global const uint *in, global uint *out) {
    local uint tile[8][9];
    uint x = get_local_id(0), y = get_local_id(1);
    tile[y][x] = in[get_global_id(1) * get_global_size(0) + get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[(get_group_id(0) * 8 + y) * get_global_size(1) + get_group_id(1) * 8 + x] = tile[x][y];
}

// case: mixed groups=2 size=32 in:u8[64] out:u32[64] local:33 local:512
kernel void mixed(global const uchar *in, global uint *out, local uchar *bytes, local uint4 *vectors) {
    local uint large[9000];
    uint id = get_local_id(0), value = in[get_global_id(0)];
    bytes[id] = value;
    vectors[id] = (uint4)(value, id, value * id, 1);
    large[id * 290] = value * 3;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint4 other = vectors[value % 32];
    out[get_global_id(0)] = bytes[31 - id] + other.x + other.z + large[other.y * 290];
}

// case: copy_async groups=2 size=16 in:u32[80] out:u32[80]
kernel void copy_async(global const uint *in, global uint *out) {
    local uint staged[40];
    event_t event = async_work_group_copy(staged, in + get_group_id(0) * 40, 40, 0);
    wait_group_events(1, &event);
    staged[get_local_id(0) * 2] += 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    event = async_work_group_copy(out + get_group_id(0) * 40, staged, 40, 0);
    wait_group_events(1, &event);
}

// case: through_global groups=2 size=80 inout:u32[160] out:u32[160]
kernel void through_global(global uint *data, global uint *out) {
    uint i = get_global_id(0);
    data[i] *= 3;
    barrier(CLK_GLOBAL_MEM_FENCE);
    out[i] = data[i - get_local_id(0) + (get_local_id(0) + 41) % get_local_size(0)];
}
