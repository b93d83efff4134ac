//! The turns of an engine whose queues all belong to one client: those that wait keep out of the
//! way of those that work.
//!
//! To GuC a ring that waits on a semaphore is ready to run. So whenever a timeslice ends it loads
//! every such ring, and on some cards lets each spin through a timeslice of its own. Disabling
//! them ends that, but then only a review can end their waits, up to a tick late. Hence a queue
//! is disabled only once it has waited for long. Until then, a queue that works alone has a long
//! timeslice, which ends when a review finds that another could run.

use std::time::Duration;

use tilewright_protocol::QueueId;

use super::turns::{Contender, RECHECK_PERIOD, SHORT_WAIT};
use crate::queue::{Demand, Turn};

#[derive(Default)]
pub(super) struct OneClient {
    /// The disabled queue that last got a turn in case its wait was misread, and when.
    rechecked: Option<(QueueId, Duration)>,
    /// Whether that turn is still to come.
    is_rechecking: bool,
    needs_watching: bool,
}

fn age(contender: &Contender, now: Duration) -> Duration {
    now.saturating_sub(contender.seen.ready_at)
}

/// A queue that is idle between bursts of launches still counts.
fn is_working(contender: &Contender, now: Duration) -> bool {
    match contender.seen.demand {
        Demand::Ready => true,
        Demand::Idle => age(contender, now) < SHORT_WAIT,
        _ => false,
    }
}

/// The queue that works while others wait, unless several could run.
fn sole_worker(contenders: &[Contender], now: Duration) -> Option<QueueId> {
    let with = |demand| contenders.iter().filter(move |it| it.seen.demand == demand);
    let waits_unseen = with(Demand::WaitsOnVram).next().is_some();
    if !waits_unseen && with(Demand::WaitsOnHost).next().is_none() {
        return None;
    }
    let worker = match with(Demand::Ready).count() {
        1 => with(Demand::Ready).next(),
        // No review would find that its last launch had ended a wait on VRAM.
        0 if !waits_unseen => with(Demand::Idle).max_by_key(|it| it.seen.ready_at),
        _ => None,
    };
    worker.filter(|it| is_working(it, now)).map(|it| it.id)
}

impl OneClient {
    /// Whether the last review left turns that the next must soon check.
    pub fn needs_watching(&self) -> bool {
        self.needs_watching
    }

    /// Gives each contender its turn. `waits_yield` says whether the engine leaves a context as
    /// soon as its wait fails.
    pub fn deal(&mut self, contenders: &mut [Contender], waits_yield: bool, now: Duration) {
        let is_any_working = contenders.iter().any(|it| is_working(it, now));
        // A queue that is not parked gets work without our hearing of it.
        let has = |demand| contenders.iter().any(|it| it.seen.demand == demand);
        self.needs_watching = is_any_working || has(Demand::Idle) && has(Demand::WaitsOnHost);
        let worker = sole_worker(contenders, now);
        let brief = if waits_yield { Turn::Full } else { Turn::Short };
        for contender in &mut *contenders {
            let is_old = age(contender, now) >= SHORT_WAIT;
            contender.turn = match contender.seen.demand {
                Demand::Leaving => Turn::Queued,
                _ if worker == Some(contender.id) => Turn::Long,
                Demand::Ready => Turn::Full,
                Demand::Idle if is_old && is_any_working => brief,
                Demand::Idle => Turn::Full,
                Demand::WaitsOnHost if is_old && is_any_working => Turn::Waiting,
                Demand::WaitsOnHost | Demand::WaitsOnVram => brief,
            };
        }
        self.recheck(contenders, now);
    }

    /// Now and then, lets the next of the disabled queues reach the engine once.
    fn recheck(&mut self, contenders: &mut [Contender], now: Duration) {
        let is_due = |it: &Contender| it.turn == Turn::Waiting && age(it, now) >= RECHECK_PERIOD;
        let (last, at) = self.rechecked.unzip();
        let mut due = contenders.iter_mut().filter(|it| is_due(it));
        let chosen = if self.is_rechecking {
            due.find(|it| Some(it.id) == last && it.seen.seconds == 0.0)
        } else if at.is_none_or(|at| now.saturating_sub(at) >= RECHECK_PERIOD) {
            due.min_by_key(|it| (Some(it.id) <= last, it.id))
        } else {
            None
        };
        self.is_rechecking = chosen.is_some();
        if let Some(chosen) = chosen {
            chosen.turn = Turn::Short;
            self.rechecked = Some((chosen.id, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use Demand::{Idle, Ready, WaitsOnHost, WaitsOnVram};
    use Turn::{Full, Long, Short, Waiting};

    use super::*;
    use crate::queue::Observation;
    use crate::{ClientId, UserId};

    const START: Duration = Duration::from_secs(1);

    /// Queues with these demands, which were last ready so many milliseconds before [`START`].
    fn queues(seen: &[(Demand, u64)]) -> Vec<Contender> {
        let contender = |(id, &(demand, age))| Contender {
            id: QueueId(id),
            user: UserId::Uid(1),
            client: ClientId::Process(1),
            seen: Observation {
                demand,
                seconds: 0.0,
                is_on_engine: false,
                has_had_turn: false,
                is_overdue: false,
                has_spun: false,
                queued_at: Duration::ZERO,
                ready_at: START - Duration::from_millis(age),
            },
            turn: Full,
        };
        (0..).zip(seen).map(contender).collect()
    }

    fn turns(contenders: &[Contender]) -> Vec<Turn> {
        contenders.iter().map(|it| it.turn).collect()
    }

    #[test]
    fn queues_that_wait_stand_back_only_while_another_works() {
        for (seen, waits_yield, expected) in [
            ([(Ready, 0), (WaitsOnHost, 1)], true, [Long, Full]),
            ([(Ready, 0), (WaitsOnHost, 1)], false, [Long, Short]),
            ([(Ready, 0), (WaitsOnHost, 9)], true, [Long, Waiting]),
            ([(Ready, 0), (WaitsOnVram, 9)], false, [Long, Short]),
            ([(Idle, 1), (WaitsOnHost, 9)], true, [Long, Waiting]),
            ([(Idle, 1), (WaitsOnVram, 9)], false, [Full, Short]),
            ([(Idle, 9), (WaitsOnHost, 9)], true, [Full, Full]),
            ([(Ready, 0), (Ready, 0)], false, [Full, Full]),
            ([(Ready, 0), (Idle, 9)], false, [Full, Short]),
        ] {
            let mut contenders = queues(&seen);
            OneClient::default().deal(&mut contenders, waits_yield, START);
            assert_eq!(turns(&contenders), expected, "{seen:?}");
        }
    }

    #[test]
    fn each_disabled_queue_is_rechecked_in_turn_until_it_has_run() {
        let mut contenders = queues(&[(Ready, 0), (WaitsOnHost, 500), (WaitsOnHost, 500)]);
        let mut engine = OneClient::default();
        for (milliseconds, has_run, expected) in [
            (0, false, [Long, Short, Waiting]),
            (1, false, [Long, Short, Waiting]),
            (2, true, [Long, Waiting, Waiting]),
            (50, false, [Long, Waiting, Waiting]),
            (102, false, [Long, Waiting, Short]),
            (103, true, [Long, Waiting, Waiting]),
            (204, false, [Long, Short, Waiting]),
        ] {
            (contenders.iter_mut()).for_each(|it| it.seen.seconds = f64::from(has_run));
            let now = START + Duration::from_millis(milliseconds);
            engine.deal(&mut contenders, true, now);
            assert_eq!(turns(&contenders), expected, "at {milliseconds} ms");
        }
    }
}
