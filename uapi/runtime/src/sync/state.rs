//! What changes in a counter-based event: its point, and the stamp of its latest signal.
//!
//! All of it lies behind a lock. The usual point, a list's counter, is also published outside the
//! lock, so that a query never waits for a signal, nor a signal for a query.

use std::ops::Deref;
use std::sync::Arc;

use tilewright_fork::sync::Mutex;
use tilewright_ring::{CounterSlots, GpuAddress};

use super::counter::Counter;
use super::point::Point;
use super::published::PublishedPoint;
use super::recorded_signal::RecordedSignal;
use super::stamp::Stamp;
use crate::error::Result;

#[derive(Default)]
pub(crate) struct EventState {
    locked: Mutex<Locked>,
    /// Written only under the lock. Its target may be newer than that of the point there.
    published: PublishedPoint,
}

#[derive(Default)]
pub(crate) struct Locked {
    pub point: Option<Point>,
    pub stamp: Option<Stamp>,
    /// The recorded step that the point belongs to, if any.
    pub producer: Option<RecordedSignal>,
    /// The steps whose executions move the point, each with the ticket of the last that has.
    followed: Vec<(RecordedSignal, u64)>,
    /// The point that was published last, for as long as a query may still read its word.
    withdrawn: Option<Point>,
}

/// What a recorded wait is bound to (`docs/events.md`, E29).
pub(crate) enum Dependency {
    Fixed(Point),
    /// A step of another recording, in its latest execution.
    Recorded(RecordedSignal),
}

impl Dependency {
    /// Fails if a queue of `card` cannot wait for it, since its exporter has ended.
    pub fn declare_wait(&self, card: usize) -> Result<()> {
        match self {
            Self::Fixed(Point::Imported(point)) => point.declare_wait(card).map(drop),
            _ => Ok(()),
        }
    }

    /// Its point, for an execution that is submitted now.
    pub fn point(&self) -> Point {
        match self {
            Self::Fixed(point) => point.clone(),
            Self::Recorded(signal) => signal.point(),
        }
    }
}

impl EventState {
    #[inline]
    pub fn new(point: Option<Point>) -> Self {
        let mut state = Self::default();
        state.locked.get_mut().point = point;
        state
    }

    /// Whether the point has been reached. None if only [`Self::read`] can tell.
    #[inline(always)]
    pub fn is_reached(&self) -> Option<bool> {
        self.published.is_reached()
    }

    /// Whether the point lies on `counter`, as far as can be told without the lock.
    #[inline(always)]
    pub fn is_known_on(&self, counter: &Counter) -> bool {
        self.published.address().wrapping_sub(counter.address(0).0)
            < size_of::<CounterSlots>() as u64
    }

    /// Takes the lock, and brings all that it guards up to date.
    #[inline]
    pub fn read(&self) -> impl Deref<Target = Locked> {
        let mut locked = self.locked.lock();
        if self.is_published() {
            self.refresh(&mut locked);
        } else {
            locked.catch_up();
            self.publish(&mut locked);
        }
        locked
    }

    /// What a wait that is recorded now waits for.
    pub fn dependency(&self) -> Option<Dependency> {
        let locked = self.read();
        match &locked.producer {
            Some(signal) => Some(Dependency::Recorded(signal.clone())),
            None => locked.point.clone().map(Dependency::Fixed),
        }
    }

    /// Moves the point to `value` of a ring's `counter`. `word` is `counter.address(value)`.
    #[inline(always)]
    pub fn signal(&self, counter: &Arc<Counter>, word: GpuAddress, value: u64) {
        self.point_at(&mut self.locked.lock(), word, counter, value);
    }

    /// [`Self::signal`], which in the same step replaces the stamp.
    #[inline(always)]
    pub fn signal_timed(
        &self,
        counter: &Arc<Counter>,
        (word, value): (GpuAddress, u64),
        stamp: Option<Stamp>,
    ) {
        let mut locked = self.locked.lock();
        self.point_at(&mut locked, word, counter, value);
        locked.stamp = stamp;
    }

    /// Moves the point to a recorded step in its latest execution, or in the first if there has
    /// been none. An execution gives a timed event its `stamp`.
    pub fn signal_recorded(&self, signal: &RecordedSignal, stamp: Option<Stamp>) {
        if let Some(stamp) = &stamp {
            signal.own.set_stamp(stamp);
        }
        let point = signal.own.point();
        let mut locked = self.locked.lock();
        self.move_to(&mut locked, point, Some(signal.clone()));
        locked.stamp = stamp;
    }

    /// From now on, each execution of the signal's recording moves the point to it.
    pub fn follow(&self, signal: RecordedSignal) {
        let mut locked = self.locked.lock();
        self.withdraw(&mut locked);
        locked.catch_up();
        locked.followed.push((signal, 0));
    }

    #[inline(always)]
    fn point_at(&self, locked: &mut Locked, word: GpuAddress, counter: &Arc<Counter>, value: u64) {
        match self.published.address() == word.0 {
            true => self.published.advance(value),
            false => self.move_to_counter(locked, counter, value),
        }
    }

    #[cold]
    fn move_to_counter(&self, locked: &mut Locked, counter: &Arc<Counter>, value: u64) {
        let counter = counter.clone();
        self.move_to(locked, Point::Counter { counter, value }, None);
    }

    #[inline(always)]
    fn move_to(&self, locked: &mut Locked, point: Point, producer: Option<RecordedSignal>) {
        // Earlier executions must not override this signal later.
        locked.catch_up();
        let old = locked.point.replace(point);
        if self.is_published() {
            self.published.withdraw();
            locked.withdrawn = old;
        }
        locked.producer = producer;
        self.publish(locked);
    }

    #[inline]
    fn is_published(&self) -> bool {
        self.published.address() != 0
    }

    /// Copies the published target into the locked point.
    #[inline]
    fn refresh(&self, locked: &mut Locked) {
        if let Some(Point::Counter { value, .. }) = &mut locked.point {
            *value = self.published.target();
        }
    }

    fn withdraw(&self, locked: &mut Locked) {
        if self.is_published() {
            self.refresh(locked);
            self.published.withdraw();
            locked.withdrawn = locked.point.clone();
        }
    }

    /// Publishes the point, if it is a counter's and only a signal can move it. A query under way
    /// puts that off until the lock is next taken. No point is published when this is called.
    fn publish(&self, locked: &mut Locked) {
        if self.published.has_readers() {
            return;
        }
        locked.withdrawn = None;
        if let (Some(Point::Counter { counter, value }), []) = (&locked.point, &*locked.followed) {
            // SAFETY: there are no readers. The word's counter is held by `point` while it is
            // published, and then by `withdrawn` until the check above passes again.
            unsafe { self.published.publish(counter.slots().word(*value), *value) };
        }
    }
}

impl Locked {
    /// Takes the point of the newest execution that has signalled the event since it last looked.
    /// No point is published while there are recordings to follow.
    #[inline]
    fn catch_up(&mut self) {
        let mut newest = 0;
        self.followed.retain_mut(|(signal, seen)| {
            let has_ended = signal.own.timeline.has_ended();
            if let Some(latest) = signal.own.timeline.latest() {
                if latest.ticket > newest.max(*seen) {
                    newest = latest.ticket;
                    self.point = Some(signal.own.point_in(Some(latest)));
                    self.producer = Some(signal.clone());
                }
                *seen = latest.ticket;
            }
            !has_ended
        });
    }
}
