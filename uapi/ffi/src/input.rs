//! Pointers to what a call reads.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

use crate::{Api, Misuse, refuse};

/// Null, or a pointer to one `T` that does not change during the call.
///
/// ```compile_fail
/// # use tilewright_ffi::{Api, In};
/// fn keep<A: Api>(value: In<'_, A, u32>) -> Option<&'static u32> {
///     value.optional()
/// }
/// ```
#[repr(transparent)]
pub struct In<'call, A, T>(*const T, PhantomData<(&'call T, A)>);

impl<A, T> Clone for In<'_, A, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, T> Copy for In<'_, A, T> {}

impl<'call, A: Api, T> In<'call, A, T> {
    /// For a pointer within one of the caller's structures.
    ///
    /// # Safety
    ///
    /// `pointer` must be null, or point at a `T` that stays as it is for `'call`. Pointers within
    /// the `T` must be what the API's specification asks for.
    pub unsafe fn new(pointer: *const T) -> Self {
        Self(pointer, PhantomData)
    }

    /// The value, or `None` for a null pointer.
    #[inline]
    pub fn optional(self) -> Option<&'call T> {
        // SAFETY: by the type's invariant.
        unsafe { self.0.as_ref() }
    }

    /// The value.
    #[inline]
    pub fn get(self) -> Result<&'call T, A::Error> {
        self.optional()
            .ok_or_else(|| refuse::<A, T>(Misuse::NullPointer))
    }
}

/// A pointer to an array whose length is passed apart. It proves nothing until that is known.
///
/// ```compile_fail,E0133
/// # use tilewright_ffi::{Api, InArray};
/// fn overrun<A: Api>(array: InArray<'_, A, u32>) {
///     let _ = array.get(1 << 20);
/// }
/// ```
#[repr(transparent)]
pub struct InArray<'call, A, T>(*const T, PhantomData<(&'call T, A)>);

impl<A, T> Clone for InArray<'_, A, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, T> Copy for InArray<'_, A, T> {}

impl<'call, A: Api, T> InArray<'call, A, T> {
    /// For a pointer within one of the caller's structures.
    ///
    /// # Safety
    ///
    /// The items that `pointer` leads to, if any, must stay as they are for `'call`.
    pub unsafe fn new(pointer: *const T) -> Self {
        Self(pointer, PhantomData)
    }

    /// The address.
    #[inline]
    pub fn as_ptr(self) -> *const T {
        self.0
    }

    /// Whether there is no array.
    #[inline]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Refuses a null pointer, whatever the length.
    #[inline]
    pub fn required(self) -> Result<Self, A::Error> {
        match self.is_null() {
            true => Err(refuse::<A, T>(Misuse::NullPointer)),
            false => Ok(self),
        }
    }

    /// The items. The pointer may be null if there are none.
    ///
    /// # Safety
    ///
    /// Unless it is null, the array must have `count` items.
    #[inline]
    pub unsafe fn get(self, count: usize) -> Result<&'call [T], A::Error> {
        if count == 0 {
            return Ok(&[]);
        }
        self.required()?;
        // SAFETY: the caller vouches for the count, and the type for the lifetime.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

/// Null, or a C string that does not change during the call.
#[repr(transparent)]
pub struct Text<'call, A>(*const c_char, PhantomData<(&'call CStr, A)>);

impl<'call, A: Api> Text<'call, A> {
    /// For a pointer within one of the caller's structures.
    ///
    /// # Safety
    ///
    /// `pointer` must be null, or point at a C string that stays as it is for `'call`.
    pub unsafe fn new(pointer: *const c_char) -> Self {
        Self(pointer, PhantomData)
    }

    /// The text, or `None` for a null pointer. Bytes that are not UTF-8 are replaced.
    pub fn optional(&self) -> Option<Cow<'call, str>> {
        // SAFETY: by the type's invariant.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })?;
        // The strict check is the quicker.
        Some((text.to_str()).map_or_else(|_| text.to_string_lossy(), Cow::Borrowed))
    }

    /// The text.
    pub fn get(&self) -> Result<Cow<'call, str>, A::Error> {
        self.optional()
            .ok_or_else(|| refuse::<A, String>(Misuse::NullPointer))
    }
}
