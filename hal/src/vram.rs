//! A tile's own memory: how much of it is ours, and who has which part (Linux xe xe_vram.c).
//!
//! Page tables and firmware objects must lie where the CPU can reach them through BAR2, so they
//! are taken from the bottom. Clients' memory is only ever touched by the GPU, so it is taken from
//! the top. That is how a 256 MiB BAR serves a card of any size.

use std::ops::Range;
use std::sync::Arc;

use tilewright_fork::sync::Mutex;
use tilewright_trace::{Record, record};

use crate::address::{Extent, GIB, KIB, MIB, PAGE, VramAddress};
use crate::allocator::RangeAllocator;
use crate::bus::{Bar, Bus};
use crate::error::{Error, Result};
use crate::lines::Line;
use crate::mmio::Mmio;
use crate::platform::Platform;
use crate::regs::device::{GSMBASE, SG_TILE_ADDR_RANGE};
use crate::regs::gt::{
    XE2_FLAT_CCS_BASE_RANGE_LOWER, XE2_FLAT_CCS_BASE_RANGE_UPPER, XEHP_FLAT_CCS_BASE_ADDR,
};
use crate::sharers::Sharers;
use crate::size::Bytes;
use crate::topology::Topology;

/// The bottom of each tile that clients never get, so that a full card still has room for the page
/// tables and contexts that it needs to be used.
const DRIVER_RESERVE: u64 = 64 * MIB;

/// Clients' memory comes in multiples of this, which every platform can map.
const CLIENT_PAGE: u64 = 64 * KIB;

/// How a platform states where its compression metadata starts. Usable memory ends there.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FlatCcs {
    /// It has none.
    None,
    /// As an address.
    Absolute,
    /// As an offset in each L3 node's share of the memory, unless the BIOS turned it off.
    PerNode,
}

/// The usable VRAM of one tile.
pub struct Vram {
    bus: Arc<dyn Bus>,
    tile: usize,
    usable: Range<u64>,
    visible: Range<u64>,
    physical_size: u64,
    has_flat_ccs: bool,
    /// Locked before `free`.
    sharers: Mutex<Sharers>,
    free: Mutex<RangeAllocator>,
}

impl Vram {
    /// Needs the GT awake.
    pub(crate) fn probe(
        mmio: &Mmio,
        platform: &Platform,
        topology: &Topology,
    ) -> Result<Arc<Self>> {
        let tile = mmio.tile();
        let range = mmio.read_checked(SG_TILE_ADDR_RANGE.at(tile))?;
        let start = u64::from(SG_TILE_ADDR_RANGE::BASE.get(range)) * GIB;
        let physical_size = u64::from(SG_TILE_ADDR_RANGE::SIZE.get(range)) * GIB;

        // From the top down lie stolen memory, the GGTT's entries, and the compression metadata.
        let flat_ccs = flat_ccs_base(mmio, platform.flat_ccs, topology)?;
        let end = flat_ccs.map_or_else(|| mmio.read64(GSMBASE), Ok)? / PAGE * PAGE;
        if end <= start + DRIVER_RESERVE || end > start + physical_size {
            return Err(Error::Unsupported(format!(
                "tile {tile} has {} of VRAM at {start:#x}, but its reserved part starts at {end:#x}",
                Bytes(physical_size)
            )));
        }

        let bar = mmio.bus().bar_size(Bar::Vram);
        if bar < start + DRIVER_RESERVE {
            let needed = Bytes((start + DRIVER_RESERVE).next_power_of_two());
            return Err(Error::TileHidden {
                tile,
                bar: Bytes(bar),
                needed,
            });
        }
        Ok(Arc::new(Self {
            bus: Arc::clone(mmio.bus()),
            tile,
            usable: start..end,
            visible: start..end.min(bar),
            physical_size,
            has_flat_ccs: flat_ccs.is_some(),
            sharers: Mutex::default(),
            free: Mutex::new(RangeAllocator::new(std::iter::once(start..end))),
        }))
    }

    /// The size of the memory chips, reservations included.
    pub fn physical_size(&self) -> u64 {
        self.physical_size
    }

    /// The bytes that clients can have at most.
    pub fn capacity(&self) -> u64 {
        let window = self.client_window();
        window.end - window.start
    }

    /// The bytes that clients can still have.
    pub fn available(&self) -> u64 {
        self.free.lock().available_within(self.client_window())
    }

    /// The CPU-visible bytes that are free, and that clients' memory can never take.
    pub fn available_to_driver(&self) -> u64 {
        self.free.lock().available_within(self.driver_window())
    }

    /// The bytes that the CPU can reach through BAR2.
    pub fn visible(&self) -> u64 {
        self.visible.end - self.visible.start
    }

    /// Whether part of the memory holds compression metadata for the rest.
    pub fn has_flat_ccs(&self) -> bool {
        self.has_flat_ccs
    }

    /// Everything that can be allocated, for a privileged mapping of all of it.
    pub fn whole(&self) -> Extent {
        extent(&(self.usable.start..self.client_window().end))
    }

    /// Takes memory for a client, in one piece if possible. It holds whatever was there before.
    pub fn allocate(self: &Arc<Self>, size: u64) -> Result<VramAllocation> {
        let window = self.client_window();
        let mut free = self.free.lock();
        let ranges = size
            .checked_next_multiple_of(CLIENT_PAGE)
            .filter(|&size| size > 0)
            .and_then(|size| {
                // The larger the alignment, the larger the pages that can map it.
                [GIB, 2 * MIB, CLIENT_PAGE]
                    .into_iter()
                    .filter(|&align| align <= size)
                    .find_map(|align| free.take_highest(size, align, window.clone()))
                    .map(|range| vec![range])
                    .or_else(|| take_scattered(&mut free, size, window.clone()))
            });
        match ranges {
            Some(ranges) => Ok(self.allocation(&ranges)),
            None => Err(self.exhausted("VRAM", size, free.available_within(window))),
        }
    }

    /// Takes one aligned piece that the CPU can reach, and zeroes it.
    pub fn allocate_visible(self: &Arc<Self>, size: u64, align: u64) -> Result<VisibleVram> {
        let mut free = self.free.lock();
        let Some(range) = free.take_lowest(size, align, self.visible.clone()) else {
            return Err(self.exhausted(
                "CPU-visible VRAM",
                size,
                free.available_within(self.visible.clone()),
            ));
        };
        drop(free);
        self.zeroed(range)
    }

    /// The same, from the top of the driver's part if that has room. Page tables come from the
    /// bottom, so a few that are left over cannot split up the room for larger pieces.
    pub(crate) fn allocate_visible_high(
        self: &Arc<Self>,
        size: u64,
        align: u64,
    ) -> Result<VisibleVram> {
        let range = (self.free.lock()).take_highest(size, align, self.driver_window());
        match range {
            Some(range) => self.zeroed(range),
            None => self.allocate_visible(size, align),
        }
    }

    fn zeroed(self: &Arc<Self>, range: Range<u64>) -> Result<VisibleVram> {
        let size = range.end - range.start;
        let memory = VisibleVram(self.allocation(&[range]));
        memory.fill(0, size as usize, 0)?;
        Ok(memory)
    }

    fn driver_window(&self) -> Range<u64> {
        self.usable.start..self.client_window().start
    }

    fn client_window(&self) -> Range<u64> {
        self.usable.start + DRIVER_RESERVE..self.usable.end / CLIENT_PAGE * CLIENT_PAGE
    }

    fn allocation(self: &Arc<Self>, ranges: &[Range<u64>]) -> VramAllocation {
        VramAllocation {
            vram: Arc::clone(self),
            extents: ranges.iter().map(extent).collect(),
            on_release: None,
        }
    }

    fn exhausted(&self, pool: &str, requested: u64, available: u64) -> Error {
        let pool = format!("{pool} on tile {}", self.tile);
        Error::OutOfMemory {
            pool,
            requested: Bytes(requested),
            available: Bytes(available),
        }
    }
}

fn extent(range: &Range<u64>) -> Extent {
    Extent::vram(VramAddress::new(range.start), range.end - range.start)
}

/// Gathers `size` bytes from the holes of `window`, highest first, or takes nothing.
fn take_scattered(
    free: &mut RangeAllocator,
    size: u64,
    window: Range<u64>,
) -> Option<Vec<Range<u64>>> {
    let mut pieces = Vec::new();
    let mut missing = size;
    for hole in free.free_within(window).rev() {
        let end = hole.end / CLIENT_PAGE * CLIENT_PAGE;
        let length = end
            .saturating_sub(hole.start.next_multiple_of(CLIENT_PAGE))
            .min(missing);
        if length > 0 {
            pieces.push(end - length..end);
            missing -= length;
        }
        if missing == 0 {
            break;
        }
    }
    (missing == 0).then(|| {
        pieces.iter().for_each(|piece| free.take(piece.clone()));
        pieces
    })
}

fn flat_ccs_base(mmio: &Mmio, kind: FlatCcs, topology: &Topology) -> Result<Option<u64>> {
    match kind {
        FlatCcs::None => Ok(None),
        FlatCcs::Absolute => {
            let base = XEHP_FLAT_CCS_BASE_ADDR::PTR.get(mmio.read(XEHP_FLAT_CCS_BASE_ADDR)?);
            Ok(Some(u64::from(base) * 64 * KIB))
        }
        FlatCcs::PerNode => {
            let lower = mmio.read(XE2_FLAT_CCS_BASE_RANGE_LOWER)?;
            if lower & XE2_FLAT_CCS_BASE_RANGE_LOWER::ENABLE == 0 {
                return Ok(None);
            }
            let upper =
                XE2_FLAT_CCS_BASE_RANGE_UPPER::ADDR.get(mmio.read(XE2_FLAT_CCS_BASE_RANGE_UPPER)?);
            let in_node = u64::from(upper) << 32
                | u64::from(lower & XE2_FLAT_CCS_BASE_RANGE_LOWER::ADDR.mask());
            Ok(Some(in_node * u64::from(topology.l3_nodes.count_ones())))
        }
    }
}

/// VRAM that is ours until this is dropped. Unmap it and invalidate the TLBs first.
pub struct VramAllocation {
    vram: Arc<Vram>,
    extents: Vec<Extent>,
    on_release: Option<Arc<dyn Fn(u64) + Send + Sync>>,
}

impl VramAllocation {
    /// Has `report` told each time that some of its bytes become free, whichever owner is the last.
    pub fn on_release(&mut self, report: impl Fn(u64) + Send + Sync + 'static) {
        self.on_release = Some(Arc::new(report));
    }

    /// The pieces, in the order in which to map them.
    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// The bytes in all its pieces.
    pub fn size(&self) -> u64 {
        self.extents.iter().map(|extent| extent.size).sum()
    }

    /// The tile that it lies on.
    pub fn tile(&self) -> usize {
        self.vram.tile
    }

    /// A second owner of the bytes at the offsets `part`, which keeps only those from being freed.
    pub fn share(&self, part: Range<u64>) -> Self {
        let (mut offset, mut ranges) = (0, Vec::new());
        for extent in &self.extents {
            let (from, to) = (part.start.max(offset), part.end.min(offset + extent.size));
            if from < to {
                ranges.push(extent.address + (from - offset)..extent.address + (to - offset));
            }
            offset += extent.size;
        }
        let mut sharers = self.vram.sharers.lock();
        ranges.iter().for_each(|range| sharers.add(range.clone()));
        let mut shared = self.vram.allocation(&ranges);
        shared.on_release.clone_from(&self.on_release);
        shared
    }
}

impl Drop for VramAllocation {
    fn drop(&mut self) {
        let mut sharers = self.vram.sharers.lock();
        let mut free = self.vram.free.lock();
        let mut released = 0;
        for extent in &self.extents {
            let range = extent.address..extent.address + extent.size;
            sharers.remove(range, |unowned| {
                released += unowned.end - unowned.start;
                free.release(unowned);
            });
        }
        drop((sharers, free));
        if let Some(report) = &self.on_release {
            report(released);
        }
    }
}

/// One piece of VRAM that the CPU can read and write.
pub struct VisibleVram(VramAllocation);

impl VisibleVram {
    pub(crate) fn card_name(&self) -> &str {
        self.0.vram.bus.name()
    }

    /// Where it lies.
    pub fn extent(&self) -> Extent {
        self.0.extents[0]
    }

    /// Reads through the BAR. A range outside the piece is a bug, and panics.
    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.0
            .vram
            .bus
            .read_vram(self.address(offset, data.len()), data)
    }

    /// Writes through the BAR, likewise.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.0
            .vram
            .bus
            .write_vram(self.address(offset, data.len()), data)
    }

    /// Writes a ring's whole lines, likewise, and traces that.
    pub fn write_lines(&self, offset: usize, lines: &[Line]) -> Result<()> {
        let address = self.traced(offset, size_of_val(lines));
        self.0.vram.bus.write_vram_lines(address, lines)
    }

    /// Writes a ring's semaphore, likewise.
    pub fn write_word(&self, offset: usize, value: u32) -> Result<()> {
        let address = self.traced(offset, size_of_val(&value));
        self.0.vram.bus.write_vram(address, &value.to_le_bytes())
    }

    fn traced(&self, offset: usize, length: usize) -> VramAddress {
        let address = self.address(offset, length);
        record(|| Record::RingWrite {
            card: self.card_name().into(),
            address: address.get(),
            bytes: length as u64,
        });
        address
    }

    /// Sets bytes through the BAR, likewise.
    pub fn fill(&self, offset: usize, length: usize, byte: u8) -> Result<()> {
        let chunk = vec![byte; length.min(256 * KIB as usize)];
        (0..length)
            .step_by(chunk.len().max(1))
            .try_for_each(|done| {
                self.write(offset + done, &chunk[..chunk.len().min(length - done)])
            })
    }

    fn address(&self, offset: usize, length: usize) -> VramAddress {
        let Extent { address, size, .. } = self.extent();
        assert!(
            offset as u64 <= size && length as u64 <= size - offset as u64,
            "access outside the buffer"
        );
        VramAddress::new(address) + offset as u64
    }
}
