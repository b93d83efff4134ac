//! The types of entry points' parameters: those of `tilewright-ffi`, and OpenCL's own.

use std::ffi::c_void;

use opencl_sys::*;
use tilewright_ffi::Misuse;

use crate::status::{Failure, Result, fail, require};

pub use tilewright_ffi::retained::{Handle, RawHandle, Shared};

pub type InArray<'call, T> = tilewright_ffi::InArray<'call, OpenCl, T>;
pub type Out<'call, T> = tilewright_ffi::Out<'call, OpenCl, T>;
pub type OutArray<'call, T> = tilewright_ffi::OutArray<'call, OpenCl, T>;
pub type Text<'call> = tilewright_ffi::Text<'call, OpenCl>;

pub struct OpenCl;

impl tilewright_ffi::Api for OpenCl {
    type Header = crate::icd::Header;
    type Error = Failure;

    fn header() -> Self::Header {
        Self::Header::get()
    }

    fn error(misuse: Misuse) -> Failure {
        fail(CL_INVALID_VALUE, misuse)
    }
}

/// The types of object. The numbers are ones that other data is unlikely to have.
#[repr(u32)]
#[allow(
    dead_code,
    reason = "a type's tag does not depend on which others exist"
)]
pub enum Tag {
    Platform = 0x7457_0101,
    Device,
    Context,
    Queue,
    Event,
    Memory,
    Program,
    Kernel,
    CommandBuffer,
    MutableCommand,
    ReservationSet,
}

/// Makes a type an object, with the name of its handle's type and the code for a bad one.
macro_rules! object {
    ($name:ident, $handle:literal, $code:expr) => {
        // SAFETY: the tag has the type's name, and no two objects have one name.
        unsafe impl tilewright_ffi::retained::Object for $name {
            type Api = $crate::abi::OpenCl;
            const TAG: u32 = $crate::abi::Tag::$name as u32;

            #[inline]
            fn pool() -> &'static tilewright_ffi::retained::Pool<Self> {
                static POOL: tilewright_ffi::retained::Pool<$name> =
                    tilewright_ffi::retained::Pool::new();
                &POOL
            }

            fn invalid(why: &'static str) -> $crate::status::Failure {
                $crate::status::fail($code, format_args!("a {} {why}", $handle))
            }
        }
    };
}
pub(crate) use object;

/// The pointer that a program registers with a callback, to get it back on any thread.
#[derive(Clone, Copy)]
pub struct UserData(*mut c_void);

// SAFETY: the driver never follows it.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub fn get(self) -> *mut c_void {
        self.0
    }
}

/// A list of properties as the program gave it, which queries return: names and values by turns,
/// and then zero. It is empty for a null pointer.
#[derive(Default)]
pub struct Properties<T>(Vec<T>);

impl<T: Copy + Default + PartialEq + std::fmt::LowerHex> Properties<T> {
    /// Refuses with `code` a name that is not `known`, or comes twice.
    ///
    /// # Safety
    ///
    /// Unless it is null, `list` must end with a name of zero.
    pub unsafe fn read(list: InArray<T>, known: &[T], code: cl_int) -> Result<Self> {
        let mut read = Self::default();
        while !list.is_null() {
            // SAFETY: the list goes on, since no name so far was zero.
            let name = unsafe { list.as_ptr().add(read.0.len()).read() };
            if name == T::default() {
                read.0.push(name);
                break;
            }
            require!(known.contains(&name), code, "property {name:#x} is unknown");
            let is_new = read.get(name).is_none();
            require!(is_new, code, "property {name:#x} is given twice");
            // SAFETY: each name has a value.
            let value = unsafe { list.as_ptr().add(read.0.len() + 1).read() };
            read.0.extend([name, value]);
        }
        Ok(read)
    }

    pub fn get(&self, name: T) -> Option<T> {
        let mut pairs = self.0.chunks_exact(2);
        pairs.find(|pair| pair[0] == name).map(|pair| pair[1])
    }

    pub fn as_slice(&self) -> &[T] {
        &self.0
    }
}

/// Answers a call that lists `items` into an array with room for `room`, and counts them.
///
/// # Safety
///
/// Unless it is null, `array` must have that room.
pub unsafe fn list<T: Copy>(
    items: &[T],
    room: cl_uint,
    array: OutArray<T>,
    count: Out<cl_uint>,
) -> Result {
    let is_asked = match array.is_null() {
        true => count.optional().is_some(),
        false => room > 0,
    };
    require!(
        is_asked,
        CL_INVALID_VALUE,
        "there is room neither for one entry nor for only their number"
    );
    count.set_if_wanted(items.len() as cl_uint);
    if !array.is_null() {
        // SAFETY: the caller vouches for the room.
        unsafe { array.write(&items[..items.len().min(room as usize)]) }?;
    }
    Ok(())
}
