//! What a tile's fuses leave enabled (Linux xe xe_gt_topology.c and xe_hw_engine.c).

use crate::error::{Error, Result};
use crate::mmio::Mmio;
use crate::register::Reg;

/// The execution resources of one tile. In each mask, a set bit is a unit that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topology {
    /// The Xe cores that can run 3D work.
    pub geometry_dss: u128,
    /// The Xe cores that can run compute work.
    pub compute_dss: u128,
    /// The execution units in each Xe core.
    pub eus_per_core: u32,
    /// The banks of the L3 cache.
    pub l3_banks: u64,
    /// Whether a running thread can be preempted.
    pub mid_thread_preemption: bool,
    /// The L3 nodes, called memory slices before Xe2.
    pub(crate) l3_nodes: u32,
    pub(crate) compute_engines: u32,
    pub(crate) copy_engines: u32,
}

impl Topology {
    /// The number of Xe cores that can run compute work.
    pub fn xe_cores(&self) -> u32 {
        self.compute_dss.count_ones()
    }

    pub(crate) fn all_dss(&self) -> u128 {
        self.geometry_dss | self.compute_dss
    }

    /// Whether a steering group with no Xe core lies below one that has some.
    pub(crate) fn has_gap_between_groups(&self, dss_per_group: u32) -> bool {
        let groups = (0..u128::BITS)
            .filter(|dss| self.all_dss() >> dss & 1 != 0)
            .fold(0u128, |groups, dss| groups | 1 << (dss / dss_per_group));
        groups.count_ones() != groups.trailing_ones()
    }

    pub(crate) fn validate(&self, tile: usize) -> Result<()> {
        let counts = [
            ("Xe core", self.xe_cores()),
            ("execution unit", self.eus_per_core),
            ("L3 bank", self.l3_banks.count_ones()),
            ("compute engine", self.compute_engines),
        ];
        match counts.into_iter().find(|&(_, count)| count == 0) {
            Some((unit, _)) => Err(Error::Unsupported(format!(
                "the fuses of tile {tile} enable no {unit}; if TILEWRIGHT_PLATFORM is set, it may be wrong"
            ))),
            None => Ok(()),
        }
    }
}

/// Joins fuse registers into one mask, the first register lowest.
pub(crate) fn read_mask(mmio: &Mmio, regs: &[Reg]) -> Result<u128> {
    let mut mask = 0;
    for (index, &reg) in regs.iter().enumerate() {
        mask |= u128::from(mmio.read(reg)?) << (32 * index);
    }
    Ok(mask)
}

/// Lays a pattern of `width` bits at each position that `positions` selects.
pub(crate) fn repeat_pattern(pattern: u64, width: u32, positions: u32) -> u64 {
    (0..(u64::BITS / width).min(u32::BITS))
        .filter(|position| positions >> position & 1 != 0)
        .fold(0, |mask, position| mask | pattern << (position * width))
}

/// Before Xe2, a compute engine exists if its quarter of the Xe cores holds any.
pub(crate) fn occupied_quadrants(dss: u128, dss_per_quadrant: u32) -> u32 {
    (0..4)
        .filter(|quadrant| {
            dss >> (quadrant * dss_per_quadrant) & ((1 << dss_per_quadrant) - 1) != 0
        })
        .fold(0, |mask, quadrant| mask | 1 << quadrant)
}
