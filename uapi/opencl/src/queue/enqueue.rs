//! What all `clEnqueue...` calls share: a queue, a wait list and an event.

use opencl_sys::*;
use smallvec::SmallVec;
use tilewright_ffi::Place;
use tilewright_runtime::platform::{self, CommandQueue, Completion, Request};

use super::Queue;
use crate::abi::{Handle, InArray, Out, RawHandle};
use crate::event::{self, Event};
use crate::status::{Result, require};

/// One command on its way to a queue.
pub struct Enqueue<'call> {
    handle: Handle<'call, Queue>,
    pub queue: &'call Queue,
    /// All are events of the queue's context.
    waits: &'call [Handle<'call, Event>],
    event: Option<Place<'call, RawHandle<Event>>>,
    is_blocking: bool,
}

impl<'call> Enqueue<'call> {
    /// Checks the queue and the wait list.
    ///
    /// # Safety
    ///
    /// Unless it is null, `waits` must have `count` events.
    #[inline(always)]
    pub unsafe fn new(
        queue: Handle<'call, Queue>,
        count: cl_uint,
        waits: InArray<'call, Handle<'call, Event>>,
        event: Out<'call, RawHandle<Event>>,
    ) -> Result<Self> {
        if count == 0 && waits.is_null() {
            return Self::after(queue, &[], event.optional());
        }
        queue.get()?;
        require!(
            count > 0 && !waits.is_null(),
            CL_INVALID_EVENT_WAIT_LIST,
            "the wait list has a length of {count}, but is {}null",
            if count == 0 { "not " } else { "" }
        );
        // SAFETY: the caller's promise.
        let waits = unsafe { waits.get(count as usize) }?;
        Self::after(queue, waits, event.optional())
    }

    #[inline(always)]
    pub(super) fn after(
        handle: Handle<'call, Queue>,
        waits: &'call [Handle<'call, Event>],
        event: Option<Place<'call, RawHandle<Event>>>,
    ) -> Result<Self> {
        let queue = handle.get()?;
        for wait in waits {
            let wait = (wait.get()).map_err(|it| it.with_code(CL_INVALID_EVENT_WAIT_LIST))?;
            require!(
                *wait.context() == queue.context,
                CL_INVALID_CONTEXT,
                "an event in the wait list belongs to another context than the queue"
            );
        }
        Ok(Self {
            handle,
            queue,
            waits,
            event,
            is_blocking: false,
        })
    }

    /// Has the call wait for its command, unless `blocking` is false.
    pub fn blocking(mut self, blocking: cl_bool) -> Self {
        self.is_blocking = blocking != CL_FALSE;
        self
    }

    /// Has `enqueue` give the command to the queue, and gives the program its event.
    #[inline(always)]
    pub fn submit(
        self,
        command: cl_command_type,
        enqueue: impl FnOnce(&CommandQueue, Request<'_>) -> platform::Result<Option<Completion>>,
    ) -> Result {
        let completions;
        let after: &[_] = match self.waits {
            [] => &[],
            waits => {
                completions = completions_of(waits);
                &completions
            }
        };
        let request = Request {
            after,
            wants_completion: self.is_blocking || self.event.is_some(),
        };
        let Some(completion) = enqueue(&self.queue.runtime, request)? else {
            return Ok(());
        };
        let queue = self.handle.share()?;
        if self.is_blocking {
            completion.wait().map_err(event::failure)?;
        }
        let event = Event::of_command(queue, command, completion);
        if let Some(place) = self.event {
            place.set(RawHandle::new(event));
        }
        Ok(())
    }

    /// Enqueues a `command` that has no work of its own.
    pub fn marker(self, command: cl_command_type) -> Result {
        self.submit(command, |queue, request| {
            queue.enqueue_marker(request, command == CL_COMMAND_BARRIER)
        })
    }
}

#[inline(never)]
fn completions_of<'call>(events: &[Handle<'call, Event>]) -> SmallVec<[&'call Completion; 4]> {
    let mut completions = SmallVec::new();
    for event in events.iter().filter_map(|it| it.peek()) {
        completions.push(event.completion());
    }
    completions
}
