// Kernels that go wrong, for the tests of error handling.

kernel void store_at(global uint *done, ulong address) {
    *(global uint *)address = 1;
    *done = 1;
}

kernel void never_ends(volatile global uint *flag) {
    while (*flag == 0) {}
}
