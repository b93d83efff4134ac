//! The memory behind a buffer and all its sub-buffers.

use std::ops::Range;
use std::sync::Arc;

use tilewright_fork::sync::Mutex;

use super::Access;
use super::mapping::{Mappings, is_mapped_for_writing};
use super::replicas::Replicas;
use crate::platform::allocations::{Allocation, Origin, max_allocation};
use crate::platform::context::Context;
use crate::platform::error::{Cause, Result, require};
use crate::platform::process::Platform;
use crate::{Buffer, Device, List};

/// What a new buffer has to do with the host's memory.
#[derive(Clone, Copy, Debug)]
pub enum HostMemory {
    /// It needs none of the program's.
    Own {
        /// Its first contents, which are copied.
        contents: Option<*const u8>,
        /// Whether pinned memory for its mappings is allocated now, so that no map can fail.
        has_shadow: bool,
    },
    /// It starts with the bytes that are here, and is mapped here. If they lie in an allocation,
    /// that is its memory.
    Use(*mut u8),
}

/// Where the host finds mapped bytes.
#[derive(Clone, Copy)]
pub(super) enum HostView {
    /// In pinned memory of the driver's own.
    Shadow,
    /// In pageable memory that starts at this address.
    Pageable(usize),
    /// In the storage itself, which is host memory at this address.
    Direct(usize),
}

enum Placement {
    /// One buffer that all devices reach.
    Fixed(Buffer),
    /// The program's device allocation, in a context that has another card too.
    OneCard(Buffer),
    Replicated(Replicas),
}

pub(super) struct Storage {
    placement: Placement,
    pub space: crate::Context,
    pub size: u64,
    pub view: HostView,
    pub is_svm: bool,
    pub mappings: Mutex<Mappings>,
}

impl Storage {
    /// That of a new buffer, with the buffer's offset in it.
    ///
    /// # Safety
    ///
    /// As for [`super::MemoryObject::new`].
    pub unsafe fn new(context: &Context, size: u64, host: HostMemory) -> Result<(Arc<Self>, u64)> {
        let most = context.homes.iter().map(max_allocation).max().unwrap_or(0);
        require!(
            (1..=most).contains(&size),
            Cause::AllocationSize,
            "a buffer has 1 to {most} bytes, not {size}"
        );
        let (contents, view) = match host {
            HostMemory::Own { contents, .. } => (contents, HostView::Shadow),
            HostMemory::Use(pointer) => {
                let view = HostView::Pageable(pointer.expose_provenance());
                (Some(pointer.cast_const()), view)
            }
        };
        if let Some(pointer) = contents {
            // SAFETY: the operand only checks the bounds, and is not used.
            unsafe { Platform::operand(pointer, size as usize) }?;
        }
        if let HostMemory::Use(pointer) = host
            && let Some(allocation) = context.find(pointer, Allocation::clone)
            && allocation.origin != Origin::Shadow
            && allocation.buffer.context() == context.address_space()
        {
            let start = pointer.addr() - allocation.buffer.as_ptr().addr();
            return Ok((Self::of_allocation(context, allocation), start as u64));
        }
        let space = context.address_space().clone();
        let placement = match &*context.homes {
            [home] => Placement::Fixed(space.device_buffer(home, size)?),
            _ => Placement::Replicated(Replicas::new(&space, context.homes.clone(), size)),
        };
        let storage = Self::of(placement, space, size, view);
        if let Some(pointer) = contents {
            // SAFETY: the caller vouches for the bytes.
            unsafe { storage.initialize(pointer) }?;
        }
        if let HostMemory::Own {
            has_shadow: true, ..
        } = host
        {
            storage.mappings.lock().shadow_for(&storage, &(0..size))?;
        }
        Ok((Arc::new(storage), 0))
    }

    /// For a buffer in host memory, or a mirrored one.
    pub fn of_svm(buffer: Buffer) -> Arc<Self> {
        let address = buffer.as_ptr().expose_provenance();
        let view = match buffer.device() {
            Some(_) => HostView::Pageable(address),
            None => HostView::Direct(address),
        };
        let (space, size) = (buffer.context().clone(), buffer.size());
        Arc::new(Self {
            is_svm: true,
            ..Self::of(Placement::Fixed(buffer), space, size, view)
        })
    }

    fn of_allocation(context: &Context, Allocation { buffer, svm, .. }: Allocation) -> Arc<Self> {
        if let Some(svm) = svm {
            return svm.0.storage.clone();
        }
        let (space, size) = (buffer.context().clone(), buffer.size());
        let (view, is_reached) = match buffer.device() {
            Some(owner) => {
                let is_reached = context.homes.iter().all(|it| it.shares_card_with(owner));
                (HostView::Shadow, is_reached)
            }
            None => (HostView::Direct(buffer.as_ptr().expose_provenance()), true),
        };
        let placement = match is_reached {
            true => Placement::Fixed(buffer),
            false => Placement::OneCard(buffer),
        };
        Arc::new(Self::of(placement, space, size, view))
    }

    fn of(placement: Placement, space: crate::Context, size: u64, view: HostView) -> Self {
        Self {
            placement,
            space,
            size,
            view,
            is_svm: false,
            mappings: Mutex::default(),
        }
    }

    /// # Safety
    ///
    /// `contents` must lead to as many bytes as the storage has.
    unsafe fn initialize(&self, contents: *const u8) -> Result<()> {
        let size = self.size as usize;
        // SAFETY: the caller's promise. The CPU can follow a pointer that is mapped.
        let bytes = unsafe {
            match is_mapped_for_writing(contents, size) {
                true => std::slice::from_raw_parts(contents, size).into(),
                false => Platform::read_array(contents, size)?,
            }
        };
        match &self.placement {
            Placement::Fixed(it) | Placement::OneCard(it) => Ok(it.all().write(&*bytes)?),
            Placement::Replicated(replicas) => replicas.initialize(&bytes),
        }
    }

    /// Its only buffer, if all devices reach that.
    pub fn fixed(&self) -> Option<&Buffer> {
        match &self.placement {
            Placement::Fixed(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// The buffer that the work of `device` uses.
    pub fn buffer(&self, device: &Device) -> Result<&Buffer> {
        match &self.placement {
            Placement::Fixed(buffer) | Placement::OneCard(buffer) => Ok(buffer),
            Placement::Replicated(replicas) => replicas.buffer(device),
        }
    }

    /// All that it has allocated so far.
    pub fn buffers(&self) -> Vec<&Buffer> {
        match &self.placement {
            Placement::Fixed(buffer) | Placement::OneCard(buffer) => vec![buffer],
            Placement::Replicated(replicas) => replicas.buffers().collect(),
        }
    }

    pub fn migrates(&self) -> bool {
        matches!(self.placement, Placement::Replicated(_))
    }

    pub fn make_current(&self, list: &mut List, range: Range<u64>, access: Access) -> Result<()> {
        match &self.placement {
            Placement::Replicated(it) if !range.is_empty() => it.make_current(list, range, access),
            _ => Ok(()),
        }
    }
}
