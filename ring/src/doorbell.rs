//! The words through which the host, the GPU and the card's owner drive one ring.
//!
//! Each section of a ring has a value. The GPU waits until the host has *released* that value,
//! runs the section, and writes the value to the ring's counter. So a ring is idle exactly when
//! its counter has caught up with its doorbell.
//!
//! Values have 64 bits, but `MI_SEMAPHORE_WAIT` compares 32 (intel/compute-runtime
//! `hw_cmds_base.h`, `isQwordInOrderCounter`). Each *epoch* of 2^32 values therefore has words of
//! its own, and the old epoch's words stay where they stopped.

mod parking;

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

/// The value after `value`. An epoch starts at one, since a wait for zero would not wait.
#[inline]
pub const fn next_value(value: u64) -> u64 {
    value + 1 + (value as u32 == u32::MAX) as u64
}

/// The epoch that `value` lies in.
#[inline]
pub const fn epoch(value: u64) -> u64 {
    value >> 32
}

#[repr(C, align(16))]
struct Slot(AtomicU64);

/// The storage of a rising 64-bit value that the GPU writes. Zeroed memory is a counter at zero.
#[repr(C, align(64))]
pub struct CounterSlots([Slot; Self::EPOCHS]);

impl CounterSlots {
    /// How many epochs pass before a slot is used again. A GPU wait that is still pending by then
    /// ends late; the host's 64-bit comparison is always right.
    pub const EPOCHS: usize = 128;

    /// The offset in bytes of the word that takes `value`.
    #[inline]
    pub const fn offset_of(value: u64) -> u64 {
        epoch(value) % Self::EPOCHS as u64 * size_of::<Slot>() as u64
    }

    /// The word that takes `value`.
    #[inline]
    pub fn word(&self, value: u64) -> &AtomicU64 {
        &self.0[epoch(value) as usize % Self::EPOCHS].0
    }

    /// Whether the counter has reached `value`.
    #[inline]
    pub fn has_reached(&self, value: u64) -> bool {
        self.word(value).load(Ordering::Acquire) >= value
    }

    /// Sets a new counter to `value`.
    pub fn begin_at(&self, value: u64) {
        self.open_epoch(next_value(value));
        self.word(value).store(value, Ordering::Release);
    }

    /// Readies the word of `value`'s epoch, before any command names it.
    pub fn open_epoch(&self, value: u64) {
        self.word(value)
            .store(epoch(value) << 32, Ordering::Release);
    }
}

#[repr(C, align(64))]
struct CacheLine<T>(T);

/// One ring's doorbell and counter, in host memory. Zeroed memory is a new, running ring.
///
/// The ring's user can write all of it, so the card's owner takes what it reads here as a hint,
/// and keeps its own record of which rings are parked.
#[repr(C)]
pub struct Doorbell {
    /// The newest released value of the even and of the odd epoch. The GPU polls the low half.
    released: CacheLine<[AtomicU64; 2]>,
    parked: CacheLine<AtomicU32>,
    counter: CounterSlots,
}

impl Doorbell {
    /// The offset in bytes of the word that the GPU polls before it runs section `value`.
    #[inline]
    pub const fn semaphore_offset(value: u64) -> u64 {
        (offset_of!(Self, released) + (epoch(value) as usize % 2) * size_of::<u64>()) as u64
    }

    /// The ring's counter.
    #[inline]
    pub fn counter(&self) -> &CounterSlots {
        &self.counter
    }

    /// Makes a new ring idle at `value`.
    pub fn begin_at(&self, value: u64) {
        self.counter.begin_at(value);
        self.released.0[epoch(value) as usize % 2].store(value, Ordering::Release);
    }

    /// Readies the words of `value`'s epoch, before any command names them.
    pub fn open_epoch(&self, value: u64) {
        self.released.0[epoch(value) as usize % 2].store(0, Ordering::Release);
        self.counter.open_epoch(value);
    }

    /// Lets the GPU run every section up to `value`. Returns whether the ring must be woken.
    #[inline]
    #[must_use = "a parked ring runs nothing until it is woken"]
    pub fn release(&self, value: u64) -> bool {
        parking::release(
            &self.released.0[epoch(value) as usize % 2],
            &self.parked.0,
            value,
        )
    }

    /// The newest released value.
    pub fn released(&self) -> u64 {
        parking::newest(&self.released.0)
    }

    /// The newest value that the GPU has written. It changes whenever the ring makes progress.
    pub fn completed(&self) -> u64 {
        let released = self.released();
        let current = self.counter.word(released).load(Ordering::Acquire);
        if current as u32 != 0 || epoch(released) == 0 {
            return current;
        }
        self.counter
            .word(released - (1 << 32))
            .load(Ordering::Acquire)
    }

    /// The newest released value, if the GPU has finished it.
    pub fn idle_at(&self) -> Option<u64> {
        let released = self.released();
        self.counter.has_reached(released).then_some(released)
    }

    /// Marks the ring parked, unless work was released after [`Self::idle_at`] gave `idle_at`.
    ///
    /// On success the owner stops the ring. It holds one lock from this call until it has noted
    /// that, and takes that lock to serve a wake-up.
    pub fn try_park(&self, idle_at: u64) -> bool {
        parking::try_park(&self.released.0, &self.parked.0, idle_at)
    }

    /// Clears the mark, once the owner has decided to start the ring again.
    pub fn unpark(&self) {
        parking::unpark(&self.parked.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doorbell() -> Doorbell {
        // SAFETY: the type holds only integers, for which zero is valid.
        unsafe { std::mem::zeroed() }
    }

    fn finish(doorbell: &Doorbell, value: u64) {
        let word = doorbell.counter().word(value);
        word.store(value, Ordering::Release);
    }

    #[test]
    fn work_released_after_the_idle_check_stops_parking() {
        let doorbell = doorbell();
        let idle_at = doorbell.idle_at().unwrap();
        assert!(!doorbell.release(1));
        assert!(!doorbell.try_park(idle_at));
        assert_eq!(doorbell.idle_at(), None);

        finish(&doorbell, 1);
        assert!(doorbell.try_park(doorbell.idle_at().unwrap()));
        assert!(doorbell.release(2));
    }

    #[test]
    fn a_new_epoch_leaves_old_values_reached_and_new_ones_not() {
        let doorbell = doorbell();
        let last = u64::from(u32::MAX);
        let first = next_value(last);
        assert_eq!(first, (1 << 32) + 1);

        doorbell.open_epoch(first);
        assert!(!doorbell.release(last));
        assert_eq!(doorbell.idle_at(), None);
        assert!(!doorbell.release(first));
        finish(&doorbell, last);
        assert_eq!(doorbell.completed(), last);
        assert!(!doorbell.counter().has_reached(first));

        finish(&doorbell, first);
        assert!(doorbell.counter().has_reached(last));
        assert_eq!(doorbell.idle_at(), Some(first));
    }
}
