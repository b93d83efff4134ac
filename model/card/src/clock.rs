//! Model time.
//!
//! A driver's deadlines follow this clock, so it must not run ahead of work that the device thread
//! has been too starved to do. It therefore runs freely only while the card has nothing to do.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Set in `state` while the clock runs freely.
const FREE: u64 = 1 << 63;

/// Anyone may read it; only the holder of the device's lock changes it.
pub(crate) struct Clock {
    origin: Instant,
    /// The time in nanoseconds, or with [`FREE`] its lead over real time, modulo 2^63.
    state: AtomicU64,
    /// The latest time that was read, which hides a reader's race with [`Clock::set_free`].
    latest: AtomicU64,
}

impl Clock {
    pub fn new() -> Self {
        Self {
            origin: Instant::now(),
            state: AtomicU64::new(FREE),
            latest: AtomicU64::new(0),
        }
    }

    fn real(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    pub fn now(&self) -> u64 {
        let state = self.state.load(Relaxed);
        if state & FREE == 0 {
            return state.max(self.latest.load(Relaxed));
        }
        let now = state.wrapping_add(self.real()) & !FREE;
        self.latest.fetch_max(now, Relaxed).max(now)
    }

    pub fn advance(&self, nanoseconds: u64) {
        let state = self.state.load(Relaxed);
        let time = state.wrapping_add(nanoseconds) & !FREE;
        self.state.store(time | state & FREE, Relaxed);
    }

    /// Lets the clock keep pace with real time, or stops it but for [`Clock::advance`].
    pub fn set_free(&self, free: bool) {
        if free != (self.state.load(Relaxed) & FREE != 0) {
            let now = self.now();
            let lead = now.wrapping_sub(self.real()) | FREE;
            self.state.store(if free { lead } else { now }, Relaxed);
        }
    }
}
