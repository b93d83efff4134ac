//! Objects that are counted by reference, and their handles.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;

// It has no weak count, which would cost each object's end a second atomic operation.
use triomphe::{Arc, UniqueArc};

use crate::{Api, Misuse, refuse};

/// A type that callers know by a handle.
///
/// # Safety
///
/// No other type of the same API may have the same [`TAG`](Self::TAG).
pub unsafe trait Object: Send + Sync + 'static {
    /// The API that it belongs to.
    type Api: Api;
    /// Tells its handles from those of the API's other types.
    const TAG: u32;
}

type Error<T> = <<T as Object>::Api as Api>::Error;

/// How all objects of one API begin.
#[repr(C)]
struct Prefix<A: Api> {
    header: A::Header,
    tag: u32,
}

/// What a handle points at. It always lies in an [`Arc`].
#[repr(C)]
struct Inner<T: Object> {
    prefix: Prefix<T::Api>,
    value: T,
}

/// A counted reference to an object. An object that points at another holds one, so the order in
/// which the caller destroys them does not matter.
pub struct Shared<T: Object>(Arc<Inner<T>>);

impl<T: Object> Shared<T> {
    /// A new object, with one reference.
    #[inline]
    pub fn new(value: T) -> Self {
        let (header, tag) = (T::Api::header(), T::TAG);
        let prefix = Prefix { header, tag };
        // With its room allocated first, a large value is copied only once.
        let mut inner = UniqueArc::new_uninit();
        inner.write(Inner { prefix, value });
        // SAFETY: it was just written.
        Self(unsafe { UniqueArc::assume_init(inner) }.shareable())
    }

    /// Its handle, for a query that gives the caller no reference.
    pub fn handle(&self) -> RawHandle<T> {
        RawHandle(Arc::as_ptr(&self.0))
    }

    /// Gives this reference to the caller, until [`Handle::release`].
    pub fn into_handle(self) -> RawHandle<T> {
        RawHandle(Arc::into_raw(self.0))
    }
}

impl<T: Object> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Object> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

/// A handle on its way to the caller. It is only an address, and gives no access to the object.
#[repr(transparent)]
pub struct RawHandle<T: Object>(*const Inner<T>);

impl<T: Object> RawHandle<T> {
    /// No object.
    pub const NULL: Self = Self(std::ptr::null());
}

/// A handle that the caller has passed: null, or that of an object of `T`'s API which lives for the
/// whole call. The object's type is checked on each use.
///
/// A borrow cannot outlive the call. To keep the object, [share](Self::share) it.
///
/// ```compile_fail
/// # use tilewright_ffi::{Handle, Object};
/// fn keep<T: Object>(handle: Handle<'_, T>) -> Option<&'static T> {
///     handle.get().ok()
/// }
/// ```
/// ```
/// # use tilewright_ffi::{Handle, Object, Shared};
/// fn keep<T: Object>(handle: Handle<'_, T>) -> Option<Shared<T>> {
///     handle.share().ok()
/// }
/// ```
#[repr(transparent)]
pub struct Handle<'call, T: Object>(*const Inner<T>, PhantomData<&'call T>);

impl<T: Object> Clone for Handle<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Object> Copy for Handle<'_, T> {}

impl<'call, T: Object> Handle<'call, T> {
    /// No object.
    pub const NULL: Self = Self(std::ptr::null(), PhantomData);

    /// The object, or `None` for a null handle.
    #[inline(always)]
    pub fn optional(self) -> Result<Option<&'call T>, Error<T>> {
        if self.0.is_null() {
            return Ok(None);
        }
        self.get().map(Some)
    }

    /// The object.
    #[inline(always)]
    pub fn get(self) -> Result<&'call T, Error<T>> {
        if self.0.is_null() {
            return Err(refuse::<T::Api, T>(Misuse::NullHandle));
        }
        // SAFETY: the handle is that of a live object of this API, and all of those begin alike.
        if unsafe { (*self.0.cast::<Prefix<T::Api>>()).tag } != T::TAG {
            return Err(refuse::<T::Api, T>(Misuse::WrongHandle));
        }
        // SAFETY: the tag proves the type, and the object lives for the whole call.
        Ok(unsafe { &(*self.0).value })
    }

    /// The object, or `None` where [`Self::get`] would report an error.
    #[inline(always)]
    pub fn peek(self) -> Option<&'call T> {
        // SAFETY: as in `get`.
        unsafe {
            let prefix = self.0.cast::<Prefix<T::Api>>().as_ref()?;
            (prefix.tag == T::TAG).then(|| &(*self.0).value)
        }
    }

    /// A new reference to the object.
    pub fn share(self) -> Result<Shared<T>, Error<T>> {
        self.get()?;
        // SAFETY: the address is that of a live `Arc` of this type, whose count is left as it is.
        let theirs = ManuallyDrop::new(unsafe { Arc::from_raw(self.0) });
        Ok(Shared(Arc::clone(&theirs)))
    }

    /// Drops the caller's reference. The object ends with its last one.
    ///
    /// ```compile_fail,E0133
    /// # use tilewright_ffi::{Handle, Object};
    /// fn destroy<T: Object>(handle: Handle<'_, T>) {
    ///     let _ = handle.release();
    /// }
    /// ```
    ///
    /// # Safety
    ///
    /// The caller must own a reference from [`Shared::into_handle`]. Unless it has another, no copy
    /// of the handle and no borrow from one may be used afterwards.
    pub unsafe fn release(self) -> Result<(), Error<T>> {
        self.get()?;
        // SAFETY: the address is that of a live `Arc` of this type, whose count is the caller's.
        drop(unsafe { Arc::from_raw(self.0) });
        Ok(())
    }

    /// [`Self::release`], which gives the object's value if it has no other reference.
    ///
    /// # Safety
    ///
    /// As for [`Self::release`].
    #[inline]
    pub unsafe fn release_into_value(self) -> Result<Option<T>, Error<T>> {
        self.get()?;
        // SAFETY: as in `release`.
        let object = unsafe { Arc::from_raw(self.0) };
        Ok(Arc::try_unwrap(object).ok().map(|inner| inner.value))
    }
}
