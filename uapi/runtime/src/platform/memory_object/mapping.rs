//! The host's access to a range of a memory object.
//!
//! The CPU cannot follow VRAM. So a map copies the range to host memory, and an unmap copies it back
//! if it may have been written.

use std::ops::Range;
use std::sync::{Arc, Weak};

use rangemap::RangeSet;

use super::storage::{HostView, Storage};
use super::{Access, Bytes, Layout, MemoryObject, Transfer};
use crate::platform::allocations::{Allocation, ContextId, MemoryKind, Origin};
use crate::platform::error::{Cause, Result, require};
use crate::platform::process::Platform;
use crate::{Append, Buffer, Event, List, Operand, Order, is_device_pointer};

/// The longest line in which a GPU caches host memory: Xe2's (intel/compute-runtime `cacheLineSize`).
const LINE: u64 = 256;

/// Pinned memory that stands for a range of a storage. It is among the process's allocations, so
/// that the engines copy straight to and from a mapped pointer.
pub(super) struct Shadow {
    platform: &'static Platform,
    range: Range<u64>,
    buffer: Buffer,
}

impl Shadow {
    fn new(storage: &Storage, wanted: &Range<u64>) -> Result<Self> {
        let range = wanted.start - wanted.start % LINE..wanted.end;
        let (platform, size) = (Platform::get()?, range.end - range.start);
        let buffer = storage.space.host_buffer(size)?;
        // It belongs to no context, so no call frees it.
        let (owner, kind) = (ContextId::new(), MemoryKind::Host);
        let allocation = Allocation::new(owner, buffer.clone(), kind, None, Origin::Shadow);
        platform.allocations.add(allocation);
        Ok(Self {
            platform,
            range,
            buffer,
        })
    }
}

impl Drop for Shadow {
    fn drop(&mut self) {
        (self.platform.allocations).remove_if(self.buffer.as_ptr(), |_| true);
    }
}

/// A range that is mapped.
#[derive(Clone)]
pub struct Mapping(Arc<Mapped>);

struct Mapped {
    /// The ID of its object.
    owner: u64,
    /// Within the storage.
    range: Range<u64>,
    access: Access,
    address: usize,
    shadow: Option<Arc<Shadow>>,
}

impl Mapped {
    /// Whether the two have a byte of the storage at the same address.
    fn shares_bytes_with(&self, other: &Self) -> bool {
        let origin = |it: &Self| it.address.wrapping_sub(it.range.start as usize);
        overlap(&self.range, &other.range) && origin(self) == origin(other)
    }
}

/// A mapping for writing, from the submission of its map to that of its unmap.
struct Writer {
    /// This is gone if the unmap was cancelled.
    mapped: Weak<Mapped>,
    /// Complete once the host has the bytes.
    filled: Event,
}

impl Mapping {
    /// Where the host finds the bytes.
    pub fn pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0.address)
    }
}

/// The mappings of one storage.
#[derive(Default)]
pub(super) struct Mappings {
    /// From the oldest.
    open: Vec<Mapping>,
    submitted: Vec<Writer>,
    last_shadow: Option<Arc<Shadow>>,
}

fn covers(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

impl Mappings {
    /// Those for writing that have any byte of `range`.
    fn writers(&self, range: &Range<u64>) -> impl Iterator<Item = &Mapped> {
        let all = self.open.iter().map(|it| &*it.0);
        all.filter(|it| it.access != Access::Read)
            .filter(|it| overlap(&it.range, range))
    }

    /// The submitted writers that share bytes with `mapped`, which may be one of them.
    fn submitted_at(&mut self, mapped: &Mapped) -> Vec<(Arc<Mapped>, Event)> {
        self.submitted.retain(|it| it.mapped.strong_count() > 0);
        let all = self.submitted.iter();
        all.filter_map(|it| Some((it.mapped.upgrade()?, it.filled.clone())))
            .filter(|(it, _)| it.shares_bytes_with(mapped))
            .collect()
    }

    pub fn shadow_for(&mut self, storage: &Storage, range: &Range<u64>) -> Result<Arc<Shadow>> {
        if let Some(last) = (self.last_shadow.as_ref()).filter(|it| covers(&it.range, range)) {
            return Ok(last.clone());
        }
        // Pinning is slow, so one shadow should serve later maps too. But a small map of a large
        // buffer must not pin it all.
        let (whole, is_large) = (0..storage.size, range.end - range.start >= storage.size / 4);
        let shadow = Shadow::new(storage, if is_large { &whole } else { range })?;
        Ok(self.last_shadow.insert(Arc::new(shadow)).clone())
    }

    /// Whether a new mapping would share a cache line with another, and the host may write either.
    /// The copy for one could then leave the GPU with stale bytes of the other.
    fn would_share_line(&self, range: &Range<u64>, access: Access) -> bool {
        let lines = range.start - range.start % LINE..range.end.next_multiple_of(LINE);
        let mut near = self.open.iter().filter(|it| overlap(&it.0.range, &lines));
        near.any(|it| access != Access::Read || it.0.access != Access::Read)
    }

    pub fn end_all_of(&mut self, owner: u64) {
        self.open.retain(|it| it.0.owner != owner);
    }
}

/// Whether `size` bytes at `pointer` are shared virtual memory whose latest contents are the host's.
pub(super) fn is_mapped_for_writing(pointer: *const u8, size: usize) -> bool {
    let find = || (Platform::get().ok()?.allocations).find(pointer, |it| it.svm.clone())?;
    let Some(svm) = is_device_pointer(pointer).then(find).flatten() else {
        return false;
    };
    let start = (pointer.addr() - svm.0.fixed_address) as u64;
    let range = start..start.saturating_add(size as u64);
    let mappings = svm.0.storage.mappings.lock();
    mappings.writers(&range).any(|it| covers(&it.range, &range))
}

impl MemoryObject {
    /// Opens a mapping of `size` bytes from `offset` on, which [`Self::submit_map`] then fills.
    ///
    /// If it `is_exclusive`, one for writing is refused where there is another.
    pub fn map(
        &self,
        offset: usize,
        size: usize,
        access: Access,
        is_exclusive: bool,
    ) -> Result<Mapping> {
        let (storage, range) = (&*self.0.storage, self.part(offset, size)?);
        let mut mappings = storage.mappings.lock();
        require!(
            !is_exclusive || access == Access::Read || mappings.writers(&range).next().is_none(),
            Cause::INVALID_ARGUMENT,
            "some of the {size} bytes from byte {offset} on are already mapped for writing"
        );
        // The new mapping shows what the host has written there.
        let writer = mappings
            .writers(&range)
            .find(|it| covers(&it.range, &range));
        let (address, shadow) = match storage.view {
            HostView::Pageable(start) | HostView::Direct(start) => {
                (start + range.start as usize, None)
            }
            HostView::Shadow => {
                let shadow = match writer.and_then(|it| it.shadow.clone()) {
                    Some(shadow) => shadow,
                    None if mappings.would_share_line(&range, access) => {
                        Arc::new(Shadow::new(storage, &range)?)
                    }
                    None => mappings.shadow_for(storage, &range)?,
                };
                let start = shadow.buffer.as_ptr().expose_provenance();
                (
                    start + (range.start - shadow.range.start) as usize,
                    Some(shadow),
                )
            }
        };
        let mapping = Mapping(Arc::new(Mapped {
            owner: self.0.id,
            range,
            access,
            address,
            shadow,
        }));
        mappings.open.push(mapping.clone());
        Ok(mapping)
    }

    /// Undoes [`Self::map`].
    pub fn cancel_map(&self, mapping: &Mapping) {
        let open = &mut self.0.storage.mappings.lock().open;
        open.retain(|it| !Arc::ptr_eq(&it.0, &mapping.0));
    }

    /// Closes a mapping at `pointer`, which [`Self::submit_unmap`] then writes back. Of several, that
    /// is the latest for reading, so that one for writing is the last to end.
    pub fn unmap(&self, pointer: *const u8) -> Option<Mapping> {
        let open = &mut self.0.storage.mappings.lock().open;
        let is_it = |it: &Mapping| it.0.owner == self.0.id && it.0.address == pointer.addr();
        let reader = (open.iter()).rposition(|it| is_it(it) && it.0.access == Access::Read);
        Some(open.remove(reader.or_else(|| open.iter().rposition(is_it))?))
    }

    /// Undoes [`Self::unmap`].
    pub fn cancel_unmap(&self, mapping: Mapping) {
        self.0.storage.mappings.lock().open.push(mapping);
    }

    /// How many mappings it has open.
    pub fn map_count(&self) -> usize {
        let open = &self.0.storage.mappings.lock().open;
        open.iter().filter(|it| it.0.owner == self.0.id).count()
    }

    /// Appends what gives the host the bytes of one of its mappings.
    pub fn submit_map(&self, mapping: &Mapping, list: &mut List, order: Order<'_>) -> Result<()> {
        let (mapped, mappings) = (&mapping.0, &self.0.storage.mappings);
        let writers = mappings.lock().submitted_at(mapped);
        // A copy would undo what the host has written through another mapping.
        let kept = RangeSet::from_iter(writers.iter().map(|(it, _)| it.range.clone()));
        let gaps = kept.gaps(&mapped.range);
        let gaps = Vec::from_iter(gaps.filter(|_| mapped.access != Access::Overwrite));
        if let ([whole], []) = (&gaps[..], &writers[..]) {
            self.copy_mapped(self.sides(mapped, whole.clone())?, list, order)?;
        } else {
            let (waits, signal) = order.split();
            list.barrier(waits)?;
            (writers.iter()).try_for_each(|(_, filled)| list.wait(&[filled]))?;
            for gap in gaps {
                self.copy_mapped(self.sides(mapped, gap)?, list, Order::NONE)?;
            }
            list.barrier(signal)?;
        }
        if mapped.access != Access::Read {
            let (mapped, filled) = (Arc::downgrade(mapped), list.context().event());
            list.mark(&filled)?;
            mappings.lock().submitted.push(Writer { mapped, filled });
        }
        Ok(())
    }

    /// Appends what gives the devices the bytes that the host has written.
    pub fn submit_unmap(&self, mapping: &Mapping, list: &mut List, order: Order<'_>) -> Result<()> {
        let (mapped, mappings) = (&mapping.0, &self.0.storage.mappings);
        let writers = mappings.lock().submitted_at(mapped);
        // The program may have meant any mapping that it already has at this address.
        let is_meant = |(it, filled): &&(Arc<Mapped>, Event)| {
            Arc::ptr_eq(it, mapped)
                || it.address == mapped.address && filled.is_complete().unwrap_or(false)
        };
        let meant = writers.iter().filter(is_meant).map(|(it, _)| it);
        let sides = match meant.max_by_key(|it| it.range.end) {
            Some(longest) => self.sides(longest, longest.range.clone())?,
            None => None,
        };
        self.copy_mapped(sides.map(|[host, own]| [own, host]), list, order)?;
        (mappings.lock().submitted).retain(|it| it.mapped.as_ptr() != Arc::as_ptr(mapped));
        Ok(())
    }

    /// The host's bytes and the object's for a part of `mapped`, unless they are the same memory.
    fn sides(
        &self,
        mapped: &Mapped,
        Range { start, end }: Range<u64>,
    ) -> Result<Option<[Bytes; 2]>> {
        let host = match (&mapped.shadow, self.0.storage.view) {
            (_, HostView::Direct(_)) => return Ok(None),
            (Some(it), _) => (it
                .buffer
                .slice(start - it.range.start..end - it.range.start)?)
            .into(),
            (None, _) => {
                let address = mapped.address + (start - mapped.range.start) as usize;
                let pointer = std::ptr::with_exposed_provenance(address);
                // SAFETY: the object's maker vouched for its host memory. That of shared virtual
                // memory lasts as long as its VRAM, which the copy holds.
                unsafe { Operand::ordinary(pointer, (end - start) as usize) }
            }
        };
        Ok(Some([host.into(), self.stored_bytes(start..end)]))
    }

    fn copy_mapped(
        &self,
        sides: Option<[Bytes; 2]>,
        list: &mut List,
        order: Order<'_>,
    ) -> Result<()> {
        let Some([to, from]) = sides else {
            return Ok(list.barrier(order)?);
        };
        if !self.is_svm() {
            return Transfer::copy(to, from).submit(list, order);
        }
        // The sides have one address, which a plain copy refuses. It might also leave its bytes to
        // write-back, which does not hold the memory.
        let row = Layout::new([0; 3], [to.size() as usize, 1, 1], [0; 2])?;
        Transfer::rectangle(to, from, [row; 2]).submit(list, order)
    }
}
