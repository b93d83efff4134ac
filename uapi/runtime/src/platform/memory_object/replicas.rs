//! One copy of a buffer for each home, and the record of which bytes each has.
//!
//! A *home* is a device whose VRAM holds a context's buffers. The record changes as work is
//! appended, which is after all that the work waits for. So it is right for work that the program
//! has ordered. Readers that it has not ordered may rely on one another's migrations, and wait for
//! those by their events.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rangemap::{RangeMap, RangeSet};
use tilewright_fork::sync::Mutex;

use super::Access;
use crate::platform::allocations::max_allocation;
use crate::platform::error::{Cause, Result};
use crate::{Append, Buffer, Context, Device, Event, List, Order};

/// The homes of a context of `devices`. A root stands for its tiles, unless there is only one.
pub(in crate::platform) fn homes_of(devices: &[Device], space: &Context) -> Arc<[Device]> {
    let mut homes = Vec::new();
    for device in devices {
        let is_shared = (devices.iter()).any(|it| it != device && it.shares_card_with(device));
        let is_usable = |root: &Device| is_shared && space.devices().any(|it| it == root);
        let root = device.root_device().filter(is_usable);
        let home = root.unwrap_or_else(|| device.clone());
        if !homes.contains(&home) {
            homes.push(home);
        }
    }
    homes.into()
}

pub(super) struct Replicas {
    space: Context,
    homes: Arc<[Device]>,
    size: u64,
    /// For each home. It is allocated when it is first needed.
    buffers: Box<[OnceLock<Buffer>]>,
    /// For each home.
    contents: Mutex<Vec<Contents>>,
}

#[derive(Clone, Default)]
struct Contents {
    /// The bytes that are up to date once the work appended so far is done. Bytes that were never
    /// written are valid nowhere.
    valid: RangeSet<u64>,
    /// The migrations to this home that may be unfinished.
    arrivals: RangeMap<u64, Event>,
}

impl Contents {
    /// The unfinished migrations that write any of `range`. It forgets the finished ones.
    fn pending(&mut self, range: &Range<u64>) -> Result<Vec<Event>> {
        let found = self.arrivals.overlapping(range);
        let found: Vec<_> = found.map(|(part, it)| (part.clone(), it.clone())).collect();
        let mut pending = Vec::new();
        for (part, event) in found {
            match event.is_complete()? {
                true => self.arrivals.remove(part),
                false => pending.push(event),
            }
        }
        Ok(pending)
    }

    /// The parts of `range` that it has and `other` lacks.
    fn beyond(&self, other: &Self, range: &Range<u64>) -> Vec<Range<u64>> {
        let mut parts = Vec::new();
        for gap in other.valid.gaps(range) {
            let clip = |it: &Range<u64>| it.start.max(gap.start)..it.end.min(gap.end);
            parts.extend(self.valid.overlapping(&gap).map(clip));
        }
        parts
    }
}

impl Replicas {
    pub fn new(space: &Context, homes: Arc<[Device]>, size: u64) -> Self {
        Self {
            space: space.clone(),
            size,
            buffers: homes.iter().map(|_| OnceLock::new()).collect(),
            contents: Mutex::new(vec![Contents::default(); homes.len()]),
            homes,
        }
    }

    /// Writes all the bytes to the first home that has room.
    pub fn initialize(&self, bytes: &[u8]) -> Result<()> {
        let fits = |home: &usize| self.size <= max_allocation(&self.homes[*home]);
        let mut homes = (0..self.homes.len()).filter(fits);
        let home = homes.find(|&it| self.buffer_at(it).is_ok()).unwrap_or(0);
        self.buffer_at(home)?.all().write(bytes)?;
        self.contents.lock()[home].valid.insert(0..self.size);
        Ok(())
    }

    fn home_of(&self, device: &Device) -> Result<usize> {
        let root = device.root_device();
        let is_home = |home: &Device| home == device || Some(home) == root.as_ref();
        self.homes.iter().position(is_home).ok_or_else(|| {
            let why = format_args!("the buffer's context does not cover {device}");
            Cause::INVALID_ARGUMENT.because(why)
        })
    }

    fn buffer_at(&self, home: usize) -> Result<&Buffer> {
        if let Some(buffer) = self.buffers[home].get() {
            return Ok(buffer);
        }
        // If two threads come here at once, one's buffer is dropped.
        let buffer = self.space.device_buffer(&self.homes[home], self.size)?;
        Ok(self.buffers[home].get_or_init(|| buffer))
    }

    pub fn buffer(&self, device: &Device) -> Result<&Buffer> {
        self.buffer_at(self.home_of(device)?)
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.buffers.iter().filter_map(OnceLock::get)
    }

    /// `range` is not empty.
    pub fn make_current(&self, list: &mut List, range: Range<u64>, access: Access) -> Result<()> {
        let home = self.home_of(list.device())?;
        let target = self.buffer_at(home)?;
        let mut all = self.contents.lock();
        let pending = all[home].pending(&range)?;
        if !pending.is_empty() {
            list.wait(&Vec::from_iter(&pending))?;
        }
        for source in (0..all.len()).filter(|_| access != Access::Overwrite) {
            for part in all[source].beyond(&all[home], &range) {
                let (pending, arrival) = (all[source].pending(&part)?, self.space.event());
                list.copy_any(
                    target.slice(part.clone())?,
                    self.buffer_at(source)?.slice(part.clone())?,
                    Order::new(&Vec::from_iter(&pending), Some(&arrival)),
                )?;
                all[home].arrivals.insert(part.clone(), arrival);
                all[home].valid.insert(part);
            }
        }
        if access != Access::Read {
            (all.iter_mut()).for_each(|it| it.valid.remove(range.clone()));
            all[home].valid.insert(range);
        }
        Ok(())
    }
}
