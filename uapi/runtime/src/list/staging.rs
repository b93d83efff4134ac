//! Copies between the caller's own memory and the GPU's, through bounded pinned buffers.

use std::collections::VecDeque;
use std::sync::Arc;

use tilewright_protocol::Priority;
use tilewright_ring::{EngineClass, GpuAddress};

use super::RingPlacement;
use super::queue::{Placement, Queue};
use super::recycler::Recycler;
use crate::buffer::copy_shared;
use crate::context::Member;
use crate::health::Patience;
use crate::memory::{Allocation, Place, Space};
use crate::{ErrorKind, Result};

/// The size of one staging buffer.
pub(super) const PIECE: usize = 1 << 20;
/// The most staging buffers that a list fills before the host waits for the GPU.
const PIECES: usize = 16;
/// A download keeps this many pieces under way.
const DOWNLOADS_IN_FLIGHT: usize = 2;

pub(super) struct Staging {
    pieces: Recycler<Allocation>,
    /// The bytes of the current piece that are taken.
    used: usize,
}

impl Default for Staging {
    fn default() -> Self {
        Self {
            pieces: Recycler::new(PIECES),
            used: PIECE,
        }
    }
}

impl Staging {
    /// Room for `bytes`, at most a piece, until the queue's open section is done.
    fn room(&mut self, queue: &Queue, bytes: usize) -> Result<(*mut u8, GpuAddress)> {
        let space = queue.lane.stream.space();
        let piece = match self.pieces.current() {
            Some(piece) if self.used + bytes <= PIECE => piece,
            _ => {
                self.used = PIECE;
                let piece =
                    self.pieces
                        .take_oldest(queue.section(), &queue.counter, &space.health)?;
                let piece =
                    piece.map_or_else(|| space.allocate(Place::Host, PIECE as u64, 4096), Ok)?;
                self.used = 0;
                self.pieces.push(piece)
            }
        };
        let offset = self.used;
        self.used += bytes.next_multiple_of(64);
        Ok((
            piece.pointer().wrapping_add(offset),
            piece.address() + offset as u64,
        ))
    }

    /// Takes a copy of `bytes`, and submits their move to `to`.
    pub fn upload(&mut self, queue: &mut Queue, to: GpuAddress, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(PIECE).enumerate() {
            let (room, from) = self.room(queue, piece.len())?;
            // SAFETY: the room is ours, and as long as the piece.
            unsafe { copy_shared(room, piece.as_ptr(), piece.len()) };
            queue.submit_copy(to + (index * PIECE) as u64, from, piece.len() as u64)?;
        }
        Ok(())
    }

    /// Fills `bytes` from `from`, after the queue's earlier work.
    pub fn download(
        &mut self,
        queue: &mut Queue,
        bytes: &mut [u8],
        from: GpuAddress,
        patience: Patience,
    ) -> Result<()> {
        let finish = |queue: &Queue, (piece, room, value): (&mut [u8], *mut u8, u64)| {
            queue.host_wait(value, patience)?;
            // SAFETY: the room is as long as the piece. It is not reused yet: a piece is free only
            // after the section that follows its own, and that one's copy-out comes later.
            unsafe { copy_shared(piece.as_mut_ptr(), room, piece.len()) };
            Ok(())
        };
        let mut in_flight = VecDeque::new();
        for (index, piece) in bytes.chunks_mut(PIECE).enumerate() {
            if in_flight.len() == DOWNLOADS_IN_FLIGHT {
                in_flight
                    .pop_front()
                    .map_or(Ok(()), |oldest| finish(queue, oldest))?;
            }
            let (room, to) = self.room(queue, piece.len())?;
            let value = queue.submit_copy(to, from + (index * PIECE) as u64, piece.len() as u64)?;
            in_flight.push_back((piece, room, value));
        }
        in_flight
            .into_iter()
            .try_for_each(|rest| finish(queue, rest))
    }
}

/// A copy queue of the context's own, for blocking copies that are ordered with no list.
pub(crate) struct Courier {
    queue: Queue,
    staging: Staging,
    patience: Patience,
}

impl Courier {
    pub fn new(space: &Arc<Space>, member: &Member, patience: Patience) -> Result<Self> {
        let (device, tile) = (&member.device, member.device.first_tile());
        let engine = device.engines(tile, EngineClass::Copy).next();
        let placement = Placement {
            tile,
            engine: engine.ok_or_else(|| {
                ErrorKind::Unsupported.because(format!("{device} has no copy engine"))
            })?,
            priority: Priority::Normal,
            counter_start: 0,
            ring: RingPlacement::SystemMemory,
        };
        Ok(Self {
            queue: Queue::start(space, member, placement, None)?,
            staging: Staging::default(),
            patience,
        })
    }

    pub fn write(&mut self, to: GpuAddress, bytes: &[u8]) -> Result<()> {
        let queue = &mut self.queue;
        self.staging
            .upload(queue, to, bytes)
            .inspect_err(|_| queue.lane.roll_back())?;
        queue.host_wait(queue.submitted(), self.patience).map(drop)
    }

    pub fn read(&mut self, bytes: &mut [u8], from: GpuAddress) -> Result<()> {
        let queue = &mut self.queue;
        let result = self.staging.download(queue, bytes, from, self.patience);
        result.inspect_err(|_| queue.lane.roll_back())
    }
}
