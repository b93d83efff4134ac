//! The three parameters through which each `clGet...Info` call answers.

use opencl_sys::*;

use crate::abi::{Out, OutArray};
use crate::status::{Result, fail, require};

/// Room for the answer to one query.
pub struct Answer<'call> {
    room: usize,
    value: OutArray<'call, u8>,
    size: Out<'call, usize>,
}

impl<'call> Answer<'call> {
    /// # Safety
    ///
    /// Unless it is null, `value` must have room for `room` bytes.
    pub unsafe fn new(room: usize, value: OutArray<'call, u8>, size: Out<'call, usize>) -> Self {
        Self { room, value, size }
    }

    /// Name the type at the call, as the specification's table gives it.
    pub fn value<T: Copy>(self, value: T) -> Result {
        self.array(&[value])
    }

    pub fn boolean(self, value: bool) -> Result {
        self.value(cl_bool::from(value))
    }

    pub fn text(self, text: &str) -> Result {
        self.array(&[text.as_bytes(), &[0]].concat())
    }

    pub fn array<T: Copy>(self, items: &[T]) -> Result {
        let bytes = size_of_val(items);
        // SAFETY: no item but the first is asked for.
        if let Some(place) = unsafe { self.value.item(0) }.optional() {
            require!(
                bytes <= self.room,
                CL_INVALID_VALUE,
                "the answer has {bytes} bytes, and there is room for {}",
                self.room
            );
            // SAFETY: there is room, and the copy needs no alignment.
            unsafe { (place.as_ptr()).copy_from_nonoverlapping(items.as_ptr().cast(), bytes) };
        }
        self.size.set_if_wanted(bytes);
        Ok(())
    }

    /// For a `name` that the call does not have.
    pub fn unknown(self, name: cl_uint) -> Result {
        let why = format_args!("there is no query {name:#x} here");
        Err(fail(CL_INVALID_VALUE, why))
    }
}

/// A `cl_name_version`, whose `name` is one of the driver's own and so fits.
pub fn name_version(name: &str, [major, minor, patch]: [cl_uint; 3]) -> cl_name_version {
    let mut entry = cl_name_version {
        version: make_version(major, minor, patch),
        name: [0; CL_NAME_VERSION_MAX_NAME_SIZE],
    };
    for (to, byte) in entry.name.iter_mut().zip(name.bytes()) {
        *to = byte as _;
    }
    entry
}
