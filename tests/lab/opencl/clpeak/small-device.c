// clpeak sizes its work by the device and has no option for less, and the model would need days.
// Preloaded, this tells it of one compute unit, and of allocations up to MOST_BYTES.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value,
                       size_t *size_out) {
  __typeof__(clGetDeviceInfo) *ask = dlsym(RTLD_NEXT, "clGetDeviceInfo");
  cl_int code = ask(device, name, size, value, size_out);
  if (code == CL_SUCCESS && value && name == CL_DEVICE_MAX_COMPUTE_UNITS)
    *(cl_uint *)value = 1;
  if (code == CL_SUCCESS && value && name == CL_DEVICE_MAX_MEM_ALLOC_SIZE)
    *(cl_ulong *)value = MOST_BYTES;
  return code;
}
