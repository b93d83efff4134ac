//! Recording barriers, copies and fills.

use opencl_sys::*;
use tilewright_runtime::platform::{After, Graph, Platform, SyncPoint, Transfer};

use super::mutable::MutableCommand;
use super::{CommandBuffer, counted};
use crate::abi::{Handle, InArray, Out, Properties, RawHandle};
use crate::context::Context;
use crate::icd::{EntryPoints, extensions};
use crate::memory::Memory;
use crate::memory::transfers::{self, Rectangle};
use crate::queue::Queue;
use crate::status::{Failure, Result, call, fail, require};

pub fn entry_points(all: &mut EntryPoints) {
    extensions!(all:
        clCommandBarrierWithWaitListKHR: clCommandBarrierWithWaitListKHR_t,
        clCommandCopyBufferKHR: clCommandCopyBufferKHR_t,
        clCommandCopyBufferRectKHR: clCommandCopyBufferRectKHR_t,
        clCommandFillBufferKHR: clCommandFillBufferKHR_t,
        clCommandSVMMemcpyKHR: clCommandSVMMemcpyKHR_t,
        clCommandSVMMemFillKHR: clCommandSVMMemFillKHR_t,
        clCommandCopyBufferToImageKHR: clCommandCopyBufferToImageKHR_t,
        clCommandCopyImageKHR: clCommandCopyImageKHR_t,
        clCommandCopyImageToBufferKHR: clCommandCopyImageToBufferKHR_t,
        clCommandFillImageKHR: clCommandFillImageKHR_t,
    );
}

pub(super) fn check_no_queue(queue: Handle<Queue>) -> Result {
    require!(
        queue.is_null(),
        CL_INVALID_COMMAND_QUEUE,
        "a command goes to its buffer's queue, so its own must be null"
    );
    Ok(())
}

/// Checks a list of sync points for a new command of `graph`.
///
/// # Safety
///
/// Unless it is null, `waits` must have `count` items.
pub(super) unsafe fn after(
    graph: &Graph,
    count: cl_uint,
    waits: InArray<SyncPoint>,
) -> Result<After> {
    graph.check_open()?;
    // SAFETY: the caller's promise.
    let points = unsafe { counted("the list of sync points", waits, count) };
    (points.and_then(|points| Ok(graph.after(points)?)))
        .map_err(|it: Failure| it.with_code(CL_INVALID_SYNC_POINT_WAIT_LIST_KHR))
}

/// Defines entry points. Each has the extension's parameters around its own. Its body gives its
/// transfer, or none for a barrier, and may trust the parameters as the specification has them.
macro_rules! commands {
    ($($name:ident($($parameter:tt: $type:ty),*) |$context:tt| $body:expr;)*) => {$(
        unsafe extern "C" fn $name(
            buffer: Handle<CommandBuffer>,
            queue: Handle<Queue>,
            properties: InArray<cl_command_properties_khr>,
            $($parameter: $type,)*
            wait_count: cl_uint,
            waits: InArray<SyncPoint>,
            point: Out<SyncPoint>,
            mutable: Out<RawHandle<MutableCommand>>,
        ) -> cl_int {
            // SAFETY: the caller passes arrays and memory of the sizes that the specification says.
            call(buffer, || unsafe {
                let waits = (wait_count, waits);
                let recorded = record(buffer.get()?, queue, properties, waits, mutable, |$context| $body);
                recorded.map(|new| point.set_if_wanted(new))
            })
        }
    )*};
}

/// # Safety
///
/// `properties` must be null or ended, and `waits` null or as long as its count.
unsafe fn record(
    buffer: &CommandBuffer,
    queue: Handle<Queue>,
    properties: InArray<cl_command_properties_khr>,
    (wait_count, waits): (cl_uint, InArray<SyncPoint>),
    mutable: Out<RawHandle<MutableCommand>>,
    check: impl FnOnce(&Context) -> Result<Option<Transfer>>,
) -> Result<SyncPoint> {
    check_no_queue(queue)?;
    // SAFETY: the caller's promise.
    unsafe { Properties::read(properties, &[], CL_INVALID_VALUE) }?;
    require!(
        mutable.optional().is_none(),
        CL_INVALID_VALUE,
        "only a kernel's launch has a mutable handle"
    );
    // SAFETY: the caller's promise.
    let after = unsafe { after(&buffer.graph.lock(), wait_count, waits) }?;
    Ok(match check(&buffer.queue.context)? {
        Some(transfer) => buffer.graph.lock().add_transfer(transfer, after),
        None => buffer.graph.lock().add_barrier(),
    }?)
}

fn no_images() -> Result<Option<Transfer>> {
    Err(fail(CL_INVALID_OPERATION, "no device has images"))
}

commands! {
    clCommandBarrierWithWaitListKHR() |_| Ok(None);

    clCommandCopyBufferKHR(
        from: Handle<Memory>, to: Handle<Memory>, from_offset: usize, to_offset: usize, size: usize
    ) |context| transfers::copy_buffer(context, (from, from_offset), (to, to_offset), size).map(Some);

    clCommandCopyBufferRectKHR(
        from: Handle<Memory>, to: Handle<Memory>,
        from_origin: InArray<usize>, to_origin: InArray<usize>, region: InArray<usize>,
        from_row_pitch: usize, from_slice_pitch: usize, to_row_pitch: usize, to_slice_pitch: usize
    ) |context| {
        let from = (from, Rectangle::new(from_origin, from_row_pitch, from_slice_pitch));
        let to = (to, Rectangle::new(to_origin, to_row_pitch, to_slice_pitch));
        transfers::copy_rectangle(context, from, to, region).map(Some)
    };

    clCommandFillBufferKHR(
        to: Handle<Memory>, pattern: *const u8, pattern_size: usize, offset: usize, size: usize
    ) |context| transfers::fill_buffer(context, to, (pattern, pattern_size), offset, size).map(Some);

    clCommandSVMMemcpyKHR(to: *mut u8, from: *const u8, size: usize)
    |_| transfers::copy_pointers(Platform::operand, to, from, size).map(Some);

    clCommandSVMMemFillKHR(to: *mut u8, pattern: *const u8, pattern_size: usize, size: usize)
    |_| transfers::fill_pointer(Platform::operand, to, (pattern, pattern_size), size).map(Some);

    clCommandCopyBufferToImageKHR(_: cl_mem, _: cl_mem, _: usize, _: *const usize, _: *const usize)
    |_| no_images();

    clCommandCopyImageKHR(_: cl_mem, _: cl_mem, _: *const usize, _: *const usize, _: *const usize)
    |_| no_images();

    clCommandCopyImageToBufferKHR(_: cl_mem, _: cl_mem, _: *const usize, _: *const usize, _: usize)
    |_| no_images();

    clCommandFillImageKHR(_: cl_mem, _: *const u8, _: *const usize, _: *const usize)
    |_| no_images();
}
