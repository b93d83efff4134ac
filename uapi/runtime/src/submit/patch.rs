//! Replacing a part of a recording's commands.
//!
//! The part starts with room for a jump. A *patch* is a small recording of its own, which ends by
//! jumping to the part's end. The ring that executes the recording stores both the patch and the
//! jump to it, so the change comes between two executions however far ahead the host is.

use std::sync::Arc;

use tilewright_ring::{Batch, Encoder, GpuAddress, command};

use super::command_buffer::{CommandBuffer, Storage};
use super::ordering::Running;
use super::recorded::{Call, Recorded};
use crate::device::Vram;
use crate::error::Result;
use crate::vm::{Allocation, Space};

/// The most words of a patch that a ring stores with one command.
const STORED_AT_ONCE: usize = 512;

/// A part of one tile's commands that a patch can replace.
#[derive(Clone, Copy)]
pub(crate) struct PatchSite {
    start: GpuAddress,
    end: GpuAddress,
    /// What the engine may be running at its start, and what the commands after it allow for.
    running: [Running; 2],
}

impl CommandBuffer {
    /// Starts a part of a recording that can be replaced. It must not be [split](Self::split).
    pub fn open_site(&mut self) -> Result<PatchSite> {
        let batch = self.reserve(Encoder::JUMP_DWORDS)?;
        let start = batch.address();
        (0..Encoder::JUMP_DWORDS).for_each(|_| batch.push(command::NOOP));
        Ok(PatchSite {
            start,
            end: batch.address(),
            running: [self.engine.running; 2],
        })
    }

    /// Ends that part.
    pub fn close_site(&mut self, site: &mut PatchSite) {
        site.end = self.cursor().address();
        site.running[1] = self.engine.running;
    }

    /// One for a patch of `site`. The other arguments are those of the site's recording.
    pub fn for_patch(
        space: &Arc<Space>,
        vram: Vram,
        encoder: Encoder,
        is_serial: bool,
        site: &PatchSite,
    ) -> Result<Self> {
        let mut commands = Self::recorded_in(Recorded::small(vram), space, encoder, is_serial)?;
        commands.engine.running = site.running[0];
        Ok(commands)
    }

    /// Ends a patch of `site`.
    pub fn into_patch(mut self, site: &PatchSite) -> Result<Recorded> {
        if self.engine.running != site.running[1] {
            self.barrier()?;
        }
        self.emit(|encoder, batch| encoder.jump_in_call(batch, site.end))?;
        Ok(self.into_recorded())
    }

    /// Has a ring make `site` run `patch`, or with none its own commands again. The engine must not
    /// read ahead meanwhile, and a barrier must follow.
    pub fn store_patch(&mut self, site: &PatchSite, patch: Option<&Recorded>) -> Result<()> {
        let mut jump = [command::NOOP[0]; Encoder::JUMP_DWORDS];
        if let Some(patch) = patch {
            // The ring needs the patch's memory even if it does not go on to run it.
            patch.mark_executed_by(self.mark());
            for (start, words) in patch.shadow() {
                let offsets = (0..).step_by(4 * STORED_AT_ONCE);
                for (offset, words) in offsets.zip(words.chunks(STORED_AT_ONCE)) {
                    let encoder = self.encoder();
                    let batch = self.reserve(Encoder::dwords_to_store(words.len()))?;
                    encoder.store_all(batch, start + offset, words);
                }
            }
            let [Call::Batch(start)] = patch.calls[..] else {
                unreachable!("a patch is one batch");
            };
            (self.encoder()).jump_in_call(&mut Batch::new(&mut jump, site.start), start);
        }
        (0..).step_by(4).zip(jump).try_for_each(|(offset, word)| {
            let store = command::store_dword((site.start + offset).into(), word);
            self.emit(|_, batch| batch.push(store))
        })
    }

    /// Whether a recording keeps `memory` so far.
    pub fn keeps(&self, memory: &Allocation) -> bool {
        matches!(&self.storage, Storage::Recorded(it) if it.kept.contains_key(&memory.address().0))
    }

    /// Leaves it to the caller to keep and to mark `memory`, which only a site's commands use.
    pub fn give_up(&mut self, memory: &Allocation) {
        if let Storage::Recorded(recorded) = &mut self.storage {
            recorded.kept.remove(&memory.address().0);
        }
    }
}
