//! Command queues, markers and barriers.

mod enqueue;

use opencl_sys::*;
use tilewright_runtime::Priority;
use tilewright_runtime::platform::{CommandQueue, QueueOptions};

pub use enqueue::Enqueue;

use crate::abi::{Handle, InArray, Out, OutArray, Properties, RawHandle, Shared, object};
use crate::context::Context;
use crate::device::Device;
use crate::event::Event;
use crate::icd::{EntryPoints, dispatch, extensions};
use crate::info::Answer;
use crate::status::{Listener, Result, call, create, fail, require, retain_and_release};

/// The flags that a queue on the host can have.
pub const FLAGS: cl_command_queue_properties =
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;

pub struct Queue {
    pub runtime: CommandQueue,
    pub flags: cl_command_queue_properties,
    properties: Properties<cl_queue_properties>,
    pub device: Shared<Device>,
    /// Last, so that the context's destructor callbacks come after all else.
    pub context: Shared<Context>,
}

object!(Queue, "cl_command_queue", CL_INVALID_COMMAND_QUEUE);

impl Listener for Queue {
    fn hear(&self, why: &str) {
        self.context.hear(why);
    }
}

impl Queue {
    fn new(
        context: Handle<Context>,
        device: Handle<Device>,
        read: impl FnOnce() -> Result<(cl_command_queue_properties, Properties<cl_queue_properties>)>,
    ) -> Result<Self> {
        const ON_DEVICE: cl_command_queue_properties =
            CL_QUEUE_ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT;
        let context = context.share()?;
        let device = context.member(device)?.clone();
        let (flags, properties) = read()?;
        require!(
            flags & !(FLAGS | ON_DEVICE) == 0,
            CL_INVALID_VALUE,
            "the queue's flags {flags:#x} include unknown ones"
        );
        require!(
            flags & ON_DEVICE == 0,
            CL_INVALID_QUEUE_PROPERTIES,
            "there are no queues on the device"
        );
        require!(
            properties.get(CL_QUEUE_SIZE.into()).is_none(),
            CL_INVALID_VALUE,
            "only a queue on the device has a size"
        );
        let priority = properties.get(CL_QUEUE_PRIORITY_KHR);
        let priority = match priority.map(|it| it.try_into().unwrap_or(0)) {
            Some(CL_QUEUE_PRIORITY_HIGH_KHR) => Priority::High,
            Some(CL_QUEUE_PRIORITY_MED_KHR) | None => Priority::Normal,
            Some(CL_QUEUE_PRIORITY_LOW_KHR) => Priority::Low,
            Some(_) => return Err(fail(CL_INVALID_VALUE, "the queue's priority is unknown")),
        };
        let options = QueueOptions {
            in_order: flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0,
            profiling: flags & CL_QUEUE_PROFILING_ENABLE != 0,
            priority,
        };
        Ok(Self {
            runtime: CommandQueue::new(&context.platform, &device.runtime, options)?,
            flags,
            properties,
            device,
            context,
        })
    }
}

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clCreateCommandQueue, clCreateCommandQueueWithProperties, clRetainCommandQueue,
        clReleaseCommandQueue, clGetCommandQueueInfo, clFlush, clFinish,
        clEnqueueMarker, clEnqueueBarrier, clEnqueueWaitForEvents, clEnqueueMarkerWithWaitList,
        clEnqueueBarrierWithWaitList,
    );
    extensions!(all:
        clCreateCommandQueueWithPropertiesKHR: clCreateCommandQueueWithPropertiesKHR_t =
            clCreateCommandQueueWithProperties,
    );
}

retain_and_release!(Queue, clRetainCommandQueue, clReleaseCommandQueue);

extern "C" fn clCreateCommandQueue(
    context: Handle<Context>,
    device: Handle<Device>,
    flags: cl_command_queue_properties,
    code: Out<cl_int>,
) -> RawHandle<Queue> {
    create(context, code, || {
        Queue::new(context, device, || Ok((flags, Properties::default())))
    })
}

unsafe extern "C" fn clCreateCommandQueueWithProperties(
    context: Handle<Context>,
    device: Handle<Device>,
    properties: InArray<cl_queue_properties>,
    code: Out<cl_int>,
) -> RawHandle<Queue> {
    let read = || {
        let known = [
            CL_QUEUE_PROPERTIES.into(),
            CL_QUEUE_SIZE.into(),
            CL_QUEUE_PRIORITY_KHR,
        ];
        // SAFETY: the caller ends its properties.
        let properties = unsafe { Properties::read(properties, &known, CL_INVALID_VALUE) }?;
        let flags = properties.get(CL_QUEUE_PROPERTIES.into()).unwrap_or(0);
        Ok((flags, properties))
    };
    create(context, code, || Queue::new(context, device, read))
}

unsafe extern "C" fn clGetCommandQueueInfo(
    handle: Handle<Queue>,
    name: cl_command_queue_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller vouches for the room.
        let (queue, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        match name {
            CL_QUEUE_CONTEXT => answer.value(queue.context.handle()),
            CL_QUEUE_DEVICE => answer.value(queue.device.handle()),
            CL_QUEUE_REFERENCE_COUNT => answer.value(handle.reference_count()?),
            CL_QUEUE_PROPERTIES => answer.value(queue.flags),
            CL_QUEUE_PROPERTIES_ARRAY => answer.array(queue.properties.as_slice()),
            CL_QUEUE_DEVICE_DEFAULT => answer.value(RawHandle::<Queue>::NULL),
            CL_QUEUE_SIZE => Err(fail(
                CL_INVALID_COMMAND_QUEUE,
                "only a queue on the device has a size",
            )),
            _ => answer.unknown(name),
        }
    })
}

/// A command is submitted as soon as it can be, so this has nothing to do.
extern "C" fn clFlush(queue: Handle<Queue>) -> cl_int {
    call(queue, || {
        Ok(queue.get()?.context.platform.address_space().status()?)
    })
}

extern "C" fn clFinish(queue: Handle<Queue>) -> cl_int {
    // A callback may release the queue meanwhile.
    call(queue, || Ok(queue.share()?.runtime.finish()?))
}

unsafe extern "C" fn clEnqueueMarkerWithWaitList(
    queue: Handle<Queue>,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    call(queue, || {
        // SAFETY: the caller passes `count` events.
        unsafe { Enqueue::new(queue, count, waits, event) }?.marker(CL_COMMAND_MARKER)
    })
}

unsafe extern "C" fn clEnqueueBarrierWithWaitList(
    queue: Handle<Queue>,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    call(queue, || {
        // SAFETY: the caller passes `count` events.
        unsafe { Enqueue::new(queue, count, waits, event) }?.marker(CL_COMMAND_BARRIER)
    })
}

extern "C" fn clEnqueueMarker(queue: Handle<Queue>, event: Out<RawHandle<Event>>) -> cl_int {
    call(queue, || {
        let enqueue = Enqueue::after(queue, &[], event.optional())?;
        event.required()?;
        enqueue.marker(CL_COMMAND_MARKER)
    })
}

extern "C" fn clEnqueueBarrier(queue: Handle<Queue>) -> cl_int {
    call(queue, || {
        Enqueue::after(queue, &[], None)?.marker(CL_COMMAND_BARRIER)
    })
}

unsafe extern "C" fn clEnqueueWaitForEvents(
    queue: Handle<Queue>,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
) -> cl_int {
    call(queue, || {
        queue.get()?;
        require!(count > 0, CL_INVALID_VALUE, "there is no event to wait for");
        // SAFETY: the caller passes `count` events.
        let waits = unsafe { waits.get(count as usize) }?;
        waits.iter().try_for_each(|it| it.get().map(drop))?;
        Enqueue::after(queue, waits, None)?.marker(CL_COMMAND_BARRIER)
    })
}
