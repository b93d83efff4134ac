//! Checks an entry point's signature against the function type in the API's header.

use std::ffi::{c_char, c_void};

use crate::{Api, Handle, In, InArray, InOut, Object, Out, OutArray, RawHandle, Text, retained};

/// `Self` may stand for the header's type `Raw` in an entry point's signature.
///
/// # Safety
///
/// The two must be passed alike in a C call. Each `Raw` that the specification allows must be a
/// valid `Self` for `'call`.
#[diagnostic::on_unimplemented(message = "the header has `{Raw}` where the function has `{Self}`")]
pub unsafe trait Abi<'call, Raw> {}

/// The header declares this object's handles as `*mut Raw`.
pub trait PassedAs<Raw>: Object {}

// SAFETY: a type is passed as itself.
unsafe impl<T> Abi<'_, T> for T {}

macro_rules! abi {
    ($([$($generics:tt)*] $ours:ty => $raw:ty;)*) => {$(
        // SAFETY: both sides are thin pointers, or bytes that a pointer leads to.
        unsafe impl<'call, $($generics)*> Abi<'call, $raw> for $ours {}
    )*};
}

abi! {
    [] u8 => c_char;
    [] u8 => c_void;
    [] *const u8 => *const c_void;
    [] *const u8 => *mut c_void;
    [] *mut u8 => *mut c_void;
    [] *const c_void => *mut c_void;
    [R, T: PassedAs<R>] Handle<'call, T> => *mut R;
    [R, T: PassedAs<R>] RawHandle<T> => *mut R;
    [T: retained::Object] retained::Handle<'call, T> => *mut c_void;
    [T: retained::Object] retained::RawHandle<T> => *mut c_void;
    [A: Api] Text<'call, A> => *const c_char;
    [A: Api, R, T: Abi<'call, R>] In<'call, A, T> => *const R;
    [A: Api, R, T: Abi<'call, R>] In<'call, A, T> => *mut R;
    [A: Api, R, T: Abi<'call, R>] InArray<'call, A, T> => *const R;
    [A: Api, R, T: Abi<'call, R>] InArray<'call, A, T> => *mut R;
    [A: Api, R, T: Abi<'call, R>] InOut<'call, A, T> => *mut R;
    [A: Api, R, T: Abi<'call, R>] Out<'call, A, T> => *mut R;
    [A: Api, R, T: Abi<'call, R>] OutArray<'call, A, T> => *mut R;
}

/// A place in a dispatch table, for a function of the header's type `F`.
///
/// ```
/// # use tilewright_ffi::{Api, In, Slot};
/// extern "C" fn read<A: Api>(_: In<'_, A, u32>) -> u32 { 0 }
/// fn fill<A: Api>(pfn: &mut Option<unsafe extern "C" fn(*const u32) -> u32>) {
///     Slot::fill(pfn, |slot| slot.set(read::<A>));
/// }
/// ```
///
/// A parameter of another type is refused:
///
/// ```compile_fail,E0277
/// # use tilewright_ffi::{Api, In, Slot};
/// extern "C" fn read<A: Api>(_: In<'_, A, u64>) -> u32 { 0 }
/// fn fill<A: Api>(pfn: &mut Option<unsafe extern "C" fn(*const u32) -> u32>) {
///     Slot::fill(pfn, |slot| slot.set(read::<A>));
/// }
/// ```
///
/// So is one that would outlive the call:
///
/// ```compile_fail
/// # use tilewright_ffi::{Api, In, Slot};
/// extern "C" fn read<A: Api>(_: In<'static, A, u32>) -> u32 { 0 }
/// fn fill<A: Api>(pfn: &mut Option<unsafe extern "C" fn(*const u32) -> u32>) {
///     Slot::fill(pfn, |slot| slot.set(read::<A>));
/// }
/// ```
pub struct Slot<'call, F>(&'call mut Option<F>);

impl<F> Slot<'_, F> {
    /// Lets `set` fill `place`. It must do so for any `'call`, so no parameter can be `'static`.
    pub fn fill(place: &mut Option<F>, set: impl for<'call> FnOnce(Slot<'call, F>)) {
        set(Slot(place));
    }
}

/// Implements `set` for functions of each number of parameters, up to that of the given pairs.
macro_rules! arities {
    (@one $($ours:ident $raw:ident)*) => {
        impl<'call, Returned, $($raw),*> Slot<'call, unsafe extern "C" fn($($raw),*) -> Returned> {
            /// Stores `function`, whose signature must match the header's.
            pub fn set<Result: Abi<'call, Returned>, $($ours: Abi<'call, $raw>),*>(
                self,
                function: unsafe extern "C" fn($($ours),*) -> Result,
            ) {
                // SAFETY: `Abi` vouches that the result and each parameter are passed alike.
                *self.0 = Some(unsafe { std::mem::transmute_copy(&function) });
            }
        }
    };
    () => { arities!(@one); };
    ($ours:ident $raw:ident $($rest:ident)*) => {
        arities!(@one $ours $raw $($rest)*);
        arities!($($rest)*);
    };
}

arities! {
    A1 R1 A2 R2 A3 R3 A4 R4 A5 R5 A6 R6 A7 R7 A8 R8 A9 R9 A10 R10 A11 R11 A12 R12 A13 R13 A14 R14
    A15 R15 A16 R16
}
