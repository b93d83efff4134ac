// The kernels of ze-speed.c. With inputs of one, each adds two to a sum.
//
// devices: bmg

kernel void add(global const uint *a, global const uint *b, global uint *sums, uint count) {
    size_t i = get_global_id(0);
    if (i < count) sums[i] += a[i] + b[i];
}

kernel void multiply(global const uint *a, global const uint *b, global uint *sums, uint count) {
    size_t i = get_global_id(0);
    if (i < count) sums[i] += 2 * a[i] * b[i];
}
