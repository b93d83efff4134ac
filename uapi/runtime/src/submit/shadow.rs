//! A ring in VRAM. The host writes a shadow buffer in its own memory, at the same addresses, and
//! sends each section across the BAR as it is released.

use std::ops::Range;
use std::sync::Arc;

use tilewright_ring::{Doorbell, epoch, next_value};

use crate::device::Vram;
use crate::error::Result;
use crate::vm::{Allocation, Place, Space};

/// What is written in a shadow buffer and not yet in VRAM.
#[derive(Default)]
pub(super) struct Written {
    /// Where that begins in the current command chunk, and payload chunk.
    starts: [u64; 2],
    /// The parts that the cursors have left.
    ranges: Vec<Range<u64>>,
}

impl Written {
    /// Notes that `cursor` (0 for commands, 1 for payloads) has moved `from` one place `to` another.
    pub fn moved(&mut self, cursor: usize, from: u64, to: u64) {
        let written = std::mem::replace(&mut self.starts[cursor], to)..from;
        self.ranges.extend((!written.is_empty()).then_some(written));
    }

    pub fn ranges(&self) -> &[Range<u64>] {
        &self.ranges
    }
}

pub(super) struct ShadowBuffer {
    pub place: Place,
    /// The words that the GPU polls, laid out as in a [`Doorbell`].
    pub semaphores: Allocation,
    pub written: Written,
}

impl ShadowBuffer {
    pub fn new(space: &Arc<Space>, vram: Vram) -> Result<Box<Self>> {
        let place = Place::Shadowed(vram);
        Ok(Box::new(Self {
            place,
            semaphores: Allocation::new(space, place, 2 * size_of::<u64>() as u64, 1)?,
            written: Written::default(),
        }))
    }

    /// Sends all up to the `cursors` of commands and payloads, and then releases `value`.
    pub fn send(&mut self, cursors: [u64; 2], value: u64) -> Result<()> {
        (0..2).for_each(|cursor| self.written.moved(cursor, cursors[cursor], cursors[cursor]));
        for Range { start, end } in self.written.ranges.drain(..) {
            let start_pointer = std::ptr::with_exposed_provenance(start as usize);
            // SAFETY: the range lies in the shadow buffer of one of the ring's chunks, which only the
            // ring's owner writes.
            let bytes =
                unsafe { std::slice::from_raw_parts(start_pointer, (end - start) as usize) };
            (self.semaphores.space()).write_shadowed(self.place, bytes, false)?;
        }
        if epoch(next_value(value)) != epoch(value) {
            self.set_semaphore(next_value(value), 0, false)?;
        }
        self.set_semaphore(value, value as u32, true)
    }

    fn set_semaphore(&self, section: u64, to: u32, is_ordered: bool) -> Result<()> {
        let word = self
            .semaphores
            .pointer()
            .wrapping_add(Doorbell::semaphore_offset(section) as usize)
            .cast::<[u8; 4]>();
        // SAFETY: the word lies in the shadow buffer of `semaphores`, which only the ring's owner uses.
        let word = unsafe { &mut *word };
        *word = to.to_le_bytes();
        (self.semaphores.space()).write_shadowed(self.place, word, is_ordered)
    }
}
