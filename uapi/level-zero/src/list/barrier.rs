//! The appends that only order work: barriers, signals, waits and host functions.

use std::ffi::c_void;
use std::sync::Arc;

use tilewright_runtime::Append;

use super::dependencies::Room;
use super::{Kind, List, append};
use crate::abi::{Chain, Handle, InArray};
use crate::event::Event;
use crate::status::{Code, call, fail};
use crate::sys::*;

pub unsafe extern "C" fn zeCommandListAppendBarrier(
    list: Handle<List>,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let list = list.get()?;
        let mut room = Room::new();
        // SAFETY: the caller passes `wait_count` events.
        let events = unsafe { room.read(signal, wait_count, waits) }?;
        if let Kind::Immediate(queue) = &list.kind {
            queue.platform.barrier(events.waits, events.signal)?;
            return queue.wait_if_synchronous();
        }
        append!(list, |to| to.barrier(events.order()))
    })
}

/// A barrier covers all memory.
pub unsafe extern "C" fn zeCommandListAppendMemoryRangesBarrier(
    list: Handle<List>,
    _count: u32,
    sizes: InArray<usize>,
    ranges: InArray<*const c_void>,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let (list, _, _) = (list.get()?, sizes.required()?, ranges.required()?);
        let mut room = Room::new();
        // SAFETY: the caller passes `wait_count` events.
        let events = unsafe { room.read(signal, wait_count, waits) }?;
        append!(list, |to| to.barrier(events.order()))
    })
}

pub extern "C" fn zeCommandListAppendSignalEvent(list: Handle<List>, event: Handle<Event>) -> Code {
    call(|| {
        let (list, event) = (list.get()?, &event.get()?.runtime);
        append!(list, |to| to.signal(event))
    })
}

pub unsafe extern "C" fn zeCommandListAppendWaitOnEvents(
    list: Handle<List>,
    count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let (list, waits) = (list.get()?, waits.required()?);
        let mut room = Room::new();
        // SAFETY: the caller passes `count` events.
        let events = unsafe { room.read(Handle::NULL, count, waits) }?;
        append!(list, |to| to.wait(events.waits))
    })
}

pub extern "C" fn zeCommandListAppendEventReset(list: Handle<List>, event: Handle<Event>) -> Code {
    call(|| {
        let (list, event) = (list.get()?, &event.get()?.runtime);
        append!(list, |to| to.reset(event))
    })
}

pub unsafe extern "C" fn zeCommandListAppendHostFunction(
    list: Handle<List>,
    function: ze_host_function_callback_t,
    data: *mut c_void,
    extensions: Chain,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let list = list.get()?;
        let mut room = Room::new();
        // SAFETY: the caller passes `wait_count` events.
        let events = unsafe { room.read(signal, wait_count, waits) }?;
        let why = "the host function is null";
        let function = function.ok_or_else(|| fail(ZE_RESULT_ERROR_INVALID_NULL_POINTER, why))?;
        extensions.allow_only(&[])?;
        let data = data.expose_provenance();
        // SAFETY: the caller asks for this call, on any thread, each time the list gets here.
        let task = move || unsafe { function(std::ptr::with_exposed_provenance_mut(data)) };
        append!(list, |to| to.host_task(Arc::new(task), events.order()))
    })
}
