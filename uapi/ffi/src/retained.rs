//! Handles that programs retain and release, as OpenCL's are.
//!
//! The program's references are counted apart from the driver's, so one release too many takes
//! nothing from the driver. An object's memory is never freed, only used for a later object of its
//! type. So a loader can always read a stale handle's header, and the driver can refuse the handle.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use tilewright_fork::sync::Mutex;

use crate::Api;

/// So many other objects of its type end before a stale handle can name a new object.
pub const REUSE_DELAY: usize = 256;

/// The tag of a slot with no object.
const VACANT: u32 = 0;
/// One reference of the driver's, and one of the program's, in [`Slot::counts`].
const DRIVER: u64 = 1;
const PROGRAM: u64 = 1 << 32;

/// A type that programs know by a retained handle.
///
/// # Safety
///
/// [`TAG`](Self::TAG) must not be zero, and no other type of the same API may have it.
pub unsafe trait Object: Send + Sync + Sized + 'static {
    /// The API that it belongs to.
    type Api: Api;
    /// Tells its handles from those of the API's other types.
    const TAG: u32;

    /// The memory of its objects that have ended.
    fn pool() -> &'static Pool<Self>;

    /// The error for a handle that does not name one. `why` completes "the handle ...".
    fn invalid(why: &'static str) -> Error<Self>;
}

type Error<T> = <<T as Object>::Api as Api>::Error;

/// How all objects of one API begin.
#[repr(C)]
struct Prefix<A: Api> {
    header: A::Header,
    tag: AtomicU32,
}

/// What a handle points at.
#[repr(C)]
struct Slot<T: Object> {
    prefix: Prefix<T::Api>,
    counts: AtomicU64,
    /// Initialised while `counts` is not zero.
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: the value is written and dropped only while nothing refers to it.
unsafe impl<T: Object> Sync for Slot<T> {}

impl<T: Object> Slot<T> {
    /// # Safety
    ///
    /// It has just lost its last reference.
    unsafe fn vacate(&'static self) {
        self.prefix.tag.store(VACANT, Ordering::Relaxed);
        // SAFETY: the value is there, and by the caller's promise nothing else uses it.
        unsafe { (*self.value.get()).assume_init_drop() };
        T::pool().0.lock().push_back(self);
    }
}

/// The vacant slots of one type, oldest first.
pub struct Pool<T: Object>(Mutex<VecDeque<&'static Slot<T>>>);

impl<T: Object> Pool<T> {
    /// For a `static`.
    #[expect(clippy::new_without_default, reason = "a static needs a constant")]
    pub const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    #[inline]
    fn take(&self) -> &'static Slot<T> {
        let mut vacant = self.0.lock();
        if vacant.len() > REUSE_DELAY
            && let Some(oldest) = vacant.pop_front()
        {
            return oldest;
        }
        drop(vacant);
        Self::allocate()
    }

    #[cold]
    fn allocate() -> &'static Slot<T> {
        let (header, tag) = (T::Api::header(), AtomicU32::new(VACANT));
        Box::leak(Box::new(Slot {
            prefix: Prefix { header, tag },
            counts: AtomicU64::new(0),
            value: UnsafeCell::new(MaybeUninit::uninit()),
        }))
    }
}

/// A reference of the driver's. An object that points at another holds one.
pub struct Shared<T: Object>(&'static Slot<T>);

impl<T: Object> Shared<T> {
    /// A new object, which the program does not know yet.
    #[inline]
    pub fn new(value: T) -> Self {
        Self(occupy(value, DRIVER))
    }

    /// Its handle, for a query that gives the program no reference.
    #[inline]
    pub fn handle(&self) -> RawHandle<T> {
        RawHandle(self.0)
    }

    /// Gives this reference to the program.
    pub fn into_handle(self) -> RawHandle<T> {
        let this = ManuallyDrop::new(self);
        this.0.counts.fetch_add(PROGRAM - DRIVER, Ordering::Relaxed);
        this.handle()
    }

    /// Borrows it as the program would pass it.
    pub fn as_handle(&self) -> Handle<'_, T> {
        Handle(self.0, PhantomData)
    }
}

#[inline(always)]
fn occupy<T: Object>(value: T, counts: u64) -> &'static Slot<T> {
    let slot = T::pool().take();
    // SAFETY: the slot is vacant, and the pool has given it to this thread alone.
    unsafe { (*slot.value.get()).write(value) };
    slot.counts.store(counts, Ordering::Relaxed);
    slot.prefix.tag.store(T::TAG, Ordering::Release);
    slot
}

impl<T: Object> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.0.counts.fetch_add(DRIVER, Ordering::Relaxed);
        Self(self.0)
    }
}

impl<T: Object> Drop for Shared<T> {
    #[inline]
    fn drop(&mut self) {
        if self.0.counts.fetch_sub(DRIVER, Ordering::AcqRel) == DRIVER {
            // SAFETY: this was the last reference.
            unsafe { self.0.vacate() }
        }
    }
}

impl<T: Object> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this reference keeps the value there.
        unsafe { (*self.0.value.get()).assume_init_ref() }
    }
}

impl<T: Object> PartialEq for Shared<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

/// A handle on its way to the program. It is only an address, and gives no access to the object.
#[repr(transparent)]
pub struct RawHandle<T: Object>(*const Slot<T>);

// SAFETY: it is never followed.
unsafe impl<T: Object> Send for RawHandle<T> {}
// SAFETY: as above.
unsafe impl<T: Object> Sync for RawHandle<T> {}

impl<T: Object> Clone for RawHandle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Object> Copy for RawHandle<T> {}

impl<T: Object> RawHandle<T> {
    /// No object.
    pub const NULL: Self = Self(std::ptr::null());

    /// A new object, whose one reference is the program's.
    #[inline]
    pub fn new(value: T) -> Self {
        Self(occupy(value, PROGRAM))
    }

    /// As the headers declare it.
    pub fn as_ptr(self) -> *mut c_void {
        self.0.cast_mut().cast()
    }
}

/// A handle that the program has passed: null, or one that `T`'s API has given out at some time.
/// Its object, if it has not ended, lives for the whole call.
#[repr(transparent)]
pub struct Handle<'call, T: Object>(*const Slot<T>, PhantomData<&'call T>);

impl<T: Object> Clone for Handle<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Object> Copy for Handle<'_, T> {}

impl<'call, T: Object> Handle<'call, T> {
    /// No object.
    pub const NULL: Self = Self(std::ptr::null(), PhantomData);

    /// For a handle within the program's own data, such as a list of properties.
    ///
    /// # Safety
    ///
    /// `pointer` must be what the type describes.
    #[inline]
    pub unsafe fn from_ptr(pointer: *const c_void) -> Self {
        Self(pointer.cast(), PhantomData)
    }

    /// Whether it is null.
    #[inline]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The same address, to give back to the program.
    pub fn raw(self) -> RawHandle<T> {
        RawHandle(self.0)
    }

    #[inline(always)]
    fn tag(self) -> Option<u32> {
        // SAFETY: all slots of this API begin alike, and none is ever freed.
        let prefix = unsafe { self.0.cast::<Prefix<T::Api>>().as_ref() }?;
        Some(prefix.tag.load(Ordering::Acquire))
    }

    #[inline(always)]
    fn slot(self) -> Result<&'static Slot<T>, Error<T>> {
        match self.tag() == Some(T::TAG) {
            // SAFETY: the tag proves the type.
            true => Ok(unsafe { &*self.0 }),
            false => Err(self.refuse()),
        }
    }

    #[cold]
    #[inline(never)]
    fn refuse(self) -> Error<T> {
        T::invalid(match self.tag() {
            None => "is null",
            Some(VACANT) => "has been released",
            Some(_) => "names another type of object",
        })
    }

    /// The object.
    #[inline(always)]
    pub fn get(self) -> Result<&'call T, Error<T>> {
        // SAFETY: the tag proves that the object has not ended, so it lives for the whole call.
        (self.slot()).map(|slot| unsafe { (*slot.value.get()).assume_init_ref() })
    }

    /// The object, or `None` for a null handle.
    #[inline(always)]
    pub fn optional(self) -> Result<Option<&'call T>, Error<T>> {
        (!self.is_null()).then(|| self.get()).transpose()
    }

    /// The object, or `None` where [`Self::get`] would report an error.
    #[inline(always)]
    pub fn peek(self) -> Option<&'call T> {
        // SAFETY: as in `slot` and `get`.
        (self.tag() == Some(T::TAG)).then(|| unsafe { (*(*self.0).value.get()).assume_init_ref() })
    }

    /// A new reference of the driver's.
    #[inline]
    pub fn share(self) -> Result<Shared<T>, Error<T>> {
        let slot = self.slot()?;
        slot.counts.fetch_add(DRIVER, Ordering::Relaxed);
        Ok(Shared(slot))
    }

    /// How many references the program has.
    pub fn reference_count(self) -> Result<u32, Error<T>> {
        Ok((self.slot()?.counts.load(Ordering::Relaxed) / PROGRAM) as u32)
    }

    /// Gives the program another reference.
    pub fn retain(self) -> Result<(), Error<T>> {
        let more = |counts: u64| counts.checked_add(PROGRAM).filter(|_| counts != 0);
        let counts = &self.slot()?.counts;
        match counts.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more) {
            Ok(_) => Ok(()),
            Err(0) => Err(T::invalid("has been released")),
            Err(_) => Err(T::invalid("has been retained 2^32 times")),
        }
    }

    /// Drops a reference of the program's. The object ends when the driver has none either.
    ///
    /// # Safety
    ///
    /// No borrow from the handle may be used afterwards, unless another reference remains.
    #[inline]
    pub unsafe fn release(self) -> Result<(), Error<T>> {
        let (slot, fewer) = (self.slot()?, |counts: u64| counts.checked_sub(PROGRAM));
        match (slot.counts).fetch_update(Ordering::AcqRel, Ordering::Relaxed, fewer) {
            // SAFETY: this was the last reference.
            Ok(PROGRAM) => unsafe { slot.vacate() },
            Ok(_) => {}
            Err(_) => return Err(T::invalid("has been released")),
        }
        Ok(())
    }
}
