//! The vocabulary that commands, the protocol and the runtime share.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

/// A GPU architecture, which decides command layouts and machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Generation {
    /// DG2 and ATS-M: Arc A-series and Flex.
    XeHpg,
    /// PVC: Data Center GPU Max.
    XeHpc,
    /// BMG: Arc B-series.
    Xe2Hpg,
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::XeHpg => "Xe-HPG",
            Self::XeHpc => "Xe-HPC",
            Self::Xe2Hpg => "Xe2-HPG",
        })
    }
}

/// The kinds of engine that run users' work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EngineClass {
    /// A compute command streamer (CCS), which launches kernels.
    Compute,
    /// A blitter command streamer (BCS), which copies and fills.
    Copy,
}

impl fmt::Display for EngineClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Compute => "compute",
            Self::Copy => "copy",
        })
    }
}

/// An address in a per-process GPU address space (PPGTT).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct GpuAddress(pub u64);

impl Add<u64> for GpuAddress {
    type Output = Self;

    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }
}

impl fmt::Display for GpuAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for GpuAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuAddress({self})")
    }
}
