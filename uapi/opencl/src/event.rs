//! Events: those of commands, and user events.

use std::ffi::c_void;
use std::mem::ManuallyDrop;

use opencl_sys::*;
use tilewright_runtime::platform::{self, Completion, Stage};

use crate::abi::{Handle, InArray, Out, OutArray, RawHandle, Shared, UserData, object};
use crate::context::Context;
use crate::icd::{EntryPoints, dispatch};
use crate::info::Answer;
use crate::queue::Queue;
use crate::status::{Failure, Listener, call, create, fail, require};

pub struct Event {
    /// Taken only as this is dropped.
    completion: ManuallyDrop<Completion>,
    command: cl_command_type,
    source: Source,
}

enum Source {
    Queue(Shared<Queue>),
    User(Shared<Context>),
}

object!(Event, "cl_event", CL_INVALID_EVENT);

impl Listener for Event {
    fn hear(&self, why: &str) {
        self.context().hear(why);
    }
}

impl Event {
    #[inline]
    pub fn of_command(
        queue: Shared<Queue>,
        command: cl_command_type,
        completion: Completion,
    ) -> Self {
        Self {
            completion: ManuallyDrop::new(completion),
            command,
            source: Source::Queue(queue),
        }
    }

    #[inline]
    pub fn completion(&self) -> &Completion {
        &self.completion
    }

    #[inline]
    pub fn context(&self) -> &Shared<Context> {
        match &self.source {
            Source::Queue(queue) => &queue.context,
            Source::User(context) => context,
        }
    }

    fn queue(&self) -> Option<&Shared<Queue>> {
        match &self.source {
            Source::Queue(queue) => Some(queue),
            Source::User(_) => None,
        }
    }
}

impl Drop for Event {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let completion = unsafe { ManuallyDrop::take(&mut self.completion) };
        if let Some(queue) = self.queue() {
            queue.runtime.recycle(completion);
        }
    }
}

/// What a call that has waited for a failed command returns.
pub fn failure(failure: platform::Failure) -> Failure {
    match failure {
        platform::Failure::Error(error) => error.into(),
        other => fail(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, other),
    }
}

/// The execution status of an event that has failed.
fn status_of(cause: platform::Failure) -> cl_int {
    match cause {
        platform::Failure::User(code) => code,
        other => failure(other).code(),
    }
}

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clCreateUserEvent, clSetUserEventStatus, clRetainEvent, clReleaseEvent, clWaitForEvents,
        clGetEventInfo, clGetEventProfilingInfo, clSetEventCallback,
    );
}

extern "C" fn clRetainEvent(handle: Handle<Event>) -> cl_int {
    call(handle, || handle.retain())
}

unsafe extern "C" fn clReleaseEvent(handle: Handle<Event>) -> cl_int {
    call(handle, || match handle.get()?.source {
        // SAFETY: nothing is borrowed from the handle.
        Source::Queue(_) => unsafe { handle.release() },
        Source::User(_) => release_user_event(&handle.share()?),
    })
}

#[cold]
fn release_user_event(event: &Shared<Event>) -> Result<(), Failure> {
    // SAFETY: `event` is another reference.
    unsafe { event.as_handle().release() }?;
    if event.as_handle().reference_count()? == 0 {
        // If it is not set, nothing can set it any more, and its dependants would wait for ever.
        event.completion.set(Err(CL_INVALID_EVENT));
    }
    Ok(())
}

extern "C" fn clCreateUserEvent(context: Handle<Context>, code: Out<cl_int>) -> RawHandle<Event> {
    create(context, code, || {
        Ok(Event {
            source: Source::User(context.share()?),
            completion: ManuallyDrop::new(Completion::user()),
            command: CL_COMMAND_USER,
        })
    })
}

extern "C" fn clSetUserEventStatus(handle: Handle<Event>, status: cl_int) -> cl_int {
    call(handle, || {
        // A thread that this wakes may release the event.
        let event = handle.share()?;
        let is_user = event.queue().is_none();
        require!(is_user, CL_INVALID_EVENT, "the event is not a user event");
        require!(
            status <= CL_COMPLETE,
            CL_INVALID_VALUE,
            "a user event is set to CL_COMPLETE or below, not to {status}"
        );
        let outcome = if status < 0 { Err(status) } else { Ok(()) };
        let is_first = event.completion.set(outcome);
        require!(
            is_first,
            CL_INVALID_OPERATION,
            "the user event is set already"
        );
        Ok(())
    })
}

unsafe extern "C" fn clWaitForEvents(count: cl_uint, events: InArray<Handle<Event>>) -> cl_int {
    // SAFETY: the caller passes `count` events.
    let handles = unsafe { events.get(count as usize) };
    let first = handles.iter().copied().flatten().next().copied();
    call(first.unwrap_or(Handle::NULL), || {
        require!(count > 0, CL_INVALID_VALUE, "there is no event to wait for");
        // A callback may release one meanwhile.
        let events = handles?.iter().map(|it| it.share());
        let events: smallvec::SmallVec<[_; 8]> = events.collect::<Result<_, _>>()?;
        require!(
            events.iter().all(|it| it.context() == events[0].context()),
            CL_INVALID_CONTEXT,
            "the events belong to several contexts"
        );
        let mut outcome = Ok(());
        for event in &events {
            outcome = outcome.and(event.completion.wait());
        }
        outcome.map_err(|why| fail(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, why))
    })
}

unsafe extern "C" fn clGetEventInfo(
    handle: Handle<Event>,
    name: cl_event_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller vouches for the room.
        let (event, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        match name {
            CL_EVENT_COMMAND_QUEUE => {
                answer.value(event.queue().map_or(RawHandle::NULL, Shared::handle))
            }
            CL_EVENT_CONTEXT => answer.value(event.context().handle()),
            CL_EVENT_COMMAND_TYPE => answer.value(event.command),
            CL_EVENT_COMMAND_EXECUTION_STATUS => answer.value(match event.completion.stage() {
                Ok(Stage::Queued) => CL_QUEUED,
                Ok(Stage::Submitted) => CL_SUBMITTED,
                Ok(Stage::Complete) => CL_COMPLETE,
                Err(cause) => status_of(cause),
            }),
            CL_EVENT_REFERENCE_COUNT => answer.value(handle.reference_count()?),
            _ => answer.unknown(name),
        }
    })
}

unsafe extern "C" fn clGetEventProfilingInfo(
    handle: Handle<Event>,
    name: cl_profiling_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller vouches for the room.
        let (event, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        require!(
            (event.queue()).is_some_and(|it| it.flags & CL_QUEUE_PROFILING_ENABLE != 0),
            CL_PROFILING_INFO_NOT_AVAILABLE,
            "only the commands of a queue with CL_QUEUE_PROFILING_ENABLE have times"
        );
        let unfinished = || {
            fail(
                CL_PROFILING_INFO_NOT_AVAILABLE,
                "the command is not complete",
            )
        };
        let profile = || event.completion.profile()?.ok_or_else(unfinished);
        match name {
            CL_PROFILING_COMMAND_QUEUED => answer.value(profile()?.queued),
            CL_PROFILING_COMMAND_SUBMIT => answer.value(profile()?.submitted),
            CL_PROFILING_COMMAND_START => answer.value(profile()?.started),
            CL_PROFILING_COMMAND_END | CL_PROFILING_COMMAND_COMPLETE => {
                answer.value(profile()?.ended)
            }
            _ => answer.unknown(name),
        }
    })
}

unsafe extern "C" fn clSetEventCallback(
    handle: Handle<Event>,
    status: cl_int,
    callback: Option<unsafe extern "C" fn(cl_event, cl_int, *mut c_void)>,
    data: *mut c_void,
) -> cl_int {
    call(handle, || {
        let event = handle.share()?;
        let callback = callback.ok_or_else(|| fail(CL_INVALID_VALUE, "the callback is null"))?;
        let stage = match status {
            CL_SUBMITTED => Stage::Submitted,
            // The card does not tell when a command starts.
            CL_RUNNING | CL_COMPLETE => Stage::Complete,
            _ => {
                let why = format_args!("no callback can be set for status {status}");
                return Err(fail(CL_INVALID_VALUE, why));
            }
        };
        let (kept, data) = (event.clone(), UserData::new(data));
        let watcher = &event.context().watcher;
        Ok(watcher.call_at(&event.completion, stage, move |outcome| {
            let status = outcome.map_or_else(status_of, |()| status);
            // SAFETY: the program gave the function and its data for this.
            unsafe { callback(kept.handle().as_ptr(), status, data.get()) }
        })?)
    })
}
