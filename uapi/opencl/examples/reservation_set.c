// A producer and a consumer that run at the same time, and pass numbers through a pipe.
//
//   cc -I uapi/opencl/include uapi/opencl/examples/reservation_set.c -lOpenCL
//   TILEWRIGHT_DEVICE=model:b580 ./a.out
#define CL_TARGET_OPENCL_VERSION 300
#define CL_ENABLE_BETA_EXTENSIONS
#include <cl_mobileye_reservation_sets.h>
#include <stdio.h>
#include <stdlib.h>

enum { GROUPS = 8, PACKETS = 10, CAPACITY = 4 };

// Groups with equal IDs share an instance of the pipe. It holds fewer packets than pass through it.
static const char *SOURCE =
    "kernel void produce(write_only rs_pipe_mobileye out, int count) {\n"
    "    for (int n = 1; n <= count; n++) {\n"
    "        int packet = n * get_group_id(0);\n"
    "        write_rs_pipe_mobileye(out, &packet);\n"
    "    }\n"
    "}\n"
    "kernel void consume(read_only rs_pipe_mobileye in, int count, global int *sums) {\n"
    "    int packet, sum = 0;\n"
    "    for (int n = 0; n < count; n++) {\n"
    "        read_rs_pipe_mobileye(in, &packet);\n"
    "        sum += packet;\n"
    "    }\n"
    "    sums[get_group_id(0)] = sum;\n"
    "}\n";

static void check(cl_int code, int line) {
  if (code != CL_SUCCESS) {
    fprintf(stderr, "line %d: OpenCL error %d\n", line, code);
    exit(1);
  }
}

static void CL_CALLBACK explain(const char *why, const void *data, size_t size, void *user) {
  (void)data, (void)size, (void)user;
  fprintf(stderr, "%s\n", why);
}

#define TRY(code) check(code, __LINE__)
#define FIND(name)                                                                                 \
  name##_fn name = (name##_fn)clGetExtensionFunctionAddressForPlatform(platform, #name);           \
  TRY(name ? CL_SUCCESS : CL_INVALID_PLATFORM)

int main(void) {
  cl_int code;
  cl_platform_id platform;
  cl_device_id device;
  TRY(clGetPlatformIDs(1, &platform, NULL));
  TRY(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL));
  FIND(clCreateCommandBufferKHR);
  FIND(clFinalizeCommandBufferKHR);
  FIND(clEnqueueCommandBufferKHR);
  FIND(clReleaseCommandBufferKHR);
  FIND(clCreateReservationSetMOBILEYE);
  FIND(clCreateReservationSetPipeMOBILEYE);
  FIND(clCommandNDRangeKernelReservationSetMOBILEYE);
  FIND(clReleaseReservationSetMOBILEYE);

  cl_context context = clCreateContext(NULL, 1, &device, explain, NULL, &code);
  TRY(code);
  cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, &code);
  TRY(code);
  cl_command_buffer_khr commands = clCreateCommandBufferKHR(1, &queue, NULL, &code);
  TRY(code);
  cl_reservation_set_mobileye set =
      clCreateReservationSetMOBILEYE(commands, CL_DEVICE_AFFINITY_DOMAIN_L2_CACHE, 0, NULL, &code);
  TRY(code);
  cl_mem pipe = clCreateReservationSetPipeMOBILEYE(set, sizeof(cl_int), CAPACITY, &code);
  TRY(code);
  cl_int sums[GROUPS], count = PACKETS;
  cl_mem results = clCreateBuffer(context, CL_MEM_WRITE_ONLY, sizeof sums, NULL, &code);
  TRY(code);
  cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, &code);
  TRY(code);
  TRY(clBuildProgram(program, 0, NULL, "-cl-std=CL3.0", NULL, NULL));

  for (int is_consumer = 0; is_consumer < 2; is_consumer++) {
    cl_kernel kernel = clCreateKernel(program, is_consumer ? "consume" : "produce", &code);
    TRY(code);
    TRY(clSetKernelArg(kernel, 0, sizeof pipe, &pipe));
    TRY(clSetKernelArg(kernel, 1, sizeof count, &count));
    if (is_consumer)
      TRY(clSetKernelArg(kernel, 2, sizeof results, &results));
    size_t global = GROUPS, local = 1;
    TRY(clCommandNDRangeKernelReservationSetMOBILEYE(set, NULL, NULL, kernel, 1, NULL, &global,
                                                       &local, NULL, NULL));
    TRY(clReleaseKernel(kernel));
  }
  TRY(clFinalizeCommandBufferKHR(commands));
  TRY(clEnqueueCommandBufferKHR(0, NULL, commands, 0, NULL, NULL));
  TRY(clEnqueueReadBuffer(queue, results, CL_TRUE, 0, sizeof sums, sums, 0, NULL, NULL));

  int wrong = 0;
  for (int group = 0; group < GROUPS; group++) {
    printf("group %d: %d\n", group, sums[group]);
    wrong |= sums[group] != group * PACKETS * (PACKETS + 1) / 2;
  }
  TRY(clReleaseProgram(program));
  TRY(clReleaseMemObject(results));
  TRY(clReleaseMemObject(pipe));
  TRY(clReleaseReservationSetMOBILEYE(set));
  TRY(clReleaseCommandBufferKHR(commands));
  TRY(clReleaseCommandQueue(queue));
  TRY(clReleaseContext(context));
  return wrong;
}
