// Gives the model's engines shapes of work, on any Level Zero driver:
//
//   ze-card MODULE SHAPE:LAUNCHES:ROUNDS...
//
// It measures nothing itself. Each round checks its results and prints `round SHAPE LAUNCHES`, and
// the model's trace tells what those launches cost: the walkers of MEASURED_ITEMS work-items.
// A round that waiting lists held up prints `held SHAPE LAUNCHES`, and is the shape's last. A shape that
// the driver does not offer on the card prints only `absent SHAPE`.
//
// A round is appended while a gate kernel runs, so the card finds it all waiting. The gate is no
// event of the host's, since a driver may treat a list that waits for the host differently.
#include "../../uapi/level-zero/include/ze_tilewright.h"
#include "ze-common.h"
#include <signal.h>
#include <string.h>
#include <sys/time.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { LISTS = 4, MEASURED_ITEMS = 2, MOST_LAUNCHES = 2000, FILLERS = 64 };
// The gate opens by itself after this long, for a driver whose appends wait for the card.
enum { GATE_MICROSECONDS = 300000 };
// Long enough for a driver to take the last round's idle rings off the engine.
enum { REST_MICROSECONDS = 30000 };
static const uint64_t SECOND = 1000000000, TIMEOUT = 120 * SECOND, HELD_UP_AFTER = 5 * SECOND;
// A cooperative launch on an A770 can have no more.
static const ze_group_count_t ONE_GROUP = {1, 1, 1};

enum event_kind { NO_EVENT, COUNTER, COUNTER_TIMED, POOL, POOL_TIMED, EVENT_KINDS };

static ze_driver_handle_t driver;
static ze_context_handle_t context;
static ze_device_handle_t device;
static ze_command_list_handle_t lists[LISTS], out_of_order;
static ze_kernel_handle_t hold, take_turn, take_turns_in_waves;
static ze_event_handle_t gate, from_host, events[EVENT_KINDS][MOST_LAUNCHES];
static volatile uint32_t *gate_is_open;
static uint32_t *counters, *staged, expected[MOST_LAUNCHES];

static ze_event_handle_t create_counter_event(bool timed) {
    ze_event_counter_based_desc_t description = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_DESC,
        .flags = ZE_EVENT_COUNTER_BASED_FLAG_IMMEDIATE | ZE_EVENT_COUNTER_BASED_FLAG_HOST_VISIBLE |
                 (timed ? ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP : 0),
        .signal = ZE_EVENT_SCOPE_FLAG_HOST,
    };
    ze_event_handle_t event;
    ZE(zeEventCounterBasedCreate(context, device, &description, &event));
    return event;
}

static void create_pool_events(bool timed, uint32_t count, ze_event_handle_t *created) {
    ze_event_pool_desc_t description = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
        .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE | (timed ? ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP : 0),
        .count = count,
    };
    ze_event_pool_handle_t pool;
    ZE(zeEventPoolCreate(context, &description, 1, &device, &pool));
    for (uint32_t i = 0; i < count; i++) {
        ze_event_desc_t event = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC, .index = i, .signal = ZE_EVENT_SCOPE_FLAG_HOST};
        ZE(zeEventCreate(pool, &event, &created[i]));
    }
}

// New events for each round, as a program has that keeps no cache of them.
static void create_events(enum event_kind kind, uint32_t count) {
    if (kind == POOL || kind == POOL_TIMED)
        create_pool_events(kind == POOL_TIMED, count, events[kind]);
    else if (kind != NO_EVENT)
        for (uint32_t i = 0; i < count; i++)
            events[kind][i] = create_counter_event(kind == COUNTER_TIMED);
}

static ze_kernel_handle_t create_kernel(ze_module_handle_t module, const char *name, uint32_t items) {
    ze_kernel_desc_t named = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = name};
    ze_kernel_handle_t kernel;
    ZE(zeKernelCreate(module, &named, &kernel));
    ZE(zeKernelSetGroupSize(kernel, items, 1, 1));
    return kernel;
}

static ze_command_queue_desc_t compute_queue(void) {
    return (ze_command_queue_desc_t){
        .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
        .ordinal = find_group(device, true).ordinal,
        .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
    };
}

static void open_device(const char *path) {
    uint32_t count = 1;
    ZE(zeInit(ZE_INIT_FLAG_GPU_ONLY));
    ZE(zeDriverGet(&count, &driver));
    ZE(zeDeviceGet(driver, &count, &device));
    ze_context_desc_t plain = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ZE(zeContextCreate(driver, &plain, &context));
    for (int i = 0; i < LISTS; i++)
        lists[i] = create_list(context, device, true);
    ze_command_queue_desc_t unordered = compute_queue();
    ZE(zeCommandListCreateImmediate(context, device, &unordered, &out_of_order));
    gate = create_counter_event(false);
    create_pool_events(false, 1, &from_host);

    ze_host_mem_alloc_desc_t on_host = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    ze_device_mem_alloc_desc_t on_device = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    void *flag;
    ZE(zeMemAllocHost(context, &on_host, sizeof *gate_is_open, 0, &flag));
    ZE(zeMemAllocHost(context, &on_host, sizeof expected, 0, (void **)&staged));
    ZE(zeMemAllocDevice(context, &on_device, sizeof expected, 0, device, (void **)&counters));
    gate_is_open = flag;

    ze_module_handle_t module = load_module(context, device, path);
    hold = create_kernel(module, "hold", 1);
    take_turn = create_kernel(module, "take_turn", MEASURED_ITEMS);
    take_turns_in_waves = create_kernel(module, "take_turns_in_waves", MEASURED_ITEMS);
    ZE(zeKernelSetArgumentValue(hold, 0, sizeof flag, &flag));
    ZE(zeKernelSetArgumentValue(take_turn, 0, sizeof counters, &counters));
}

static void open_gate_late(int signal) {
    (void)signal;
    *gate_is_open = 1;
}

static void set_gate_timer(long microseconds) {
    struct sigaction action = {.sa_handler = open_gate_late, .sa_flags = SA_RESTART};
    struct itimerval once = {.it_value.tv_usec = microseconds};
    if (sigaction(SIGALRM, &action, NULL) || setitimer(ITIMER_REAL, &once, NULL))
        FAIL("cannot set a timer");
}

// Starts the gate kernel on the first list.
static void close_gate(void) {
    *gate_is_open = 0;
    set_gate_timer(GATE_MICROSECONDS);
    ZE(zeCommandListAppendLaunchKernel(lists[0], hold, &ONE_GROUP, gate, 0, NULL));
}

static void open_gate(void) {
    set_gate_timer(0);
    *gate_is_open = 1;
}

// Makes the next launch the next turn of a counter.
static void aim_at(uint32_t counter) {
    uint32_t turn = expected[counter]++;
    ZE(zeKernelSetArgumentValue(take_turn, 1, sizeof counter, &counter));
    ZE(zeKernelSetArgumentValue(take_turn, 2, sizeof turn, &turn));
}

static void launch(ze_command_list_handle_t list, uint32_t counter, ze_event_handle_t signal, ze_event_handle_t wait) {
    aim_at(counter);
    ZE(zeCommandListAppendLaunchKernel(list, take_turn, &ONE_GROUP, signal, !!wait, wait ? &wait : NULL));
}

// Each shape appends its launches with these events, and says whether they could run.

static bool one_list(uint32_t count, ze_event_handle_t *signals) {
    close_gate();
    for (uint32_t i = 0; i < count; i++)
        launch(lists[0], 0, signals[i], NULL);
    return true;
}

// As SYCL's default queue does.
static bool dependent_lists(uint32_t count, ze_event_handle_t *signals) {
    close_gate();
    for (uint32_t i = 0; i < count; i++)
        launch(lists[i % LISTS], 0, signals[i], i ? signals[i - 1] : NULL);
    return true;
}

static bool independent_lists(uint32_t count, ze_event_handle_t *signals) {
    close_gate();
    for (uint32_t i = 0; i < count; i++)
        launch(lists[i % LISTS], i % LISTS, signals[i], i && i < LISTS ? gate : NULL);
    return true;
}

static bool beside_waiting_lists(uint32_t count, ze_event_handle_t *signals) {
    ZE(zeEventHostReset(from_host));
    for (int i = 1; i < LISTS; i++)
        ZE(zeCommandListAppendWaitOnEvents(lists[i], 1, &from_host));
    one_list(count, signals);
    open_gate();
    ze_result_t ended = zeCommandListHostSynchronize(lists[0], HELD_UP_AFTER);
    if (ended != ZE_RESULT_NOT_READY)
        ZE(ended);
    for (int i = 1; i < LISTS; i++)
        if (zeCommandListHostSynchronize(lists[i], 0) != ZE_RESULT_NOT_READY)
            FAIL("a list did not wait for the host");
    ZE(zeEventHostSignal(from_host));
    return ended == ZE_RESULT_SUCCESS;
}

static bool unordered(uint32_t count, ze_event_handle_t *signals) {
    close_gate();
    for (uint32_t i = 0; i < count; i++)
        launch(out_of_order, i, signals[i], i ? NULL : gate);
    return true;
}

static bool cooperative(uint32_t count, ze_event_handle_t *signals) {
    close_gate();
    for (uint32_t i = 0; i < count; i++) {
        aim_at(0);
        ZE(zeCommandListAppendLaunchCooperativeKernel(lists[0], take_turn, &ONE_GROUP, signals[i], 0, NULL));
    }
    return true;
}

static void *find_extension(const char *name) {
    void *function;
    return zeDriverGetExtensionFunctionAddress(driver, name, &function) == ZE_RESULT_SUCCESS ? function : NULL;
}
#define EXTENSION(name) ((name##_t)find_extension(#name))

static bool has_reservation_sets(void) {
    tilewright_reservation_limits_t limits = {0};
    if (EXTENSION(tilewrightDeviceGetReservationLimits))
        ZE(EXTENSION(tilewrightDeviceGetReservationLimits)(device, &limits));
    return limits.maxKernels;
}

// One set, with a launch in each wave. A group takes all the local memory that it may, so a wave has
// only one for each Xe core.
static bool waves(uint32_t count, ze_event_handle_t *signals) {
    ze_device_properties_t shape = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    ze_device_compute_properties_t limits = {.stype = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES};
    ZE(zeDeviceGetProperties(device, &shape));
    ZE(zeDeviceGetComputeProperties(device, &limits));
    uint32_t cores = shape.numSlices * shape.numSubslicesPerSlice, groups = count * cores;
    ZE(zeKernelSetArgumentValue(take_turns_in_waves, 0, sizeof counters, &counters));
    ZE(zeKernelSetArgumentValue(take_turns_in_waves, 1, sizeof cores, &cores));
    ZE(zeKernelSetArgumentValue(take_turns_in_waves, 2, limits.maxSharedLocalMemory, NULL));
    tilewright_reservation_set_handle_t set;
    ZE(EXTENSION(tilewrightReservationSetCreate)(device, TILEWRIGHT_CACHE_DOMAIN_ANY, &set));
    ZE(EXTENSION(tilewrightReservationSetAddKernel)(set, take_turns_in_waves, 1, &groups));
    close_gate();
    ZE(EXTENSION(tilewrightCommandListAppendReservationSet)(lists[0], set, signals[0], 0, NULL));
    ZE(EXTENSION(tilewrightReservationSetDestroy)(set));
    expected[0] = count;
    return true;
}

// The first round records, and each executes that recording once.
static bool replay(uint32_t count, ze_event_handle_t *signals) {
    static ze_command_queue_handle_t queue;
    static ze_command_list_handle_t recording;
    static uint32_t recorded;
    if (recorded != count) {
        ze_command_queue_desc_t compute = compute_queue();
        ze_command_list_desc_t in_order = {
            .stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
            .commandQueueGroupOrdinal = compute.ordinal,
            .flags = ZE_COMMAND_LIST_FLAG_IN_ORDER,
        };
        ZE(zeCommandQueueCreate(context, device, &compute, &queue));
        ZE(zeCommandListCreate(context, device, &in_order, &recording));
        for (recorded = 0; recorded < count; recorded++)
            launch(recording, 0, signals[recorded], NULL);
        ZE(zeCommandListClose(recording));
    }
    expected[0] = count;
    ZE(zeCommandQueueExecuteCommandLists(queue, 1, &recording, NULL));
    ZE(zeCommandQueueSynchronize(queue, TIMEOUT));
    return true;
}

static const struct shape {
    const char *name;
    bool (*append)(uint32_t count, ze_event_handle_t *signals);
    enum event_kind events;
} SHAPES[] = {
    {"no-event", one_list, NO_EVENT},
    {"counter", one_list, COUNTER},
    {"counter-timed", one_list, COUNTER_TIMED},
    {"pool", one_list, POOL},
    {"pool-timed", one_list, POOL_TIMED},
    {"dependent", dependent_lists, COUNTER},
    {"independent", independent_lists, COUNTER},
    {"beside-waits", beside_waiting_lists, COUNTER},
    {"out-of-order", unordered, NO_EVENT},
    {"cooperative", cooperative, NO_EVENT},
    {"waves", waves, NO_EVENT},
    {"replay", replay, NO_EVENT},
    {"vram-ring", one_list, COUNTER},
};

static void move(void *to, const void *from) {
    ZE(zeCommandListAppendMemoryCopy(lists[0], to, from, sizeof expected, NULL, 0, NULL));
    ZE(zeCommandListHostSynchronize(lists[0], TIMEOUT));
}

static bool run_round(const struct shape *shape, uint32_t count) {
    memset(expected, 0, sizeof expected);
    move(counters, memset(staged, 0, sizeof expected));
    create_events(shape->events, count);
    usleep(REST_MICROSECONDS);

    bool ran = shape->append(count, events[shape->events]);
    open_gate();
    for (int i = 0; i < LISTS; i++)
        ZE(zeCommandListHostSynchronize(lists[i], TIMEOUT));
    ZE(zeCommandListHostSynchronize(out_of_order, TIMEOUT));

    for (uint32_t i = 0; i < count && shape->events != NO_EVENT; i++)
        ZE(zeEventQueryStatus(events[shape->events][i]));
    move(staged, counters);
    if (memcmp(staged, expected, sizeof expected))
        FAIL("%s: launches were lost, or ran out of order", shape->name);
    printf("%s %s %u\n", ran ? "round" : "held", shape->name, count);
    return ran;
}

static void run(const char *request) {
    char name[32];
    uint32_t count, rounds;
    if (sscanf(request, "%31[^:]:%u:%u", name, &count, &rounds) != 3 || count < LISTS || count > MOST_LAUNCHES)
        FAIL("%s is not SHAPE:LAUNCHES:ROUNDS, with %d to %d launches", request, LISTS, MOST_LAUNCHES);
    const struct shape *shape = SHAPES;
    while (strcmp(shape->name, name))
        if (++shape == SHAPES + LENGTH(SHAPES))
            FAIL("there is no shape %s", name);
    if (shape->append == waves && !has_reservation_sets()) {
        printf("absent %s\n", name);
        return;
    }
    for (uint32_t round = 0; round < rounds; round++)
        if (!run_round(shape, count))
            break;
}

int main(int count, char **arguments) {
    if (count < 3)
        FAIL("usage: ze-card MODULE SHAPE:LAUNCHES:ROUNDS...");
    open_device(arguments[1]);
    for (int i = 2; i < count; i++)
        run(arguments[i]);
    // The end of the trace is lost with the process, so it had better be of no interest.
    *gate_is_open = 1;
    for (int i = 0; i < FILLERS; i++)
        ZE(zeCommandListAppendLaunchKernel(lists[0], hold, &ONE_GROUP, NULL, 0, NULL));
    ZE(zeCommandListHostSynchronize(lists[0], TIMEOUT));
    fflush(stdout);
    _exit(0);
}
