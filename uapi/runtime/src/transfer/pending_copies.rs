//! Whether a small copy to pageable memory may be left to write-back.
//!
//! Write-back orders copies by their timestamps, so those that are pending together must share a
//! clock. And it comes only with a call or the monitor, too late for a program that polls an event's
//! word itself.

use std::sync::atomic::{AtomicU64, Ordering};

/// The count of a context's pending copies, their clock, and whether the context is watched. All
/// lie in one word, so that no copy slips in as another of them changes.
#[derive(Default)]
pub(super) struct PendingCopies(AtomicU64);

const COUNT: u64 = u32::MAX as u64;
const CLOCK_SHIFT: u32 = 32;
const WATCHED: u64 = 1 << 63;

impl PendingCopies {
    /// Counts one more, on the clock with this index. Returns false if it must not be deferred.
    #[inline]
    pub fn try_add(&self, clock: usize) -> bool {
        let none = (clock as u64) << CLOCK_SHIFT;
        let add = |state: u64| match state & COUNT {
            0 if state & WATCHED == 0 => Some(none + 1),
            _ => (state & !COUNT == none).then_some(state + 1),
        };
        (self.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, add)).is_ok()
    }

    /// Call this once so many are written, or taken back.
    #[inline]
    pub fn remove(&self, count: u64) {
        if count > 0 {
            self.0.fetch_sub(count, Ordering::SeqCst);
        }
    }

    /// Lets no more be added. Returns whether any are pending.
    pub fn start_watching(&self) -> bool {
        self.0.fetch_or(WATCHED, Ordering::SeqCst) & COUNT != 0
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.load(Ordering::Acquire) & COUNT == 0
    }
}
