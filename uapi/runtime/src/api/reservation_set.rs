//! Reservation sets (`docs/reservation-sets.md`).

use std::fmt;

use super::kernel::Kernel;
use crate::device::{CacheDomain, Device};
use crate::error::Result;
use crate::program::{KernelSet, KernelState, Pipe, waves};

/// Kernels whose work-groups with equal IDs are resident together, on one tile.
///
/// It only describes them. Each list that it is appended to has pipes of its own, so it may be
/// changed or dropped at any time.
pub struct ReservationSet(pub(super) KernelSet);

impl ReservationSet {
    /// An empty set for `device`, bound to `domain`.
    pub fn new(device: &Device, domain: CacheDomain) -> Result<Self> {
        KernelSet::new(device, domain).map(Self)
    }

    /// Adds a pipe whose instances each hold `capacity` packets of `packet_bytes` bytes.
    pub fn create_pipe(&mut self, packet_bytes: u32, capacity: u32) -> Result<Pipe> {
        self.0.create_pipe(packet_bytes, capacity)
    }

    /// Adds `kernel`, with the arguments and group size that it has now. `groups` has a count for
    /// each of one to three dimensions, the same for every member. An error changes nothing.
    pub fn add(&mut self, kernel: &Kernel, groups: &[u32]) -> Result<()> {
        self.0.add(&kernel.state, groups)
    }

    /// A set that has the same pipes, so that this one's members could join it.
    pub(crate) fn without_members(&self) -> Self {
        Self(self.0.without_members())
    }

    /// The group IDs that run at once.
    pub fn groups_per_wave(&self) -> u32 {
        self.wave().iter().product()
    }

    /// How many waves the set runs in.
    pub fn waves(&self) -> u32 {
        waves(self.0.counts(), self.wave()).count() as u32
    }

    /// The VRAM that its pipes take in a list. It does not grow with the grid beyond one wave.
    pub fn pipe_memory_bytes(&self) -> u64 {
        self.0.pipe_bytes(self.groups_per_wave())
    }

    fn wave(&self) -> [u32; 3] {
        self.0.wave(&self.0.units).unwrap_or_default()
    }
}

impl fmt::Debug for ReservationSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReservationSet")?;
        let names = self.0.members.iter().map(KernelState::name);
        f.debug_list().entries(names).finish()
    }
}
