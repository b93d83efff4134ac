// cl_mobileye_reservation_sets: a case for each rule of docs/reservation-sets.md.
#include "common.h"
#include <cl_mobileye_reservation_sets.h>

#define main example_main
#define SOURCE EXAMPLE_SOURCE
#include "../../../uapi/opencl/examples/reservation_set.c"
#undef SOURCE
#undef main

#define L2 CL_DEVICE_AFFINITY_DOMAIN_L2_CACHE

// The function of an extension.
#define EXT(name) ((name##_fn)find(#name))

static void *find(const char *name) {
  void *function = clGetExtensionFunctionAddressForPlatform(platform, name);
  CHECK(function);
  return function;
}

static cl_command_buffer_khr new_commands(cl_command_queue on, cl_bitfield flags) {
  cl_command_buffer_properties_khr properties[] = {CL_COMMAND_BUFFER_FLAGS_KHR, flags, 0};
  return MADE(EXT(clCreateCommandBufferKHR)(1, &on, properties, &code));
}

static cl_command_queue new_out_of_order_queue(void) {
  cl_queue_properties properties[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
  return MADE(clCreateCommandQueueWithProperties(context, device, properties, &code));
}

static void enqueue(cl_command_buffer_khr commands) {
  OK(EXT(clEnqueueCommandBufferKHR)(0, NULL, commands, NO_EVENTS));
}

static cl_mem zeros(size_t count) {
  void *host = calloc(count, sizeof(int));
  cl_mem buffer = MADE(clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, count * sizeof(int), host, &code));
  free(host);
  return buffer;
}

// The first `count` numbers of `buffer`, until the next call.
static const int *numbers(cl_mem buffer, size_t count) {
  static int read[4096];
  CHECK(count <= sizeof read / sizeof *read);
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, count * sizeof(int), read, NO_EVENTS));
  return read;
}

static cl_int update(cl_command_buffer_khr commands, cl_uint count,
                            const cl_mutable_dispatch_config_khr *changes) {
  cl_command_buffer_update_type_khr types[4];
  const void *pointers[4];
  for (cl_uint i = 0; i < count; i++)
    types[i] = CL_STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR, pointers[i] = changes + i;
  return EXT(clUpdateMutableCommandsKHR)(commands, count, types, pointers);
}

static const char *SOURCE =
    "#ifndef __opencl_c_mobileye_reservation_sets\n"
    "#error the feature is not defined\n"
    "#endif\n"
    "#define GROUP (get_group_id(0) + get_num_groups(0) * get_group_id(1))\n"
    "#define LEADER if (get_local_linear_id() == 0)\n"
    // Writes `count` packets, from the group's word of `data` plus 100 times its ID.
    "kernel void produce(global int *data, int count, write_only rs_pipe_mobileye out) {\n"
    "  LEADER for (int n = 0; n < count; n++) {\n"
    "    int packet = data[GROUP] + 100 * GROUP + n;\n"
    "    write_rs_pipe_mobileye(out, &packet);\n"
    "  }\n"
    "}\n"
    "kernel void consume(global int *data, int count, read_only rs_pipe_mobileye in) {\n"
    "  LEADER for (int n = 0; n < count; n++)\n"
    "    read_rs_pipe_mobileye(in, data + GROUP * count + n);\n"
    "}\n"
    // Each waits for the other, so neither can run first.
    "kernel void ping(global int *data, int count, rs_pipe_mobileye out, rs_pipe_mobileye in) {\n"
    "  int ball = GROUP;\n"
    "  for (int n = 0; n < count; n++)\n"
    "    write_rs_pipe_mobileye(out, &ball), read_rs_pipe_mobileye(in, &ball);\n"
    "  data[GROUP] = ball;\n"
    "}\n"
    "kernel void pong(global int *data, int count, rs_pipe_mobileye in, rs_pipe_mobileye out) {\n"
    "  for (int ball, n = 0; n < count; n++)\n"
    "    read_rs_pipe_mobileye(in, &ball), ball += 10, write_rs_pipe_mobileye(out, &ball);\n"
    "}\n"
    // Waits for `count` groups with its ID, with no pipe.
    "kernel void meet(volatile global int *data, int count) {\n"
    "  LEADER for (atomic_inc(data + GROUP); atomic_or(data + GROUP, 0) < count;) {}\n"
    "}\n"
    // As in the draft's sample, a pipe of bytes only says that a part of a buffer is ready.
    "kernel void announce(global int *data, int count, rs_pipe_mobileye out) {\n"
    "  for (int n = 0; n < count; n++) {\n"
    "    uchar token = n;\n"
    "    data[GROUP * count + n] = GROUP + n, write_rs_pipe_mobileye(out, &token);\n"
    "  }\n"
    "}\n"
    "kernel void negate(global int *data, int count, rs_pipe_mobileye in) {\n"
    "  uchar token;\n"
    "  for (int n = 0; n < count; n++)\n"
    "    read_rs_pipe_mobileye(in, &token), data[GROUP * count + token] *= -1;\n"
    "}\n";

static cl_command_buffer_khr commands;
static cl_reservation_set_mobileye set;

static cl_reservation_set_mobileye new_set(void) {
  return MADE(EXT(clCreateReservationSetMOBILEYE)(commands, L2, 0, NULL, &code));
}

static void start(void) { commands = new_commands(queue, 0), set = new_set(); }

static cl_mem new_pipe(cl_uint packet_size, cl_uint capacity) {
  return MADE(EXT(clCreateReservationSetPipeMOBILEYE)(set, packet_size, capacity, &code));
}

// A kernel with these arguments, but for the pipes that are null.
static cl_kernel kernel(const char *name, cl_mem data, int count, cl_mem first, cl_mem second) {
  static cl_program program;
  if (!program)
    program = build(SOURCE, "-cl-std=CL3.0");
  cl_kernel made_kernel = MADE(clCreateKernel(program, name, &code));
  OK(clSetKernelArg(made_kernel, 0, sizeof data, &data));
  OK(clSetKernelArg(made_kernel, 1, sizeof count, &count));
  if (first)
    OK(clSetKernelArg(made_kernel, 2, sizeof first, &first));
  if (second)
    OK(clSetKernelArg(made_kernel, 3, sizeof second, &second));
  return made_kernel;
}

static cl_int add_in_full(cl_kernel member, size_t groups, size_t local, cl_sync_point_khr *point,
                          cl_mutable_command_khr *handle) {
  size_t global = groups * local;
  return EXT(clCommandNDRangeKernelReservationSetMOBILEYE)(set, NULL, NULL, member, 1, NULL, &global,
                                                           &local, point, handle);
}

static cl_int add(cl_kernel member, size_t groups, size_t local) {
  return add_in_full(member, groups, local, NULL, NULL);
}

static void run(void) { OK(EXT(clFinalizeCommandBufferKHR)(commands)), enqueue(commands); }

// Adds a producer and a consumer of `count` packets. Gives where those arrive.
static cl_mem add_pair(cl_mem starts, size_t groups, int count, cl_uint capacity) {
  cl_mem pipe = new_pipe(sizeof(int), capacity), got = zeros(groups * count);
  OK(add(kernel("consume", got, count, pipe, NULL), groups, 1));
  OK(add(kernel("produce", starts, count, pipe, NULL), groups, 1));
  return got;
}

static void check_packets(cl_mem got, int groups, int count, int first) {
  const int *packets = numbers(got, groups * count);
  for (int i = 0; i < groups * count; i++)
    CHECK(packets[i] == first + 100 * (i / count) + i % count);
}

static void s1_members_run_concurrently(void) {
  start();
  cl_mem there = new_pipe(sizeof(int), 1), back = new_pipe(sizeof(int), 1), balls = zeros(3);
  OK(add(kernel("ping", balls, 4, there, back), 3, 1));
  OK(add(kernel("pong", balls, 4, there, back), 3, 1));
  run();
  CHECK(!memcmp(numbers(balls, 3), (int[]){40, 41, 42}, 3 * sizeof(int)));
}

// The draft's sample calls a parameter `pipe`, which later versions of the language reserve.
static void pipes_work_in_opencl_c_1_2(void) {
  cl_program program = build("kernel void produce(rs_pipe_mobileye pipe) {\n"
                             "  for (int n = 0, packet = 100 * get_group_id(0); n < 3; n++, packet++)\n"
                             "    write_rs_pipe_mobileye(pipe, &packet);\n"
                             "}\n"
                             "kernel void consume(rs_pipe_mobileye pipe, global int *got) {\n"
                             "  for (int n = 0; n < 3; n++)\n"
                             "    read_rs_pipe_mobileye(pipe, got + 3 * get_group_id(0) + n);\n"
                             "}\n",
                             NULL);
  start();
  cl_mem pipe = new_pipe(sizeof(int), 1), got = zeros(12);
  for (int i = 0; i < 2; i++) {
    cl_kernel member = MADE(clCreateKernel(program, i ? "consume" : "produce", &code));
    OK(clSetKernelArg(member, 0, sizeof pipe, &pipe));
    if (i)
      OK(clSetKernelArg(member, 1, sizeof got, &got));
    OK(add(member, 4, 1));
  }
  run();
  check_packets(got, 4, 3, 0);
}

// A kernel cannot tell which cache it has, so this checks which domains a set can be bound to.
static void s2_s12_each_domain_but_the_first_level_is_offered(void) {
  commands = new_commands(queue, 0);
  cl_device_affinity_domain offered[] = {
      L2, CL_DEVICE_AFFINITY_DOMAIN_L3_CACHE, CL_DEVICE_AFFINITY_DOMAIN_L4_CACHE,
      CL_DEVICE_AFFINITY_DOMAIN_NUMA, CL_DEVICE_AFFINITY_DOMAIN_NEXT_PARTITIONABLE};
  cl_device_affinity_domain refused[] = {CL_DEVICE_AFFINITY_DOMAIN_L1_CACHE, 0, 3, 1 << 6};
  cl_mem got[5];
  for (int i = 0; i < 4; i++) {
    CHECK(!EXT(clCreateReservationSetMOBILEYE)(commands, refused[i], 0, NULL, &code));
    EXPECT(CL_INVALID_VALUE, code);
  }
  for (int i = 0; i < 5; i++) {
    set = MADE(EXT(clCreateReservationSetMOBILEYE)(commands, offered[i], 0, NULL, &code));
    got[i] = add_pair(zeros(4), 4, 2, 1);
  }
  run();
  for (int i = 0; i < 5; i++)
    check_packets(got[i], 4, 2, 0);
}

static void s3_members_agree_on_groups_but_not_on_their_size(void) {
  start();
  cl_mem pipe = new_pipe(sizeof(int), 1), got = zeros(12);
  cl_kernel consumer = kernel("consume", got, 2, pipe, NULL);
  clCommandNDRangeKernelReservationSetMOBILEYE_fn record =
      EXT(clCommandNDRangeKernelReservationSetMOBILEYE);
  OK(record(set, NULL, NULL, kernel("produce", zeros(6), 2, pipe, NULL), 2, NULL, (size_t[]){12, 4},
            (size_t[]){4, 2}, NULL, NULL));
  size_t ones[] = {1, 1, 1}, others[] = {2, 3}, same[] = {3, 2, 1};
  EXPECT(CL_INVALID_VALUE, record(set, NULL, NULL, consumer, 2, NULL, others, ones, NULL, NULL));
  EXPECT(CL_INVALID_VALUE, record(set, NULL, NULL, consumer, 3, NULL, same, ones, NULL, NULL));
  // The draft's sample passes the buffer's own queue.
  OK(record(set, queue, NULL, consumer, 2, NULL, same, ones, NULL, NULL));
  run();
  check_packets(got, 6, 2, 0);
}

static void s4_the_set_waits_and_each_member_has_a_sync_point(void) {
  cl_command_queue unordered = new_out_of_order_queue();
  commands = new_commands(unordered, 0);
  cl_mem starts = zeros(2), got = zeros(6), copy = zeros(6);
  cl_sync_point_khr filled, points[2];
  OK(EXT(clCommandFillBufferKHR)(commands, NULL, NULL, starts, &(int){7}, 4, 0, 8, 0, NULL, &filled, NULL));
  set = MADE(EXT(clCreateReservationSetMOBILEYE)(commands, L2, 1, &filled, &code));
  cl_mem pipe = new_pipe(sizeof(int), 2);
  OK(add_in_full(kernel("consume", got, 3, pipe, NULL), 2, 1, points, NULL));
  // A command may wait for a member before the set is whole.
  OK(EXT(clCommandCopyBufferKHR)(commands, NULL, NULL, got, copy, 0, 0, 24, 1, points, NULL, NULL));
  OK(add_in_full(kernel("produce", starts, 3, pipe, NULL), 2, 1, points + 1, NULL));
  CHECK(points[0] != points[1] && points[0] != filled && points[1] != filled);
  run();
  OK(clFinish(unordered));
  check_packets(copy, 2, 3, 7);
}

static void s5_the_limits_are_those_of_the_queries(void) {
  start();
  cl_uint kernels = DEVICE_INFO(device, cl_uint, CL_DEVICE_RESERVATION_SET_MAX_SIZE_MOBILEYE);
  cl_uint pipes = DEVICE_INFO(device, cl_uint, CL_DEVICE_RESERVATION_SET_PIPE_MAX_SIZE_MOBILEYE);
  CHECK(kernels == 16 && pipes == 64);
  cl_mem arrived = zeros(1);
  cl_kernel member = kernel("meet", arrived, kernels, NULL, NULL);
  for (cl_uint i = 0; i < kernels; i++)
    OK(add(member, 1, 1));
  EXPECT(CL_INVALID_OPERATION, add(member, 1, 1));
  for (cl_uint i = 0; i < pipes; i++)
    new_pipe(1, 1);
  CHECK(!EXT(clCreateReservationSetPipeMOBILEYE)(set, 1, 1, &code));
  EXPECT(CL_INVALID_OPERATION, code);
  run();
  CHECK(*numbers(arrived, 1) == 16);
}

static int lists_the_extension(void) {
  static char names[8192];
  OK(clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof names, names, NULL));
  return !!strstr(names, CL_MOBILEYE_RESERVATION_SETS_EXTENSION_NAME);
}

static void s5_a_device_without_sets_says_so(void) {
  CHECK(!lists_the_extension());
  CHECK(DEVICE_INFO(device, cl_uint, CL_DEVICE_RESERVATION_SET_MAX_SIZE_MOBILEYE) == 0);
  CHECK(DEVICE_INFO(device, cl_uint, CL_DEVICE_RESERVATION_SET_PIPE_MAX_SIZE_MOBILEYE) == 0);
  CHECK(!EXT(clCreateReservationSetMOBILEYE)(new_commands(queue, 0), L2, 0, NULL, &code));
  EXPECT(CL_INVALID_OPERATION, code);
}

// So many groups of 512 take several waves.
static void s6_each_group_has_its_own_instance(void) {
  CHECK(lists_the_extension());
  start();
  cl_mem pipe = new_pipe(sizeof(int), 3), got = zeros(150 * 2);
  cl_mem_object_type type;
  size_t size;
  OK(clGetMemObjectInfo(pipe, CL_MEM_TYPE, sizeof type, &type, NULL));
  OK(clGetMemObjectInfo(pipe, CL_MEM_SIZE, sizeof size, &size, NULL));
  CHECK(type == CL_MEM_OBJECT_RESERVATION_SET_PIPE_MOBILEYE && size == 12);
  OK(add(kernel("produce", zeros(150), 2, pipe, NULL), 150, 512));
  OK(add(kernel("consume", got, 2, pipe, NULL), 150, 1));
  run();
  check_packets(got, 150, 2, 0);
}

static void s7_reads_and_writes_block(void) {
  start();
  cl_mem got = add_pair(zeros(2), 2, 40, 1);
  run();
  check_packets(got, 2, 40, 0);
}

static void s8_a_pipe_argument_takes_only_a_pipe_of_its_set(void) {
  start();
  cl_mem foreign = new_pipe(sizeof(int), 1), buffer = zeros(1), none = NULL;
  set = new_set();
  cl_kernel producer = kernel("produce", buffer, 1, NULL, NULL);
  EXPECT(CL_INVALID_KERNEL_ARGS, add(producer, 1, 1));
  EXPECT(CL_INVALID_MEM_OBJECT, clSetKernelArg(producer, 2, sizeof buffer, &buffer));
  EXPECT(CL_INVALID_MEM_OBJECT, clSetKernelArg(producer, 2, sizeof none, &none));
  EXPECT(CL_INVALID_MEM_OBJECT, clSetKernelArg(producer, 0, sizeof foreign, &foreign));
  EXPECT(CL_INVALID_MEM_OBJECT, clEnqueueReadBuffer(queue, foreign, CL_TRUE, 0, 4, &(int){0}, NO_EVENTS));
  OK(clSetKernelArg(producer, 2, sizeof foreign, &foreign));
  EXPECT(CL_INVALID_KERNEL_ARGS, add(producer, 1, 1));
  size_t one = 1;
  EXPECT(CL_INVALID_KERNEL_ARGS, clEnqueueNDRangeKernel(queue, producer, 1, NULL, &one, NULL, NO_EVENTS));
  EXPECT(CL_INVALID_KERNEL_ARGS, EXT(clCommandNDRangeKernelKHR)(commands, NULL, NULL, producer, 1, NULL,
                                                                &one, NULL, 0, NULL, NULL, NULL));
  cl_mem got = add_pair(buffer, 1, 2, 1);
  run();
  check_packets(got, 1, 2, 0);
}

static void CL_CALLBACK count_release(cl_mem pipe, void *count) { (void)pipe, ++*(int *)count; }

static void s9_all_may_be_released_before_it_runs(void) {
  start();
  cl_mem pipe = new_pipe(sizeof(int), 1), starts = zeros(2), got = zeros(6);
  cl_kernel members[] = {kernel("produce", starts, 3, pipe, NULL), kernel("consume", got, 3, pipe, NULL)};
  int releases = 0;
  OK(clSetMemObjectDestructorCallback(pipe, count_release, &releases));
  OK(clRetainMemObject(pipe)), OK(EXT(clRetainReservationSetMOBILEYE)(set));
  for (int i = 0; i < 2; i++) {
    CHECK(releases == 0);
    OK(add(members[i], 2, 1)), OK(clReleaseKernel(members[i]));
    OK(clReleaseMemObject(pipe)), OK(EXT(clReleaseReservationSetMOBILEYE)(set));
  }
  CHECK(releases == 1);
  EXPECT(CL_INVALID_COMMAND_BUFFER_KHR, EXT(clReleaseReservationSetMOBILEYE)(set));
  cl_event gate = MADE(clCreateUserEvent(context, &code));
  OK(EXT(clFinalizeCommandBufferKHR)(commands));
  OK(EXT(clEnqueueCommandBufferKHR)(0, NULL, commands, 1, &gate, NULL));
  OK(EXT(clReleaseCommandBufferKHR)(commands)), OK(clReleaseMemObject(starts));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  check_packets(got, 2, 3, 0);
}

#define REFUSED(wanted, call) (complaint[0] = 0, (void)(call), EXPECT(wanted, code))

static void s10_misuse_gets_the_code_of_the_draft(void) {
  start();
  clCreateReservationSetMOBILEYE_fn create = EXT(clCreateReservationSetMOBILEYE);
  clCreateReservationSetPipeMOBILEYE_fn create_pipe = EXT(clCreateReservationSetPipeMOBILEYE);
  clCommandNDRangeKernelReservationSetMOBILEYE_fn record =
      EXT(clCommandNDRangeKernelReservationSetMOBILEYE);
  cl_sync_point_khr unknown = 5;
  REFUSED(CL_INVALID_COMMAND_BUFFER_KHR, create(NULL, L2, 0, NULL, &code));
  REFUSED(CL_INVALID_SYNC_POINT_WAIT_LIST_KHR, create(commands, L2, 1, NULL, &code));
  REFUSED(CL_INVALID_SYNC_POINT_WAIT_LIST_KHR, create(commands, L2, 0, &unknown, &code));
  REFUSED(CL_INVALID_SYNC_POINT_WAIT_LIST_KHR, create(commands, L2, 1, &unknown, &code));
  CHECK(strstr(complaint, "no sync point 5"));
  EXPECT(CL_INVALID_COMMAND_BUFFER_KHR, EXT(clRetainReservationSetMOBILEYE)(NULL));
  REFUSED(CL_INVALID_RESERVATION_SET_MOBILEYE, create_pipe((void *)commands, 4, 1, &code));
  REFUSED(CL_INVALID_VALUE, create_pipe(set, 0, 1, &code));
  REFUSED(CL_INVALID_VALUE, create_pipe(set, 4, 0, &code));
  REFUSED(CL_OUT_OF_RESOURCES, create_pipe(set, ~0u, ~0u, &code));

  cl_kernel member = kernel("meet", zeros(1), 1, NULL, NULL);
  size_t one = 1;
  cl_command_properties_khr unknown_property[] = {1, 1, 0};
  EXPECT(CL_INVALID_RESERVATION_SET_MOBILEYE, record(NULL, NULL, NULL, member, 1, NULL, &one, NULL, NULL, NULL));
  EXPECT(CL_INVALID_COMMAND_QUEUE,
         record(set, new_out_of_order_queue(), NULL, member, 1, NULL, &one, NULL, NULL, NULL));
  EXPECT(CL_INVALID_VALUE, record(set, NULL, unknown_property, member, 1, NULL, &one, NULL, NULL, NULL));
  EXPECT(CL_INVALID_WORK_DIMENSION, record(set, NULL, NULL, member, 4, NULL, &one, NULL, NULL, NULL));
  EXPECT(CL_INVALID_KERNEL, add(NULL, 1, 1));
  cl_context own = context;
  context = MADE(clCreateContext(NULL, 1, &device, NULL, NULL, &code));
  EXPECT(CL_INVALID_CONTEXT, add(MADE(clCreateKernel(build("kernel void f() {}", ""), "f", &code)), 1, 1));
  context = own;

  cl_mem got = add_pair(zeros(1), 1, 2, 1);
  run();
  check_packets(got, 1, 2, 0);
  REFUSED(CL_INVALID_OPERATION, create(commands, L2, 0, NULL, &code));
  REFUSED(CL_INVALID_OPERATION, create_pipe(set, 4, 1, &code));
  EXPECT(CL_INVALID_OPERATION, add(member, 1, 1));
}

static void s11_groups_progress_together_with_no_pipe(void) {
  start();
  cl_mem arrived = zeros(60);
  for (int i = 0; i < 3; i++)
    OK(add(kernel("meet", arrived, 3, NULL, NULL), 60, 256));
  run();
  const int *counts = numbers(arrived, 60);
  for (int group = 0; group < 60; group++)
    CHECK(counts[group] == 3);
}

static void s13_a_set_runs_again_among_other_commands(void) {
  start();
  cl_mem starts = zeros(2);
  // A set takes its place with its first member, so the fill comes before it.
  OK(EXT(clCommandFillBufferKHR)(commands, NULL, NULL, starts, &(int){5}, 4, 0, 8, 0, NULL, NULL, NULL));
  cl_mem first = add_pair(starts, 2, 1, 1);
  set = new_set();
  cl_mem second = add_pair(first, 2, 1, 1);
  new_set();
  OK(EXT(clFinalizeCommandBufferKHR)(commands));
  for (int round = 0; round < 3; round++) {
    OK(clEnqueueFillBuffer(queue, second, &(int){0}, 4, 0, 8, NO_EVENTS));
    enqueue(commands);
    CHECK(!memcmp(numbers(second, 2), (int[]){5, 205}, 8));
  }
}

static void s14_a_pipe_is_empty_at_each_execution(void) {
  start();
  cl_mem pipe = new_pipe(sizeof(int), 4), starts = zeros(2), got = zeros(4);
  OK(add(kernel("produce", starts, 5, pipe, NULL), 2, 1));
  OK(add(kernel("consume", got, 2, pipe, NULL), 2, 1));
  run();
  check_packets(got, 2, 2, 0);
  OK(clEnqueueFillBuffer(queue, starts, &(int){50}, 4, 0, 8, NO_EVENTS));
  enqueue(commands);
  check_packets(got, 2, 2, 50);
}

static void s14_a_read_shows_what_was_stored_before_the_write(void) {
  start();
  cl_mem pipe = new_pipe(1, 2), data = zeros(4 * 8);
  OK(add(kernel("negate", data, 8, pipe, NULL), 4, 1));
  OK(add(kernel("announce", data, 8, pipe, NULL), 4, 1));
  run();
  const int *values = numbers(data, 32);
  for (int i = 0; i < 32; i++)
    CHECK(values[i] == -(i / 8 + i % 8));
}

static void members_can_be_updated_together(void) {
  commands = new_commands(queue, CL_COMMAND_BUFFER_MUTABLE_KHR), set = new_set();
  cl_mem pipe = new_pipe(sizeof(int), 1), got = zeros(4), more = zeros(10);
  cl_mutable_command_khr producer, consumer;
  OK(add_in_full(kernel("produce", zeros(5), 2, pipe, NULL), 2, 1, NULL, &producer));
  OK(add_in_full(kernel("consume", got, 2, pipe, NULL), 2, 1, NULL, &consumer));
  cl_mem later_pipe = new_pipe(sizeof(int), 2);
  run();
  size_t five = 5;
  cl_mutable_dispatch_arg_khr values[] = {{2, sizeof later_pipe, &later_pipe}, {0, sizeof more, &more}};
  cl_mutable_dispatch_config_khr changes[] = {
      {.command = producer, .num_args = 1, .arg_list = values, .global_work_size = &five},
      {.command = consumer, .num_args = 2, .arg_list = values, .global_work_size = &five}};
  EXPECT(CL_INVALID_VALUE, update(commands, 1, changes));
  OK(update(commands, 2, changes));
  enqueue(commands);
  check_packets(got, 2, 2, 0);
  check_packets(more, 5, 2, 0);
}

static void the_example_runs(void) { CHECK(example_main() == 0); }

#define WITH_SETS "b580 max1550 "

static const struct test_case CASES[] = {
    CASE(s1_members_run_concurrently, BOTH_WAYS("b580") BOTH_WAYS("max1550")),
    CASE(pipes_work_in_opencl_c_1_2, "b580 max1550"),
    CASE(s2_s12_each_domain_but_the_first_level_is_offered, WITH_SETS),
    CASE(s3_members_agree_on_groups_but_not_on_their_size, WITH_SETS),
    CASE(s4_the_set_waits_and_each_member_has_a_sync_point, WITH_SETS),
    CASE(s5_the_limits_are_those_of_the_queries, WITH_SETS),
    CASE(s5_a_device_without_sets_says_so, "a770"),
    CASE(s6_each_group_has_its_own_instance, WITH_SETS),
    CASE(s7_reads_and_writes_block, WITH_SETS),
    CASE(s8_a_pipe_argument_takes_only_a_pipe_of_its_set, "b580"),
    CASE(s9_all_may_be_released_before_it_runs, WITH_SETS),
    CASE(s10_misuse_gets_the_code_of_the_draft, "b580"),
    CASE(s11_groups_progress_together_with_no_pipe, WITH_SETS),
    CASE(s13_a_set_runs_again_among_other_commands, WITH_SETS),
    CASE(s14_a_pipe_is_empty_at_each_execution, WITH_SETS),
    CASE(s14_a_read_shows_what_was_stored_before_the_write, WITH_SETS),
    CASE(members_can_be_updated_together, WITH_SETS),
    CASE(the_example_runs, WITH_SETS),
};

int main(int count, char **words) { return RUN_CASES(CASES, count, words); }
