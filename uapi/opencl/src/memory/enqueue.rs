//! The commands that read, write, copy, fill and migrate buffers.

use opencl_sys::*;
use tilewright_runtime::platform::{Bytes, Layout, MemoryObject, Transfer, check_not_null};

use super::transfers::{self, Rectangle, box_in};
use super::{Memory, flags};
use crate::abi::{Handle, InArray, Out, RawHandle};
use crate::event::Event;
use crate::icd::{EntryPoints, dispatch};
use crate::queue::{Enqueue, Queue};
use crate::status::{Result, call, require};

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clEnqueueReadBuffer, clEnqueueWriteBuffer, clEnqueueReadBufferRect,
        clEnqueueWriteBufferRect, clEnqueueCopyBuffer, clEnqueueCopyBufferRect, clEnqueueFillBuffer,
        clEnqueueMigrateMemObjects,
    );
}

impl<'call> Enqueue<'call> {
    /// Enqueues a `command` that is a copy or a fill.
    pub(super) fn transfer(self, command: cl_command_type, transfer: Transfer) -> Result {
        self.submit(command, |queue, request| {
            queue.enqueue(request, move |list, order| transfer.submit(list, order))
        })
    }

    /// A buffer of the queue's context, whose flags must pass `check`.
    fn buffer(
        &self,
        handle: Handle<'call, Memory>,
        check: fn(cl_mem_flags) -> Result,
    ) -> Result<&'call MemoryObject> {
        let memory = handle.get()?;
        let buffer = memory.buffer_in(&self.queue.context)?;
        check(memory.flags).map(|()| buffer)
    }
}

/// The bytes that a box takes in the host memory at `pointer`.
///
/// # Safety
///
/// They must be there until the command is done.
unsafe fn box_at(pointer: *const u8, layout: Layout) -> Result<(Bytes, Layout)> {
    check_not_null(pointer)?;
    let start = pointer.with_addr(pointer.addr().saturating_add(layout.start));
    // SAFETY: the caller's promise.
    Ok((
        unsafe { Bytes::on_host(start, layout.size) }?.into(),
        layout,
    ))
}

unsafe extern "C" fn clEnqueueReadBuffer(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    blocking: cl_bool,
    offset: usize,
    size: usize,
    pointer: *mut u8,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller passes `count` events, and keeps its memory until the command is done.
    call(queue, || unsafe {
        let enqueue = Enqueue::new(queue, count, waits, event)?;
        let buffer = enqueue.buffer(buffer, flags::check_host_reads)?;
        let (own, host) = (
            buffer.bytes(offset, size)?,
            Bytes::on_host(pointer, size)?.into(),
        );
        (enqueue.blocking(blocking)).transfer(CL_COMMAND_READ_BUFFER, Transfer::copy(host, own))
    })
}

unsafe extern "C" fn clEnqueueWriteBuffer(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    blocking: cl_bool,
    offset: usize,
    size: usize,
    pointer: *const u8,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller passes `count` events, and keeps its memory until the command is done.
    call(queue, || unsafe {
        let enqueue = Enqueue::new(queue, count, waits, event)?;
        let buffer = enqueue.buffer(buffer, flags::check_host_writes)?;
        let (own, host) = (
            buffer.bytes(offset, size)?,
            Bytes::on_host(pointer, size)?.into(),
        );
        (enqueue.blocking(blocking)).transfer(CL_COMMAND_WRITE_BUFFER, Transfer::copy(own, host))
    })
}

unsafe extern "C" fn clEnqueueReadBufferRect(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    blocking: cl_bool,
    origin: InArray<usize>,
    host_origin: InArray<usize>,
    region: InArray<usize>,
    row_pitch: usize,
    slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    pointer: *mut u8,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller vouches for its arrays, and keeps its memory until the command is done.
    call(queue, || unsafe {
        let enqueue = Enqueue::new(queue, count, waits, event)?;
        let buffer = enqueue.buffer(buffer, flags::check_host_reads)?;
        let own = Rectangle::new(origin, row_pitch, slice_pitch).layout(region)?;
        let host = Rectangle::new(host_origin, host_row_pitch, host_slice_pitch).layout(region)?;
        let (own, host) = (box_in(buffer, own)?, box_at(pointer, host)?);
        let copy = Transfer::copy_rectangle(host, own);
        (enqueue.blocking(blocking)).transfer(CL_COMMAND_READ_BUFFER_RECT, copy)
    })
}

unsafe extern "C" fn clEnqueueWriteBufferRect(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    blocking: cl_bool,
    origin: InArray<usize>,
    host_origin: InArray<usize>,
    region: InArray<usize>,
    row_pitch: usize,
    slice_pitch: usize,
    host_row_pitch: usize,
    host_slice_pitch: usize,
    pointer: *const u8,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller vouches for its arrays, and keeps its memory until the command is done.
    call(queue, || unsafe {
        let enqueue = Enqueue::new(queue, count, waits, event)?;
        let buffer = enqueue.buffer(buffer, flags::check_host_writes)?;
        let own = Rectangle::new(origin, row_pitch, slice_pitch).layout(region)?;
        let host = Rectangle::new(host_origin, host_row_pitch, host_slice_pitch).layout(region)?;
        let (own, host) = (box_in(buffer, own)?, box_at(pointer, host)?);
        let copy = Transfer::copy_rectangle(own, host);
        (enqueue.blocking(blocking)).transfer(CL_COMMAND_WRITE_BUFFER_RECT, copy)
    })
}

unsafe extern "C" fn clEnqueueCopyBuffer(
    queue: Handle<Queue>,
    from: Handle<Memory>,
    to: Handle<Memory>,
    from_offset: usize,
    to_offset: usize,
    size: usize,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    call(queue, || {
        // SAFETY: the caller passes `count` events.
        let enqueue = unsafe { Enqueue::new(queue, count, waits, event) }?;
        let context = &enqueue.queue.context;
        let copy = transfers::copy_buffer(context, (from, from_offset), (to, to_offset), size)?;
        enqueue.transfer(CL_COMMAND_COPY_BUFFER, copy)
    })
}

unsafe extern "C" fn clEnqueueCopyBufferRect(
    queue: Handle<Queue>,
    from: Handle<Memory>,
    to: Handle<Memory>,
    from_origin: InArray<usize>,
    to_origin: InArray<usize>,
    region: InArray<usize>,
    from_row_pitch: usize,
    from_slice_pitch: usize,
    to_row_pitch: usize,
    to_slice_pitch: usize,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller vouches for its arrays.
    call(queue, || unsafe {
        let enqueue = Enqueue::new(queue, count, waits, event)?;
        let source = Rectangle::new(from_origin, from_row_pitch, from_slice_pitch);
        let target = Rectangle::new(to_origin, to_row_pitch, to_slice_pitch);
        let context = &enqueue.queue.context;
        let copy = transfers::copy_rectangle(context, (from, source), (to, target), region)?;
        enqueue.transfer(CL_COMMAND_COPY_BUFFER_RECT, copy)
    })
}

unsafe extern "C" fn clEnqueueFillBuffer(
    queue: Handle<Queue>,
    buffer: Handle<Memory>,
    pattern: *const u8,
    pattern_size: usize,
    offset: usize,
    size: usize,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller passes `count` events and a pattern of that size.
    call(queue, || unsafe {
        let enqueue = Enqueue::new(queue, count, waits, event)?;
        let context = &enqueue.queue.context;
        let fill = transfers::fill_buffer(context, buffer, (pattern, pattern_size), offset, size)?;
        enqueue.transfer(CL_COMMAND_FILL_BUFFER, fill)
    })
}

unsafe extern "C" fn clEnqueueMigrateMemObjects(
    queue: Handle<Queue>,
    object_count: cl_uint,
    objects: InArray<Handle<Memory>>,
    flags: cl_mem_migration_flags,
    count: cl_uint,
    waits: InArray<Handle<Event>>,
    event: Out<RawHandle<Event>>,
) -> cl_int {
    // SAFETY: the caller vouches for its arrays.
    call(queue, || unsafe {
        let enqueue = Enqueue::new(queue, count, waits, event)?;
        require!(
            object_count > 0,
            CL_INVALID_VALUE,
            "there is no object to migrate"
        );
        let buffer = |it: &Handle<Memory>| it.get()?.buffer_in(&enqueue.queue.context).cloned();
        let objects = objects.get(object_count as usize)?.iter().map(buffer);
        let objects = objects.collect::<Result<Vec<_>>>()?;
        let Some(access) = flags::of_migration(flags)? else {
            return enqueue.marker(CL_COMMAND_MIGRATE_MEM_OBJECTS);
        };
        enqueue.submit(CL_COMMAND_MIGRATE_MEM_OBJECTS, |queue, request| {
            queue.enqueue(request, move |list, order| {
                MemoryObject::migrate(&objects, access, list, order)
            })
        })
    })
}
