//! Reservation sets: kernels that run together, and whose groups talk through pipes.
//!
//! `docs/reservation-sets.md` has the rules, and `include/tilewright_pipe.h` the device's side.

mod pipes;
mod waves;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tilewright_ring::ComputeUnits;

use self::pipes::PipeShape;
use self::waves::resident_ids;
pub(crate) use self::waves::waves;
use super::kernel::{Footprint, KernelState, Needs, Pipe, Setting, misuse};
use crate::device::{CacheDomain, Device, Member, ReservationLimits};
use crate::error::{Result, ensure};
use crate::vm::Space;

/// The OpenCL C header that declares `rs_pipe` and its functions: `tilewright_pipe.h`.
pub const PIPE_HEADER: &str = include_str!("../../../include/tilewright_pipe.h");

/// A wave's payloads must lie in one chunk, since a barrier comes between two.
const MAX_PAYLOAD_BYTES: usize = 256 << 10;
const MAX_INSTANCE_BYTES: u64 = 1 << 30;

/// Kernels whose work-groups with equal IDs are resident together, on one tile.
#[derive(Clone)]
pub(crate) struct KernelSet {
    id: u64,
    limits: ReservationLimits,
    pub units: ComputeUnits,
    pipes: Vec<PipeShape>,
    pub members: Vec<KernelState>,
    /// The members' group counts, one for each of their dimensions.
    groups: Vec<u32>,
}

impl KernelSet {
    /// An empty set for `device`, bound to `domain`.
    pub fn new(device: &Device, domain: CacheDomain) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let limits = device.reservation_limits();
        ensure!(
            limits.max_kernels > 0,
            Unsupported,
            "{} has no reservation sets, since it cannot keep work-groups resident together",
            device.card().name
        );
        ensure!(
            limits.cache_domains.contains(&domain),
            InvalidArgument,
            "the device cannot bind a set to cache domain {domain:?}; it offers {:?}",
            limits.cache_domains
        );
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            limits,
            units: device.compute_units(device.first_tile()),
            pipes: Vec::new(),
            members: Vec::new(),
            groups: Vec::new(),
        })
    }

    /// Adds a pipe whose instances each hold `capacity` packets of `packet_bytes` bytes.
    pub fn create_pipe(&mut self, packet_bytes: u32, capacity: u32) -> Result<Pipe> {
        let shape = PipeShape {
            packet_bytes,
            capacity,
        };
        ensure!(
            packet_bytes > 0 && capacity > 0,
            InvalidArgument,
            "a pipe cannot have {capacity} packets of {packet_bytes} bytes; neither may be zero"
        );
        ensure!(
            shape.instance_bytes() <= MAX_INSTANCE_BYTES,
            Limit,
            "{capacity} packets of {packet_bytes} bytes exceed a pipe's {MAX_INSTANCE_BYTES} bytes"
        );
        let most = self.limits.max_pipes;
        ensure!(
            self.pipes.len() < most,
            Limit,
            "a reservation set can have {most} pipes"
        );
        self.pipes.push(shape);
        Ok(Pipe {
            set: self.id,
            index: self.pipes.len() - 1,
        })
    }

    /// Adds a copy of `kernel`. An error changes nothing.
    pub fn add(&mut self, kernel: &KernelState, groups: &[u32]) -> Result<()> {
        let most = self.limits.max_kernels;
        ensure!(
            self.members.len() < most,
            Limit,
            "a reservation set can have {most} kernels"
        );
        ensure!(
            (1..=3).contains(&groups.len()),
            InvalidArgument,
            "a launch has one to three dimensions, not {}",
            groups.len()
        );
        ensure!(
            self.members.is_empty() || groups == self.groups,
            InvalidArgument,
            "kernel `{}` has {groups:?} groups, and the set's other kernels have {:?}",
            kernel.name(),
            self.groups
        );
        let counts = in_three_dimensions(groups);
        ensure!(
            counts
                .iter()
                .map(|&count| u128::from(count))
                .product::<u128>()
                <= u32::MAX.into(),
            Limit,
            "a reservation set can have {} group IDs, and {groups:?} is more",
            u32::MAX
        );
        kernel.check_settings(counts)?;
        kernel.check_uniform("a reservation set")?;
        ensure!(
            !kernel.layout().uses_sync_buffer,
            Unsupported,
            "kernel `{}` has a root barrier, which the waves of a reservation set cannot honour",
            kernel.name()
        );
        let foreign =
            |setting: &Setting| matches!(setting, Setting::Pipe(pipe) if pipe.set != self.id);
        if let Some(index) = kernel.settings.iter().position(foreign) {
            return Err(misuse(
                &kernel.code,
                index,
                format_args!("is a pipe of another set"),
            ));
        }

        ensure!(
            self.payload_bytes() + kernel.payload_bytes() <= MAX_PAYLOAD_BYTES,
            Limit,
            "the arguments and local IDs of a set's kernels can take {MAX_PAYLOAD_BYTES} bytes"
        );

        self.members.push(kernel.clone());
        if let Err(error) = self.resident_ids(&self.units) {
            self.members.pop();
            return Err(error);
        }
        self.groups = groups.into();
        Ok(())
    }

    /// The same pipes, with no kernels.
    pub fn without_members(&self) -> Self {
        Self {
            pipes: self.pipes.clone(),
            members: Vec::new(),
            groups: Vec::new(),
            ..*self
        }
    }

    /// Checks all that can be wrong with running it on `member`, before any command is written.
    pub fn check_launch(&self, space: &Arc<Space>, member: &Member) -> Result<()> {
        self.members
            .iter()
            .try_for_each(|kernel| kernel.check_user(space, member))?;
        self.wave(&member.device.compute_units(member.device.first_tile()))
            .map(drop)
    }

    /// The room that one wave takes in the heap.
    pub fn payload_bytes(&self) -> usize {
        self.members.iter().map(KernelState::payload_bytes).sum()
    }

    pub fn counts(&self) -> [u32; 3] {
        in_three_dimensions(&self.groups)
    }

    pub fn needs(&self) -> Needs {
        let all = self.members.iter().map(|kernel| kernel.needs);
        all.fold(Needs::default(), Needs::and).cooperating()
    }

    /// How many group IDs are sure to be resident together, for every member.
    fn resident_ids(&self, units: &ComputeUnits) -> Result<u32> {
        let core = Footprint::of_xe_core(units, self.needs().large_registers);
        let groups: Vec<_> = self.members.iter().map(KernelState::footprint).collect();
        let ids = resident_ids(&groups, core, units.xe_cores_of_engine());
        ensure!(
            ids > 0,
            Limit,
            "one group of each of the set's {} kernels cannot be resident together on {} Xe cores \
             of {} threads and {} bytes of local memory; use smaller groups",
            groups.len(),
            units.xe_cores_of_engine(),
            core.threads,
            core.local_memory
        );
        Ok(ids)
    }

    /// The shape of a full wave: part of a row, whole rows or whole planes. So its IDs are
    /// consecutive, and each has its own instance of a pipe.
    pub fn wave(&self, units: &ComputeUnits) -> Result<[u32; 3]> {
        if self.members.is_empty() || self.groups.contains(&0) {
            return Ok([0; 3]);
        }
        let mut room = self.resident_ids(units)?;
        Ok(self.counts().map(|count| {
            let side = count.min(room);
            room = (room / count).max(1);
            side
        }))
    }
}

fn in_three_dimensions(groups: &[u32]) -> [u32; 3] {
    std::array::from_fn(|axis| groups.get(axis).copied().unwrap_or(1))
}
