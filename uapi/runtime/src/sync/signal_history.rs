//! The timing of a resettable or aggregated event.
//!
//! Such an event has no point, so it does not say which signal made it complete. Any number may be
//! pending on any lists, and its timing is that of the last to run.

use std::collections::VecDeque;

use tilewright_fork::sync::Mutex;

use super::stamp::{Stamp, Timing};
use crate::device::Device;

pub(crate) struct SignalHistory {
    /// How many signals complete the event. Its timing spans them all.
    signals_in_round: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each list, which runs them in order, its signals with their numbers.
    pending: Vec<VecDeque<(u64, Stamp)>>,
    submitted: u64,
    /// The last signals that have run, at most a round of them.
    round: VecDeque<(Timing, Device)>,
    /// Whether the next to run starts a new round.
    has_round_ended: bool,
}

impl SignalHistory {
    pub fn new(signals_in_round: u64) -> Self {
        let state = Mutex::default();
        Self {
            signals_in_round,
            state,
        }
    }

    /// Notes a signal that is being submitted.
    pub fn push(&self, stamp: Stamp) {
        let mut state = self.state.lock();
        self.catch_up(&mut state);
        state.submitted += 1;
        let signal = (state.submitted, stamp);
        let is_its_list = |queue: &VecDeque<(u64, Stamp)>| {
            (queue.front()).is_some_and(|(_, first)| first.list() == signal.1.list())
        };
        let queues = &mut state.pending;
        let index = queues.iter().position(is_its_list);
        match index.or_else(|| queues.iter().position(VecDeque::is_empty)) {
            Some(index) => queues[index].push_back(signal),
            None => queues.push([signal].into()),
        }
    }

    /// Forgets the signals that have run.
    pub fn clear(&self) {
        let mut state = self.state.lock();
        self.catch_up(&mut state);
        state.round.clear();
    }

    /// Forgets all signals.
    pub fn reset(&self) {
        let earlier = std::mem::take(&mut *self.state.lock());
        drop(earlier);
    }

    /// Has the next signal that runs start a new round. The program may have given the event's word
    /// a head start, so that fewer signals complete it.
    pub fn end_round(&self) {
        let mut state = self.state.lock();
        self.catch_up(&mut state);
        state.has_round_ended = true;
    }

    /// Of an event that is complete, so this ends the round. None if no signal has run.
    pub fn timing(&self) -> Option<(Timing, Device)> {
        let mut state = self.state.lock();
        self.catch_up(&mut state);
        state.has_round_ended = true;
        let (mut timing, device) = state.round.back()?.clone();
        for (other, _) in state.round.iter().filter(|(_, its)| *its == device) {
            (timing.start, timing.end) = (timing.start.min(other.start), timing.end.max(other.end));
        }
        Some((timing, device))
    }

    /// Adds the signals that have run to the round, in the order that they did.
    fn catch_up(&self, state: &mut State) {
        let mut run = smallvec::SmallVec::<[_; 2]>::new();
        for queue in &mut state.pending {
            while let Some(timing) = queue.front().and_then(|(_, stamp)| stamp.read()) {
                run.extend(queue.pop_front().map(|signal| (timing, signal)));
            }
        }
        // The clocks of two devices cannot be compared, so there the order of the appends decides.
        let has_one_clock = run
            .windows(2)
            .all(|it| it[0].1.1.device() == it[1].1.1.device());
        run.sort_unstable_by_key(|(timing, (number, _))| {
            (has_one_clock.then_some(timing.end), *number)
        });
        for (timing, (_, stamp)) in run {
            if std::mem::take(&mut state.has_round_ended) {
                state.round.clear();
            } else if state.round.len() as u64 >= self.signals_in_round {
                state.round.pop_front();
            }
            state.round.push_back((timing, stamp.device().clone()));
        }
    }
}
