//! The IPC handles that C programs have got for their allocations and event pools.

use std::collections::BTreeMap;

use tilewright_fork::sync::Mutex;

use super::allocations::Allocation;
use super::descriptor::{Bytes, Descriptor, resolve};
use super::error::{Cause, Result};
use crate::{Buffer, Context, ErrorKind, SharedEvents};

/// The storage of an event pool that processes share. Its handle ends when this is dropped, though
/// lists may keep the storage for longer.
pub struct SharedPool {
    events: SharedEvents,
    descriptor: Mutex<Descriptor>,
}

impl SharedPool {
    /// A new pool of `count` events.
    pub fn new(context: &Context, count: u32) -> Result<Self> {
        Ok(Self::of(context.shared_events(count)?))
    }

    /// Opens another's pool, by its handle or only its descriptor.
    pub fn open(context: &Context, handle: Bytes) -> Result<Self> {
        Ok(Self::of(context.import_shared_events(&resolve(handle)?)?))
    }

    fn of(events: SharedEvents) -> Self {
        let descriptor = Mutex::default();
        Self { events, descriptor }
    }

    /// Its events.
    pub fn events(&self) -> &SharedEvents {
        &self.events
    }

    /// Its handle, whose first word is a descriptor.
    pub fn handle(&self) -> Result<Bytes> {
        let handle = self.events.export()?;
        Ok(self.descriptor.lock().attach_to(&handle))
    }
}

impl Drop for SharedPool {
    fn drop(&mut self) {
        self.events.revoke_export();
    }
}

struct Export {
    buffer: Buffer,
    /// The ID of its allocation.
    allocation: u64,
    /// How many more times it was got than put.
    gets: u64,
    descriptor: Descriptor,
}

#[derive(Default)]
struct Table {
    by_handle: BTreeMap<Bytes, Export>,
    by_allocation: BTreeMap<u64, Bytes>,
}

impl Table {
    /// The caller drops the export outside the lock, since that may unmap memory.
    fn end(&mut self, allocation: u64) -> Option<Export> {
        let handle = self.by_allocation.remove(&allocation)?;
        let export = self.by_handle.remove(&handle)?;
        export.buffer.revoke_export();
        Some(export)
    }
}

/// The process's handles of memory. An allocation has at most one.
#[derive(Default)]
pub(super) struct Exports(Mutex<Table>);

impl Exports {
    pub fn get(&self, allocation: &Allocation) -> Result<Bytes> {
        let mut table = self.0.lock();
        let handle = allocation.buffer.export()?;
        table.by_allocation.insert(allocation.id, handle.to_bytes());
        let export = (table.by_handle.entry(handle.to_bytes())).or_insert_with(|| Export {
            buffer: allocation.buffer.clone(),
            allocation: allocation.id,
            gets: 0,
            descriptor: Descriptor::default(),
        });
        export.gets += 1;
        Ok(export.descriptor.attach_to(&handle))
    }

    /// Undoes one [`Self::get`]. A handle that has ended, or is another process's, is left alone.
    pub fn put(&self, bytes: Bytes) {
        let Ok(handle) = resolve(bytes) else { return };
        let mut table = self.0.lock();
        let Some(export) = table.by_handle.get_mut(&handle.to_bytes()) else {
            return;
        };
        export.gets -= 1;
        if export.gets == 0 {
            let allocation = export.allocation;
            let ended = table.end(allocation);
            drop((table, ended));
        }
    }

    /// The descriptor of a handle that this process has got.
    pub fn descriptor(&self, bytes: Bytes) -> Result<u64> {
        let (handle, mut table) = (resolve(bytes)?, self.0.lock());
        let export = table.by_handle.get_mut(&handle.to_bytes()).ok_or_else(|| {
            let why = "the IPC handle has been put back or freed, or is another process's";
            Cause::INVALID_ARGUMENT.because(why)
        })?;
        let number = export.descriptor.number(&handle).ok_or_else(|| {
            let why =
                "no descriptor is left for an IPC handle; put some back, or raise `ulimit -n`";
            Cause::Runtime(ErrorKind::OutOfHostMemory).because(why)
        })?;
        Ok(number as u64)
    }

    /// Ends the handle of an allocation that is being freed, if it has one.
    #[inline]
    pub fn end(&self, allocation: &Allocation) {
        if allocation.buffer.was_exported() {
            self.end_by_id(allocation.id);
        }
    }

    #[cold]
    fn end_by_id(&self, allocation: u64) {
        let ended = self.0.lock().end(allocation);
        drop(ended);
    }
}
