//! Which of its [pool's](super::ring_pool) rings a list appends to.

use std::sync::Arc;

use smallvec::SmallVec;
use tilewright_fork::sync::MutexGuard;

use super::appender::Appender;
use super::checks::Identity;
use super::ring_pool::{Refusal, RingPool, SharedRing};
use crate::api::Event;
use crate::api::event::EventKind;
use crate::error::{Result, likely};
use crate::sync::{Counter, Point};
use crate::vm::ListBit;

pub(super) struct Route {
    ring: Arc<SharedRing>,
    /// The section of that ring with which all the list's work is done.
    last: u64,
    /// The ring that it has left because of a wait, and goes back to when it is idle.
    home: Option<Arc<SharedRing>>,
    bit: ListBit,
    pool: Arc<RingPool>,
}

impl Route {
    pub fn new(identity: &Identity) -> Result<Self> {
        identity.context.status()?;
        let pools = identity.context.ring_pools();
        let pool = pools.pool_for(identity);
        Ok(Self {
            ring: pool.first(identity)?,
            last: identity.options.counter_start,
            home: None,
            bit: pools.take_bit(),
            pool,
        })
    }

    /// The point at which all the list's work is done.
    #[inline]
    pub fn end(&self) -> (&Arc<Counter>, u64) {
        (&self.ring.counter, self.last)
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.ring.counter.slots().has_reached(self.last)
    }

    /// Whether a wait for `event` is no reason to look for another ring.
    #[inline(always)]
    fn can_await_here(&self, event: &Event) -> bool {
        event.state().is_known_on(&self.ring.counter)
            || !matches!(event.kind(), EventKind::CounterBased)
            || !self.pool.has_several()
    }

    #[inline(always)]
    fn would_go_home(&self) -> bool {
        self.home.is_some() && self.is_idle()
    }

    /// Locks a ring where nothing else can hold up work that waits for `after`. Call
    /// [`Self::note_end`] once the work is in it.
    #[inline(always)]
    pub fn enter(
        &mut self,
        identity: &Identity,
        after: &[&Event],
    ) -> Result<MutexGuard<'_, Appender>> {
        if !(after.iter().all(|event| self.can_await_here(event)) && self.enter_own_ring()) {
            self.choose_ring(identity, after)?;
        }
        // SAFETY: the ring has been entered.
        Ok(unsafe { self.entered() })
    }

    /// [`Self::enter`] for work that waits for nothing in another ring, if the list need not move.
    #[inline(always)]
    pub fn enter_here(&self) -> Option<MutexGuard<'_, Appender>> {
        // SAFETY: the ring has been entered.
        self.enter_own_ring().then(
            #[inline(always)]
            || unsafe { self.entered() },
        )
    }

    #[inline(always)]
    fn enter_own_ring(&self) -> bool {
        likely(!self.would_go_home()) && likely(self.ring.enter(self.last).is_ok())
    }

    /// # Safety
    ///
    /// The ring must have been entered, which leaves it locked with no guard.
    #[inline(always)]
    unsafe fn entered(&self) -> MutexGuard<'_, Appender> {
        // SAFETY: the caller's promise.
        let mut appender = unsafe { self.ring.appender.make_guard_unchecked() };
        appender.serve(self.bit);
        appender
    }

    /// Notes the section with which the list's work now ends.
    #[inline(always)]
    pub fn note_end(&mut self, section: u64) {
        self.last = section;
    }

    /// Enters the best ring, and makes it the list's own.
    #[inline(never)]
    fn choose_ring(&mut self, identity: &Identity, after: &[&Event]) -> Result<()> {
        let pending = |event: &&Event| match &event.state().read().point {
            Some(Point::Counter { counter, value }) if !counter.slots().has_reached(*value) => {
                Some((Arc::as_ptr(counter), *value))
            }
            _ => None,
        };
        // The work waits for these points or for later ones, if other threads signal the events.
        let awaited: SmallVec<[_; 8]> = after.iter().filter_map(pending).collect();
        let awaited_in = |ring: &SharedRing| {
            let points = awaited
                .iter()
                .filter(|it| it.0 == Arc::as_ptr(&ring.counter));
            points.map(|&(_, value)| value).max()
        };
        let enter = |ring: &SharedRing| {
            let own = std::ptr::eq(ring, &*self.ring).then_some(self.last);
            ring.enter(awaited_in(ring).max(own).unwrap_or(0))
        };

        // Work follows what it waits for, so that a chain comes to lie in one ring. But a busy list
        // that moves must wait for its old ring. That drives out the new ring's lists, while the
        // old ring stays blocked, so the pool would grow with each move.
        let mut chosen = None;
        let may_follow = || self.is_idle() || self.pool.may_strand_a_ring();
        if !awaited.is_empty() && awaited_in(&self.ring).is_none() && may_follow() {
            chosen = (self.pool).find(|ring| awaited_in(ring).is_some() && enter(ring).is_ok());
        }
        let goes_home = self.is_idle() && awaited_in(&self.ring).is_none();
        let mut meets_thread = false;
        for ring in self.home.iter().filter(|_| goes_home).chain([&self.ring]) {
            if chosen.is_none() {
                let outcome = enter(ring);
                meets_thread |= outcome == Err(Refusal::Busy);
                chosen = outcome.is_ok().then(|| ring.clone());
            }
        }
        let other = |ring: &SharedRing| !std::ptr::eq(ring, &*self.ring) && enter(ring).is_ok();
        let ring = match chosen.or_else(|| self.pool.find(other)) {
            Some(ring) => ring,
            None => self.pool.grow(identity)?,
        };
        if !Arc::ptr_eq(&ring, &self.ring) {
            self.move_to(ring)?;
        }
        // A list that has met another thread stays away from it.
        (self.home).take_if(|home| meets_thread || Arc::ptr_eq(home, &self.ring));
        Ok(())
    }

    /// `ring` has been entered, and is left so unless this fails.
    fn move_to(&mut self, ring: Arc<SharedRing>) -> Result<()> {
        // SAFETY: entering has left it locked with no guard.
        let mut appender = unsafe { ring.appender.make_guard_unchecked() };
        appender.serve(self.bit);
        self.last = match self.is_idle() {
            true => 0,
            false => appender.follow(&self.ring.counter, self.last)?,
        };
        MutexGuard::leak(appender);
        let left = std::mem::replace(&mut self.ring, ring);
        self.home.get_or_insert(left);
        Ok(())
    }

    /// Ends the list's part in its pool.
    pub fn leave(self, identity: &Identity) {
        if identity.space.health.is_forked() {
            return;
        }
        identity.context.ring_pools().give_back(self.bit);
        drop((self.ring, self.home));
        if self.pool.has_several() {
            self.pool.trim();
        }
    }
}
