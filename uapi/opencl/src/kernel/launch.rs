//! Enqueuing a kernel.

use opencl_sys::*;
use tilewright_runtime as rt;
use tilewright_runtime::platform::ProgramKernel;

use super::{Kernel, range};
use crate::abi::{Handle, InArray, Out, OutArray, RawHandle};
use crate::event::Event;
use crate::icd::{EntryPoints, dispatch, extensions};
use crate::queue::{Enqueue, Queue};
use crate::status::{Result, call, require};

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all: clEnqueueNDRangeKernel, clEnqueueTask);
    extensions!(all: clGetKernelSuggestedLocalWorkSizeKHR: clGetKernelSuggestedLocalWorkSizeKHR_t);
    // OpenCL 3.1 took the function in, and its loaders use this slot whatever a platform's version.
    all.table.clGetKernelSuggestedLocalWorkSize =
        clGetKernelSuggestedLocalWorkSizeKHR as *const () as isize;
}

/// The arrays that give a launch its offset, its global size and its local size.
type Arrays<'call> = [InArray<'call, usize>; 3];

/// # Safety
///
/// As for [`range::read`]. The program answers for what its kernel does.
#[inline(always)]
unsafe fn launch(
    enqueue: Enqueue,
    command: cl_command_type,
    kernel: &Kernel,
    dimensions: cl_uint,
    [offset, global, local]: Arrays,
) -> Result {
    kernel.check_queue(enqueue.queue)?;
    let (mut runtime, device) = (kernel.runtime.lock(), enqueue.queue.runtime.device());
    // SAFETY: the caller's promise.
    unsafe {
        // Where it is known that there is one axis, the other two cost nothing.
        let is_stored = dimensions == 1
            && !(global.is_null() || local.is_null())
            && runtime.store_range(device, range::read(1, offset, global, local)?);
        if !is_stored {
            set_range(&mut runtime, device, dimensions, offset, global, local)?;
        }
    }
    enqueue.submit(
        command,
        #[inline(always)]
        // SAFETY: the caller's promise.
        move |queue, request| unsafe { runtime.enqueue(queue, request) },
    )
}

/// Behind a call, so that the launch has the registers to itself.
///
/// # Safety
///
/// As for [`range::read`].
#[inline(never)]
unsafe fn set_range(
    kernel: &mut ProgramKernel,
    device: &rt::Device,
    dimensions: cl_uint,
    offset: InArray<usize>,
    global: InArray<usize>,
    local: InArray<usize>,
) -> Result {
    // SAFETY: the caller's promise.
    let range = unsafe { range::read(dimensions, offset, global, local) }?;
    Ok(kernel.set_range(device, range)?)
}

unsafe extern "C" fn clEnqueueNDRangeKernel(
    queue: Handle<Queue>,
    kernel: Handle<Kernel>,
    dimensions: cl_uint,
    offset: InArray<usize>,
    global: InArray<usize>,
    local: InArray<usize>,
    wait_count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller passes arrays of these lengths, and answers for what the kernel does.
    call(queue, || unsafe {
        let (enqueue, kernel) = (
            Enqueue::new(queue, wait_count, waits, event)?,
            kernel.get()?,
        );
        let (command, arrays) = (CL_COMMAND_NDRANGE_KERNEL, [offset, global, local]);
        launch(enqueue, command, kernel, dimensions, arrays)
    })
}

unsafe extern "C" fn clEnqueueTask(
    queue: Handle<Queue>,
    kernel: Handle<Kernel>,
    wait_count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller passes `wait_count` events, and answers for what the kernel does.
    call(queue, || unsafe {
        let enqueue = Enqueue::new(queue, wait_count, waits, event)?;
        let arrays = [&0, &1, &1].map(|item| InArray::new(item));
        launch(enqueue, CL_COMMAND_TASK, kernel.get()?, 1, arrays)
    })
}

unsafe extern "C" fn clGetKernelSuggestedLocalWorkSizeKHR(
    queue: Handle<Queue>,
    kernel: Handle<Kernel>,
    dimensions: cl_uint,
    offset: InArray<usize>,
    global: InArray<usize>,
    suggested: OutArray<usize>,
) -> cl_int {
    call(queue, || {
        let (queue, kernel) = (queue.get()?, kernel.get()?);
        kernel.check_queue(queue)?;
        // SAFETY: the caller passes `dimensions` items in each array, and null has none.
        let range =
            unsafe { range::read(dimensions, offset, global, InArray::new(std::ptr::null())) }?;
        require!(
            !range.global.contains(&0),
            CL_INVALID_GLOBAL_WORK_SIZE,
            "the global size is null, or has no work-items"
        );
        let (runtime, device) = (kernel.runtime.lock(), queue.runtime.device());
        runtime.check(device)?;
        let size = (range.default_group_size(runtime.on(device)?)?).map(|side| side as usize);
        // SAFETY: the caller passes room for so many.
        unsafe { suggested.write(&size[..dimensions as usize]) }
    })
}
