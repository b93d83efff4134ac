// Kernels that show when, and in what order, work runs.

// Not atomic, so two launches that overlap lose a count.
kernel void increment(global uint *count) { count[get_global_id(0)] += 1; }

// Keeps one thread busy for a time that grows with `rounds`.
kernel void burn(global uint *state, uint rounds) {
    uint x = *state;
    for (uint i = 0; i < rounds; i++) x = x * 1664525u + (x >> 7) + 1013904223u;
    *state = x;
}

// Runs until another kernel sets the flag.
kernel void await_flag(volatile global uint *flag) {
    while (atomic_or(flag, 0) == 0) {}
}

kernel void set_flag(volatile global uint *flag) { atomic_xchg(flag, 1); }

// Each work-item stores its own linear ID, plus one.
kernel void number(global uint *ids) { ids[get_global_linear_id()] += get_global_linear_id() + 1; }
