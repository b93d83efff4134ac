//! Memory objects: buffers that belong to a context rather than to a device, as OpenCL's do.
//!
//! | Module | Job |
//! |---|---|
//! | `storage` | The memory behind a buffer and all its sub-buffers |
//! | `replicas` | One copy for each card, and migration between them |
//! | `mapping` | The host's access to a range |
//! | `transfer`, `layout` | Copies, rectangles and fills |
//! | `release` | Callbacks that wait for an object's last work |
//! | `weak` | References that do not keep an object alive |

mod layout;
mod mapping;
mod release;
mod replicas;
mod storage;
mod transfer;
mod weak;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tilewright_fork::sync::Mutex;

pub use layout::Layout;
pub use mapping::Mapping;
pub(super) use replicas::homes_of;
pub use storage::HostMemory;
pub use transfer::{Bytes, Transfer};
pub use weak::WeakMemoryObject;

use super::context::Context;
use super::error::{Cause, Result, require};
use crate::{Append, Buffer, Device, List};
use release::{Callback, Release};
use storage::Storage;

/// What work does with some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It only reads them.
    Read,
    /// It may read or write any of them.
    ReadWrite,
    /// It needs none of their earlier contents.
    Overwrite,
}

/// A buffer or a sub-buffer that all the devices of a context can use. Clones name the same object.
///
/// The last clone may be dropped at any time. That never waits, and the memory stays until the work
/// that may use it is done.
#[derive(Clone)]
pub struct MemoryObject(Arc<Object>);

struct Object {
    /// Its address for every device, or zero if it has no single one.
    fixed_address: usize,
    weak: WeakMemoryObject,
    storage: Arc<Storage>,
    /// Its bytes within the storage.
    range: Range<u64>,
    kernel_access: Access,
    /// Tells its mappings from those of the storage's other objects.
    id: u64,
    parent: Option<MemoryObject>,
    callbacks: Mutex<Vec<Callback>>,
}

impl Object {
    fn take_release(&mut self) -> Option<Release> {
        let callbacks = std::mem::take(self.callbacks.get_mut());
        let has_any = !callbacks.is_empty();
        has_any.then(|| Release::new(&self.storage, callbacks, self.parent.clone()))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.weak.end();
        self.storage.mappings.lock().end_all_of(self.id);
        // The caller may hold a lock, and then the program's code must not run here.
        if let Some(release) = self.take_release() {
            release.defer();
        }
    }
}

impl MemoryObject {
    /// Sub-buffers start at multiples of this: the size of the widest type that a kernel can name.
    pub const ALIGNMENT: usize = 128;

    /// A buffer of `size` bytes, on which kernels have `access` at most.
    ///
    /// # Safety
    ///
    /// A pointer in `host` must lead to `size` bytes: during this call if they are copied, and until
    /// the object's [callbacks](Self::on_release) are due if they are used.
    pub unsafe fn new(
        context: &Context,
        size: usize,
        access: Access,
        host: HostMemory,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (storage, start) = unsafe { Storage::new(context, size as u64, host) }?;
        Ok(Self::of(storage, start..start + size as u64, access, None))
    }

    /// All of an allocation of shared virtual memory.
    pub(super) fn of_svm(buffer: Buffer) -> Self {
        let range = 0..buffer.size();
        Self::of(Storage::of_svm(buffer), range, Access::ReadWrite, None)
    }

    fn of(
        storage: Arc<Storage>,
        range: Range<u64>,
        kernel_access: Access,
        parent: Option<Self>,
    ) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let fixed = storage.fixed().map(|it| it.as_ptr().expose_provenance());
        Self(Arc::new_cyclic(|object| Object {
            weak: WeakMemoryObject::new(object.clone()),
            fixed_address: fixed.map_or(0, |start| start + range.start as usize),
            storage,
            range,
            kernel_access,
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            parent,
            callbacks: Mutex::default(),
        }))
    }

    /// An object for `size` of its bytes, from `offset` on. It keeps this one alive.
    pub fn sub_buffer(&self, offset: usize, size: usize, access: Access) -> Result<Self> {
        let range = self.part(offset, size)?;
        Ok(Self::of(
            self.0.storage.clone(),
            range,
            access,
            Some(self.clone()),
        ))
    }

    /// Where `size` of its bytes, from `offset` on, lie in the storage.
    fn part(&self, offset: usize, size: usize) -> Result<Range<u64>> {
        require!(
            offset
                .checked_add(size)
                .is_some_and(|end| end <= self.size()),
            Cause::OutOfBounds,
            "{size} bytes from byte {offset} on do not lie within the buffer's {}",
            self.size()
        );
        let start = self.0.range.start + offset as u64;
        Ok(start..start + size as u64)
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        (self.0.range.end - self.0.range.start) as usize
    }

    /// The most that kernels do with it.
    pub fn kernel_access(&self) -> Access {
        self.0.kernel_access
    }

    /// Whether it lies in shared virtual memory.
    pub fn is_svm(&self) -> bool {
        self.0.storage.is_svm
    }

    /// Its address, if that is the same for all the context's devices. It then never migrates.
    #[inline(always)]
    pub fn fixed_address(&self) -> Option<*mut u8> {
        let address = self.0.fixed_address;
        (address != 0).then(|| std::ptr::with_exposed_provenance_mut(address))
    }

    /// Its address for the kernels of `device`, which never changes. The first call may allocate.
    pub fn address(&self, device: &Device) -> Result<*mut u8> {
        let buffer = self.0.storage.buffer(device)?;
        if let Some(owner) = buffer.device() {
            require!(
                owner.shares_card_with(device),
                Cause::INVALID_ARGUMENT,
                "the buffer uses device memory of {owner}, which {device} cannot reach"
            );
        }
        Ok(buffer.slice(self.0.range.clone())?.as_ptr())
    }

    /// Brings its contents to the device of `list`, for the work that is appended next. What that
    /// work waits for must have been appended already.
    pub fn make_current(&self, list: &mut List, access: Access) -> Result<()> {
        (self.0.storage).make_current(list, self.0.range.clone(), access)
    }

    /// Appends the migration of `objects` to the device of `list`.
    pub fn migrate(
        objects: &[Self],
        access: Access,
        list: &mut List,
        order: crate::Order<'_>,
    ) -> Result<()> {
        if objects.iter().all(|it| it.fixed_address().is_some()) {
            return Ok(list.barrier(order)?);
        }
        let (waits, signal) = order.split();
        list.barrier(waits)?;
        (objects.iter()).try_for_each(|it| it.make_current(list, access))?;
        Ok(list.barrier(signal)?)
    }

    /// Has `callback` called when the object is gone, and no work can use it or its host memory any
    /// more. The last to be added is called first.
    pub fn on_release(&self, callback: impl FnOnce() + Send + 'static) {
        self.0.callbacks.lock().push(Box::new(callback));
    }

    /// Drops it, and calls here the [callbacks](Self::on_release) that are then due. A plain drop
    /// leaves them to a thread. The caller must hold no lock.
    pub fn release(self) {
        let Some(mut object) = Arc::into_inner(self.0) else {
            return;
        };
        let (release, parent) = (object.take_release(), object.parent.take());
        drop(object);
        release.into_iter().for_each(Release::finish_or_defer);
        parent.into_iter().for_each(Self::release);
    }

    /// A reference that does not keep it alive.
    #[inline]
    pub fn downgrade(&self) -> WeakMemoryObject {
        self.0.weak
    }
}

impl PartialEq for MemoryObject {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
