//! Large copies that a ring hands to copy engines, while it waits for them.
//!
//! The choices are those of intel/compute-runtime: `enableCopyOperationOffload` and
//! `enableBcsSplit` in `cmdlist.cpp`, `bcs_split.cpp`, and `getBcsSplitSettings` for PVC.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tilewright_protocol::EngineInfo;
use tilewright_ring::{EngineClass, Generation};

use super::bytes::{Memory, Rows};
use super::operation::transfer;
use crate::device::Member;
use crate::error::Result;
use crate::submit::{Ring, RingOptions, RingPlacement};

/// A smaller copy stays on its ring, since waking another would be much of its time.
pub(crate) const SMALLEST_OFFLOAD: u64 = 1 << 20;
/// `getDefaultMinBcsSplitSize`.
const SMALLEST_SPLIT: u64 = 4 << 20;
/// The main copy engine, and those of PVC's link engines that take parts of a copy: the first two
/// to VRAM, and the last two from it (`engine_node_helper.h`).
const MAIN: [u32; 1] = [0];
const LINKS: [u32; 4] = [1, 3, 5, 7];
/// How long a ring does its own copies after it was refused a further ring.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The rings on copy engines that work for one ring. Each is started by its first copy.
///
/// They serve no other ring, so their waits hold up nothing else. They mark none of the program's
/// memory: their owner has, and its section ends after theirs.
pub(crate) struct Offload {
    /// The owner's.
    options: RingOptions,
    may_use_main: bool,
    may_split: bool,
    /// By their engines' numbers.
    rings: BTreeMap<u32, Ring>,
    refused_at: Option<Instant>,
}

impl Offload {
    /// For the ring with these `options`. A compute ring offloads only if it `is_asked` to.
    pub fn new(member: &Member, options: RingOptions, is_asked: bool) -> Self {
        let (device, engine) = (&member.device, options.engine);
        let has = |instance: &u32| {
            (device.engines(options.tile, EngineClass::Copy)).any(|it| it.instance == *instance)
        };
        // Xe-HPG would have to flush its caches for each copy (`crossEngineCacheFlushRequired`).
        let may_use_main = is_asked
            && engine.class == EngineClass::Compute
            && device.generation() != Generation::XeHpg
            && MAIN.iter().all(has);
        let is_on_main = engine.class == EngineClass::Copy && MAIN.contains(&engine.instance);
        Self {
            options,
            may_use_main,
            may_split: (may_use_main || is_on_main)
                && device.generation() == Generation::XeHpc
                && LINKS.iter().all(has),
            rings: BTreeMap::new(),
            refused_at: None,
        }
    }

    /// The engines for a copy of so many bytes. With none, the owner does it.
    fn engines_for(&self, to_vram: bool, from_vram: bool, bytes: u64) -> &'static [u32] {
        let splits = self.may_split && bytes >= SMALLEST_SPLIT;
        match (to_vram, from_vram) {
            (true, true) => &[],
            (true, false) if splits => &LINKS[..2],
            (false, true) if splits => &LINKS[2..],
            (false, false) if splits => &LINKS,
            _ if self.may_use_main && bytes >= SMALLEST_OFFLOAD => &MAIN,
            _ => &[],
        }
    }

    /// Returns whether all of `engines` have rings. A daemon's quota, say, may not allow that.
    fn start(&mut self, owner: &Ring, member: &Member, engines: &[u32]) -> bool {
        engines.iter().all(|&instance| {
            if self.rings.contains_key(&instance) {
                return true;
            }
            if self.refused_at.is_some_and(|at| at.elapsed() < RETRY_DELAY) {
                return false;
            }
            let class = EngineClass::Copy;
            let options = RingOptions {
                engine: EngineInfo { class, instance },
                counter_start: 0,
                placement: RingPlacement::SystemMemory,
                ..self.options
            };
            match Ring::start(owner.commands.space(), member, options) {
                Ok(ring) => drop(self.rings.insert(instance, ring)),
                Err(_) => self.refused_at = Some(Instant::now()),
            }
            self.rings.contains_key(&instance)
        })
    }

    /// Has copy engines copy a box after `owner`'s work so far, and before its later work. Returns
    /// false, with nothing written, if `owner` should do it itself.
    #[inline(never)]
    pub fn copy(
        &mut self,
        owner: &mut Ring,
        member: &Member,
        [to, from]: [&Rows<&Memory>; 2],
        extent: [u64; 3],
    ) -> Result<bool> {
        let bytes = extent
            .iter()
            .fold(1, |bytes: u64, &side| bytes.saturating_mul(side));
        let engines = self.engines_for(to.bytes.is_vram(), from.bytes.is_vram(), bytes);
        if engines.is_empty() || !self.start(owner, member, engines) {
            return Ok(false);
        }
        let chosen = self.rings.iter_mut().filter(|(it, _)| engines.contains(it));
        let mut rings: Vec<_> = chosen.map(|(_, ring)| ring).collect();

        // What may fail for lack of memory comes before the first release, so that it runs nothing.
        let parts = parts(extent, rings.len() as u64);
        let written = rings
            .iter_mut()
            .zip(parts)
            .try_for_each(|(ring, (origin, extent))| {
                ring.backlog().check_room()?;
                ring.commands.wait_for(&owner.counter, owner.section())?;
                let (to, from) = (to.starting_at(origin)?, from.starting_at(origin)?);
                ring.commands.blit(transfer(&to, &from, extent))?;
                ring.signal_unless(false)
            });
        if let Err(error) = written.and_then(|()| owner.release_part(false)) {
            for ring in rings {
                let released = ring.released();
                ring.commands.roll_back();
                ring.commands.forget_engine_state();
                ring.backlog().forget_waits_after(released);
            }
            return Err(error);
        }
        for ring in rings {
            let value = ring.release()?;
            owner.commands.wait_for(&ring.counter, value)?;
        }
        Ok(true)
    }
}

/// Cuts a box into `count` about equal ones, along its outermost side that is long enough for
/// that. Gives the origin and extent of each.
fn parts(extent: [u64; 3], count: u64) -> impl Iterator<Item = ([u64; 3], [u64; 3])> {
    let is_even = |&axis: &usize| extent[axis].is_multiple_of(count) || extent[axis] >= 20 * count;
    let axis = [2, 1].into_iter().find(is_even).unwrap_or(0);
    // The parts of a row keep the alignment of its start.
    let unit = if axis == 0 { 64 } else { 1 };
    let step = extent[axis].div_ceil(count).next_multiple_of(unit);
    (0..count).map(move |index| {
        let (mut origin, mut part) = ([0; 3], extent);
        origin[axis] = index * step;
        part[axis] = step.min(extent[axis] - origin[axis]);
        (origin, part)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_a_large_box_about_evenly() {
        let volume = |extent: [u64; 3]| extent.iter().product::<u64>();
        for extent in [
            [SMALLEST_SPLIT + 1, 1, 1],
            [673, 79, 79],
            [1, SMALLEST_SPLIT + 3, 1],
            [1 << 20, 3, 2],
            [300, 200, 81],
        ] {
            for count in [1, 2, 4] {
                let volumes: Vec<_> = parts(extent, count).map(|it| volume(it.1)).collect();
                assert_eq!(volumes.iter().sum::<u64>(), volume(extent));
                let least = volume(extent) / count / 2;
                assert!(volumes.iter().all(|&it| it > least), "{extent:?}");
            }
        }
    }
}
