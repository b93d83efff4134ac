//! The entry point: runs work-groups, and keeps their decoded code.

use crate::{Cause, Error, Memory, WorkGroup};

/// A family of execution units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// DG2 and ATS-M.
    XeHpg,
    /// PVC.
    XeHpc,
    /// BMG.
    Xe2,
}

impl Generation {
    /// The size of one general register.
    pub const fn grf_bytes(self) -> usize {
        match self {
            Self::XeHpg => 32,
            Self::XeHpc | Self::Xe2 => 64,
        }
    }

    /// The hardware threads of one Xe-core (dual sub-slice).
    pub const fn threads_per_core(self) -> u32 {
        match self {
            Self::XeHpg => 128,
            Self::XeHpc | Self::Xe2 => 64,
        }
    }
}

/// Why [`Eu::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The budget is spent.
    Running,
    /// Every thread is polling memory that has not changed, or waiting for one that is. Let others
    /// run, then run the group again.
    Blocked,
    /// Every thread has ended.
    Ended,
}

/// What one call of [`Eu::run`] achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Why it returned.
    pub status: Status,
    /// Instructions executed, over all the group's threads.
    pub instructions: u64,
}

/// The execution units behind one instruction cache.
pub struct Eu {
    generation: Generation,
}

impl Eu {
    /// Execution units with an empty instruction cache.
    pub fn new(generation: Generation) -> Self {
        Self { generation }
    }

    /// Forgets all decoded code. The cache is keyed by virtual address, so it must also be
    /// invalidated before it serves another address space.
    pub fn invalidate_instruction_cache(&mut self) {}

    /// Runs the group's threads for about `budget` instructions in all.
    pub fn run(
        &mut self,
        group: &mut WorkGroup,
        _memory: &mut dyn Memory,
        _budget: u64,
    ) -> Result<Progress, Error> {
        Err(Error {
            thread: 0,
            address: group.dispatch.bases.instruction + group.dispatch.kernel_start,
            cause: Cause::Unimplemented(format!("{:?} instructions", self.generation)),
        })
    }
}
