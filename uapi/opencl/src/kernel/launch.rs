//! Enqueuing a kernel.

use opencl_sys::*;
use tilewright_runtime::platform::NdRange;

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

/// # Safety
///
/// The program answers for what its kernel does.
#[inline(always)]
unsafe fn launch(
    enqueue: Enqueue,
    command: cl_command_type,
    kernel: &Kernel,
    range: &NdRange,
) -> Result {
    kernel.check_queue(enqueue.queue)?;
    enqueue.submit(
        command,
        #[inline(always)]
        // SAFETY: the caller's promise.
        |queue, request| unsafe { kernel.runtime.lock().enqueue(queue, request, range) },
    )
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
        let range = range::read(dimensions, offset, global, local)?;
        launch(enqueue, CL_COMMAND_NDRANGE_KERNEL, kernel, &range)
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
        launch(enqueue, CL_COMMAND_TASK, kernel.get()?, &NdRange::TASK)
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
