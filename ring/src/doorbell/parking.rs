//! The handshake between a ring's user, who releases work, and the card's owner, who parks it.
//!
//! Each side stores its own word, fences, and loads the other's. So either the owner sees the new
//! value and leaves the ring running, or the user sees the mark and asks for a wake-up.
//!
//! `tests/parking.rs` compiles this file against loom's atomics, and tries every interleaving.

use super::{AtomicU32, AtomicU64, Ordering, fence};

/// Returns whether the ring is parked, or about to be.
#[inline]
pub(crate) fn release(released: &AtomicU64, parked: &AtomicU32, value: u64) -> bool {
    released.store(value, Ordering::Release);
    fence(Ordering::SeqCst);
    parked.load(Ordering::Relaxed) != 0
}

/// The newest value among the epochs' words.
pub(crate) fn newest([even, odd]: &[AtomicU64; 2]) -> u64 {
    even.load(Ordering::Acquire)
        .max(odd.load(Ordering::Acquire))
}

/// Returns whether the ring may be stopped.
pub(crate) fn try_park(released: &[AtomicU64; 2], parked: &AtomicU32, idle_at: u64) -> bool {
    parked.store(1, Ordering::Relaxed);
    fence(Ordering::SeqCst);
    let still_idle = newest(released) == idle_at;
    if !still_idle {
        unpark(parked);
    }
    still_idle
}

pub(crate) fn unpark(parked: &AtomicU32) {
    parked.store(0, Ordering::Release);
}
