//! Single commands, each as its dwords.
//!
//! Layouts are those of intel/compute-runtime `shared/source/generated/*/hw_cmds_generated_*.inl`
//! and Linux xe `instructions/xe_mi_commands.h` and `instructions/xe_gpu_commands.h`. Most users
//! want an [`Encoder`](crate::Encoder), which knows the fences and flushes that go around them.

pub(crate) mod blit;
mod flush;
mod mi;
pub(crate) mod state;

pub(crate) use flush::KERNEL_BARRIER;
pub use flush::{FlushDw, PipeControl, Write};
pub use mi::*;

use crate::GpuAddress;

/// An address that a command reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// In the context's own address space.
    Process(GpuAddress),
    /// In the GGTT. Only a ring or a privileged batch may name one.
    Global(u32),
}

impl From<GpuAddress> for Address {
    #[inline]
    fn from(address: GpuAddress) -> Self {
        Self::Process(address)
    }
}

impl Address {
    /// The low dword, the high dword, and `global_bit` if the address is in the GGTT.
    #[inline]
    const fn split(self, global_bit: u32) -> (u32, u32, u32) {
        match self {
            Self::Process(address) => (low(address.0), high(address.0), 0),
            Self::Global(offset) => (offset, 0, 1 << global_bit),
        }
    }
}

#[inline]
pub(crate) const fn low(value: u64) -> u32 {
    value as u32
}

#[inline]
pub(crate) const fn high(value: u64) -> u32 {
    (value >> 32) as u32
}

/// The header of a command-streamer (MI) command of `dwords` dwords.
pub(crate) const fn mi(opcode: u32, dwords: usize) -> u32 {
    opcode << 23 | dwords.saturating_sub(2) as u32
}

/// The header of a pipeline command of `dwords` dwords.
pub(crate) const fn pipeline(subtype: u32, opcode: u32, subopcode: u32, dwords: usize) -> u32 {
    3 << 29 | subtype << 27 | opcode << 24 | subopcode << 16 | dwords.saturating_sub(2) as u32
}
