//! Recording a kernel's launch.

use opencl_sys::*;
use tilewright_runtime::platform::{self, Graph, Launch, LaunchId, NdRange, SyncPoint};

use super::mutable::{self, MutableCommand};
use super::record::{after, check_no_queue};
use super::{CommandBuffer, bits};
use crate::abi::{Handle, InArray, Out, Properties, RawHandle, Shared};
use crate::icd::{EntryPoints, extensions};
use crate::kernel::{Kernel, range};
use crate::queue::Queue;
use crate::status::{Result, call, require};

pub fn entry_points(all: &mut EntryPoints) {
    extensions!(all: clCommandNDRangeKernelKHR: clCommandNDRangeKernelKHR_t);
}

/// Has `add` put a launch in the buffer's graph, and tells it whether that is mutable.
///
/// # Safety
///
/// `properties` must be null or ended.
pub(super) unsafe fn record(
    handle: Handle<CommandBuffer>,
    properties: InArray<cl_command_properties_khr>,
    (kernel, range): (Shared<Kernel>, NdRange),
    (point, command): (Out<SyncPoint>, Out<RawHandle<MutableCommand>>),
    add: impl FnOnce(&mut Graph, Launch, bool) -> platform::Result<(SyncPoint, LaunchId)>,
) -> Result {
    const FIELDS: cl_properties = CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR;
    const ASSERTS: cl_properties = CL_MUTABLE_DISPATCH_ASSERTS_KHR;
    let (buffer, command) = (handle.get()?, command.optional());
    // SAFETY: the caller's promise.
    let properties = unsafe { Properties::read(properties, &[FIELDS, ASSERTS], CL_INVALID_VALUE) }?;
    let fields = bits(&properties, FIELDS, mutable::FIELDS)?.unwrap_or(mutable::FIELDS);
    let asserts = bits(&properties, ASSERTS, mutable::ASSERTS)?.unwrap_or(0) | buffer.asserts;
    require!(
        asserts == 0 || range.local.is_some(),
        CL_INVALID_VALUE,
        "a launch that promises no more work-groups needs a local size"
    );
    let launch = kernel.snapshot(&buffer.queue, range)?;
    let is_mutable = buffer.is_mutable && command.is_some();
    if fields & CL_MUTABLE_DISPATCH_ARGUMENTS_KHR == 0 {
        launch.check()?;
    }
    let (new_point, id) = add(&mut buffer.graph.lock(), launch, is_mutable)?;
    point.set_if_wanted(new_point);
    if let Some(place) = command {
        let command = Shared::new(MutableCommand {
            graph: buffer.graph.clone(),
            id,
            fields,
            properties,
            buffer: handle.raw(),
            kernel,
            queue: buffer.queue.clone(),
        });
        place.set(command.handle());
        buffer.commands.lock().push(command);
    }
    Ok(())
}

unsafe extern "C" fn clCommandNDRangeKernelKHR(
    buffer: Handle<CommandBuffer>,
    queue: Handle<Queue>,
    properties: InArray<cl_command_properties_khr>,
    kernel: Handle<Kernel>,
    dimensions: cl_uint,
    offset: InArray<usize>,
    global: InArray<usize>,
    local: InArray<usize>,
    wait_count: cl_uint,
    waits: InArray<SyncPoint>,
    point: Out<SyncPoint>,
    command: Out<RawHandle<MutableCommand>>,
) -> cl_int {
    // SAFETY: the caller passes arrays of these lengths, and answers for what the kernel does.
    call(buffer, || unsafe {
        let graph = &buffer.get()?.graph;
        check_no_queue(queue)?;
        let after = after(&graph.lock(), wait_count, waits)?;
        let what = (
            kernel.share()?,
            range::read(dimensions, offset, global, local)?,
        );
        record(
            buffer,
            properties,
            what,
            (point, command),
            |graph, launch, is_mutable| graph.add_launch(launch, after, is_mutable),
        )
    })
}
