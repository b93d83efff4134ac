//! The command streamers of a tile (Linux xe xe_hw_engine.c and regs/xe_engine_regs.h).
//!
//! The media engines are left alone.

use std::fmt;

use crate::platform::Platform;
use crate::topology::Topology;

/// What an engine can do. The values are the hardware's (Linux xe xe_hw_engine_types.h).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EngineClass {
    /// 3D. We give it no work, but it shares units and a reset domain with the compute engines.
    Render = 0,
    /// Copies and fills.
    Copy = 3,
    /// Kernels.
    Compute = 5,
}

/// One command streamer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Engine {
    /// What it can do.
    pub class: EngineClass,
    /// Its number in its class, counting engines that are fused off.
    pub instance: u8,
    /// Its number in its class, counting only engines that exist. GuC uses this one.
    pub logical_instance: u8,
    /// Where its registers start.
    pub base: u32,
}

const fn engine(class: EngineClass, instance: u8, base: u32) -> Engine {
    Engine {
        class,
        instance,
        logical_instance: instance,
        base,
    }
}

pub(crate) const RCS0: Engine = engine(EngineClass::Render, 0, 0x2000);

pub(crate) const BCS: [Engine; 9] = [
    engine(EngineClass::Copy, 0, 0x22000),
    engine(EngineClass::Copy, 1, 0x3e0000),
    engine(EngineClass::Copy, 2, 0x3e2000),
    engine(EngineClass::Copy, 3, 0x3e4000),
    engine(EngineClass::Copy, 4, 0x3e6000),
    engine(EngineClass::Copy, 5, 0x3e8000),
    engine(EngineClass::Copy, 6, 0x3ea000),
    engine(EngineClass::Copy, 7, 0x3ec000),
    engine(EngineClass::Copy, 8, 0x3ee000),
];

pub(crate) const CCS: [Engine; 4] = [
    engine(EngineClass::Compute, 0, 0x1a000),
    engine(EngineClass::Compute, 1, 0x1c000),
    engine(EngineClass::Compute, 2, 0x1e000),
    engine(EngineClass::Compute, 3, 0x26000),
];

impl Engine {
    /// Every engine that any platform has.
    pub fn all() -> impl Iterator<Item = Self> {
        [RCS0].into_iter().chain(BCS).chain(CCS)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = match self.class {
            EngineClass::Render => "rcs",
            EngineClass::Copy => "bcs",
            EngineClass::Compute => "ccs",
        };
        write!(f, "{class}{}", self.instance)
    }
}

/// The platform's engines that the fuses leave, with their logical numbers.
pub(crate) fn enumerate(platform: &Platform, topology: &Topology) -> Vec<Engine> {
    let mut engines: Vec<Engine> = Vec::new();
    for &engine in platform.engines {
        let present = match engine.class {
            EngineClass::Render => 1,
            EngineClass::Copy => topology.copy_engines,
            EngineClass::Compute => topology.compute_engines,
        };
        if present >> engine.instance & 1 != 0 {
            let earlier = engines
                .iter()
                .filter(|other| other.class == engine.class)
                .count();
            engines.push(Engine {
                logical_instance: earlier as u8,
                ..engine
            });
        }
    }
    engines
}
