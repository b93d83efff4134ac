//! The executions of a recording, as its events and their consumers see them.
//!
//! Each append of a recording is a *step*. An execution has a *base*, and its step `n` writes
//! `base + n` to the recording's counter (`docs/events.md`, E28 to E31).

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tilewright_fork::sync::Mutex;
use tilewright_ring::epoch;

use super::counter::Counter;
use super::point::Point;
use super::stamp::Stamp;
use crate::device::Device;
use crate::error::Result;
use crate::vm::Space;

/// Orders all timelines' starts and executions.
static TICKETS: AtomicU64 = AtomicU64::new(1);

/// An execution updates only this. Each event finds its new point when it is next used, so that a
/// replay costs the same however many events it signals.
pub(crate) struct Timeline {
    pub counter: Arc<Counter>,
    /// The value that it starts at.
    pub start: u64,
    /// An execution that does not fit in the counter's epoch starts in the next. If the first may
    /// not fit, its base is unknown while recording, so its points lie on this counter instead.
    pub first_counter: Option<Arc<Counter>>,
    /// When its recording began.
    pub(super) ticket: u64,
    latest: Mutex<Option<Execution>>,
    /// Set when the recording is gone, so that events can forget it.
    has_ended: AtomicBool,
    /// Whether the recording has a wait, or work for the host.
    may_wait: AtomicBool,
}

#[derive(Clone, Copy)]
pub(super) struct Execution {
    pub ticket: u64,
    pub base: u64,
}

impl Timeline {
    pub const MAX_STEPS: u32 = 1 << 24;

    /// Notes an execution that is being submitted.
    pub fn publish(&self, base: u64) {
        let ticket = TICKETS.fetch_add(1, Ordering::Relaxed);
        *self.latest.lock() = Some(Execution { ticket, base });
    }

    /// Notes that the recording has a wait, or work for the host.
    pub fn note_wait(&self) {
        self.may_wait.store(true, Ordering::Relaxed);
    }

    pub(super) fn may_wait(&self) -> bool {
        self.may_wait.load(Ordering::Relaxed)
    }

    pub fn has_run(&self) -> bool {
        self.latest().is_some()
    }

    /// The counter and the value that stand for `step` until the first execution is submitted.
    fn before_first(&self, step: u32) -> (&Arc<Counter>, u64) {
        match &self.first_counter {
            Some(counter) => (counter, step.into()),
            None => (&self.counter, self.start + u64::from(step)),
        }
    }

    pub(super) fn latest(&self) -> Option<Execution> {
        *self.latest.lock()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Acquire)
    }

    fn point(&self, value: u64) -> Point {
        let counter = self.counter.clone();
        Point::Counter { counter, value }
    }
}

/// A recorder's or a recording's hold on its timeline. Dropping it says that no execution follows.
pub(crate) struct TimelineOwner(Arc<Timeline>);

impl TimelineOwner {
    /// A timeline for `device`, whose counter starts at `start`.
    pub fn new(space: &Arc<Space>, device: &Device, start: u64) -> Result<Self> {
        let counter = Counter::new(space, device)?;
        counter.slots().begin_at(start);
        let may_not_fit = epoch(start + u64::from(Timeline::MAX_STEPS)) != epoch(start);
        Ok(Self(Arc::new(Timeline {
            counter,
            start,
            first_counter: (may_not_fit.then(|| Counter::new(space, device))).transpose()?,
            ticket: TICKETS.fetch_add(1, Ordering::Relaxed),
            latest: Mutex::default(),
            has_ended: AtomicBool::new(false),
            may_wait: AtomicBool::new(false),
        })))
    }

    pub(super) fn step(&self, number: u32) -> Arc<Step> {
        Arc::new(Step {
            timeline: self.0.clone(),
            number,
            first_stamp: OnceLock::new(),
            latest_stamp: Mutex::default(),
        })
    }
}

impl Deref for TimelineOwner {
    type Target = Timeline;

    fn deref(&self) -> &Timeline {
        &self.0
    }
}

impl Drop for TimelineOwner {
    fn drop(&mut self) {
        let health = &self.counter.memory.space().health;
        if health.is_forked() {
            return;
        }
        self.has_ended.store(true, Ordering::Release);
        // Waits for a first execution that never comes would hang, so the host ends them.
        if !self.has_run() {
            let (counter, value) = self.before_first(Timeline::MAX_STEPS);
            for counter in counter.with_exported_copy() {
                counter.slots().word(value).store(value, Ordering::SeqCst);
            }
            health.wake_waiters();
        }
    }
}

/// A step of a recording that signals a counter-based event.
pub(super) struct Step {
    pub timeline: Arc<Timeline>,
    pub number: u32,
    /// For a timed event, the stamps of the first execution and of the latest.
    pub first_stamp: OnceLock<Stamp>,
    pub latest_stamp: Mutex<Option<Stamp>>,
}

impl Step {
    /// Its point in `execution`, or with none in the first.
    pub fn point_in(&self, execution: Option<Execution>) -> Point {
        let Some(Execution { base, .. }) = execution else {
            let (counter, value) = self.timeline.before_first(self.number);
            let counter = counter.clone();
            return Point::Counter { counter, value };
        };
        self.timeline.point(base + u64::from(self.number))
    }

    /// Its point in the latest execution, or in the first if there has been none.
    pub fn point(&self) -> Point {
        self.point_in(self.timeline.latest())
    }

    pub fn set_stamp(&self, stamp: &Stamp) {
        self.first_stamp.get_or_init(|| stamp.clone());
        *self.latest_stamp.lock() = Some(stamp.clone());
    }
}
