//! Command buffers (`cl_khr_command_buffer`), and the extensions that build on them.
//!
//! | Module | Calls |
//! |---|---|
//! | `record` | Barriers, copies and fills |
//! | `launch` | Launches |
//! | `mutable` | `cl_khr_command_buffer_mutable_dispatch` |
//! | `reservation_set` | `cl_mobileye_reservation_sets` |

mod launch;
mod mutable;
mod record;
pub mod reservation_set;

use std::sync::Arc;

use opencl_sys::*;
use tilewright_fork::sync::Mutex;
use tilewright_runtime as rt;
use tilewright_runtime::platform::{Graph, GraphState};

use crate::abi::{Handle, InArray, Out, OutArray, Properties, RawHandle, Shared, object};
use crate::event::Event;
use crate::icd::{EntryPoints, extensions};
use crate::info::Answer;
use crate::queue::{self, Enqueue, Queue};
use crate::status::{Listener, Result, call, create, require, retain_and_release};
use mutable::MutableCommand;

/// As in KhronosGroup/OpenCL-Headers `CL/cl_ext.h`. `opencl-sys` 0.6.5 has 0x1287.
const CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR: cl_command_buffer_properties_khr = 0x12b7;

pub struct CommandBuffer {
    /// Its mutable commands share this.
    graph: Arc<Mutex<Graph>>,
    /// Their handles last as long as it does.
    commands: Mutex<Vec<Shared<MutableCommand>>>,
    is_mutable: bool,
    asserts: cl_mutable_dispatch_asserts_khr,
    properties: Properties<cl_command_buffer_properties_khr>,
    /// Last, so that the context's destructor callbacks come after all else.
    queue: Shared<Queue>,
}

object!(
    CommandBuffer,
    "cl_command_buffer_khr",
    CL_INVALID_COMMAND_BUFFER_KHR
);

impl Listener for CommandBuffer {
    fn hear(&self, why: &str) {
        self.queue.hear(why);
    }
}

pub fn entry_points(all: &mut EntryPoints) {
    extensions!(all:
        clCreateCommandBufferKHR: clCreateCommandBufferKHR_t,
        clRetainCommandBufferKHR: clRetainCommandBufferKHR_t,
        clReleaseCommandBufferKHR: clReleaseCommandBufferKHR_t,
        clFinalizeCommandBufferKHR: clFinalizeCommandBufferKHR_t,
        clEnqueueCommandBufferKHR: clEnqueueCommandBufferKHR_t,
        clGetCommandBufferInfoKHR: clGetCommandBufferInfoKHR_t,
    );
    launch::entry_points(all);
    mutable::entry_points(all);
    record::entry_points(all);
    reservation_set::entry_points(all);
}

/// Answers the extensions' queries of a device, and refuses any other.
pub fn device_info(device: &rt::Device, name: cl_device_info, answer: Answer) -> Result {
    match name {
        CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR => answer.value(
            CL_COMMAND_BUFFER_CAPABILITY_KERNEL_PRINTF_KHR
                | CL_COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR,
        ),
        CL_DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR => answer.value(queue::FLAGS),
        CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR => {
            answer.value::<cl_command_queue_properties>(0)
        }
        CL_DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR => answer.value(mutable::FIELDS),
        _ => reservation_set::device_info(device, name, answer),
    }
}

/// The value of a property that is a bitfield, if it has only `known` bits.
fn bits(
    properties: &Properties<cl_properties>,
    name: cl_properties,
    known: u64,
) -> Result<Option<u64>> {
    let value = properties.get(name);
    let unknown = value.unwrap_or(0) & !known;
    require!(
        unknown == 0,
        CL_INVALID_VALUE,
        "property {name:#x} has the unknown bits {unknown:#x}"
    );
    Ok(value)
}

/// An array that must be null if, and only if, it is empty. An error calls it `what`.
///
/// # Safety
///
/// Unless it is null, `array` must have `count` items.
unsafe fn counted<'call, T>(
    what: &str,
    array: InArray<'call, T>,
    count: cl_uint,
) -> Result<&'call [T]> {
    require!(
        (count == 0) == array.is_null(),
        CL_INVALID_VALUE,
        "{what} has a length of {count}, but is {}null",
        if count == 0 { "not " } else { "" }
    );
    // SAFETY: the caller's promise.
    unsafe { array.get(count as usize) }
}

fn only_queue<'call>(queues: &[Handle<'call, Queue>]) -> Result<Handle<'call, Queue>> {
    require!(
        queues.len() == 1,
        CL_INVALID_VALUE,
        "a command buffer has one queue, not {}",
        queues.len()
    );
    Ok(queues[0])
}

retain_and_release!(
    CommandBuffer,
    clRetainCommandBufferKHR,
    clReleaseCommandBufferKHR
);

unsafe extern "C" fn clCreateCommandBufferKHR(
    count: cl_uint,
    queues: InArray<Handle<Queue>>,
    properties: InArray<cl_command_buffer_properties_khr>,
    code: Out<cl_int>,
) -> RawHandle<CommandBuffer> {
    const FLAGS: cl_properties = CL_COMMAND_BUFFER_FLAGS_KHR;
    const ASSERTS: cl_properties = CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR;
    // SAFETY: the caller passes `count` queues.
    let queues = unsafe { counted("the list of queues", queues, count) };
    let first = queues.as_ref().ok().and_then(|it| it.first().copied());
    create(first.unwrap_or(Handle::NULL), code, || {
        let queue = only_queue(queues?)?.share()?;
        // SAFETY: the caller ends its properties.
        let properties =
            unsafe { Properties::read(properties, &[FLAGS, ASSERTS], CL_INVALID_VALUE) }?;
        let known = CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR | CL_COMMAND_BUFFER_MUTABLE_KHR;
        let flags = bits(&properties, FLAGS, known)?.unwrap_or(0);
        let (device, in_order) = (queue.runtime.device(), queue.runtime.options().in_order);
        Ok(CommandBuffer {
            graph: Arc::new(Mutex::new(Graph::new(
                &queue.context.platform,
                device,
                in_order,
            ))),
            commands: Mutex::default(),
            is_mutable: flags & CL_COMMAND_BUFFER_MUTABLE_KHR != 0,
            asserts: bits(&properties, ASSERTS, mutable::ASSERTS)?.unwrap_or(0),
            properties,
            queue,
        })
    })
}

extern "C" fn clFinalizeCommandBufferKHR(buffer: Handle<CommandBuffer>) -> cl_int {
    call(buffer, || Ok(buffer.get()?.graph.lock().finalize()?))
}

unsafe extern "C" fn clEnqueueCommandBufferKHR(
    count: cl_uint,
    queues: InArray<Handle<Queue>>,
    buffer: Handle<CommandBuffer>,
    wait_count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    call(buffer, || {
        let buffer = buffer.get()?;
        let execution = buffer.graph.lock().execution()?;
        // SAFETY: the caller passes `count` queues.
        let handle = match unsafe { counted("the list of queues", queues, count) }? {
            [] => buffer.queue.as_handle(),
            queues => only_queue(queues)?,
        };
        let queue = handle.get()?;
        require!(
            queue.context == buffer.queue.context,
            CL_INVALID_CONTEXT,
            "the queue belongs to another context than the command buffer"
        );
        require!(
            queue.runtime.device() == buffer.queue.runtime.device(),
            CL_INVALID_DEVICE,
            "the queue is for another device than the command buffer"
        );
        // SAFETY: the caller passes `wait_count` events.
        let enqueue = unsafe { Enqueue::new(handle, wait_count, waits, event) }?;
        enqueue.submit(CL_COMMAND_COMMAND_BUFFER_KHR, |queue, request| {
            queue.enqueue_kernels(request, move |list, order| execution.run(list, order))
        })
    })
}

unsafe extern "C" fn clGetCommandBufferInfoKHR(
    handle: Handle<CommandBuffer>,
    name: cl_command_buffer_info_khr,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller vouches for the room.
        let (buffer, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        match name {
            CL_COMMAND_BUFFER_NUM_QUEUES_KHR => answer.value::<cl_uint>(1),
            CL_COMMAND_BUFFER_QUEUES_KHR => answer.value(buffer.queue.handle()),
            CL_COMMAND_BUFFER_REFERENCE_COUNT_KHR => answer.value(handle.reference_count()?),
            CL_COMMAND_BUFFER_STATE_KHR => answer.value(match buffer.graph.lock().state() {
                GraphState::Open => CL_COMMAND_BUFFER_STATE_RECORDING_KHR,
                GraphState::Incomplete => CL_COMMAND_BUFFER_STATE_FINALIZED_KHR,
                GraphState::Executable => CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR,
            }),
            CL_COMMAND_BUFFER_PROPERTIES_ARRAY_KHR => answer.array(buffer.properties.as_slice()),
            CL_COMMAND_BUFFER_CONTEXT_KHR => answer.value(buffer.queue.context.handle()),
            _ => answer.unknown(name),
        }
    })
}
