//! What differs between cards, and the names of engines.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A graphics architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Generation {
    /// Xe HPG, IP 12.55: Arc A-series and Flex.
    Dg2,
    /// Xe HPC, IP 12.60: Data Center GPU Max.
    Pvc,
    /// Xe2 HPG, IP 20.01: Arc B-series.
    Bmg,
}

/// One tile's execution resources, after fusing.
#[derive(Clone, Debug)]
pub struct Platform {
    /// The architecture.
    pub generation: Generation,
    /// The engines that are not fused off.
    pub engines: Vec<EngineId>,
    /// Xe cores (dual subslices).
    pub xe_cores: u32,
    /// EUs in each Xe core.
    pub eus_per_core: u32,
    /// Threads on each EU with 128 registers each.
    pub threads_per_eu: u32,
    /// Shared local memory in each Xe core.
    pub slm_bytes_per_core: u32,
    /// The rate of the engines' timestamp registers.
    pub timestamp_hz: u64,
}

/// A kind of engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EngineClass {
    /// RCS: 3D and compute.
    Render,
    /// BCS: the blitter.
    Copy,
    /// CCS: compute only.
    Compute,
}

/// An engine of a tile, by its physical instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EngineId {
    /// Its kind.
    pub class: EngineClass,
    /// 0 for render, 0 to 8 for copy, 0 to 3 for compute.
    pub instance: u8,
}

impl EngineId {
    /// The size of an engine's own block of registers.
    pub const MMIO_BYTES: u32 = 0x1000;

    /// Where the engine's registers start (Linux xe `regs/xe_engine_regs.h`).
    pub const fn mmio_base(self) -> u32 {
        let instance = self.instance as u32;
        match (self.class, instance) {
            (EngineClass::Render, _) => 0x2000,
            (EngineClass::Copy, 0) => 0x2_2000,
            (EngineClass::Copy, _) => 0x3e_0000 + (instance - 1) * 0x2000,
            (EngineClass::Compute, 0..=2) => 0x1_a000 + instance * 0x2000,
            (EngineClass::Compute, _) => 0x2_6000,
        }
    }
}

impl fmt::Display for EngineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = match self.class {
            EngineClass::Render => "rcs",
            EngineClass::Copy => "bcs",
            EngineClass::Compute => "ccs",
        };
        write!(f, "{class}{}", self.instance)
    }
}
