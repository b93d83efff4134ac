//! A ring in VRAM. The host writes a shadow buffer in its own memory, at the same addresses, and
//! sends each section across the BAR as it is released.
//!
//! It sends whole lines. The first of a section may hold the end of the last, which is written again
//! as it is. The last holds old bytes past the section's end, which the engine drops at its jump.

use std::ops::Range;
use std::sync::{Arc, Weak};

use tilewright_protocol::{self as protocol, LINE_BYTES, VramWindow};
use tilewright_ring::{Doorbell, command, epoch, next_value};

use super::command_buffer::CommandBuffer;
use crate::device::Vram;
use crate::error::{Error, Result};
use crate::vm::{Allocation, Place, Space};

const LINE: u64 = LINE_BYTES as u64;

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
    /// The mappings that it has written, so that it need not look for them under the pools' lock.
    windows: Vec<(Range<u64>, Weak<dyn VramWindow>)>,
}

impl ShadowBuffer {
    pub fn new(space: &Arc<Space>, vram: Vram) -> Result<Box<Self>> {
        let place = Place::Shadowed(vram);
        Ok(Box::new(Self {
            place,
            semaphores: Allocation::new(space, place, 2 * size_of::<u64>() as u64, 1)?,
            written: Written::default(),
            windows: Vec::new(),
        }))
    }

    /// Sends all up to the `cursors` of commands and payloads, and then releases `value`.
    pub fn send(&mut self, cursors: [u64; 2], value: u64) -> Result<()> {
        (0..2).for_each(|cursor| self.written.moved(cursor, cursors[cursor], cursors[cursor]));
        while let Some(Range { start, end }) = self.written.ranges.pop() {
            let start = start / LINE * LINE;
            let first = std::ptr::with_exposed_provenance(start as usize);
            // SAFETY: the lines lie in the shadow buffer of one of the ring's chunks, which are whole
            // lines and which only the ring's owner writes.
            let lines =
                unsafe { std::slice::from_raw_parts(first, (end - start).div_ceil(LINE) as usize) };
            self.store(start, |window, offset| window.write(offset, lines))?;
        }
        if epoch(next_value(value)) != epoch(value) {
            self.set_semaphore(next_value(value), 0)?;
        }
        self.set_semaphore(value, value as u32)
    }

    fn set_semaphore(&mut self, section: u64, to: u32) -> Result<()> {
        let word = self.semaphores.address() + Doorbell::semaphore_offset(section);
        self.store(word.0, |window, offset| window.release(offset, to))
    }

    /// Gives `store` the window to `address`, and the offset in it.
    fn store(
        &mut self,
        address: u64,
        store: impl FnOnce(&dyn VramWindow, u64) -> protocol::Result<()>,
    ) -> Result<()> {
        let space = self.semaphores.space();
        let mut known = self.windows.iter().filter(|(it, _)| it.contains(&address));
        let known = known.find_map(|(range, window)| Some((range.start, window.upgrade()?)));
        let (start, window) = known.unwrap_or_else(|| {
            let (range, window) = space.window_at(self.place, address);
            self.windows.retain(|(_, it)| it.strong_count() > 0);
            self.windows.push((range.clone(), Arc::downgrade(&window)));
            (range.start, window)
        });
        // A window that has closed means a loss, which is the better error.
        store(&*window, address - start)
            .or_else(|error| (space.health.check()).and(Err(Error::from_control(error))))
    }
}

impl CommandBuffer {
    /// Follows commands that the engine itself changes. In a ring in VRAM it fills their last line,
    /// since sending the next section would otherwise undo the change.
    pub fn end_patched_commands(&mut self) -> Result<()> {
        if self.shadow.is_some() {
            let batch = self.reserve(LINE_BYTES / 4)?;
            while !batch.address().0.is_multiple_of(LINE) {
                batch.push(command::NOOP);
            }
        }
        Ok(())
    }
}
