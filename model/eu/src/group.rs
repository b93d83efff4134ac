//! A work-group: its threads, shared local memory and barriers.

use crate::{Dispatch, Generation};

/// The threads that run together on one Xe-core.
pub struct WorkGroup {
    generation: Generation,
    pub(crate) dispatch: Dispatch,
    threads: Vec<(u32, u32, Vec<u8>)>,
}

impl WorkGroup {
    /// A group with no threads yet.
    pub fn new(generation: Generation, dispatch: &Dispatch) -> Self {
        Self {
            generation,
            dispatch: *dispatch,
            threads: Vec::new(),
        }
    }

    /// Empties the group so that it can hold another, which is much cheaper than a new one.
    pub fn reset(&mut self, dispatch: &Dispatch) {
        self.dispatch = *dispatch;
        self.threads.clear();
    }

    /// Adds a thread and returns its dirty general registers, for the caller to fill r0 and the
    /// payload.
    ///
    /// `dispatch_mask` has a bit for each live SIMD channel. `slot` is the hardware thread that it
    /// occupies: Xe-core × [`Generation::threads_per_core`] + EU × 8 + thread in the EU. It sets
    /// `sr0` and `msg0` and selects the thread's scratch space, so no two live threads of a tile
    /// may share one.
    pub fn add_thread(&mut self, dispatch_mask: u32, slot: u32) -> &mut [u8] {
        let bytes = self.generation.grf_bytes() * self.dispatch.grf_count as usize;
        let index = self.threads.len();
        self.threads.push((dispatch_mask, slot, vec![0xCD; bytes]));
        &mut self.threads[index].2
    }
}
