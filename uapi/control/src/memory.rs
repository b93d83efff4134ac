//! A session's GPU address space, and the memory in it.
//!
//! Memory is zeroed before it is mapped, and released only after it has been unmapped and every
//! tile's TLBs have been invalidated. So no session can read what another left or goes on to write.
//!
//! Everything is charged to the session's budget before it is taken, and each charge lies beside
//! what it pays for, so that the two end together.

mod backing;
mod heap;
mod host_reader;
mod page_tables;
mod sharing;
#[cfg(all(test, feature = "model"))]
mod tests;
mod vram;
mod window;

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use tilewright_fork::sync::Mutex;
use tilewright_hal::{self as hal, Card, Extent, HostMemory, Retired, VramAllocation};
use tilewright_protocol::{
    Access, Error, Mapping, MemoryId, Purpose, Result, ShareKey, TileSet, VramWindow,
};

pub(crate) use self::backing::DoorbellView;
use tilewright_ring::GpuAddress;

use self::backing::{Backing, Pinned, PinningCharges};
pub(crate) use self::host_reader::HostReader;
use self::page_tables::PageTables;
use self::sharing::{Contents, Exports, Share};
pub(crate) use self::sharing::{ExporterStatus, Imported};
use self::vram::OwnVram;
use self::window::WritableVram;
use crate::budget::Charge;
use crate::error::{Translate, nth_tile};
use crate::{Client, Resource, UserId};

/// Half of what a VFIO container holds, so that one session cannot take all.
const MAX_MAPPINGS: usize = 32_768;

/// What an address space needs from a running card.
pub(crate) trait Gpu: Send + Sync {
    /// Returns once `tile` caches no translation of `range` and has no access to it in flight.
    fn invalidate(&self, tile: usize, asid: u32, range: Range<u64>) -> Result<()>;

    /// Returns once these pieces of `tile`'s VRAM hold zeros.
    fn clear(&self, tile: usize, extents: &[Extent]) -> Result<()>;

    /// Drops `memory`, which is unmapped and invalidated, once no cache can still write to it.
    fn release(&self, memory: Box<dyn Send>) {
        drop(memory);
    }

    /// Drops what [`Self::release`] had to keep, as far as that is safe by now.
    fn reclaim(&self) {}
}

struct Region {
    range: Range<u64>,
    /// Dropped before the memory that they hold too.
    exports: Exports,
    backing: Backing,
    _charges: [Charge; 2],
}

impl Region {
    /// Checks that `part` is some of its bytes, at multiples of `alignment`.
    fn check_part(&self, action: &str, part: &Range<u64>, alignment: u64) -> Result<()> {
        let size = self.range.end - self.range.start;
        if part.is_empty() || part.end > size || !(part.start | part.end).is_multiple_of(alignment)
        {
            return Err(Error::Invalid(format!(
                "cannot {action} bytes {:#x} to {:#x} of {size:#x}: give a range within them, at \
                 multiples of {alignment:#x}",
                part.start, part.end
            )));
        }
        Ok(())
    }
}

struct State {
    regions: BTreeMap<MemoryId, Region>,
    /// The end of each region's addresses, by their start.
    taken: BTreeMap<u64, u64>,
    next_id: u64,
    /// What the card may still reach, because an unmapping failed.
    quarantined: Vec<Region>,
    quarantined_tables: Vec<Retired>,
    /// One for each tile. Dropped last, since they hold the charge for the quarantined ones.
    per_tile: Vec<PageTables>,
}

impl State {
    fn check_room(&self, range: &Range<u64>) -> Result<()> {
        if self.regions.len() >= MAX_MAPPINGS {
            return Err(Error::Limit(format!(
                "a session holds {MAX_MAPPINGS} mappings at most; make fewer, larger ones"
            )));
        }
        match self.taken.range(..range.end).next_back() {
            Some((&start, &end)) if end > range.start => Err(Error::Invalid(format!(
                "cannot map {:#x} to {:#x}: {:#x} is mapped already",
                range.start,
                range.end,
                start.max(range.start)
            ))),
            _ => Ok(()),
        }
    }

    fn region(&mut self, memory: MemoryId) -> Result<&mut Region> {
        self.regions.get_mut(&memory).ok_or_else(|| unknown(memory))
    }
}

/// One session's memory. Drop it only after every context that uses it has stopped.
pub(crate) struct AddressSpace {
    card: Arc<Card>,
    gpu: Arc<dyn Gpu>,
    client: Client,
    asid: u32,
    roots: Vec<u64>,
    host_reader: HostReader,
    state: Mutex<State>,
}

impl AddressSpace {
    /// Makes an empty address space. No other may have `asid` until this one is dropped.
    pub fn new(card: &Arc<Card>, asid: u32, gpu: Arc<dyn Gpu>, client: &Client) -> Result<Self> {
        let per_tile = (card.tiles().iter())
            .map(|tile| PageTables::new(tile, &client.budget))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self {
            card: Arc::clone(card),
            gpu,
            client: client.clone(),
            asid,
            roots: per_tile.iter().map(PageTables::root_descriptor).collect(),
            host_reader: HostReader::default(),
            state: Mutex::new(State {
                regions: BTreeMap::new(),
                taken: BTreeMap::new(),
                next_id: 1,
                quarantined: Vec::new(),
                quarantined_tables: Vec::new(),
                per_tile,
            }),
        })
    }

    pub fn asid(&self) -> u32 {
        self.asid
    }

    /// What a context on `tile` holds in PDP0.
    pub fn root_descriptor(&self, tile: usize) -> u64 {
        self.roots[tile]
    }

    pub fn host_reader(&self) -> HostReader {
        self.host_reader.clone()
    }

    /// Allocates zeroed VRAM, in equal consecutive shares on `tiles`.
    pub fn allocate(&self, mapping: Mapping, tiles: TileSet) -> Result<MemoryId> {
        let range = checked_range(&mapping, Mapping::DEVICE_ALIGNMENT)?;
        let tiles = tiles
            .iter()
            .map(|tile| self.tile(tile))
            .collect::<Result<Vec<_>>>()?;
        let charges = self.charge_region()?;
        let vram = OwnVram::allocate(&tiles, mapping.size, &self.client.budget)?;
        let reserved = self.reserve_tables(&range, &vram.extents())?;
        vram.pieces().try_for_each(|piece| self.zero(piece))?;
        drop(reserved);
        self.insert(range, Backing::Vram(vram), charges, &mapping)
    }

    /// Allocates zeroed VRAM that the CPU can write.
    pub fn allocate_writable(
        &self,
        mapping: Mapping,
        tile: u32,
    ) -> Result<(MemoryId, Arc<dyn VramWindow>)> {
        let range = checked_range(&mapping, Mapping::DEVICE_ALIGNMENT)?;
        let (tile, charges) = (self.tile(tile)?, self.charge_region()?);
        let charge = self.charge(Resource::Vram(tile.index()), mapping.size)?;
        let vram = (tile.vram()).allocate_visible(mapping.size, Mapping::DEVICE_ALIGNMENT);
        let vram = WritableVram::new(vram.translate()?, tile.mmio());
        let window = vram.window();
        let backing = Backing::Writable {
            vram,
            _charge: charge,
        };
        Ok((self.insert(range, backing, charges, &mapping)?, window))
    }

    /// Pins the start of a sealed memfd, and maps it.
    pub fn map_host(&self, mapping: Mapping, memfd: BorrowedFd<'_>) -> Result<MemoryId> {
        let range = checked_range(&mapping, Mapping::HOST_ALIGNMENT)?;
        let charges = self.charge_region()?;
        let pinning = PinningCharges::new(&self.client.budget, mapping.size)?;
        let memory = Arc::new(HostMemory::import(memfd, mapping.size).translate()?);
        let pinned = self.pin(memory, pinning, &range)?;
        self.insert(range, Backing::Host(Arc::new(pinned)), charges, &mapping)
    }

    /// The doorbell at the start of host memory, which cannot be freed while the view lives.
    pub fn doorbell(&self, memory: MemoryId) -> Result<(DoorbellView, GpuAddress)> {
        let mut state = self.state.lock();
        let region = state.region(memory)?;
        Ok((region.backing.doorbell()?, GpuAddress(region.range.start)))
    }

    pub fn free(&self, memory: MemoryId) -> Result<()> {
        let mut state = self.state.lock();
        if state.region(memory)?.backing.is_viewed() {
            let problem = "that memory holds a queue's doorbell; destroy the queue first";
            return Err(Error::Invalid(problem.into()));
        }
        let mut region = (state.regions.remove(&memory)).ok_or_else(|| unknown(memory))?;
        state.taken.remove(&region.range.start);
        self.host_reader.remove(region.range.start);
        region.exports = Exports::default();
        let tiles = state.per_tile.len();
        self.release(&mut state, region, tiles)
    }

    /// Zeroes whole pages of the session's own VRAM.
    pub fn clear(&self, memory: MemoryId, part: Range<u64>) -> Result<()> {
        let pieces = {
            let mut state = self.state.lock();
            let region = state.region(memory)?;
            region.check_part("clear", &part, Mapping::DEVICE_PAGE)?;
            region.backing.own_vram()?.share(&part)?
        };
        pieces.iter().try_for_each(|piece| self.zero(piece))
    }

    /// Frees whole large pages of the session's own VRAM. No page that stays is touched, so work
    /// may go on using the rest.
    pub fn discard(&self, memory: MemoryId, part: Range<u64>) -> Result<()> {
        let mut state = self.state.lock();
        let region = state.region(memory)?;
        region.check_part("discard", &part, Mapping::DEVICE_ALIGNMENT)?;
        region.backing.own_vram()?.prepare_discard(&part)?;
        let start = region.range.start;
        let tiles = state.per_tile.len();
        self.unmap(&mut state, start + part.start..start + part.end, tiles)?;
        let region = state.region(memory)?;
        region.exports.revoke_overlapping(&part);
        let vram = region.backing.own_vram()?;
        let pages = vram.share(&part)?;
        let outcome = vram.discard(&part);
        self.gpu.release(Box::new(pages));
        outcome
    }

    /// The same part and access give the same key again, until it is revoked.
    pub fn export(
        &self,
        memory: MemoryId,
        part: Range<u64>,
        access: Access,
        exporter: &ExporterStatus,
    ) -> Result<ShareKey> {
        let mut state = self.state.lock();
        let region = state.region(memory)?;
        region.check_part("export", &part, 1)?;
        let page = region.backing.page_size();
        let pages = part.start / page * page..part.end.next_multiple_of(page);
        let contents = match &region.backing {
            Backing::Vram(vram) => Contents::Vram(Arc::downgrade(&self.card), vram.share(&pages)?),
            Backing::Host(pinned) => Contents::Host(pinned.memory().clone()),
            Backing::Writable { .. } => {
                return Err(Error::Invalid("a ring's VRAM cannot be exported".into()));
            }
            Backing::Imported(_) => {
                return Err(Error::Invalid(
                    "only its owner can export memory; pass on its handle instead".into(),
                ));
            }
        };
        // The card's owner does not clear the VRAM that it reuses.
        let is_private = pages != part || self.client.user == UserId::Owner;
        let share = Share {
            contents,
            only_user: is_private.then_some(self.client.user),
            pages,
            access,
            exporter: exporter.clone(),
        };
        region.exports.add(&part, share, &self.client.budget)
    }

    /// Ends the keys for `part`. Returns whether an import still maps it.
    pub fn revoke(&self, memory: MemoryId, part: Range<u64>) -> Result<bool> {
        Ok(self.state.lock().region(memory)?.exports.revoke(&part))
    }

    pub fn import(&self, key: ShareKey, mapping: Mapping) -> Result<(MemoryId, Arc<Imported>)> {
        let share = Share::open(key, &mapping, self.client.user, &self.card)?;
        let charges = self.charge_region()?;
        let (range, pinned) = match &share.contents {
            // Pinned anew, since the exporter's card may be another.
            Contents::Host(memory) => {
                let range = checked_range(&mapping, Mapping::HOST_ALIGNMENT)?;
                let pinning = PinningCharges::new(&self.client.budget, memory.size() as u64)?;
                let pinned = self.pin(memory.clone(), pinning, &range)?;
                (range, Some(pinned))
            }
            // It takes the rest of its last page table too, so that no table mixes page sizes.
            Contents::Vram(..) => {
                let size = mapping.size.next_multiple_of(Mapping::DEVICE_ALIGNMENT);
                let padded = Mapping { size, ..mapping };
                (checked_range(&padded, Mapping::DEVICE_ALIGNMENT)?, None)
            }
        };
        let imported = Arc::new(Imported::new(share, pinned, &self.client.budget)?);
        let backing = Backing::Imported(imported.clone());
        Ok((self.insert(range, backing, charges, &mapping)?, imported))
    }

    pub fn imported(&self, memory: MemoryId) -> Result<Arc<Imported>> {
        let state = self.state.lock();
        match state.regions.get(&memory).map(|region| &region.backing) {
            Some(Backing::Imported(imported)) => Ok(imported.clone()),
            _ => Err(Error::Invalid(format!(
                "memory number {} is no import",
                memory.0
            ))),
        }
    }

    /// The bytes that could still be allocated on `tile`.
    pub fn free_vram(&self, tile: u32) -> Result<u64> {
        self.gpu.reclaim();
        let available = self.tile(tile)?.vram().available();
        Ok(available - available % Mapping::DEVICE_ALIGNMENT)
    }

    fn tile(&self, index: u32) -> Result<&hal::Tile> {
        nth_tile(self.card.tiles(), index).map(Arc::as_ref)
    }

    fn charge(&self, resource: Resource, amount: u64) -> Result<Charge> {
        Charge::new(&self.client.budget, resource, amount)
    }

    fn charge_region(&self) -> Result<[Charge; 2]> {
        self.gpu.reclaim();
        Ok([
            self.charge(Resource::Mappings, 1)?,
            self.charge(Resource::Heap, heap::REGION)?,
        ])
    }

    fn zero(&self, vram: &VramAllocation) -> Result<()> {
        self.gpu.clear(vram.tile(), vram.extents())
    }

    /// Pins `memory`, unless a mapping of it at `range` would be refused.
    fn pin(
        &self,
        memory: Arc<HostMemory>,
        charges: PinningCharges,
        range: &Range<u64>,
    ) -> Result<Pinned> {
        // Its bus address is still unknown, but will be aligned like this one if that matters.
        let likely = hal::Iova::new(Mapping::DEVICE_ALIGNMENT);
        let extent = Extent::system(likely, range.end - range.start);
        let _reserved = self.reserve_tables(range, &[extent])?;
        Pinned::new(&self.card, memory, charges)
    }

    /// Refuses now what [`Self::insert`] would refuse after slow work. Hold the charges meanwhile.
    fn reserve_tables(&self, range: &Range<u64>, extents: &[Extent]) -> Result<Vec<[Charge; 2]>> {
        let state = self.state.lock();
        state.check_room(range)?;
        (state.per_tile.iter())
            .map(|tables| tables.reserve(range.start, extents, &self.client.budget))
            .collect()
    }

    /// Maps `backing` on every tile, or on none.
    fn insert(
        &self,
        range: Range<u64>,
        backing: Backing,
        charges: [Charge; 2],
        mapping: &Mapping,
    ) -> Result<MemoryId> {
        let mut state = self.state.lock();
        state.check_room(&range)?;
        let extents = backing.extents();
        let region = Region {
            range,
            exports: Exports::default(),
            backing,
            _charges: charges,
        };
        let Range { start, end } = region.range;
        for tile in 0..state.per_tile.len() {
            let tables = &mut state.per_tile[tile];
            let (touched, error) = match tables.map(start, &extents, access(mapping)) {
                Err(failure) => (tile + usize::from(failure.has_mapped_some), failure.error),
                Ok(()) if !tables.has_null_pages() => continue,
                Ok(()) => match self.gpu.invalidate(tile, self.asid, start..end) {
                    Ok(()) => continue,
                    Err(error) => (tile + 1, error),
                },
            };
            return self.release(&mut state, region, touched).and(Err(error));
        }
        if let Some((memory, offset)) = region.backing.host_memory() {
            self.host_reader.insert(start..end, memory.clone(), offset);
        }
        let id = MemoryId(state.next_id);
        state.next_id += 1;
        state.taken.insert(start, end);
        state.regions.insert(id, region);
        Ok(id)
    }

    /// Unmaps `region` from the first `tiles` tiles, and only then lets go of it.
    fn release(&self, state: &mut State, region: Region, tiles: usize) -> Result<()> {
        let result = self.unmap(state, region.range.clone(), tiles);
        match result {
            Ok(()) => self.gpu.release(Box::new(region)),
            Err(_) => state.quarantined.push(region),
        }
        result
    }

    /// Unmaps `range` from the first `tiles` tiles, invalidates their TLBs, and only then lets go
    /// of the page tables that fell empty.
    fn unmap(&self, state: &mut State, range: Range<u64>, tiles: usize) -> Result<()> {
        let mut retired = Vec::new();
        let mut per_tile = state.per_tile[..tiles].iter_mut().enumerate();
        let result = per_tile.try_for_each(|(tile, tables)| {
            retired.push(tables.unmap(range.clone())?);
            self.gpu.invalidate(tile, self.asid, range.clone())
        });
        match result {
            Ok(()) => drop(retired),
            Err(_) => state.quarantined_tables.extend(retired),
        }
        state.per_tile.iter_mut().for_each(PageTables::settle);
        result
    }
}

impl Drop for AddressSpace {
    /// The next owner of the ASID must not inherit its translations.
    fn drop(&mut self) {
        self.host_reader.clear();
        for tile in 0..self.roots.len() {
            // This fails only if the card is beyond use, and then nothing can misuse the memory:
            // VRAM is never handed out again, and the IOMMU guards the rest.
            if let Err(error) = self.gpu.invalidate(tile, self.asid, 0..Mapping::LIMIT) {
                tracing::debug!("cannot invalidate a closed address space: {error}");
            }
        }
    }
}

fn checked_range(mapping: &Mapping, alignment: u64) -> Result<Range<u64>> {
    let (start, size) = (mapping.address.0, mapping.size);
    match start.checked_add(size) {
        Some(end)
            if start > 0
                && size > 0
                && end <= Mapping::LIMIT
                && (start | size).is_multiple_of(alignment) =>
        {
            Ok(start..end)
        }
        _ => Err(Error::Invalid(format!(
            "cannot map {size:#x} bytes at {start:#x}: both must be non-zero multiples of \
             {alignment:#x}, and the range must end by {:#x}",
            Mapping::LIMIT
        ))),
    }
}

fn access(mapping: &Mapping) -> hal::Access {
    let mut access = match mapping.purpose {
        Purpose::Data => hal::Access::READ_WRITE,
        Purpose::Signalling => hal::Access::UNCACHED,
    };
    access.writable = mapping.access == Access::ReadWrite;
    access
}

fn unknown(memory: MemoryId) -> Error {
    Error::Invalid(format!("this session has no memory number {}", memory.0))
}
