/* cl_mobileye_reservation_sets, the draft in KhronosGroup/OpenCL-Docs pull request 1463 at 696e820.
 * The manual's docs/opencl/command-buffers.md says how Tilewright reads it.
 *
 * Find the functions with clGetExtensionFunctionAddressForPlatform. With Khronos's newer headers,
 * define CL_ENABLE_BETA_EXTENSIONS before including any of them, or command buffers are hidden. */

#ifndef CL_MOBILEYE_RESERVATION_SETS_H
#define CL_MOBILEYE_RESERVATION_SETS_H

#include <CL/cl_ext.h>

#ifndef CL_DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR
#error "this needs OpenCL headers with cl_khr_command_buffer 0.9.6 or later, and CL_ENABLE_BETA_EXTENSIONS"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define cl_mobileye_reservation_sets 1
#define CL_MOBILEYE_RESERVATION_SETS_EXTENSION_NAME "cl_mobileye_reservation_sets"

typedef struct _cl_reservation_set_mobileye *cl_reservation_set_mobileye;

/* These numbers are provisional. The draft has none, so they are Tilewright's own, and will change
 * if Khronos assigns any. */

/* cl_device_info, each a cl_uint: the most kernels of a set, and the most pipes. */
#define CL_DEVICE_RESERVATION_SET_MAX_SIZE_MOBILEYE 0x10000
#define CL_DEVICE_RESERVATION_SET_PIPE_MAX_SIZE_MOBILEYE 0x10001
/* cl_mem_object_type */
#define CL_MEM_OBJECT_RESERVATION_SET_PIPE_MOBILEYE 0x10002
/* An error code */
#define CL_INVALID_RESERVATION_SET_MOBILEYE (-0x10000)

typedef cl_reservation_set_mobileye CL_API_CALL clCreateReservationSetMOBILEYE_t(
    cl_command_buffer_khr command_buffer, cl_device_affinity_domain affinity_domain,
    cl_uint num_sync_points_in_wait_list, const cl_sync_point_khr *sync_point_wait_list,
    cl_int *errcode_ret);
typedef clCreateReservationSetMOBILEYE_t *clCreateReservationSetMOBILEYE_fn;

typedef cl_int CL_API_CALL
clRetainReservationSetMOBILEYE_t(cl_reservation_set_mobileye reservation_set);
typedef clRetainReservationSetMOBILEYE_t *clRetainReservationSetMOBILEYE_fn;

typedef cl_int CL_API_CALL
clReleaseReservationSetMOBILEYE_t(cl_reservation_set_mobileye reservation_set);
typedef clReleaseReservationSetMOBILEYE_t *clReleaseReservationSetMOBILEYE_fn;

typedef cl_int CL_API_CALL clCommandNDRangeKernelReservationSetMOBILEYE_t(
    cl_reservation_set_mobileye reservation_set, cl_command_queue command_queue,
    const cl_command_properties_khr *properties, cl_kernel kernel, cl_uint work_dim,
    const size_t *global_work_offset, const size_t *global_work_size,
    const size_t *local_work_size, cl_sync_point_khr *sync_point,
    cl_mutable_command_khr *mutable_handle);
typedef clCommandNDRangeKernelReservationSetMOBILEYE_t
    *clCommandNDRangeKernelReservationSetMOBILEYE_fn;

typedef cl_mem CL_API_CALL clCreateReservationSetPipeMOBILEYE_t(
    cl_reservation_set_mobileye reservation_set, cl_uint packet_size, cl_uint num_packets_per_wg,
    cl_int *errcode_ret);
typedef clCreateReservationSetPipeMOBILEYE_t *clCreateReservationSetPipeMOBILEYE_fn;

#ifdef __cplusplus
}
#endif

#endif
