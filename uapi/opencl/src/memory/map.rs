//! Maps and unmaps.

use opencl_sys::*;
use tilewright_runtime::ErrorKind;
use tilewright_runtime::platform::{Access, Cause, Mapping, MemoryObject};

use super::{Memory, flags};
use crate::abi::{Handle, InArray, Out, RawHandle};
use crate::event::Event;
use crate::icd::{EntryPoints, dispatch};
use crate::queue::{Enqueue, Queue};
use crate::status::{Failure, Result, call, call_for, fail, require};

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all: clEnqueueMapBuffer, clEnqueueUnmapMemObject);
}

impl Enqueue<'_> {
    /// Enqueues the `command` that fills a new mapping. A failure leaves no mapping.
    pub(super) fn map(
        self,
        command: cl_command_type,
        object: &MemoryObject,
        mapping: &Mapping,
    ) -> Result {
        let (its_object, its_mapping) = (object.clone(), mapping.clone());
        let submitted = self.submit(command, |queue, request| {
            queue.enqueue(request, move |list, order| {
                its_object.submit_map(&its_mapping, list, order)
            })
        });
        submitted.inspect_err(|_| object.cancel_map(mapping))
    }

    /// Enqueues the `command` that writes back a closed mapping. A failure leaves it open.
    pub(super) fn unmap(
        self,
        command: cl_command_type,
        object: &MemoryObject,
        mapping: Mapping,
    ) -> Result {
        let (its_object, its_mapping) = (object.clone(), mapping.clone());
        let submitted = self.submit(command, |queue, request| {
            queue.enqueue(request, move |list, order| {
                its_object.submit_unmap(&its_mapping, list, order)
            })
        });
        submitted.inspect_err(|_| object.cancel_unmap(mapping))
    }
}

unsafe extern "C" fn clEnqueueMapBuffer(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    blocking: cl_bool,
    map_flags: cl_map_flags,
    offset: usize,
    size: usize,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
    code: Out<cl_int>,
) -> *mut u8 {
    call_for(queue, code, std::ptr::null_mut(), || {
        // SAFETY: the caller passes `count` events.
        let enqueue = unsafe { Enqueue::new(queue, count, waits, event) }?;
        let (memory, access) = (buffer.get()?, flags::of_map(map_flags)?);
        let object = memory.buffer_in(&enqueue.queue.context)?;
        require!(size > 0, CL_INVALID_VALUE, "a map has no bytes");
        if map_flags & CL_MAP_READ != 0 {
            flags::check_host_reads(memory.flags)?;
        }
        if access != Access::Read {
            flags::check_host_writes(memory.flags)?;
        }
        let mapping = object.map(offset, size, access, true).map_err(|error| {
            let code = match error.cause() {
                Cause::OutOfBounds => CL_INVALID_VALUE,
                Cause::Runtime(ErrorKind::InvalidArgument) => CL_INVALID_OPERATION,
                _ => CL_MAP_FAILURE,
            };
            Failure::from(error).with_code(code)
        })?;
        (enqueue.blocking(blocking)).map(CL_COMMAND_MAP_BUFFER, object, &mapping)?;
        Ok(mapping.pointer())
    })
}

unsafe extern "C" fn clEnqueueUnmapMemObject(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    pointer: *mut u8,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    call(queue, || {
        // SAFETY: the caller passes `count` events.
        let enqueue = unsafe { Enqueue::new(queue, count, waits, event) }?;
        let object = buffer.get()?.buffer_in(&enqueue.queue.context)?;
        let mapping = object.unmap(pointer).ok_or_else(|| {
            fail(
                CL_INVALID_VALUE,
                format_args!("the buffer has no mapping at {pointer:p}"),
            )
        })?;
        enqueue.unmap(CL_COMMAND_UNMAP_MEM_OBJECT, object, mapping)
    })
}
