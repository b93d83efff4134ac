// Kernels with their memory and events: on one device, across tiles, and across cards.
#include "common.h"

#define WORDS 1000

static const char SOURCE[] = "kernel void advance(global uint *data, uint add) {\n"
                             "  size_t i = get_global_id(0);\n"
                             "  data[i] = data[i] * 3 + add + i;\n"
                             "}\n";

static cl_kernel step_kernel(void) {
  return MADE(clCreateKernel(build(SOURCE, "-cl-std=CL3.0"), "advance", &code));
}

// Launches the kernel behind `after`, if there is one, and does the same to `expected`. The group
// size does not divide the range.
static cl_event step(cl_command_queue on, cl_kernel kernel, cl_uint add, cl_event after,
                     cl_uint *expected) {
  cl_event done;
  OK(clSetKernelArg(kernel, 1, sizeof add, &add));
  OK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &(size_t){WORDS}, &(size_t){64}, !!after,
                            after ? &after : NULL, &done));
  for (cl_uint i = 0; i < WORDS; i++)
    expected[i] = expected[i] * 3 + add + i;
  return done;
}

// The devices take turns at one buffer, ordered by events alone, and a map shows the result.
static void take_turns(cl_uint count, const cl_device_id *devices) {
  context = MADE(clCreateContext(NULL, count, devices, hear, NULL, &code));
  cl_uint data[WORDS] = {0}, expected[WORDS] = {0};
  cl_mem buffer = MADE(clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof data, data, &code));
  cl_kernel kernel = step_kernel();
  OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
  cl_event gate = MADE(clCreateUserEvent(context, &code)), last = gate;
  for (cl_uint turn = 0; turn < 2 * count; turn++) {
    queue = MADE(clCreateCommandQueueWithProperties(context, devices[turn % count], NULL, &code));
    last = step(queue, kernel, turn, last, expected);
    OK(clFlush(queue));
  }
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  void *mapped = MADE(
      clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, sizeof data, NO_EVENTS, &code));
  CHECK(mapped == data && !memcmp(data, expected, sizeof data));
  OK(clEnqueueUnmapMemObject(queue, buffer, mapped, NO_EVENTS));
  OK(clFinish(queue));
}

static void two_queues(void) { take_turns(1, &device); }

static void card_and_its_tiles(void) {
  const cl_device_partition_property by_tile[] = {CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN,
                                                  CL_DEVICE_AFFINITY_DOMAIN_NUMA, 0};
  cl_device_id devices[3] = {device};
  OK(clCreateSubDevices(device, by_tile, 2, devices + 1, NULL));
  take_turns(3, devices);
}

static void two_cards(void) {
  cl_device_id cards[2];
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 2, cards, NULL));
  take_turns(2, cards);
}

static void shared_virtual_memory(void) {
  cl_uint expected[WORDS] = {0}, *data = clSVMAlloc(context, CL_MEM_READ_WRITE, sizeof expected, 0);
  CHECK(data);
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, data, sizeof expected, NO_EVENTS));
  for (cl_uint i = 0; i < WORDS; i++)
    data[i] = expected[i] = i * i;
  OK(clEnqueueSVMUnmap(queue, data, NO_EVENTS));
  cl_kernel kernel = step_kernel();
  OK(clSetKernelArgSVMPointer(kernel, 0, data));
  step(queue, kernel, 5, NULL, expected);
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, data, sizeof expected, NO_EVENTS));
  CHECK(!memcmp(data, expected, sizeof expected));
}

// A launch's five times are in order, and on the clock that clGetDeviceAndHostTimer reads.
static void profiling(void) {
  const cl_queue_properties timed[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
  queue = MADE(clCreateCommandQueueWithProperties(context, device, timed, &code));
  cl_uint data[WORDS] = {0};
  cl_mem buffer = MADE(clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof data, data, &code));
  cl_kernel kernel = step_kernel();
  OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
  cl_ulong before, times[5], after, host;
  OK(clGetDeviceAndHostTimer(device, &before, &host));
  cl_event done = step(queue, kernel, 1, NULL, data);
  OK(clWaitForEvents(1, &done));
  OK(clGetDeviceAndHostTimer(device, &after, &host));
  for (int i = 0; i < 5; i++) {
    OK(clGetEventProfilingInfo(done, CL_PROFILING_COMMAND_QUEUED + i, 8, &times[i], NULL));
    CHECK(i == 0 || times[i - 1] <= times[i]);
  }
  CHECK(before <= times[2] && times[2] < times[3] && times[4] <= after);
}

int main(int count, char **words) {
  static const struct test_case cases[] = {
      CASE(two_queues, EVERY_CARD),
      CASE(card_and_its_tiles, BOTH_WAYS("max1550")),
      CASE(two_cards, BOTH_WAYS("b580,b580") BOTH_WAYS("b580,a770")),
      CASE(shared_virtual_memory, "daemon:b580 b580 " BOTH_WAYS("a770") BOTH_WAYS("max1550")),
      CASE(profiling, EVERY_CARD),
  };
  return RUN_CASES(cases, count, words);
}
