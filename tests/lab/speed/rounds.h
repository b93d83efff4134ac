// Measuring rounds of an operation, and printing what one call costs.
#pragma once
#include "meter.h"

enum { MAX_ROUNDS = 99, LONGEST_WARM_UP = 2000 };
// On a slow model, the rounds of one operation end after this long, once there are a few.
enum { ENOUGH_SECONDS = 3, FEW_ROUNDS = 3 };

// The program's own: has `measure` make `count` calls, and checks their results.
static struct cost run_round(const struct operation *operation, uint32_t count, meter *measure);

static int by_thread_time(const void *a, const void *b) {
    double difference = ((const struct cost *)a)->thread_nanoseconds - ((const struct cost *)b)->thread_nanoseconds;
    return (difference > 0) - (difference < 0);
}

// The round with the median time.
static struct cost run_warm(const struct operation *operation, uint32_t count, uint32_t rounds) {
    // Drivers keep the buffers that a round needed. A longer one leaves enough for any alignment.
    run_round(operation, count + (count < LONGEST_WARM_UP ? count : LONGEST_WARM_UP), take_time);
    struct cost costs[MAX_ROUNDS];
    double end = nanoseconds(CLOCK_MONOTONIC) + ENOUGH_SECONDS * 1e9;
    uint32_t done = 0;
    while (done < rounds && (done < FEW_ROUNDS || nanoseconds(CLOCK_MONOTONIC) < end))
        costs[done++] = run_round(operation, count, RUNNING_ON_VALGRIND ? dump_instructions : take_time);
    qsort(costs, done, sizeof *costs, by_thread_time);
    struct cost median = costs[done / 2];
    if (!RUNNING_ON_VALGRIND)
        median.system_callers = run_round(operation, count, count_system_callers).system_callers;
    return median;
}

struct request {
    char name[32];
    uint32_t count, rounds;
};

static struct request read_request(const char *text, uint32_t least) {
    struct request it;
    if (sscanf(text, "%31[^:]:%u:%u", it.name, &it.count, &it.rounds) != 3 || it.count < least || it.rounds > MAX_ROUNDS)
        FAIL("%s is not OPERATION:COUNT:ROUNDS, with a count of %u or more and up to %d rounds", text, least, MAX_ROUNDS);
    return it;
}

static void report(const struct operation *operation, struct request request) {
    uint32_t count = request.count;
    struct cost cost = request.rounds ? run_warm(operation, count, request.rounds) : run_round(operation, count, take_time);
    printf("result %.1f %.1f %g %g\n", cost.thread_nanoseconds / count, cost.wall_nanoseconds / count, cost.page_faults / count,
           cost.system_callers / count);
    fflush(stdout);
}
