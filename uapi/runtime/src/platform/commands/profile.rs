//! A command's four times, all on its device's clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::time::ClockId;

use crate::{Context, Device, Result, Timing};

/// The two clocks are read together again after this long, before they drift by microseconds.
const READING_LIFE: Duration = Duration::from_millis(100);

/// In nanoseconds, and never falling from one to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// When the program enqueued it.
    pub queued: u64,
    /// When it went to its ring.
    pub submitted: u64,
    /// When the card began it.
    pub started: u64,
    /// When the card ended it.
    pub ended: u64,
}

/// The times that the host takes.
#[derive(Default)]
pub(super) struct HostTimes {
    queued: AtomicU64,
    submitted: AtomicU64,
}

impl HostTimes {
    pub fn set_queued(&self, now: u64) {
        self.queued.store(now, Ordering::Relaxed);
    }

    pub fn set_submitted(&self, now: u64) {
        self.submitted.store(now, Ordering::Relaxed);
    }

    /// The host's times are estimates, so the card's own bound them.
    pub fn with(&self, timing: Timing) -> Profile {
        let started = timing.start.nanoseconds();
        let submitted = self.submitted.load(Ordering::Relaxed).min(started);
        Profile {
            queued: self.queued.load(Ordering::Relaxed).min(submitted),
            submitted,
            started,
            ended: timing.end.nanoseconds().max(started),
        }
    }
}

/// `device`'s clock in nanoseconds, estimated from the host's. Few calls read a register.
pub(super) fn device_time(context: &Context, device: &Device) -> Result<u64> {
    let now = ClockId::CLOCK_MONOTONIC.now().map(Duration::from);
    let now = now.unwrap_or_default().as_nanos() as u64;
    let age = |host_nanoseconds| now.saturating_sub(host_nanoseconds);
    let last = device.clock().last_reading();
    match last.filter(|it| Duration::from_nanos(age(it.host_nanoseconds)) < READING_LIFE) {
        Some(last) => Ok(last.device.nanoseconds() + age(last.host_nanoseconds)),
        None => Ok(context.clocks(device)?.device.nanoseconds()),
    }
}
