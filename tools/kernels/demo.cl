// The kernels of `tilewright demo`.

#define TILE 16

// c = a b, for square matrices whose size is a multiple of TILE.
__attribute__((reqd_work_group_size(TILE, TILE, 1)))
kernel void multiply(global const float *a, global const float *b, global float *c, uint size) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    uint x = get_local_id(0), y = get_local_id(1);
    uint column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (uint start = 0; start < size; start += TILE) {
        a_tile[y][x] = a[row * size + start + x];
        b_tile[y][x] = b[(start + y) * size + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < TILE; k++)
            sum = fma(a_tile[y][k], b_tile[k][x], sum);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * size + column] = sum;
}

// Each work-group, whose size is a power of two, sums its share of the values.
kernel void reduce(global const float *values, global float *sums, local float *partial, uint count) {
    uint id = get_local_id(0);
    float sum = 0;
    for (uint i = get_global_id(0); i < count; i += get_global_size(0))
        sum += values[i];
    partial[id] = sum;
    for (uint active = get_local_size(0) / 2; active > 0; active /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < active)
            partial[id] += partial[id + active];
    }
    if (id == 0)
        sums[get_group_id(0)] = partial[0];
}
