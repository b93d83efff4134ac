//! Copies between borrowed bytes and the GPU's memory, through pinned buffers.
//!
//! The engine moves each piece between a buffer and the GPU's memory, and the calling thread moves
//! it the rest of the way.

use tilewright_ring::{GpuAddress, PostSync};

use super::bytes::{Bytes, Memory};
use super::pageable::copy_shared;
use crate::error::Result;
use crate::status::WaitPolicy;
use crate::submit::{Capacity, Recycler, Ring, Transfer};
use crate::vm::{Allocation, HOST_LINE, Place};

/// The size of one pinned buffer.
pub(super) const PIECE: usize = 1 << 20;

/// A ring that can copy: with its blitter, or with kernels.
pub(crate) trait CopyEngine {
    fn ring(&mut self) -> &mut Ring;

    /// Allocates what transfers need, so that they do not fail halfway for lack of it.
    fn prepare_transfers(&mut self) -> Result<()>;

    /// Returns whether the transfer writes `post_sync`'s value.
    fn transfer(&mut self, transfer: Transfer<'_>, post_sync: PostSync) -> Result<bool>;

    /// Ends the open section with `transfer`, and releases it. Returns the section's value.
    fn submit(&mut self, transfer: Transfer<'_>) -> Result<u64> {
        let post_sync = self.ring().post_sync();
        let has_signalled = self.transfer(transfer, post_sync)?;
        self.ring().release_part(has_signalled)
    }
}

/// One ring's pinned buffers.
pub(crate) struct Staging {
    pieces: Recycler<Allocation>,
    /// The bytes of the current piece that are taken.
    used: usize,
    /// The section that took the last of them.
    last_section: u64,
}

impl Default for Staging {
    fn default() -> Self {
        Self {
            pieces: Recycler::new(Capacity::new(PIECE as u64, 16 << 20)),
            used: PIECE,
            last_section: 0,
        }
    }
}

impl Staging {
    /// Takes a copy of `bytes`, and submits their move to `to`.
    pub fn upload(
        &mut self,
        engine: &mut impl CopyEngine,
        to: GpuAddress,
        bytes: &[u8],
    ) -> Result<()> {
        for (piece, offset) in bytes.chunks(PIECE).zip((0..).step_by(PIECE)) {
            let room = self.room(engine.ring(), piece.len())?;
            // SAFETY: the room is ours, and has the piece's size.
            unsafe { copy_shared(pointer(room), piece.as_ptr(), piece.len()) };
            engine.submit(Transfer::Copy {
                to: to + offset,
                from: room,
                bytes: piece.len() as u64,
            })?;
        }
        Ok(())
    }

    /// Takes a copy of `from`, which has at most [`PIECE`] bytes of host memory, and writes their
    /// move to `to`. Returns whether that writes `post_sync`'s value.
    #[inline]
    pub fn upload_piece(
        &mut self,
        engine: &mut impl CopyEngine,
        to: GpuAddress,
        from: &Bytes<&Memory>,
        post_sync: PostSync,
    ) -> Result<bool> {
        let bytes = from.size();
        assert!(bytes <= PIECE as u64 && !from.is_vram());
        // The start of the piece is likelier than the rest to be in the CPU's cache and page tables.
        if engine.ring().counter.slots().has_reached(self.last_section) {
            self.used = 0;
        }
        let room = self.room(engine.ring(), bytes as usize)?;
        // SAFETY: the room is ours, and the bytes are valid during the call that names them.
        unsafe { copy_shared(pointer(room), pointer(from.address()), bytes as usize) };
        let from = room;
        engine.transfer(Transfer::Copy { to, from, bytes }, post_sync)
    }

    /// Fills `bytes` from `from`, after the ring's earlier work.
    pub fn download(
        &mut self,
        engine: &mut impl CopyEngine,
        bytes: &mut [u8],
        from: GpuAddress,
        policy: WaitPolicy,
    ) -> Result<()> {
        let collect = |ring: &Ring, (piece, room, section): (&mut [u8], GpuAddress, u64)| {
            ring.host_wait(section, policy)?;
            // SAFETY: the room is not reused yet. A buffer is free only after the section that
            // follows its own, and no room was asked for since that one.
            unsafe { copy_shared(piece.as_mut_ptr(), pointer(room), piece.len()) };
            Ok(())
        };
        // The host stays one piece behind, so that the GPU has the next to work on.
        let mut arriving = None;
        for (piece, offset) in bytes.chunks_mut(PIECE).zip((0..).step_by(PIECE)) {
            let room = self.room(engine.ring(), piece.len())?;
            let section = engine.submit(Transfer::Copy {
                to: room,
                from: from + offset,
                bytes: piece.len() as u64,
            })?;
            if let Some(earlier) = arriving.replace((piece, room, section)) {
                collect(engine.ring(), earlier)?;
            }
        }
        arriving.map_or(Ok(()), |last| collect(engine.ring(), last))
    }

    /// Pinned room for the next piece.
    fn room(&mut self, ring: &mut Ring, bytes: usize) -> Result<GpuAddress> {
        let piece = match self.pieces.current() {
            Some(piece) if self.used + bytes <= PIECE => piece,
            _ => {
                self.used = PIECE;
                let piece = match self.pieces.take_oldest(ring.section(), ring.backlog())? {
                    Some(piece) => piece,
                    None => {
                        Allocation::new(ring.commands.space(), Place::Host, PIECE as u64, 4096)?
                    }
                };
                ring.commands.uses(&piece);
                self.used = 0;
                self.pieces.push(piece)
            }
        };
        let room = piece.address() + self.used as u64;
        // The GPU may have cached the rest of a line before the host wrote it.
        self.used += bytes.next_multiple_of(HOST_LINE as usize);
        self.last_section = ring.section();
        Ok(room)
    }
}

fn pointer(room: GpuAddress) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(room.0 as usize)
}
