// Measures how late a host wait ends, on any Level Zero driver:
//
//   ze-wait MICROSECONDS:SAMPLES...
//
// Each wait is for a counter-based event with external storage. A second thread stands in for the
// card: it stores to that word after about MICROSECONDS, and tells the driver nothing.
//
// Each sample prints `wait MICROSECONDS`, the nanoseconds from the store until the wait returned, and
// the waiting thread's processor time as a share of the wait.
#define _GNU_SOURCE
#include "ze-common.h"
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

// The writer spins for this long before its store, since a sleep would end late.
enum { WRITER_SPIN_NANOSECONDS = 500000 };

static ze_context_handle_t context;
static ze_device_handle_t device;
static _Atomic uint64_t *word;

// One wait, as the two threads share it. Times are in nanoseconds.
struct sample {
    uint64_t target;
    int64_t length, stored_at;
    atomic_bool writer_runs;
    _Atomic int64_t started_at;
};

static int64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void *store_later(void *shared) {
    struct sample *sample = shared;
    sample->writer_runs = true;
    while (!sample->started_at)
        continue;
    if (sample->length > WRITER_SPIN_NANOSECONDS)
        usleep((sample->length - WRITER_SPIN_NANOSECONDS) / 1000);
    do
        sample->stored_at = nanoseconds(CLOCK_MONOTONIC);
    while (sample->stored_at < sample->started_at + sample->length);
    *word = sample->target;
    return NULL;
}

// On one processor, the writer's spin would keep the waiter from looking. So the calling thread
// keeps the first that the process may use, and `writer` gets the second.
static void take_two_processors(pthread_attr_t *writer) {
    cpu_set_t allowed, own[2] = {0};
    if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < 2)
        FAIL("this needs two processors");
    for (int processor = 0, found = 0; found < 2; processor++)
        if (CPU_ISSET(processor, &allowed))
            CPU_SET(processor, own + found), found++;
    if (sched_setaffinity(0, sizeof *own, &own[0]) || pthread_attr_init(writer) || pthread_attr_setaffinity_np(writer, sizeof *own, &own[1]))
        FAIL("cannot choose the threads' processors");
}

static ze_event_handle_t create_event(uint64_t target) {
    ze_event_counter_based_external_sync_allocation_desc_t storage = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_EXTERNAL_SYNC_ALLOCATION_DESC,
        .deviceAddress = (uint64_t *)word,
        .hostAddress = (uint64_t *)word,
        .completionValue = target,
    };
    ze_event_counter_based_desc_t description = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_DESC,
        .pNext = &storage,
        .flags = ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE | ZE_EVENT_COUNTER_BASED_FLAG_HOST_VISIBLE,
        .signal = ZE_EVENT_SCOPE_FLAG_HOST,
    };
    ze_event_handle_t event;
    ZE(zeEventCounterBasedCreate(context, device, &description, &event));
    return event;
}

static void measure(uint32_t microseconds, int64_t length, const pthread_attr_t *attributes) {
    struct sample sample = {.target = *word + 1, .length = length};
    ze_event_handle_t event = create_event(sample.target);
    pthread_t writer;
    if (pthread_create(&writer, attributes, store_later, &sample))
        FAIL("cannot start a thread");
    while (!sample.writer_runs)
        continue;

    int64_t busy = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    sample.started_at = nanoseconds(CLOCK_MONOTONIC);
    ZE(zeEventHostSynchronize(event, UINT64_MAX));
    int64_t ended_at = nanoseconds(CLOCK_MONOTONIC);
    busy = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - busy;

    if (*word != sample.target)
        FAIL("a wait ended before its word was written");
    pthread_join(writer, NULL);
    ZE(zeEventDestroy(event));
    printf("wait %u %lld %g\n", microseconds, (long long)(ended_at - sample.stored_at), (double)busy / (ended_at - sample.started_at));
}

int main(int count, char **arguments) {
    if (count < 2)
        FAIL("usage: ze-wait MICROSECONDS:SAMPLES...");
    ze_driver_handle_t driver;
    uint32_t one = 1;
    ZE(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    ZE(zeDriverGet(&one, &driver));
    ZE(zeDeviceGet(driver, &one, &device));
    ze_context_desc_t plain = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ZE(zeContextCreate(driver, &plain, &context));
    ze_host_mem_alloc_desc_t on_host = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    ZE(zeMemAllocHost(context, &on_host, sizeof *word, 0, (void **)&word));
    *word = 0;
    pthread_attr_t writer;
    take_two_processors(&writer);

    for (int i = 1; i < count; i++) {
        uint32_t microseconds, samples;
        if (sscanf(arguments[i], "%u:%u", &microseconds, &samples) != 2)
            FAIL("%s is not MICROSECONDS:SAMPLES", arguments[i]);
        // Lengths differ by up to 5%, so that the stores meet all phases of a driver's sleeps.
        for (int64_t sample = 0; sample < samples; sample++)
            measure(microseconds, microseconds * (1000 + 50 * sample / samples), &writer);
    }
    fflush(stdout);
    _exit(0);
}
