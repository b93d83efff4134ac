//! What the drivers of C APIs share: handles, the pointers that callers pass, and a stop for
//! panics.
//!
//! An entry point is an `extern "C"` function whose parameters are this crate's types. Each has the
//! layout of a C pointer, and a lifetime that ends with the call. Safe code cannot make one from an
//! address, so to hold one proves that the caller vouched for it: it is null, or what the API's
//! specification asks for. [`Slot`] checks an entry point against the header's function type.
//!
//! | The caller passes | Parameter |
//! |---|---|
//! | An object | [`Handle`], or [`retained::Handle`] if the program counts references |
//! | A value to read, a string, an array | [`In`], [`Text`], [`InArray`] |
//! | Room for a result, which may be uninitialised | [`Out`], [`OutArray`] |
//! | A value to read and replace, such as a count | [`InOut`] |
//!
//! What a type cannot prove is `unsafe`: the length of an array, that a released handle is not used
//! again, and that no other thread uses an object ([`ExternallySynchronized`]). Results are written
//! through raw pointers and never through `&mut`, since callers may pass one address twice.

mod handle;
mod input;
mod output;
mod panic;
pub mod retained;
mod signature;
mod synchronized;

use std::any::type_name;
use std::fmt;

pub use handle::{Handle, Object, RawHandle, Shared};
pub use input::{In, InArray, Text};
pub use output::{InOut, Out, OutArray, Place};
pub use panic::catch_panic;
pub use signature::{Abi, PassedAs, Slot};
pub use synchronized::ExternallySynchronized;

/// One C API, such as Level Zero.
pub trait Api: 'static {
    /// What the API's loader expects at the address of each handle: its dispatch tables.
    type Header: Send + Sync;
    /// What an entry point fails with.
    type Error;

    /// The header of a new object.
    fn header() -> Self::Header;

    /// The error for a bad argument.
    fn error(misuse: Misuse) -> Self::Error;
}

/// A bad argument, with the name of the type that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    /// A required handle is null.
    NullHandle(&'static str),
    /// A handle is that of another type of object.
    WrongHandle(&'static str),
    /// A required pointer is null.
    NullPointer(&'static str),
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NullHandle(name) => write!(f, "a required {name} handle is null"),
            Self::WrongHandle(name) => write!(f, "a {name} handle names another type of object"),
            Self::NullPointer(name) => write!(f, "a required {name} pointer is null"),
        }
    }
}

/// The error for a `misuse` of a parameter of type `T`.
#[cold]
#[inline(never)]
fn refuse<A: Api, T>(misuse: fn(&'static str) -> Misuse) -> A::Error {
    let name = type_name::<T>().rsplit("::").next().unwrap_or_default();
    A::error(misuse(name.trim_matches(['_', '>'])))
}
