// Pipes between the kernels of a Tilewright reservation set. They need OpenCL C 1.2, and the
// functions for whole work-groups need 3.0.
//
// A kernel takes a pipe as an argument of type `rs_pipe`. Work-groups with equal IDs share one
// instance of it: a bounded first-in, first-out queue that is empty when they start. A read blocks
// while it is empty, and a write while it is full. What a writer stored before a write, the reader
// sees after the matching read.
//
// An instance has one writer and one reader at a time. That is either a single work-item
// (`write_rs_pipe`, `read_rs_pipe`) or a whole work-group (`work_group_write_rs_pipe`,
// `work_group_read_rs_pipe`). Work-items that take turns need a barrier in between.

#ifndef TILEWRIGHT_PIPE_H
#define TILEWRIGHT_PIPE_H

// The driver fills this in, and knows the argument by the name of its type. Version 1.
typedef struct {
    ulong counters;
    ulong packets;
    uint packet_bytes;
    uint capacity;
    uint instances;
    uint packet_stride;
} rs_pipe;

// Each end counts the packets it has passed, modulo twice the capacity, in a cache line of its own.
#define RS_PIPE_WRITER 0
#define RS_PIPE_READER 1
#define RS_PIPE_COUNTER_BYTES 64

static inline uint get_rs_pipe_packet_size(rs_pipe p) { return p.packet_bytes; }
static inline uint get_rs_pipe_capacity(rs_pipe p) { return p.capacity; }

// The groups of a wave have consecutive linear IDs, and there are no more of them than instances.
static inline ulong rs_pipe_instance(rs_pipe p) {
    uint row = (uint)get_group_id(2) * (uint)get_num_groups(1) + (uint)get_group_id(1);
    return (row * (uint)get_num_groups(0) + (uint)get_group_id(0)) % p.instances;
}

#if __OPENCL_C_VERSION__ >= 200
#define RS_PIPE_ANYWHERE
typedef volatile global atomic_uint *rs_pipe_atomic;
#define RS_PIPE_ACQUIRE(at) atomic_load_explicit(at, memory_order_acquire, memory_scope_device)
#define RS_PIPE_RELEASE(at, n) atomic_store_explicit(at, n, memory_order_release, memory_scope_device)
#else
// This version has no words for these, so they are Clang's and SPIR-V's. The scope 1 is Device, and
// the semantics 2 and 4 are Acquire and Release (KhronosGroup/SPIRV-Headers `spirv.h`).
#define RS_PIPE_ANYWHERE __attribute__((opencl_generic))
typedef volatile global uint *rs_pipe_atomic;
uint __attribute__((overloadable)) __spirv_AtomicLoad(rs_pipe_atomic, int, int);
void __attribute__((overloadable)) __spirv_AtomicStore(rs_pipe_atomic, int, int, uint);
#define RS_PIPE_ACQUIRE(at) __spirv_AtomicLoad(at, 1, 2)
#define RS_PIPE_RELEASE(at, n) __spirv_AtomicStore(at, 1, 4, n)
#endif

static inline rs_pipe_atomic rs_pipe_counter(rs_pipe p, uint end) {
    ulong line = rs_pipe_instance(p) * 2 + end;
    return (rs_pipe_atomic)(p.counters + line * RS_PIPE_COUNTER_BYTES);
}

static inline uint rs_pipe_count(rs_pipe p, uint end) {
    return RS_PIPE_ACQUIRE(rs_pipe_counter(p, end));
}

// Blocks until `end` may use the packet at `count`.
static inline void rs_pipe_await(rs_pipe p, uint end, uint count) {
    uint a_lap_away = count < p.capacity ? count + p.capacity : count - p.capacity;
    uint blocked_at = end == RS_PIPE_READER ? count : a_lap_away;
    while (rs_pipe_count(p, 1 - end) == blocked_at) {
    }
}

static inline global uchar *rs_pipe_packet(rs_pipe p, uint count) {
    uint slot = count < p.capacity ? count : count - p.capacity;
    return (global uchar *)(p.packets + (rs_pipe_instance(p) * p.capacity + slot) * p.packet_stride);
}

static inline void rs_pipe_advance(rs_pipe p, uint end, uint count) {
    uint next = count + 1 == 2 * p.capacity ? 0 : count + 1;
    RS_PIPE_RELEASE(rs_pipe_counter(p, end), next);
}

// Copies every `step`th unit of a packet, from unit `first`.
static inline void rs_pipe_copy(RS_PIPE_ANYWHERE uchar *to, const RS_PIPE_ANYWHERE uchar *from,
                                uint bytes, uint first, uint step) {
    if (((ulong)to | (ulong)from | bytes) % sizeof(uint) == 0) {
        for (uint i = first; i < bytes / sizeof(uint); i += step)
            ((RS_PIPE_ANYWHERE uint *)to)[i] = ((const RS_PIPE_ANYWHERE uint *)from)[i];
    } else {
        for (uint i = first; i < bytes; i += step)
            to[i] = from[i];
    }
}

// Appends the packet at `packet`. One work-item calls it.
static inline void write_rs_pipe(rs_pipe p, const RS_PIPE_ANYWHERE void *packet) {
    uint count = rs_pipe_count(p, RS_PIPE_WRITER);
    rs_pipe_await(p, RS_PIPE_WRITER, count);
    rs_pipe_copy(rs_pipe_packet(p, count), (const RS_PIPE_ANYWHERE uchar *)packet, p.packet_bytes,
                 0, 1);
    rs_pipe_advance(p, RS_PIPE_WRITER, count);
}

// Takes the oldest packet into `packet`. One work-item calls it.
static inline void read_rs_pipe(rs_pipe p, RS_PIPE_ANYWHERE void *packet) {
    uint count = rs_pipe_count(p, RS_PIPE_READER);
    rs_pipe_await(p, RS_PIPE_READER, count);
    rs_pipe_copy((RS_PIPE_ANYWHERE uchar *)packet, rs_pipe_packet(p, count), p.packet_bytes, 0, 1);
    rs_pipe_advance(p, RS_PIPE_READER, count);
}

#if __OPENCL_C_VERSION__ >= 200

static inline void rs_pipe_barrier(void) {
    work_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, memory_scope_device);
}

// Blocks the whole work-group until `end` has a packet to use in place, and returns it, aligned to
// 16 bytes. Every work-item must call it, and then `work_group_commit_rs_pipe`.
static inline global void *work_group_reserve_rs_pipe(rs_pipe p, uint end) {
    if (get_local_linear_id() == 0)
        rs_pipe_await(p, end, rs_pipe_count(p, end));
    rs_pipe_barrier();
    return rs_pipe_packet(p, rs_pipe_count(p, end));
}

// Passes the reserved packet to the other end.
static inline void work_group_commit_rs_pipe(rs_pipe p, uint end) {
    rs_pipe_barrier();
    if (get_local_linear_id() == 0)
        rs_pipe_advance(p, end, rs_pipe_count(p, end));
}

static inline uint rs_pipe_group_items(void) {
    return get_local_size(0) * get_local_size(1) * get_local_size(2);
}

// Appends the packet at `packet`, in local or global memory. Every work-item must call it.
static inline void work_group_write_rs_pipe(rs_pipe p, const void *packet) {
    global uchar *to = work_group_reserve_rs_pipe(p, RS_PIPE_WRITER);
    rs_pipe_copy(to, (const uchar *)packet, p.packet_bytes, get_local_linear_id(),
                 rs_pipe_group_items());
    work_group_commit_rs_pipe(p, RS_PIPE_WRITER);
}

// Takes the oldest packet into `packet`, in local or global memory. Every work-item must call it.
static inline void work_group_read_rs_pipe(rs_pipe p, void *packet) {
    global uchar *from = work_group_reserve_rs_pipe(p, RS_PIPE_READER);
    rs_pipe_copy((uchar *)packet, from, p.packet_bytes, get_local_linear_id(),
                 rs_pipe_group_items());
    work_group_commit_rs_pipe(p, RS_PIPE_READER);
}

#endif

#endif
