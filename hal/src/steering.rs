//! Which copy of a replicated register to read (Linux xe xe_gt_mcr.c).
//!
//! A copy in a unit that is fused off reads as zero, and a read-modify-write would then spread that
//! zero to every other copy.

use std::ops::RangeInclusive;

use crate::error::{Error, Result};
use crate::register::AnyReg;
use crate::regs::gt::{MCR_SELECTOR, MTL_MCR_SELECTOR};
use crate::topology::Topology;

/// One copy of a replicated register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    /// The group of units, once called the slice.
    pub group: u8,
    /// The unit in that group, once called the subslice.
    pub instance: u8,
}

/// The register that steers reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    /// `MCR_SELECTOR`, which only the host uses.
    Private,
    /// `MTL_MCR_SELECTOR`, shared with firmware under a semaphore.
    Shared,
}

impl Selector {
    /// The highest group and instance that it can name.
    pub fn last(self) -> Instance {
        let (group, instance) = match self {
            Self::Private => (MCR_SELECTOR::SLICE, MCR_SELECTOR::SUBSLICE),
            Self::Shared => (MTL_MCR_SELECTOR::GROUP, MTL_MCR_SELECTOR::INSTANCE),
        };
        Instance {
            group: group.get(u32::MAX) as u8,
            instance: instance.get(u32::MAX) as u8,
        }
    }
}

/// The kind of unit that holds the copies of a range of registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// A dual subslice, or Xe core.
    Dss,
    /// An L3 bank; four make a group.
    L3Bank,
    /// An Xe2 L3 node, or the SQIDI and PSMI units beside it; two make a group.
    Node,
    /// A DG2 memory slice.
    Mslice,
    /// Half of a DG2 memory slice.
    Lncf,
    /// Units of which the first is never fused off.
    First,
    /// Units with a selector of their own, set once.
    Implicit,
}

/// A platform's replicated ranges. The first range that holds a register decides.
#[derive(Debug)]
pub(crate) struct Replication {
    pub selector: Selector,
    /// Xe cores in a steering group, if GuC's hardware description does not say.
    pub dss_per_group: u32,
    pub ranges: &'static [(Unit, &'static [RangeInclusive<u32>])],
}

impl Replication {
    pub fn unit_of(&self, offset: u32) -> Option<Unit> {
        let holds =
            |ranges: &[RangeInclusive<u32>]| ranges.iter().any(|range| range.contains(&offset));
        self.ranges
            .iter()
            .find(|(_, ranges)| holds(ranges))
            .map(|&(unit, _)| unit)
    }
}

/// The first unit of each kind that one tile really has.
pub(crate) struct Steering {
    replication: &'static Replication,
    dss_per_group: u32,
    aimed: bool,
    first_dss: u32,
    first_bank: u32,
    first_node: u32,
}

impl Steering {
    /// Until [`Steering::aim`], only registers of [`Unit::First`] and [`Unit::Implicit`] may be read.
    pub fn new(replication: &'static Replication) -> Self {
        Self {
            replication,
            dss_per_group: replication.dss_per_group,
            aimed: false,
            first_dss: 0,
            first_bank: 0,
            first_node: 0,
        }
    }

    pub fn aim(&mut self, topology: &Topology, dss_per_group: Option<u32>) -> Result<()> {
        let dss_per_group = dss_per_group.unwrap_or(self.replication.dss_per_group);
        let first_dss = topology.all_dss().trailing_zeros();
        let last = self.selector().last();
        if !(1..=u32::from(last.instance) + 1).contains(&dss_per_group)
            || first_dss / dss_per_group > last.group.into()
        {
            return Err(Error::Unsupported(format!(
                "Xe core {first_dss} cannot be selected in groups of {dss_per_group}, the size that \
                 GuC's hardware description gives"
            )));
        }
        self.dss_per_group = dss_per_group;
        self.aimed = true;
        self.first_dss = first_dss;
        self.first_bank = topology.l3_banks.trailing_zeros();
        self.first_node = topology.l3_nodes.trailing_zeros();
        Ok(())
    }

    pub fn is_aimed(&self) -> bool {
        self.aimed
    }

    pub fn selector(&self) -> Selector {
        self.replication.selector
    }

    pub fn dss_per_group(&self) -> u32 {
        self.dss_per_group
    }

    /// The copy of `reg` to read, or `None` if the read needs no steering.
    pub fn target(&self, reg: AnyReg) -> Option<Instance> {
        if !reg.is_replicated() {
            return None;
        }
        let split = |index: u32, per_group: u32| (index / per_group, index % per_group);
        let (group, instance) = match self.replication.unit_of(reg.offset())? {
            Unit::Dss => split(self.first_dss, self.dss_per_group),
            Unit::L3Bank => split(self.first_bank, 4),
            Unit::Node => split(self.first_node, 2),
            Unit::Mslice => (self.first_node, 0),
            Unit::Lncf => (2 * self.first_node, 0),
            Unit::First => (0, 0),
            Unit::Implicit => return None,
        };
        Some(Instance {
            group: group as u8,
            instance: instance as u8,
        })
    }
}
