//! The queries of a kernel, its groups and sub-groups, and its arguments.

use opencl_sys::*;
use tilewright_runtime::platform::{self, ProgramKernel};
use tilewright_runtime::{self as rt, ArgumentKind};

use super::Kernel;
use crate::abi::{Handle, Out, OutArray};
use crate::device::Device;
use crate::icd::{EntryPoints, dispatch, extensions};
use crate::info::Answer;
use crate::status::{Result, call, fail, require};

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clGetKernelInfo, clGetKernelWorkGroupInfo, clGetKernelArgInfo, clGetKernelSubGroupInfo,
        clGetKernelSubGroupInfoKHR = clGetKernelSubGroupInfo,
    );
    extensions!(all:
        clGetKernelSubGroupInfoKHR: clGetKernelSubGroupInfoKHR_t = clGetKernelSubGroupInfo,
    );
}

/// What `device` runs of `kernel`. It may be null if only one device runs any.
fn on<'a>(
    kernel: &Kernel,
    runtime: &'a ProgramKernel,
    device: Handle<Device>,
) -> Result<&'a rt::Kernel> {
    if device.is_null() {
        require!(
            kernel.program.platform.devices().len() == 1,
            CL_INVALID_DEVICE,
            "the kernel's program has several devices, so the query must name one"
        );
        return Ok(runtime.any());
    }
    (runtime.on(&device.get()?.runtime)).map_err(|why| fail(CL_INVALID_DEVICE, why))
}

unsafe extern "C" fn clGetKernelInfo(
    handle: Handle<Kernel>,
    name: cl_kernel_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller passes that room, or null.
        let (kernel, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        let runtime = kernel.runtime.lock();
        match name {
            CL_KERNEL_FUNCTION_NAME => answer.text(runtime.any().name()),
            CL_KERNEL_NUM_ARGS => answer.value(runtime.any().arguments().len() as cl_uint),
            CL_KERNEL_REFERENCE_COUNT => answer.value::<cl_uint>(handle.reference_count()?),
            CL_KERNEL_CONTEXT => answer.value(kernel.context.handle()),
            CL_KERNEL_PROGRAM => answer.value(kernel.program.handle()),
            CL_KERNEL_ATTRIBUTES => {
                let source = kernel.program.platform.source();
                answer.text(source.map_or("", |_| runtime.any().attributes()))
            }
            _ => answer.unknown(name),
        }
    })
}

unsafe extern "C" fn clGetKernelWorkGroupInfo(
    handle: Handle<Kernel>,
    device: Handle<Device>,
    name: cl_kernel_work_group_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller passes that room, or null.
        let (kernel, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        let runtime = kernel.runtime.lock();
        let only_device = &kernel.program.platform.devices()[0];
        let kernel = on(kernel, &runtime, device)?;
        match name {
            CL_KERNEL_WORK_GROUP_SIZE => answer.value(largest_group(kernel)),
            CL_KERNEL_COMPILE_WORK_GROUP_SIZE => {
                let required = kernel.required_group_size().unwrap_or_default();
                answer.value(required.map(|side| side as usize))
            }
            CL_KERNEL_LOCAL_MEM_SIZE => answer.value(cl_ulong::from(kernel.local_memory_bytes())),
            CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => {
                let device = device.optional()?.map_or(only_device, |it| &it.runtime);
                answer.value(Device::preferred_multiple(device, kernel.sub_group_size()))
            }
            CL_KERNEL_PRIVATE_MEM_SIZE => {
                let of_thread = kernel.private_memory_bytes();
                answer.value(cl_ulong::from(of_thread.div_ceil(kernel.sub_group_size())))
            }
            CL_KERNEL_SPILL_MEM_SIZE_INTEL => answer.value(cl_ulong::from(kernel.spill_bytes())),
            // `CL_KERNEL_GLOBAL_WORK_SIZE` is only for built-in kernels.
            _ => answer.unknown(name),
        }
    })
}

/// The most work-items that a launch accepts in a group.
fn largest_group(kernel: &rt::Kernel) -> usize {
    let required = kernel.required_group_size();
    required.map_or(kernel.max_group_size(), |size| size.iter().product()) as usize
}

#[allow(clippy::too_many_arguments, reason = "the specification's")]
unsafe extern "C" fn clGetKernelSubGroupInfo(
    handle: Handle<Kernel>,
    device: Handle<Device>,
    name: cl_kernel_sub_group_info,
    input_size: usize,
    input: *const u8,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller passes that room, or null.
        let (kernel, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        let runtime = kernel.runtime.lock();
        let kernel = on(kernel, &runtime, device)?;
        let (lanes, largest) = (kernel.sub_group_size() as usize, largest_group(kernel));
        // The product of the input's numbers, of which there may be so many.
        let product = |most: usize| {
            let count = input_size / size_of::<usize>();
            require!(
                !input.is_null()
                    && input_size.is_multiple_of(size_of::<usize>())
                    && (1..=most).contains(&count),
                CL_INVALID_VALUE,
                "the query's input must be 1 to {most} of size_t"
            );
            // SAFETY: the caller passes `input_size` bytes.
            let item = |index| unsafe { input.cast::<usize>().add(index).read_unaligned() };
            Ok((0..count).map(item).fold(1, usize::saturating_mul))
        };
        match name {
            CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE => {
                product(3).and_then(|_| answer.value(lanes))
            }
            CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE => answer.value(product(3)?.div_ceil(lanes)),
            CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT => {
                let items = product(1)?.saturating_mul(lanes);
                let required = kernel.required_group_size();
                let size = match required.map(|size| size.map(|side| side as usize)) {
                    Some(size) if items == largest => size,
                    None if (1..=largest).contains(&items) => [items, 1, 1],
                    _ => [0; 3],
                };
                // The room tells the dimensions.
                match room / size_of::<usize>() {
                    count @ 1..=2 if size[count..].iter().all(|&side| side <= 1) => {
                        answer.array(&size[..count])
                    }
                    count @ 1..=2 => answer.array(&[0_usize; 2][..count]),
                    _ => answer.array(&size),
                }
            }
            CL_KERNEL_MAX_NUM_SUB_GROUPS => answer.value(largest.div_ceil(lanes)),
            // OpenCL C has no attribute for it.
            CL_KERNEL_COMPILE_NUM_SUB_GROUPS => answer.value(0_usize),
            CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL => {
                answer.value(kernel.required_sub_group_size().unwrap_or(0) as usize)
            }
            _ => answer.unknown(name),
        }
    })
}

unsafe extern "C" fn clGetKernelArgInfo(
    handle: Handle<Kernel>,
    index: cl_uint,
    name: cl_kernel_arg_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller passes that room, or null.
        let (kernel, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        let runtime = kernel.runtime.lock();
        let argument = platform::argument(runtime.any(), index as usize)?;
        let Some(qualifiers) = argument.qualifiers() else {
            let why = "the program's binary does not describe its kernels' arguments";
            return Err(fail(CL_KERNEL_ARG_INFO_NOT_AVAILABLE, why));
        };
        match name {
            CL_KERNEL_ARG_NAME => answer.text(argument.name()),
            CL_KERNEL_ARG_TYPE_NAME => answer.text(argument.type_name()),
            CL_KERNEL_ARG_ADDRESS_QUALIFIER => answer.value(match argument.kind() {
                _ if qualifiers.is_in_constant_memory => CL_KERNEL_ARG_ADDRESS_CONSTANT,
                ArgumentKind::Pointer => CL_KERNEL_ARG_ADDRESS_GLOBAL,
                ArgumentKind::Local => CL_KERNEL_ARG_ADDRESS_LOCAL,
                _ => CL_KERNEL_ARG_ADDRESS_PRIVATE,
            }),
            // Only images and classic pipes have one.
            CL_KERNEL_ARG_ACCESS_QUALIFIER => answer.value(CL_KERNEL_ARG_ACCESS_NONE),
            CL_KERNEL_ARG_TYPE_QUALIFIER => {
                let bits = [
                    (qualifiers.is_const, CL_KERNEL_ARG_TYPE_CONST),
                    (qualifiers.is_restrict, CL_KERNEL_ARG_TYPE_RESTRICT),
                    (qualifiers.is_volatile, CL_KERNEL_ARG_TYPE_VOLATILE),
                ];
                let present = bits.into_iter().filter(|it| it.0).map(|it| it.1);
                // `CL/cl.h` has 64 bits for these, and `opencl-sys` only 32.
                answer.value(cl_bitfield::from(present.sum::<cl_uint>()))
            }
            _ => answer.unknown(name),
        }
    })
}
