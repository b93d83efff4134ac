// One process that uses OpenCL and Level Zero on one card, as SYCL's libraries do.
#include "common.h"
#include <level_zero/ze_api.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define DESC(type, TYPE, ...) (&(ze_##type##_t){ZE_STRUCTURE_TYPE_##TYPE, __VA_ARGS__})
#define WORDS 256

static ze_driver_handle_t ze_driver;
static ze_device_handle_t ze_device;

static void open_level_zero(void) {
  OK(zeInitDrivers(
      &(uint32_t){1}, &ze_driver,
      DESC(init_driver_type_desc, INIT_DRIVER_TYPE_DESC, NULL, ZE_INIT_DRIVER_TYPE_FLAG_GPU)));
  OK(zeDeviceGet(ze_driver, &(uint32_t){1}, &ze_device));
}

static void check_same(cl_device_id ours, ze_device_handle_t theirs) {
  ze_device_ip_version_ext_t ip = {ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT};
  ze_device_properties_t properties = {ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, &ip};
  OK(zeDeviceGetProperties(theirs, &properties));
  ze_device_uuid_t uuid = DEVICE_INFO(ours, ze_device_uuid_t, CL_DEVICE_UUID_KHR);
  CHECK(!memcmp(&uuid, &properties.uuid, sizeof uuid));
  CHECK(DEVICE_INFO(ours, cl_uint, CL_DEVICE_IP_VERSION_INTEL) == ip.ipVersion);
  CHECK(DEVICE_INFO(ours, cl_uint, CL_DEVICE_MAX_COMPUTE_UNITS) ==
        properties.numSlices * properties.numSubslicesPerSlice * properties.numEUsPerSubslice);
}

static void equal_uuids(void) {
  open_level_zero();
  ze_driver_properties_t properties = {ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES};
  OK(zeDriverGetProperties(ze_driver, &properties));
  ze_driver_uuid_t uuid = DEVICE_INFO(device, ze_driver_uuid_t, CL_DRIVER_UUID_KHR);
  CHECK(!memcmp(&uuid, &properties.uuid, sizeof uuid));

  cl_device_id cards[4], tiles[4];
  ze_device_handle_t ze_cards[4], ze_tiles[4];
  uint32_t count, ze_count = 4;
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 4, cards, &count));
  OK(zeDeviceGet(ze_driver, &ze_count, ze_cards));
  CHECK(count == 2 && ze_count == 2);
  check_same(cards[0], ze_cards[0]);
  check_same(cards[1], ze_cards[1]);

  const cl_device_partition_property by_tile[] = {CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN,
                                                  CL_DEVICE_AFFINITY_DOMAIN_NUMA, 0};
  OK(clCreateSubDevices(cards[1], by_tile, 4, tiles, &count));
  OK(zeDeviceGetSubDevices(ze_cards[1], &ze_count, ze_tiles));
  CHECK(count == 2 && ze_count == 2);
  check_same(tiles[0], ze_tiles[0]);
  check_same(tiles[1], ze_tiles[1]);
}

static uint64_t free_vram(void) {
  ze_device_usablemem_size_ext_properties_t usable = {
      ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES};
  OK(zeDeviceGetProperties(ze_device, DESC(device_properties, DEVICE_PROPERTIES, &usable)));
  return usable.currUsableMemSize;
}

// Were the model opened twice, each API would have a card of its own.
static void one_card(void) {
  open_level_zero();
  const size_t size = 64 << 20;
  uint64_t before = free_vram();
  cl_mem buffer = MADE(clCreateBuffer(context, CL_MEM_READ_WRITE, size, NULL, &code));
  OK(clEnqueueFillBuffer(queue, buffer, "x", 1, 0, 64, NO_EVENTS));
  OK(clFinish(queue));
  CHECK(free_vram() + size <= before);
}

static void binary_of_opencl_runs_in_level_zero(void) {
  cl_program program = build("kernel void square(global uint *out, uint bias) {\n"
                             "  uint i = get_global_id(0);\n"
                             "  out[i] = i * i + bias;\n"
                             "}\n",
                             NULL);
  size_t size;
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
  uint8_t *binary = malloc(size);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));

  open_level_zero();
  ze_context_handle_t ze_context;
  ze_module_handle_t module;
  ze_kernel_handle_t ze_kernel;
  ze_command_list_handle_t list;
  uint32_t *out, words[WORDS];
  OK(zeContextCreate(ze_driver, DESC(context_desc, CONTEXT_DESC), &ze_context));
  OK(zeModuleCreate(ze_context, ze_device,
                    DESC(module_desc, MODULE_DESC, NULL, ZE_MODULE_FORMAT_NATIVE, size, binary),
                    &module, NULL));
  OK(zeKernelCreate(module, DESC(kernel_desc, KERNEL_DESC, .pKernelName = "square"), &ze_kernel));
  OK(zeMemAllocHost(ze_context, DESC(host_mem_alloc_desc, HOST_MEM_ALLOC_DESC), sizeof words, 0,
                    (void **)&out));
  OK(zeCommandListCreateImmediate(ze_context, ze_device,
                                  DESC(command_queue_desc, COMMAND_QUEUE_DESC), &list));
  OK(zeKernelSetGroupSize(ze_kernel, 32, 1, 1));
  OK(zeKernelSetArgumentValue(ze_kernel, 0, sizeof out, &out));
  OK(zeKernelSetArgumentValue(ze_kernel, 1, 4, &(uint32_t){7}));

  // Both APIs have work on the card at once.
  cl_kernel kernel = MADE(clCreateKernel(program, "square", &code));
  cl_mem buffer = MADE(clCreateBuffer(context, CL_MEM_WRITE_ONLY, sizeof words, NULL, &code));
  OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
  OK(clSetKernelArg(kernel, 1, 4, &(cl_uint){9}));
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){WORDS}, NULL, NO_EVENTS));
  OK(zeCommandListAppendLaunchKernel(list, ze_kernel, &(ze_group_count_t){WORDS / 32, 1, 1}, NULL,
                                     0, NULL));
  OK(zeCommandListHostSynchronize(list, UINT64_MAX));
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof words, words, NO_EVENTS));
  for (uint32_t i = 0; i < WORDS; i++)
    CHECK(out[i] == i * i + 7 && words[i] == i * i + 9);
}

int main(int count, char **words) {
  static const struct test_case cases[] = {
      CASE(equal_uuids, BOTH_WAYS("b580,max1550")),
      CASE(one_card, BOTH_WAYS("b580")),
      CASE(binary_of_opencl_runs_in_level_zero, "daemon:b580 b580 " BOTH_WAYS("a770") BOTH_WAYS("max1550")),
  };
  return RUN_CASES(cases, count, words);
}
