//! Memory objects, and memory that is named by pointer.
//!
//! | Module | Calls |
//! |---|---|
//! | `create`, `flags` | Making buffers and sub-buffers |
//! | `transfers` | The checks of copies and fills, which command buffers share |
//! | `enqueue`, `map` | Commands on buffers |
//! | `svm`, `usm` | Shared virtual memory, and Intel's unified shared memory |

mod create;
mod enqueue;
mod flags;
mod map;
mod svm;
pub mod transfers;
mod usm;

use std::ffi::c_void;

use opencl_sys::*;
use tilewright_runtime::platform::MemoryObject;

use crate::abi::{Handle, Out, OutArray, Properties, RawHandle, Shared, UserData, object};
use crate::command_buffer::reservation_set::{CL_MEM_OBJECT_RESERVATION_SET_PIPE_MOBILEYE, Pipe};
use crate::context::Context;
use crate::icd::{EntryPoints, dispatch};
use crate::info::Answer;
use crate::status::{Failure, Listener, Result, call, fail, require};

type Destructor = unsafe extern "C" fn(cl_mem, *mut c_void);

pub struct Memory {
    pub kind: Kind,
    /// As given, and for a sub-buffer with those that it inherits.
    flags: cl_mem_flags,
    /// Null without `CL_MEM_USE_HOST_PTR`.
    host_pointer: UserData,
    properties: Properties<cl_mem_properties>,
    /// A sub-buffer's buffer, and its offset there.
    parent: Option<(Shared<Memory>, usize)>,
    /// Last, so that the context's destructor callbacks come after all else.
    pub context: Shared<Context>,
}

/// What a `cl_mem` names.
pub enum Kind {
    Buffer(MemoryObject),
    Pipe(Box<Pipe>),
}

object!(Memory, "cl_mem", CL_INVALID_MEM_OBJECT);

impl Listener for Memory {
    fn hear(&self, why: &str) {
        self.context.hear(why);
    }
}

impl Memory {
    /// One with no host pointer, properties or parent.
    pub fn new(context: Shared<Context>, kind: Kind, flags: cl_mem_flags) -> Self {
        Self {
            kind,
            flags,
            host_pointer: UserData::new(std::ptr::null_mut()),
            properties: Properties::default(),
            parent: None,
            context,
        }
    }

    /// Refuses any kind but a buffer or a sub-buffer.
    #[inline(always)]
    pub fn buffer(&self) -> Result<&MemoryObject> {
        match &self.kind {
            Kind::Buffer(object) => Ok(object),
            Kind::Pipe(_) => Err(not_a_buffer()),
        }
    }

    /// [`Self::buffer`], for a command of `context`.
    pub fn buffer_in(&self, context: &Context) -> Result<&MemoryObject> {
        let buffer = self.buffer()?;
        require!(
            std::ptr::eq(&*self.context, context),
            CL_INVALID_CONTEXT,
            "the buffer belongs to another context than the command"
        );
        Ok(buffer)
    }
}

#[cold]
fn not_a_buffer() -> Failure {
    let why = "the memory object is a pipe of a reservation set, not a buffer";
    fail(CL_INVALID_MEM_OBJECT, why)
}

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clRetainMemObject, clReleaseMemObject, clGetMemObjectInfo,
        clSetMemObjectDestructorCallback,
    );
    create::entry_points(all);
    enqueue::entry_points(all);
    map::entry_points(all);
    svm::entry_points(all);
    usm::entry_points(all);
}

extern "C" fn clRetainMemObject(handle: Handle<Memory>) -> cl_int {
    call(handle, || handle.retain())
}

unsafe extern "C" fn clReleaseMemObject(handle: Handle<Memory>) -> cl_int {
    call(handle, || {
        // If this clone is the last, callbacks that are due come before the call returns.
        let object = handle.get()?.buffer().ok().cloned();
        // SAFETY: nothing is borrowed from the handle.
        unsafe { handle.release() }?;
        object.into_iter().for_each(MemoryObject::release);
        Ok(())
    })
}

unsafe extern "C" fn clGetMemObjectInfo(
    handle: Handle<Memory>,
    name: cl_mem_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller vouches for the room.
        let (memory, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        let (kind, size) = match &memory.kind {
            Kind::Buffer(object) => (CL_MEM_OBJECT_BUFFER, object.size()),
            Kind::Pipe(pipe) => (CL_MEM_OBJECT_RESERVATION_SET_PIPE_MOBILEYE, pipe.size),
        };
        let (buffer, parent) = (memory.buffer().ok(), memory.parent.as_ref());
        match name {
            CL_MEM_TYPE => answer.value::<cl_mem_object_type>(kind),
            CL_MEM_FLAGS => answer.value(memory.flags),
            CL_MEM_SIZE => answer.value(size),
            CL_MEM_HOST_PTR => answer.value(memory.host_pointer.get()),
            CL_MEM_MAP_COUNT => answer.value(buffer.map_or(0, |it| it.map_count() as cl_uint)),
            CL_MEM_REFERENCE_COUNT => answer.value(handle.reference_count()?),
            CL_MEM_CONTEXT => answer.value(memory.context.handle()),
            CL_MEM_ASSOCIATED_MEMOBJECT => {
                answer.value(parent.map_or(RawHandle::NULL, |it| it.0.handle()))
            }
            CL_MEM_OFFSET => answer.value::<usize>(parent.map_or(0, |it| it.1)),
            CL_MEM_USES_SVM_POINTER => answer.boolean(buffer.is_some_and(MemoryObject::is_svm)),
            CL_MEM_PROPERTIES => answer.array(memory.properties.as_slice()),
            _ => answer.unknown(name),
        }
    })
}

unsafe extern "C" fn clSetMemObjectDestructorCallback(
    handle: Handle<Memory>,
    destructor: Option<Destructor>,
    data: *mut c_void,
) -> cl_int {
    call(handle, || {
        let (memory, raw, data) = (handle.get()?, handle.raw(), UserData::new(data));
        let destructor =
            destructor.ok_or_else(|| fail(CL_INVALID_VALUE, "the callback is null"))?;
        let context = memory.context.clone();
        let destroy = move || {
            // SAFETY: the program gave the function and its data for this.
            unsafe { destructor(raw.as_ptr(), data.get()) };
            drop(context);
        };
        match &memory.kind {
            Kind::Buffer(object) => object.on_release(destroy),
            Kind::Pipe(pipe) => pipe.on_release(destroy),
        }
        Ok(())
    })
}
