// Measures what operations cost the calling thread, on any Level Zero driver:
//
//   ze-speed PLAIN-MODULE SHAPES-MODULE OPERATION:COUNT:ROUNDS...
//
// The modules are those of speed/plain.cl and tools/kernels/shapes.cl.
//
// A round appends COUNT operations behind a closed gate, opens the gate, waits and checks the
// results. Only the appends are measured, so the card is still, and a driver that waited for it
// would never return. Operations that are not plain appends have no gate. A warm-up comes before
// the ROUNDS. With 0 of them, there is no warm-up, and the first round is measured.
//
// Each argument gives one line, with these for one operation: the thread's nanoseconds, those of
// the wall clock, the page faults, and the share of operations that made a system call. Under
// callgrind those mean nothing, and each of the ROUNDS gives a dump.
#define _GNU_SOURCE
#include "speed/launches.h"
#include "speed/objects.h"
#include "speed/queries.h"
#include "speed/rounds.h"
#include "speed/transfers.h"
#include "speed/waits.h"

static const struct operation *find_operation(const char *name) {
    const struct operation *tables[] = {LAUNCHES, TRANSFERS, OBJECTS, QUERIES, WAITS};
    for (size_t i = 0; i < LENGTH(tables); i++)
        for (const struct operation *operation = tables[i]; operation->name; operation++)
            if (!strcmp(operation->name, name))
                return operation;
    FAIL("there is no operation %s", name);
}

static void open_gate(const char *name) {
    for (uint32_t i = 0; i < list_count; i++)
        if (zeCommandListHostSynchronize(lists[i], 0) != ZE_RESULT_NOT_READY)
            FAIL("%s: the gate did not hold list %u", name, i);
    ZE(zeEventHostSignal(gate));
}

static struct cost run_round(const struct operation *operation, uint32_t count, meter *measure) {
    clear_sums();
    if (!operation->ungated) {
        ZE(zeEventHostReset(gate));
        ZE(zeCommandListAppendWaitOnEvents(lists[0], 1, &gate));
    }
    if (operation->prepare)
        operation->prepare(count);

    struct cost cost = measure(operation, count);

    if (!operation->ungated)
        open_gate(operation->name);
    for (uint32_t i = 0; i < list_count; i++)
        ZE(zeCommandListHostSynchronize(lists[i], TIMEOUT));
    if (!operation->happened(count))
        FAIL("%s: the results are wrong", operation->name);
    ZE(zeCommandListHostSynchronize(copy, TIMEOUT));
    return cost;
}

static void serve(const char *text) {
    struct request request = read_request(text, MAX_LISTS);
    const struct operation *operation = find_operation(request.name);
    static uint32_t crowd;
    if (crowd < operation->crowd) {
        create_buffers(operation->crowd - crowd);
        crowd = operation->crowd;
    }
    open_lists(operation->lists);
    report(operation, request);
}

int main(int count, char **arguments) {
    if (count < 4)
        FAIL("usage: ze-speed PLAIN-MODULE SHAPES-MODULE OPERATION:COUNT:ROUNDS...");
    if (!RUNNING_ON_VALGRIND)
        check_system_calls_are_noticed();
    open_device();
    open_launches(arguments[1], arguments[2]);
    open_transfers();
    open_waits();
    check_launch_is_submitted();
    for (int i = 3; i < count; i++)
        serve(arguments[i]);
    // Freeing the crowd would take longer than all the measurements.
    _exit(0);
}
