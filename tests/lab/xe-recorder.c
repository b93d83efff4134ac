// Records the commands that Intel's runtime submits to one tile of a Max 1550.
//
// No stock kernel binds that card, so this library, preloaded, answers in place of xe's ioctls
// (Linux include/uapi/drm/xe_drm.h). It follows each batch and writes it to the file that TRACE
// names, in the format of the model's traces. It performs only the stores and waits that keep the
// runtime going: no kernel and no copy runs, so results mean nothing here.
#define _GNU_SOURCE
#include <drm/xe_drm.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FAIL(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), abort())
#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { DEVICE_ID = 0x0bd5, REVISION = 0x2f, ADDRESS_BITS = 57, XE_CORES = 64, PAGE = 64 << 10 };
static const uint64_t MEMORY = 16ull << 30;
static const uint64_t ADDRESS_MASK = (1ull << ADDRESS_BITS) - 1;

struct job {
    uint64_t batch, fence, fence_value;
};

struct queue {
    uint32_t vm, class;
    struct job jobs[256];
    size_t submitted, done;
    // Where the running job is, and where its second-level batch returns to. Zero for none.
    uint64_t next, caller;
    uint64_t general_state;
};

struct binding {
    uint32_t vm;
    uint64_t address, bytes;
    char *memory;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static FILE *trace;
// The render node is a file that holds every buffer object; a handle is a page number in it.
static int node = -1;
static char *objects;
static uint64_t objects_end = PAGE;
static struct binding bindings[4096];
static struct queue queues[32];
static size_t binding_count, queue_count, vm_count;

static void *translate(const struct queue *queue, uint64_t address) {
    address &= ADDRESS_MASK;
    for (const struct binding *binding = bindings + binding_count; binding-- > bindings;)
        if (binding->vm == queue->vm && address - binding->address < binding->bytes)
            return binding->memory + (address - binding->address);
    FAIL("nothing is bound at %#lx", address);
}

// Opcodes and lengths are those of compute-runtime's hw_cmds_generated_xe_hpc_core.inl.
static const struct command {
    uint32_t opcode, opcode_mask, length_mask;
    const char *name;
} commands[] = {
    {0x00000000, 0xff800000, 0, "MI_NOOP"},
    {0x02800000, 0xff800000, 0, "MI_ARB_CHECK"},
    {0x04800000, 0xff800000, 0, "MI_MEM_FENCE"},
    {0x05000000, 0xff800000, 0, "MI_BATCH_BUFFER_END"},
    {0x0e000000, 0xff800000, 0xff, "MI_SEMAPHORE_WAIT"},
    {0x10000000, 0xff800000, 0x3ff, "MI_STORE_DATA_IMM"},
    {0x11000000, 0xff800000, 0xff, "MI_LOAD_REGISTER_IMM"},
    {0x13000000, 0xff800000, 0x3f, "MI_FLUSH_DW"},
    {0x18800000, 0xff800000, 0xff, "MI_BATCH_BUFFER_START"},
    {0x56800000, 0xffc00000, 0xff, "MEM_COPY"},
    {0x56c00000, 0xffc00000, 0xff, "MEM_SET"},
    {0x60030000, 0xffff0000, 0xff, "STATE_PREFETCH"},
    {0x61010000, 0xffff0000, 0xff, "STATE_BASE_ADDRESS"},
    {0x61020000, 0xffff0000, 0xff, "STATE_SIP"},
    {0x61050000, 0xffff0000, 0xff, "STATE_COMPUTE_MODE"},
    {0x61090000, 0xffff0000, 0xff, "STATE_SYSTEM_MEM_FENCE_ADDRESS"},
    {0x69040000, 0xffff0000, 0, "PIPELINE_SELECT"},
    {0x72000000, 0xffff0000, 0xff, "CFE_STATE"},
    {0x72080000, 0xffff0000, 0xff, "COMPUTE_WALKER"},
    {0x79190000, 0xffff0000, 0xff, "3DSTATE_BINDING_TABLE_POOL_ALLOC"},
    {0x7a000000, 0xffff0000, 0xff, "PIPE_CONTROL"},
};

static void record_dwords(const uint32_t *dwords, size_t count) {
    fputs("\"dwords\":[", trace);
    for (size_t i = 0; i < count; i++)
        fprintf(trace, i ? ",%u" : "%u", dwords[i]);
    fputs("]}\n", trace);
}

static void record_command(const struct queue *queue, const char *name, const uint32_t *dwords, size_t count) {
    fprintf(trace,
            "{\"kind\":\"engine\",\"event\":\"command\",\"engine\":{\"class\":\"%s\",\"instance\":0},"
            "\"context\":%td,\"source\":\"batch\",\"name\":\"%s\",",
            queue->class == DRM_XE_ENGINE_CLASS_COPY ? "Copy" : "Compute", queue - queues, name);
    record_dwords(dwords, count);
}

static uint64_t qword(const uint32_t *dwords) {
    return dwords[0] | (uint64_t)dwords[1] << 32;
}

// Performs a post-sync operation, or a store. Operation 1 writes the data, and 0 nothing.
static void store(const struct queue *queue, uint32_t operation, const uint32_t *address, size_t dwords) {
    if (operation > 1)
        FAIL("post-sync operation %u is not implemented", operation);
    if (operation)
        memcpy(translate(queue, qword(address) & ~3ull), address + 2, 4 * dwords);
}

static bool semaphore_passes(const struct queue *queue, const uint32_t *command) {
    enum { AT_LEAST = 1 };
    if ((command[0] >> 12 & 7) != AT_LEAST)
        FAIL("semaphore %#x is not implemented", command[0]);
    return *(volatile uint32_t *)translate(queue, qword(command + 2)) >= command[1];
}

static void end_batch(struct queue *queue) {
    queue->next = queue->caller;
    queue->caller = 0;
    if (queue->next)
        return;
    const struct job *job = &queue->jobs[queue->done++ % LENGTH(queue->jobs)];
    if (job->fence)
        *(volatile uint64_t *)translate(queue, job->fence) = job->fence_value;
}

// Executes one command, unless the queue is idle or waiting.
static bool step(struct queue *queue) {
    if (queue->done == queue->submitted)
        return false;
    if (!queue->next)
        queue->next = queue->jobs[queue->done % LENGTH(queue->jobs)].batch;
    const uint32_t *dwords = translate(queue, queue->next);
    const struct command *command = commands;
    while ((dwords[0] & command->opcode_mask) != command->opcode)
        if (++command == commands + LENGTH(commands))
            FAIL("command %#x is not implemented", dwords[0]);
#define IS(text) (!strcmp(command->name, text))
    if (IS("MI_SEMAPHORE_WAIT") && !semaphore_passes(queue, dwords))
        return false;
    size_t count = command->length_mask ? (dwords[0] & command->length_mask) + 2 : 1;
    queue->next += 4 * count;
    if (!IS("MI_NOOP"))
        record_command(queue, command->name, dwords, count);

    if (IS("MI_BATCH_BUFFER_END")) {
        end_batch(queue);
    } else if (IS("MI_BATCH_BUFFER_START")) {
        if (dwords[0] >> 22 & 1)
            queue->caller = queue->next;
        queue->next = qword(dwords + 1);
    } else if (IS("MI_STORE_DATA_IMM")) {
        store(queue, 1, dwords + 1, count - 3);
    } else if (IS("MI_FLUSH_DW")) {
        store(queue, dwords[0] >> 14 & 3, dwords + 1, 2);
    } else if (IS("PIPE_CONTROL")) {
        store(queue, dwords[1] >> 14 & 3, dwords + 2, 2);
    } else if (IS("STATE_BASE_ADDRESS") && dwords[1] & 1) {
        queue->general_state = qword(dwords + 1) & ~0xfffull;
    } else if (IS("COMPUTE_WALKER")) {
        size_t bytes = dwords[2] & 0x1ffff;
        fputs("{\"kind\":\"engine\",\"event\":\"payload\",", trace);
        record_dwords(bytes ? translate(queue, queue->general_state + dwords[3]) : NULL, bytes / 4);
        store(queue, dwords[26] & 3, dwords + 27, 2);
    }
    return true;
}

static void *run_queues(void *unused) {
    for (;; usleep(100)) {
        pthread_mutex_lock(&lock);
        for (size_t i = 0; i < queue_count; i++)
            while (step(&queues[i])) {
            }
        fflush(trace);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static int open_node(void) {
    if (node < 0) {
        const char *path = getenv("TRACE");
        pthread_t thread;
        node = memfd_create("xe-recorder", 0);
        if (!path || !(trace = fopen(path, "w")) || ftruncate(node, MEMORY))
            FAIL("cannot create the trace that TRACE names");
        fputs("{\"version\":1}\n", trace);
        objects = mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, node, 0);
        if (objects == MAP_FAILED || pthread_create(&thread, NULL, run_queues, NULL))
            FAIL("cannot start the queues");
    }
    return dup(node);
}

static int open_any(const char *path, int flags, int mode) {
    if (!strcmp(path, "/dev/dri/renderD128"))
        return open_node();
    // A real GPU of this machine stays out of reach.
    if (!strncmp(path, "/dev/dri/", 9))
        return errno = ENOENT, -1;
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    return open_any(path, flags, mode);
}
int open64(const char *path, int flags, ...) __attribute__((alias("open")));

int __open_2(const char *path, int flags) {
    return open_any(path, flags, 0);
}
int __open64_2(const char *path, int flags) __attribute__((alias("__open_2")));

static int answer(struct drm_xe_device_query *query, const void *data, size_t bytes) {
    if (query->size)
        memcpy((void *)(uintptr_t)query->data, data, bytes);
    query->size = bytes;
    return 0;
}

// Most answers are a count, padded to eight bytes, and then an array.
#define ANSWER_LIST(type, ...)                                                                     \
    ({                                                                                             \
        const type items[] = {__VA_ARGS__};                                                        \
        uint64_t list[1 + sizeof items / 8] = {LENGTH(items)};                                     \
        memcpy(list + 1, items, sizeof items);                                                     \
        answer(query, list, sizeof list);                                                          \
    })

static int query_device(struct drm_xe_device_query *query) {
    // Key, length and value: slices, Xe cores, EUs and threads, by their old keys and their new,
    // and local memory (compute-runtime shared/source/os_interface/linux/system_info.h).
    static const uint32_t hwconfig[][3] = {
        {1, 1, 8}, {2, 1, XE_CORES}, {3, 1, 8}, {15, 1, 8}, {70, 1, XE_CORES}, {71, 1, 8}, {73, 1, 128},
    };
    static const struct {
        uint16_t gt, type;
        uint32_t bytes;
        uint64_t mask;
    } topology[] = {
        {0, DRM_XE_TOPO_DSS_COMPUTE, 8, UINT64_MAX},
        {0, DRM_XE_TOPO_SIMD16_EU_PER_DSS, 8, 0xff},
    };
    switch (query->query) {
    case DRM_XE_DEVICE_QUERY_CONFIG:
        return ANSWER_LIST(uint64_t, DEVICE_ID | REVISION << 16, DRM_XE_QUERY_CONFIG_FLAG_HAS_VRAM, PAGE, ADDRESS_BITS, 2);
    case DRM_XE_DEVICE_QUERY_GT_LIST:
        return ANSWER_LIST(struct drm_xe_gt, {.reference_clock = 19200000, .near_mem_regions = 2, .far_mem_regions = 1});
    case DRM_XE_DEVICE_QUERY_MEM_REGIONS:
        return ANSWER_LIST(struct drm_xe_mem_region, {.min_page_size = 4096, .total_size = MEMORY},
                           {.mem_class = DRM_XE_MEM_REGION_CLASS_VRAM, .instance = 1, .min_page_size = PAGE,
                            .total_size = MEMORY, .cpu_visible_size = MEMORY});
    case DRM_XE_DEVICE_QUERY_ENGINES:
        return ANSWER_LIST(struct drm_xe_engine, {.instance.engine_class = DRM_XE_ENGINE_CLASS_COPY},
                           {.instance.engine_class = DRM_XE_ENGINE_CLASS_COMPUTE});
    case DRM_XE_DEVICE_QUERY_HWCONFIG:
        return answer(query, hwconfig, sizeof hwconfig);
    case DRM_XE_DEVICE_QUERY_GT_TOPOLOGY:
        return answer(query, topology, sizeof topology);
    default:
        return EINVAL;
    }
}

static void bind(uint32_t vm, const struct drm_xe_vm_bind_op *operation) {
    struct binding new = {vm, operation->addr & ADDRESS_MASK, operation->range, NULL};
    if (operation->op == DRM_XE_VM_BIND_OP_UNMAP) {
        for (struct binding *old = bindings; old < bindings + binding_count; old++)
            if (old->vm == vm && old->address == new.address)
                old->bytes = 0;
        return;
    }
    if (binding_count == LENGTH(bindings))
        FAIL("too many bindings");
    new.memory = operation->op == DRM_XE_VM_BIND_OP_MAP_USERPTR
                     ? (char *)(uintptr_t)operation->userptr
                     : objects + (uint64_t)operation->obj * PAGE + operation->obj_offset;
    bindings[binding_count++] = new;
    // The comparison knows a pointer by the translations in the trace.
    for (uint64_t offset = 0; offset < new.bytes; offset += 2 << 20)
        fprintf(trace,
                "{\"kind\":\"engine\",\"event\":\"translation\",\"global\":false,\"address\":%lu,"
                "\"page_bytes\":%u,\"flags\":[],\"vram\":false}\n",
                new.address + offset, 2 << 20);
}

static int bind_all(const struct drm_xe_vm_bind *request) {
    const struct drm_xe_vm_bind_op *operations =
        request->num_binds > 1 ? (void *)(uintptr_t)request->vector_of_binds : &request->bind;
    for (uint32_t i = 0; i < request->num_binds; i++)
        bind(request->vm_id, &operations[i]);
    const struct drm_xe_sync *syncs = (void *)(uintptr_t)request->syncs;
    for (uint32_t i = 0; i < request->num_syncs; i++)
        *(uint64_t *)(uintptr_t)syncs[i].addr = syncs[i].timeline_value;
    return 0;
}

static int create_queue(struct drm_xe_exec_queue_create *request) {
    if (queue_count == LENGTH(queues))
        return ENOMEM;
    queues[queue_count].vm = request->vm_id;
    queues[queue_count].class = ((struct drm_xe_engine_class_instance *)(uintptr_t)request->instances)->engine_class;
    request->exec_queue_id = ++queue_count;
    return 0;
}

static int submit(const struct drm_xe_exec *request) {
    struct queue *queue = &queues[request->exec_queue_id - 1];
    if (queue->submitted - queue->done == LENGTH(queue->jobs))
        return EAGAIN;
    struct job job = {.batch = request->address};
    if (request->num_syncs) {
        const struct drm_xe_sync *sync = (void *)(uintptr_t)request->syncs;
        job.fence = sync->addr;
        job.fence_value = sync->timeline_value;
    }
    queue->jobs[queue->submitted++ % LENGTH(queue->jobs)] = job;
    return 0;
}

static int wait_for_fence(const struct drm_xe_wait_user_fence *request) {
    const int64_t nap_ns = 100000;
    for (int64_t waited = 0; (*(volatile uint64_t *)(uintptr_t)request->addr & request->mask) < request->value; waited += nap_ns) {
        if (request->timeout >= 0 && waited >= request->timeout)
            return ETIME;
        pthread_mutex_unlock(&lock);
        usleep(nap_ns / 1000);
        pthread_mutex_lock(&lock);
    }
    return 0;
}

static int serve(uint32_t request, void *argument) {
    switch (request) {
    case DRM_IOCTL_VERSION: {
        struct drm_version *version = argument;
        if (version->name)
            snprintf(version->name, version->name_len, "xe");
        version->name_len = 2;
        return 0;
    }
    case DRM_IOCTL_XE_DEVICE_QUERY:
        return query_device(argument);
    case DRM_IOCTL_XE_VM_CREATE: {
        struct drm_xe_vm_create *vm = argument;
        vm->vm_id = ++vm_count;
        return vm->flags & DRM_XE_VM_CREATE_FLAG_FAULT_MODE ? EINVAL : 0;
    }
    case DRM_IOCTL_XE_GEM_CREATE: {
        struct drm_xe_gem_create *object = argument;
        object->handle = objects_end / PAGE;
        objects_end += (object->size + PAGE - 1) / PAGE * PAGE;
        return objects_end > MEMORY ? ENOMEM : 0;
    }
    case DRM_IOCTL_XE_GEM_MMAP_OFFSET: {
        // The PCI barrier has no handle, and so gets page 0, which is no object's.
        struct drm_xe_gem_mmap_offset *object = argument;
        object->offset = (uint64_t)object->handle * PAGE;
        return 0;
    }
    case DRM_IOCTL_XE_VM_BIND:
        return bind_all(argument);
    case DRM_IOCTL_XE_EXEC_QUEUE_CREATE:
        return create_queue(argument);
    case DRM_IOCTL_XE_EXEC:
        return submit(argument);
    case DRM_IOCTL_XE_WAIT_USER_FENCE:
        return wait_for_fence(argument);
    case DRM_IOCTL_XE_EXEC_QUEUE_GET_PROPERTY:
    case DRM_IOCTL_XE_EXEC_QUEUE_DESTROY:
    case DRM_IOCTL_XE_VM_DESTROY:
    case DRM_IOCTL_GEM_CLOSE:
        return 0;
    default:
        return EINVAL;
    }
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE)
        return syscall(SYS_ioctl, descriptor, request, argument);
    pthread_mutex_lock(&lock);
    int error = serve(request, argument);
    pthread_mutex_unlock(&lock);
    errno = error;
    return error ? -1 : 0;
}
