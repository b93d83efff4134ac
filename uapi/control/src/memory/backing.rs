//! The memory behind a mapping.

use std::sync::Arc;

use tilewright_hal::{DmaMapping, Extent, Tile, VisibleVram, VramAllocation};
use tilewright_protocol::{Error, Mapping, Result};
use tilewright_ring::Doorbell;

use super::{Gpu, Imported};
use crate::error::from_hal;

/// The smallest page that every platform has for VRAM.
const SMALL_PAGE: u64 = 64 << 10;

pub(super) enum Backing {
    /// One share for each tile, in order.
    Vram(Arc<[VramAllocation]>),
    /// VRAM that the CPU writes through the BAR.
    Writable(VisibleVram),
    Host(Arc<DmaMapping>),
    Imported(Arc<Imported>),
}

impl Backing {
    /// Zeroed VRAM in consecutive shares. A launch that is split among the same tiles gives each
    /// consecutive work-groups too, so each mostly finds its data at home.
    pub fn vram(tiles: &[&Tile], size: u64, gpu: &dyn Gpu) -> Result<Self> {
        let count = tiles.len() as u64;
        if count == 0 {
            return Err(Error::Invalid(
                "device memory needs at least one tile".into(),
            ));
        }
        let page = if size >= count * Mapping::DEVICE_ALIGNMENT {
            Mapping::DEVICE_ALIGNMENT
        } else {
            SMALL_PAGE
        };
        let pages = size / page;
        let shares = (tiles.iter().zip(0..))
            .map(|(tile, rank)| {
                tile.vram()
                    .allocate(page * (pages / count + u64::from(rank < pages % count)))
            })
            .collect::<tilewright_hal::Result<Vec<_>>>()
            .map_err(from_hal)?;
        for (tile, share) in tiles.iter().zip(&shares) {
            gpu.clear(tile.index(), share.extents())?;
        }
        Ok(Self::Vram(shares.into()))
    }

    pub fn extents(&self) -> Vec<Extent> {
        match self {
            Self::Vram(shares) => shares
                .iter()
                .flat_map(VramAllocation::extents)
                .copied()
                .collect(),
            Self::Writable(vram) => vec![vram.extent()],
            Self::Host(pinned) => vec![pinned.extent()],
            Self::Imported(imported) => imported.extents(),
        }
    }

    pub fn doorbell(&self) -> Result<DoorbellView> {
        match self {
            Self::Host(pinned) => Ok(DoorbellView(Arc::clone(pinned))),
            _ => Err(Error::Invalid(
                "a doorbell must be in host memory of the session's own".into(),
            )),
        }
    }

    /// Whether a [`DoorbellView`] of it lives.
    pub fn is_viewed(&self) -> bool {
        matches!(self, Self::Host(pinned) if Arc::strong_count(pinned) > 1)
    }
}

/// A client's doorbell, in our own mapping of its memory.
pub(crate) struct DoorbellView(Arc<DmaMapping>);

impl DoorbellView {
    pub fn get(&self) -> &Doorbell {
        const { assert!(size_of::<Doorbell>() as u64 <= Mapping::HOST_ALIGNMENT) };
        // SAFETY: the memory is at least one aligned page, sealed against shrinking, and lives as
        // long as `self`. A doorbell holds only atomics and padding, so any contents are valid and
        // others may change them.
        unsafe { &*self.0.memory().as_ptr().cast::<Doorbell>() }
    }
}
