// Ways to measure a round of calls on the calling thread. The program defines `struct operation`
// first, with its `call` and `settle`.
#pragma once
#include "../client.h"
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <valgrind/callgrind.h>

// Sums over a round. Each meter fills in what it can.
struct cost {
    double thread_nanoseconds, wall_nanoseconds, page_faults, system_callers;
};

typedef struct cost meter(const struct operation *operation, uint32_t count);

// The calls that are measured at a stretch.
static uint32_t stretch(const struct operation *operation, uint32_t count) {
    return operation->settle ? 1 : count;
}

static void call_each(void (*call)(uint32_t), uint32_t first, uint32_t end) {
    for (uint32_t turn = first; turn < end; turn++)
        call(turn);
}

static double nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static double page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

static struct cost time_stretch(void (*call)(uint32_t), uint32_t first, uint32_t end) {
    double faults = page_faults(), thread = nanoseconds(CLOCK_THREAD_CPUTIME_ID), wall = nanoseconds(CLOCK_MONOTONIC);
    call_each(call, first, end);
    wall = nanoseconds(CLOCK_MONOTONIC) - wall;
    thread = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - thread;
    return (struct cost){thread, wall, page_faults() - faults, 0};
}

static struct cost take_time(const struct operation *operation, uint32_t count) {
    struct cost sum = {0};
    for (uint32_t turn = 0, step = stretch(operation, count); turn < count; turn += step) {
        struct cost cost = time_stretch(operation->call, turn, turn + step);
        // The thread's clock takes a system call, which would outweigh one short call. Both clocks
        // bound the thread's time from above, so the lesser is the closer.
        sum.thread_nanoseconds += cost.thread_nanoseconds < cost.wall_nanoseconds ? cost.thread_nanoseconds : cost.wall_nanoseconds;
        sum.wall_nanoseconds += cost.wall_nanoseconds;
        sum.page_faults += cost.page_faults;
        if (operation->settle)
            operation->settle(turn);
    }
    return sum;
}

static struct cost dump_instructions(const struct operation *operation, uint32_t count) {
    CALLGRIND_START_INSTRUMENTATION;
    for (uint32_t turn = 0, step = stretch(operation, count); turn < count; turn += step) {
        CALLGRIND_TOGGLE_COLLECT;
        call_each(operation->call, turn, turn + step);
        CALLGRIND_TOGGLE_COLLECT;
        if (operation->settle)
            operation->settle(turn);
    }
    CALLGRIND_DUMP_STATS;
    CALLGRIND_STOP_INSTRUMENTATION;
    return (struct cost){0};
}

// While this is BLOCK, a system call raises SIGSYS instead (Linux
// Documentation/admin-guide/syscall-user-dispatch.rst).
static volatile char dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;

static void allow_and_repeat_system_call(int signal, siginfo_t *call, void *interrupted) {
    (void)signal;
    enum { SYSCALL_INSTRUCTION_BYTES = 2 };
    greg_t *registers = ((ucontext_t *)interrupted)->uc_mcontext.gregs;
    dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
    registers[REG_RIP] -= SYSCALL_INSTRUCTION_BYTES;
    registers[REG_RAX] = call->si_syscall;
}

static struct cost count_system_callers(const struct operation *operation, uint32_t count) {
    struct sigaction action = {.sa_sigaction = allow_and_repeat_system_call, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) || prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &dispatch))
        FAIL("cannot watch system calls, which needs Linux 5.11");
    struct cost sum = {0};
    for (uint32_t turn = 0; turn < count; turn++) {
        dispatch = SYSCALL_DISPATCH_FILTER_BLOCK;
        operation->call(turn);
        sum.system_callers += dispatch == SYSCALL_DISPATCH_FILTER_ALLOW;
        dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
        if (operation->settle)
            operation->settle(turn);
    }
    prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0);
    return sum;
}

static void yield(uint32_t turn) {
    (void)turn;
    sched_yield();
}

static void check_system_calls_are_noticed(void) {
    if (count_system_callers(&(struct operation){.call = yield}, 1).system_callers != 1)
        FAIL("a system call went unnoticed");
}
