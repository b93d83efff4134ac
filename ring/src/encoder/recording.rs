//! Batches that the engine itself writes to VRAM, and then calls.
//!
//! Intel's runtime changes its recorded lists in the same way (intel/compute-runtime
//! `command_encoder.inl`, `programDataMemory`, and `dispatchPatchPreambleEnding`).

use super::Encoder;
use crate::command::{self, MOST_STORED_DWORDS};
use crate::{Batch, GpuAddress};

impl Encoder {
    /// What [`Self::store_all`] writes for so many `words`.
    pub fn dwords_to_store(words: usize) -> usize {
        words + 4 * words.div_ceil(MOST_STORED_DWORDS)
    }

    /// Writes an even number of `words` at `to`, without waiting for earlier work. A
    /// [barrier](Self::barrier) must come before their first use.
    pub fn store_all(&self, batch: &mut Batch, mut to: GpuAddress, words: &[u32]) {
        for part in words.chunks(MOST_STORED_DWORDS) {
            batch.push(command::store_qwords(to, part.len()));
            batch.push_slice(part);
            batch.push(command::ARBITRATION_POINT);
            to = to + size_of_val(part) as u64;
        }
    }

    /// Keeps the engine from reading ahead into later batches, until [`Self::resume_preparser`].
    /// The two go around whatever writes such a batch, or waits for another engine to.
    pub fn stop_preparser(&self, batch: &mut Batch) {
        batch.push(command::preparser(false));
    }

    /// Ends [`Self::stop_preparser`].
    pub fn resume_preparser(&self, batch: &mut Batch) {
        batch.push(command::preparser(true));
    }

    /// [`Self::jump`] within a second-level batch.
    pub fn jump_in_call(&self, batch: &mut Batch, target: GpuAddress) {
        // One bit means "a level deeper" where batches nest, and elsewhere "at the second level"
        // (intel/media-driver `mhw_mi_hwcmd_xe_xpm.h`, `MI_BATCH_BUFFER_START_CMD`).
        match self.rules.nests_batches {
            true => self.jump(batch, target),
            false => self.call(batch, target),
        }
    }
}
