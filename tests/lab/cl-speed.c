// Measures what launches cost the calling thread, on any OpenCL driver:
//
//   cl-speed PLAIN-MODULE SHAPES-MODULE OPERATION:COUNT:ROUNDS...
//
// The arguments and the output are those of ze-speed.c. There is no gate, since drivers take
// another path for a command behind a user event. So the card works during a round.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include "client.h"
#include <CL/cl.h>
#include <string.h>

#define CL(call)                                                                                   \
    do {                                                                                           \
        cl_int result = (call);                                                                    \
        if (result != CL_SUCCESS)                                                                  \
            FAIL("%s returned %d", #call, result);                                                 \
    } while (0)

enum { ITEMS = 16, BYTES = ITEMS * 4, INPUTS = 8, SUMS = 3, PLANS = 64 };
enum kernel { ADD, MULTIPLY, LOOK_UP, STRIDE, KERNELS };
enum changes { NOTHING, ONE_ARGUMENT, ALL_ARGUMENTS };

struct operation {
    const char *name;
    void (*call)(uint32_t turn);
    // The kernels that it launches by turns, and what else changes. The grid does if any argument does.
    enum kernel kernels[2];
    enum changes changes;
    void (*settle)(uint32_t turn);
};

#include "speed/rounds.h"

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_kernel kernels[KERNELS];
static cl_mem inputs[INPUTS], sums[SUMS];

// What a launch is given. Plans are made before a round, so that the loop costs little.
static struct plan {
    cl_kernel kernel;
    size_t global_size, local_size;
    cl_mem *a, *b, *sum;
    uint32_t count;
} plans[PLANS];

// No two elements of the inputs are equal.
static uint32_t element(const cl_mem *input, uint32_t item) {
    return 1 + (input - inputs) * (ITEMS + 1) + item;
}

static cl_program load_program(const char *path) {
    size_t bytes;
    const unsigned char *binary = read_file(path, &bytes);
    cl_int status;
    cl_program program = clCreateProgramWithBinary(context, 1, &device, &bytes, &binary, NULL, &status);
    CL(status);
    CL(clBuildProgram(program, 1, &device, "", NULL, NULL));
    return program;
}

static void open_device(const char *plain, const char *shapes) {
    cl_platform_id platform;
    cl_int status;
    CL(clGetPlatformIDs(1, &platform, NULL));
    CL(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    CL(status);
    queue = clCreateCommandQueueWithProperties(context, device, NULL, &status);
    CL(status);
    const char *names[KERNELS] = {"add", "multiply", "look_up", "stride"};
    cl_program programs[] = {load_program(plain), load_program(shapes)};
    for (enum kernel i = 0; i < KERNELS; i++) {
        kernels[i] = clCreateKernel(programs[i >= LOOK_UP], names[i], &status);
        CL(status);
    }
    for (int i = 0; i < INPUTS + SUMS; i++) {
        *(i < INPUTS ? &inputs[i] : &sums[i - INPUTS]) = clCreateBuffer(context, CL_MEM_READ_WRITE, BYTES, NULL, &status);
        CL(status);
    }
    for (int i = 0; i < INPUTS; i++) {
        uint32_t values[ITEMS];
        for (uint32_t item = 0; item < ITEMS; item++)
            values[item] = element(&inputs[i], item);
        CL(clEnqueueWriteBuffer(queue, inputs[i], CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
    }
}

static inline __attribute__((always_inline)) void set_arguments(const struct plan *plan) {
    CL(clSetKernelArg(plan->kernel, 0, sizeof(cl_mem), plan->a));
    CL(clSetKernelArg(plan->kernel, 1, sizeof(cl_mem), plan->b));
    CL(clSetKernelArg(plan->kernel, 2, sizeof(cl_mem), plan->sum));
    CL(clSetKernelArg(plan->kernel, 3, sizeof plan->count, &plan->count));
}

static void make_plans(const struct operation *operation) {
    for (uint32_t turn = 0; turn < PLANS; turn++) {
        uint32_t first = operation->changes >= ONE_ARGUMENT ? turn : 0, other = operation->changes >= ALL_ARGUMENTS ? turn : 0;
        size_t local_size = ITEMS << first % 3;
        plans[turn] = (struct plan){
            .kernel = kernels[operation->kernels[turn % 2]],
            .global_size = local_size * (1 + (first / 3 + first) % 3),
            .local_size = local_size,
            .a = &inputs[first % INPUTS],
            .b = &inputs[(other + 3) % INPUTS],
            .sum = &sums[other % SUMS],
            .count = ITEMS - other % ITEMS,
        };
    }
    set_arguments(&plans[1]);
    set_arguments(&plans[0]);
}

static inline __attribute__((always_inline)) void enqueue(const struct plan *plan, cl_event *event) {
    CL(clEnqueueNDRangeKernel(queue, plan->kernel, 1, NULL, &plan->global_size, &plan->local_size, 0, NULL, event));
    if (event)
        CL(clReleaseEvent(*event));
}

static void launch(uint32_t turn) {
    (void)turn;
    enqueue(plans, NULL);
}

static void launch_with_event(uint32_t turn) {
    (void)turn;
    cl_event event;
    enqueue(plans, &event);
}

static void launch_one_argument(uint32_t turn) {
    const struct plan *plan = &plans[turn % PLANS];
    cl_event event;
    CL(clSetKernelArg(plan->kernel, 0, sizeof(cl_mem), plan->a));
    enqueue(plan, &event);
}

static void launch_all_arguments(uint32_t turn) {
    const struct plan *plan = &plans[turn % PLANS];
    cl_event event;
    set_arguments(plan);
    enqueue(plan, &event);
}

// What `plain.cl` and `shapes.cl` make of one element of a sum.
static uint32_t next_sum(const struct plan *plan, uint32_t item, uint32_t sum) {
    static const uint32_t PRIMES[16] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53};
    uint32_t a = element(plan->a, item), b = element(plan->b, item);
    if (plan->kernel == kernels[ADD])
        return sum + a + b;
    if (plan->kernel == kernels[MULTIPLY])
        return sum + 2 * a * b;
    sum = 3 * sum + PRIMES[a % 16] * a + b;
    return plan->kernel == kernels[STRIDE] ? sum + plan->global_size * 1000 + plan->local_size : sum;
}

static struct cost run_round(const struct operation *operation, uint32_t count, meter *measure) {
    uint32_t expected[SUMS][ITEMS] = {0}, found[ITEMS];
    for (int i = 0; i < SUMS; i++)
        CL(clEnqueueWriteBuffer(queue, sums[i], CL_TRUE, 0, BYTES, expected[i], 0, NULL, NULL));
    make_plans(operation);

    struct cost cost = measure(operation, count);

    CL(clFinish(queue));
    for (uint32_t turn = 0; turn < count; turn++) {
        const struct plan *plan = &plans[turn % PLANS];
        uint32_t *sum = expected[plan->sum - sums];
        for (uint32_t item = 0; item < plan->count; item++)
            sum[item] = next_sum(plan, item, sum[item]);
    }
    for (int i = 0; i < SUMS; i++) {
        CL(clEnqueueReadBuffer(queue, sums[i], CL_TRUE, 0, BYTES, found, 0, NULL, NULL));
        if (memcmp(found, expected[i], BYTES))
            FAIL("%s: the results are wrong", operation->name);
    }
    return cost;
}

static const struct operation OPERATIONS[] = {
    {"cl-launch", launch, {ADD, ADD}, NOTHING, NULL},
    {"cl-event", launch_with_event, {ADD, ADD}, NOTHING, NULL},
    {"cl-changing", launch_one_argument, {ADD, MULTIPLY}, ONE_ARGUMENT, NULL},
    {"cl-arguments", launch_all_arguments, {LOOK_UP, STRIDE}, ALL_ARGUMENTS, NULL},
    {0},
};

int main(int count, char **arguments) {
    if (count < 4)
        FAIL("usage: cl-speed PLAIN-MODULE SHAPES-MODULE OPERATION:COUNT:ROUNDS...");
    if (!RUNNING_ON_VALGRIND)
        check_system_calls_are_noticed();
    open_device(arguments[1], arguments[2]);
    for (int i = 3; i < count; i++) {
        struct request request = read_request(arguments[i], 1);
        const struct operation *operation = OPERATIONS;
        while (operation->name && strcmp(operation->name, request.name))
            operation++;
        if (!operation->name)
            FAIL("there is no operation %s", request.name);
        report(operation, request);
    }
    _exit(0);
}
