//! The review of one engine: who may run there, and who has a rival.

use std::collections::BTreeMap;
use std::time::Duration;

use tilewright_hal::EngineClass;
use tilewright_protocol::QueueId;

use super::live::LiveQueues;
use super::one_client::OneClient;
use super::turns::{Contender, Turns};
use super::{Place, Scheduler};
use crate::boot::BootedTile;
use crate::queue::{Neighbours, Queue, Reading};
use crate::{ClientId, Options, UserId};

/// The time between reviews of an engine on which the scheduler deals the turns.
const CONTENDED_TICK: Duration = Duration::from_millis(1);
/// An engine still counts as contended for this long, so that a client which pauses between its
/// launches finds the waiting queues of the others out of its way.
const CONTENTION_MEMORY: Duration = Duration::from_secs(1);
/// The most enabled queues on such an engine, and so the most turns that a launch waits for.
const MOST_ENABLED: usize = 32;
/// With more live queues than this, even one client's are dealt turns, since most only wait.
const MANY_QUEUES: usize = 64;
/// Clears of VRAM take turns by the job, so a user would gain by having many under way.
const CLEARS_PER_USER: u32 = 2;

#[derive(Default)]
pub(super) struct EngineQueues {
    /// How many queues it has.
    pub count: u64,
    pub live: LiveQueues,
    pub busy_seconds: f64,
    /// How many clears of VRAM each user has under way on it. With none, the user waits to begin.
    pub clears: BTreeMap<UserId, u32>,
    pub turns: Turns,
    /// `Some` while one client has the engine, and a few queues on it.
    one_client: Option<OneClient>,
    /// Whether the scheduler deals equal shares, by `turns`.
    is_dealt: bool,
    contended_at: Option<Duration>,
    reviewed_at: Duration,
}

impl EngineQueues {
    /// Whether it is too costly to review for each queue that starts.
    pub fn is_crowded(&self) -> bool {
        self.is_dealt && self.live.len() > MANY_QUEUES
    }

    pub fn tick(&self) -> Option<Duration> {
        let is_watched = self.is_dealt
            || self
                .one_client
                .as_ref()
                .is_some_and(OneClient::needs_watching);
        let is_due = is_watched && !self.live.is_empty() || self.turns.is_any_held();
        is_due.then_some(CONTENDED_TICK)
    }
}

/// Counts of running queues.
#[derive(Clone, Copy, Default)]
struct Counts {
    running: u32,
    wanting: u32,
    with_work: u32,
}

/// Whether every client's allocations wait for the driver's own work on `queue`'s engine.
fn clears_vram(queue: &Queue, tile: &BootedTile) -> bool {
    queue.engine().class == EngineClass::Copy && tile.hal.paging_engine().is_none()
}

/// What a queue that is on the engine pays, so that work which never yields pays too: the part of
/// `interval` that no image accounts for. The engine may switch between readings, so several can.
fn estimate(interval: Duration, readings: impl Iterator<Item = Reading>) -> f64 {
    let (mut rest, mut payers) = (interval.as_secs_f64(), 0_u32);
    for reading in readings {
        rest -= reading.seconds;
        payers += u32::from(reading.is_on_engine);
    }
    rest.clamp(0.0, interval.as_secs_f64()) / f64::from(payers.max(1))
}

impl Scheduler {
    fn owner(&self, queue: &Queue) -> (UserId, ClientId) {
        let session = &self.sessions[&queue.session];
        (session.user, session.client)
    }

    pub(super) fn review_engine(
        &mut self,
        place: Place,
        tiles: &[BootedTile],
        now: Duration,
        options: &Options,
    ) {
        let tile = &tiles[place.0];
        let chosen = self.engines.entry(place).or_default().live.for_review();
        let live: Vec<_> = (chosen.into_iter())
            .map(|id| (id, self.owner(&self.queues[&id])))
            .collect();
        self.deal_turns(place, &live, tile, now);
        self.find_neighbours(&live, tile, now, options);
        // Those that must yield go first, so that GuC does not give them one more turn.
        for is_enabled in [false, true] {
            for &(id, _) in &live {
                if self.queues[&id].turn().is_enabled() == is_enabled {
                    self.advance_queue(id, tiles, now, options);
                }
            }
        }
    }

    /// Counts a clear of VRAM on the engine at `place`, unless `user` must wait for its turn.
    pub fn try_begin_clear(&mut self, place: Place, user: UserId) -> bool {
        let engine = self.engines.entry(place).or_default();
        let count = engine.clears.entry(user).or_default();
        let may_begin = *count < CLEARS_PER_USER && !engine.turns.is_held(user);
        *count += u32::from(may_begin);
        may_begin
    }

    pub fn end_clear(&mut self, place: Place, user: UserId) {
        let clears = &mut self.engines.entry(place).or_default().clears;
        clears.entry(user).and_modify(|count| *count -= 1);
        clears.retain(|&other, &mut count| count > 0 || other != user);
    }

    fn deal_turns(
        &mut self,
        place: Place,
        live: &[(QueueId, (UserId, ClientId))],
        tile: &BootedTile,
        now: Duration,
    ) {
        let is_crowded =
            self.engines[&place].live.len() > MANY_QUEUES || self.is_short_of_slots(tile);
        let engine = self.engines.entry(place).or_default();
        let interval = now.saturating_sub(std::mem::replace(&mut engine.reviewed_at, now));
        let first = live.first().map(|&(_, owner)| owner);
        let is_contended = first.is_some_and(|first| {
            live.iter().any(|&(_, owner)| owner != first)
                || engine.clears.keys().any(|&user| user != first.0)
        });
        if is_contended {
            engine.contended_at = Some(now);
        }
        let is_recent = |at: Duration| now.saturating_sub(at) < CONTENTION_MEMORY;
        engine.is_dealt =
            is_crowded || engine.contended_at.is_some_and(is_recent) || engine.turns.is_any_held();

        let is_shared = engine.is_dealt || live.len() > 1;

        let mut readings = Vec::new();
        for &(id, owner) in live {
            match self.queues.get_mut(&id) {
                Some(queue) if is_shared => readings.push((id, owner, queue.read_meter(now))),
                Some(queue) => queue.leave_to_guc(now),
                None => {}
            }
        }
        let estimate = estimate(interval, readings.iter().map(|&(.., reading)| reading));
        let mut contenders = Vec::new();
        for (id, (user, client), reading) in readings {
            contenders.extend(self.queues.get_mut(&id).map(|queue| Contender {
                id,
                user,
                client,
                seen: queue.observe(reading, estimate, interval, now),
                turn: queue.turn(),
            }));
        }
        let one_client = engine.one_client.take();
        if engine.is_dealt {
            engine.turns.settle(interval, &contenders, &engine.clears);
            let most = tile.slots.for_each_engine().min(MOST_ENABLED);
            engine.turns.deal(&mut contenders, most, now);
        } else {
            // Time that nobody else wants is free.
            engine.turns.settle(interval, &[], &BTreeMap::new());
            if is_shared {
                let turns = engine.one_client.insert(one_client.unwrap_or_default());
                turns.deal(&mut contenders, tile.guc.switches_on_failed_wait(), now);
            }
        }
        for contender in contenders {
            if let Some(queue) = self.queues.get_mut(&contender.id) {
                queue.set_turn(contender.turn);
            }
        }
    }

    /// Tells each queue's watchdog who else runs on its engine.
    fn find_neighbours(
        &mut self,
        live: &[(QueueId, (UserId, ClientId))],
        tile: &BootedTile,
        now: Duration,
        options: &Options,
    ) {
        if options.active_contention_limit().is_none() {
            return;
        }
        let (mut all, mut by_client) = (Counts::default(), BTreeMap::<_, Counts>::new());
        for (id, owner) in live {
            let queue = &self.queues[id];
            let (wants, has_work) = (queue.wants_engine(now), queue.has_work());
            for counts in [&mut all, by_client.entry(owner).or_default()] {
                if queue.is_running() {
                    counts.running += 1;
                    counts.wanting += u32::from(wants);
                    counts.with_work += u32::from(has_work);
                }
            }
        }
        for (id, owner) in live {
            let (Some(queue), own) = (self.queues.get_mut(id), by_client[owner]) else {
                continue;
            };
            let neighbours = Neighbours {
                any: all.running > u32::from(queue.is_running()),
                rival: all.wanting > own.wanting || clears_vram(queue, tile),
                own_work: own.with_work > u32::from(queue.is_running() && queue.has_work()),
            };
            // `Machine::recover` finds a failure through `Guc::failure`.
            let _ = queue.set_neighbours(&tile.guc, neighbours, now);
        }
    }
}
