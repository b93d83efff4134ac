// Atomics on global and local memory, arranged so that their order does not matter.
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

#define EVERY_OPERATION(prefix, cells, S, U, space, value) \
    prefix##_add(cells, value);                            \
    prefix##_sub(cells + 1, value);                        \
    prefix##_inc(cells + 2);                               \
    prefix##_dec(cells + 3);                               \
    prefix##_min(cells + 4, value | 64);                   \
    prefix##_max(cells + 5, value >> 1);                   \
    prefix##_min((space S *)cells + 6, (S)value / 2);      \
    prefix##_max((space S *)cells + 7, (S)value / 2);      \
    prefix##_and(cells + 8, value | ~(U)0x101);            \
    prefix##_or(cells + 9, value & 0x8421);                \
    prefix##_xor(cells + 10, value);                       \
    for (U seen = 0, old; (old = prefix##_cmpxchg(cells + 11, seen, seen + value)) != seen;) seen = old

// case: global32 groups=3 size=20 in:u32[60] inout:u32[12]
kernel void global32(global const uint *in, global uint *cells) {
    uint value = in[get_global_id(0)];
    EVERY_OPERATION(atomic, cells, int, uint, global, value);
}

// case: global64 groups=3 size=20 in:u64[60] inout:u64[12]
kernel void global64(global const ulong *in, global ulong *cells) {
    ulong value = in[get_global_id(0)];
    EVERY_OPERATION(atom, cells, long, ulong, global, value);
}

// case: local32 groups=2 size=40 in:u32[80] inout:u32[24]
kernel void local32(global const uint *in, global uint *out) {
    local uint cells[12];
    uint id = get_local_id(0), value = in[get_global_id(0)];
    if (id < 12)
        cells[id] = out[get_group_id(0) * 12 + id];
    barrier(CLK_LOCAL_MEM_FENCE);
    EVERY_OPERATION(atomic, cells, int, uint, local, value);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id < 12)
        out[get_group_id(0) * 12 + id] = cells[id];
}

// case: returned groups=2 size=33 inout:u32[66] out:u32[66] out:u32[67]
kernel void returned(global uint *cells, global uint *old, global uint *tickets) {
    uint i = get_global_id(0);
    old[i] = atomic_xchg(cells + i, i);
    old[i] += atomic_add(cells + i, 5);
    tickets[1 + atomic_inc(tickets)] += 1;
}

// case: histogram groups=4 size=64 in:u8[1024] out:u32[16]
kernel void histogram(global const uchar4 *in, global atomic_uint *bins) {
    uchar4 values = in[get_global_id(0)] >> (uchar)4;
    atomic_fetch_add_explicit(bins + values.x, 1, memory_order_relaxed, memory_scope_device);
    atomic_fetch_add_explicit(bins + values.y, values.z, memory_order_acq_rel, memory_scope_device);
}

// case: float_sum groups=2 size=24 in:i32[48]=-99..99 out:f32[2]
kernel void float_sum(global const int *in, global float *cells) {
    float value = in[get_global_id(0)];
#ifdef __opencl_c_ext_fp32_global_atomic_add
    atomic_fetch_add_explicit((global atomic_float *)cells, value, memory_order_relaxed, memory_scope_device);
#else
    for (uint seen = 0, old; (old = atomic_cmpxchg((global uint *)cells, seen, as_uint(as_float(seen) + value))) != seen;)
        seen = old;
#endif
    atomic_xchg(cells + 1, 2.5f);
}
