//! The memory behind a command buffer, and how a ring recycles it.

use std::sync::Arc;

use tilewright_ring::{Batch, GpuAddress};

use super::backlog::Backlog;
use super::recycler::{Capacity, Recycler};
use crate::error::Result;
use crate::vm::{Allocation, Place, Space};

/// The size of a ring's chunks of commands, and of payloads.
const RING_CHUNK: u64 = 256 << 10;
/// The first of each is smaller, since many lists do little. It is not used again.
const FIRST_RING_CHUNK: u64 = 16 << 10;
const RING_CAPACITY: Capacity = Capacity::new(RING_CHUNK, 64 << 20);
/// The largest alignment that payloads need.
const PAYLOAD_ALIGNMENT: u64 = 256;

/// What a chunk holds.
#[derive(Clone, Copy)]
pub(super) enum Contents {
    Commands,
    Payloads,
}

/// The start and the usable size of a chunk.
pub(super) type Extent = (GpuAddress, u64);

pub(super) fn allocate(space: &Arc<Space>, place: Place, size: u64) -> Result<Allocation> {
    let padded = size + Batch::OVERFETCH_BYTES as u64;
    Allocation::new(space, place, padded, PAYLOAD_ALIGNMENT)
}

pub(super) fn allocate_if_room(space: &Arc<Space>, place: Place, size: u64) -> Option<Allocation> {
    let padded = size + Batch::OVERFETCH_BYTES as u64;
    Allocation::if_room(space, place, padded, PAYLOAD_ALIGNMENT)
}

pub(super) struct RingChunks {
    /// By [`Contents`].
    chunks: [Recycler<Allocation>; 2],
    /// The small first ones, once used. They are kept, since a free would make a launch allocate.
    firsts: [Option<Allocation>; 2],
    place: Place,
}

impl RingChunks {
    pub fn new(place: Place) -> Self {
        let chunks = [
            Recycler::lingering(RING_CAPACITY),
            Recycler::new(RING_CAPACITY),
        ];
        Self {
            chunks,
            firsts: [None, None],
            place,
        }
    }

    /// Ends the use of the current chunk with the open `section`, and gives the next, of at least
    /// `needed` bytes.
    pub fn next(
        &mut self,
        space: &Arc<Space>,
        contents: Contents,
        needed: u64,
        section: u64,
        backlog: &mut Backlog,
    ) -> Result<&Allocation> {
        let chunks = &mut self.chunks[contents as usize];
        let size = match chunks.current().is_none() && needed <= FIRST_RING_CHUNK {
            true => FIRST_RING_CHUNK,
            false => RING_CHUNK,
        };
        let chunk = match chunks.take_oldest(section, backlog)? {
            Some(first) if first.size() < RING_CHUNK => {
                self.firsts[contents as usize] = Some(first);
                chunks.take_oldest(section, backlog)?
            }
            oldest => oldest,
        };
        let chunk = chunk.map_or_else(|| allocate(space, self.place, size), Ok)?;
        Ok(chunks.push(chunk))
    }

    pub fn extent(chunk: &Allocation) -> Extent {
        match chunk.size() >= RING_CHUNK {
            true => (chunk.address(), RING_CHUNK),
            false => (chunk.address(), FIRST_RING_CHUNK),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Allocation> {
        self.chunks.iter().flat_map(Recycler::iter)
    }
}
