//! Reservation sets: kernels that run together, and whose groups talk through pipes.
//!
//! `docs/reservation-sets.md` has the rules, and `include/tilewright_pipe.h` the device's side.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tilewright_ring::{ComputeUnits, GpuAddress, Grid, LocalMemorySplit, PostSync};
use zerocopy::{Immutable, IntoBytes};

use crate::context::Member;
use crate::error::ensure;
use crate::kernel::{Footprint, Setting, misuse};
use crate::launch::{Launcher, Needs};
use crate::list::Stream;
use crate::module::{allocate_for, compute_units};
use crate::zebin::PIPE_BYTES;
use crate::{Context, Device, Kernel, Result};

/// The OpenCL C header that declares `rs_pipe` and its functions: `tilewright_pipe.h`.
pub const PIPE_HEADER: &str = include_str!("../include/tilewright_pipe.h");

/// An instance's two counters, each in a cache line.
const COUNTERS_BYTES: u64 = 2 * 64;
const PACKET_ALIGNMENT: u32 = 16;
/// A wave's payloads must lie in one chunk, since a barrier comes between two.
const MAX_PAYLOAD_BYTES: usize = 256 << 10;
const MAX_INSTANCE_BYTES: u64 = 1 << 30;

/// The cache that work-groups with equal IDs are to share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheDomain {
    /// Whichever the driver can give.
    #[default]
    Any,
    /// The cache of a tile (L3), which all its Xe cores share.
    Tile,
    /// The L1 of one Xe core. No card lets a driver choose a group's core, so none offers it.
    XeCore,
}

/// What a device offers of reservation sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReservationLimits {
    /// The most kernels of a set; zero if the device has no sets.
    pub max_kernels: usize,
    /// The most pipes of a set.
    pub max_pipes: usize,
    /// The domains that a set can be bound to.
    pub cache_domains: &'static [CacheDomain],
}

impl Device {
    /// What it offers of reservation sets. Xe-HPG has none: it cannot promise that even two groups
    /// are resident together.
    pub fn reservation_limits(&self) -> ReservationLimits {
        match compute_units(self, self.first_tile()).can_dispatch_all() {
            true => ReservationLimits {
                max_kernels: 16,
                max_pipes: 64,
                cache_domains: &[CacheDomain::Any, CacheDomain::Tile],
            },
            false => ReservationLimits {
                max_kernels: 0,
                max_pipes: 0,
                cache_domains: &[],
            },
        }
    }
}

/// Names a pipe of one set. Each work-group ID has an instance of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pipe {
    set: u64,
    index: usize,
}

#[derive(Clone, Copy, Debug)]
struct PipeShape {
    packet_bytes: u32,
    capacity: u32,
}

impl PipeShape {
    fn stride(self) -> u64 {
        u64::from(self.packet_bytes).next_multiple_of(PACKET_ALIGNMENT.into())
    }

    fn instance_bytes(self) -> u64 {
        self.stride() * u64::from(self.capacity)
    }
}

/// `rs_pipe` in `tilewright_pipe.h`.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
struct PipeArgument {
    counters: u64,
    packets: u64,
    packet_bytes: u32,
    capacity: u32,
    instances: u32,
    packet_stride: u32,
}

const _: () = assert!(size_of::<PipeArgument>() == PIPE_BYTES);

/// Kernels whose work-groups with equal IDs are resident together, on one tile.
///
/// It only describes them. Each list that it is appended to has pipes of its own, so it may be
/// changed or dropped at any time.
#[derive(Debug)]
pub struct ReservationSet {
    id: u64,
    limits: ReservationLimits,
    units: ComputeUnits,
    pipes: Vec<PipeShape>,
    members: Vec<Kernel>,
    /// The members' group counts, one for each of their dimensions.
    groups: Vec<u32>,
}

impl ReservationSet {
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
            units: compute_units(device, device.first_tile()),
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

    /// Adds `kernel`, with the arguments and group size that it has now. `groups` has a count for
    /// each of one to three dimensions, the same for every member. An error changes nothing.
    pub fn add(&mut self, kernel: &Kernel, groups: &[u32]) -> Result<()> {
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
        ensure!(
            !kernel.has_root_barrier(),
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

    /// The group IDs that run at once.
    pub fn groups_per_wave(&self) -> u32 {
        let wave = self.wave(&self.units).unwrap_or_default();
        wave.iter().product()
    }

    /// How many waves the set runs in.
    pub fn waves(&self) -> u32 {
        self.wave(&self.units)
            .map_or(0, |wave| waves(self.counts(), wave).count() as u32)
    }

    /// The VRAM that its pipes take in a list. It does not grow with the grid beyond one wave.
    pub fn pipe_memory_bytes(&self) -> u64 {
        self.memory_for(self.groups_per_wave())
    }

    /// Checks all that can be wrong with running it on `member`, before any command is written.
    pub(crate) fn check_launch(&self, context: &Context, member: &Member) -> Result<()> {
        self.members
            .iter()
            .try_for_each(|kernel| kernel.check_user(context, member))?;
        self.wave(&compute_units(&member.device, member.device.first_tile()))
            .map(drop)
    }

    /// The room that one wave takes in the heap.
    fn payload_bytes(&self) -> usize {
        self.members.iter().map(Kernel::payload_bytes).sum()
    }

    fn memory_for(&self, instances: u32) -> u64 {
        let each = self
            .pipes
            .iter()
            .map(|pipe| COUNTERS_BYTES + pipe.instance_bytes());
        each.sum::<u64>() * u64::from(instances)
    }

    fn counts(&self) -> [u32; 3] {
        in_three_dimensions(&self.groups)
    }

    fn needs(&self) -> Needs {
        let all = self.members.iter().map(|kernel| kernel.needs);
        all.fold(Needs::default(), Needs::and).cooperating()
    }

    /// How many group IDs are sure to be resident together, for every member.
    fn resident_ids(&self, units: &ComputeUnits) -> Result<u32> {
        let core = Footprint::of_xe_core(units, self.needs().large_registers());
        let groups: Vec<_> = self.members.iter().map(Kernel::footprint).collect();
        let ids = resident_ids(&groups, core, units.xe_cores());
        ensure!(
            ids > 0,
            Limit,
            "one group of each of the set's {} kernels cannot be resident together on {} Xe cores \
             of {} threads and {} bytes of local memory; use smaller groups",
            groups.len(),
            units.xe_cores(),
            core.threads,
            core.local_memory
        );
        Ok(ids)
    }

    /// The shape of a full wave: part of a row, whole rows or whole planes. So its IDs are
    /// consecutive, and each has its own instance of a pipe.
    fn wave(&self, units: &ComputeUnits) -> Result<[u32; 3]> {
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

    /// Every pipe's argument, for `instances` instances at `memory`. The counters come first.
    fn pipe_arguments(&self, memory: GpuAddress, instances: u32) -> Vec<PipeArgument> {
        let counters_bytes = COUNTERS_BYTES * u64::from(instances);
        let mut next_packets = memory.0 + counters_bytes * self.pipes.len() as u64;
        let describe = |(index, pipe): (u64, &PipeShape)| {
            let packets = next_packets;
            next_packets += pipe.instance_bytes() * u64::from(instances);
            PipeArgument {
                counters: memory.0 + index * counters_bytes,
                packets,
                packet_bytes: pipe.packet_bytes,
                capacity: pipe.capacity,
                instances,
                packet_stride: pipe.stride() as u32,
            }
        };
        (0..).zip(&self.pipes).map(describe).collect()
    }
}

fn in_three_dimensions(groups: &[u32]) -> [u32; 3] {
    std::array::from_fn(|axis| groups.get(axis).copied().unwrap_or(1))
}

/// How many of each of `groups` fit on `cores` cores, wherever the hardware puts them.
///
/// A group's *share* of a core is the greatest fraction that it takes of any one resource. It
/// surely fits a core whose shares and its own sum to one or less, and some core holds no more
/// than the mean. It also fits an empty core, and one is left while groups are fewer than cores.
fn resident_ids(groups: &[Footprint], core: Footprint, cores: u32) -> u32 {
    // Shares are in units of one over the product of the three capacities, and so are exact.
    let whole: u64 = core
        .within(core)
        .iter()
        .map(|&(room, _)| u64::from(room.max(1)))
        .product();
    let share = |group: &Footprint| {
        let fraction =
            |(need, room): (u32, u32)| u64::from(need) * (whole / u64::from(room.max(1)));
        group
            .within(core)
            .map(fraction)
            .into_iter()
            .max()
            .unwrap_or(0)
    };
    let largest = groups.iter().map(share).max().unwrap_or(0);
    if largest == 0 || largest > whole {
        return 0;
    }
    let by_shares =
        (u64::from(cores) * (whole - largest) + largest) / groups.iter().map(share).sum::<u64>();
    (by_shares as u32).max(cores / groups.len() as u32)
}

/// The boxes of shape `wave` that cover `counts`.
fn waves(counts: [u32; 3], wave: [u32; 3]) -> impl Iterator<Item = Grid> {
    let starts = move |axis: usize| {
        let end = if wave[axis] == 0 { 0 } else { counts[axis] };
        (0..end).step_by(wave[axis].max(1) as usize)
    };
    let firsts =
        starts(2).flat_map(move |z| starts(1).flat_map(move |y| starts(0).map(move |x| [x, y, z])));
    firsts.map(move |first| Grid {
        first,
        count: std::array::from_fn(|axis| wave[axis].min(counts[axis] - first[axis])),
        cooperative: true,
    })
}

impl Launcher {
    /// Runs a set that has passed [`ReservationSet::check_launch`], after all earlier work and before all later.
    pub fn run_set(&mut self, stream: &mut Stream, set: &ReservationSet) -> Result<()> {
        let wave = set.wave(&self.units)?;
        let instances: u32 = wave.iter().product();
        let memory = self.pipe_memory(stream, set.memory_for(instances))?;
        let pipes = set.pipe_arguments(memory, instances);
        // An Xe core changes its division of memory only when idle, so all members ask for one.
        let any_local_memory = set
            .members
            .iter()
            .any(|kernel| kernel.local_memory_bytes() > 0);
        let mut members = set.members.clone();
        for kernel in &mut members {
            kernel.bind_pipes(|pipe| pipes[pipe.index]);
            if any_local_memory {
                kernel.set_split(LocalMemorySplit::All);
            }
        }

        let counters_bytes = COUNTERS_BYTES * u64::from(instances) * pipes.len() as u64;
        for grid in waves(set.counts(), wave) {
            self.fill(stream, memory, &[0], counters_bytes, PostSync::None)?;
            self.prepare(stream, set.needs())?;
            self.alone(stream, set.payload_bytes(), |launcher, stream| {
                let mut members = members.iter();
                members.try_for_each(|k| {
                    launcher.dispatch(stream, k, grid, set.counts(), PostSync::None)
                })
            })?;
        }
        Ok(())
    }

    fn pipe_memory(&mut self, stream: &mut Stream, bytes: u64) -> Result<GpuAddress> {
        let memory = match &self.pipes {
            _ if bytes == 0 => return Ok(GpuAddress(0)),
            Some(memory) if memory.size() >= bytes => memory,
            _ => self.pipes.insert(Arc::new(allocate_for(
                "pipes",
                stream.space(),
                self.vram,
                bytes,
            )?)),
        };
        stream.keep(memory);
        Ok(memory.address())
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const CORE: Footprint = Footprint {
        threads: 64,
        barriers: 32,
        local_memory: 128,
    };

    #[test]
    fn s11_a_wave_fits_wherever_its_groups_are_put() {
        let mut random = SmallRng::seed_from_u64(11);
        for _ in 0..300 {
            let cores = random.random_range(1..8);
            let groups: Vec<_> = (0..random.random_range(1..5))
                .map(|_| Footprint {
                    threads: random.random_range(1..=64) >> random.random_range(0..4) | 1,
                    barriers: random.random_range(0..3),
                    local_memory: [0, 0, 1, 24, 48, 96][random.random_range(0..6)],
                })
                .collect();
            let ids = resident_ids(&groups, CORE, cores);
            let mut free = vec![CORE; cores as usize];
            for group in groups.iter().flat_map(|group| (0..ids).map(move |_| group)) {
                let fits = |core: &&mut Footprint| {
                    group.within(**core).iter().all(|(need, room)| need <= room)
                };
                let mut fitting: Vec<_> = free.iter_mut().filter(fits).collect();
                assert!(!fitting.is_empty(), "{ids} of {groups:?} on {cores} cores");
                let core = fitting.swap_remove(random.random_range(0..fitting.len()));
                core.threads -= group.threads;
                core.barriers -= group.barriers;
                core.local_memory -= group.local_memory;
            }
        }
    }

    #[test]
    fn s11_groups_that_need_more_cores_than_there_are_do_not_fit() {
        let large = Footprint {
            threads: 1,
            barriers: 0,
            local_memory: 96,
        };
        assert_eq!(resident_ids(&[large; 3], CORE, 2), 0);
        assert_eq!(resident_ids(&[large; 3], CORE, 3), 1);
        assert_eq!(resident_ids(&[large; 2], CORE, 20), 10);
    }
}
