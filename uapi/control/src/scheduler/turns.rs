//! Which of an engine's queues GuC may run, while clients contend for the engine.
//!
//! GuC goes round the enabled contexts and knows nothing of users, so a user would gain by having
//! many, and a ring that waits would spin through its turns. Hence only a few queues of each user
//! are enabled at a time, none of a user or client that is in debt, and none that only waits.

use std::collections::BTreeMap;
use std::time::Duration;

use tilewright_protocol::QueueId;

use super::shares::{Shares, Use};
use crate::queue::{Demand, Observation, Turn};
use crate::{ClientId, UserId};

/// The most enabled queues of one user or client, while there is another.
const QUEUES_EACH: usize = 8;
/// A queue that has only just begun to wait stays enabled, since most waits are short.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(4);
/// How often one of the queues that wait on VRAM, which the host cannot read, gets a short turn.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// The same for those whose wait the host can follow, in case it has misread them.
pub(super) const RECHECK_PERIOD: Duration = Duration::from_millis(100);
/// The most of an engine's time that such turns may take from work that could run.
const POLLING_SHARE: f64 = 0.03;

/// A queue, as one review of its engine finds it.
pub(super) struct Contender {
    pub id: QueueId,
    pub user: UserId,
    pub client: ClientId,
    pub seen: Observation,
    /// What it had until now, and then what the review gives it.
    pub turn: Turn,
}

#[derive(Default)]
struct User {
    clients: Shares<ClientId>,
    polled_at: Duration,
    /// The seconds that its waiting queues have taken beyond its part of [`POLLING_SHARE`].
    polling_excess: f64,
}

#[derive(Default)]
pub(super) struct Turns {
    shares: Shares<UserId>,
    users: BTreeMap<UserId, User>,
    polled_at: Duration,
    rechecked_at: Duration,
}

impl Turns {
    pub fn is_held(&self, user: UserId) -> bool {
        self.shares.is_held(user)
    }

    pub fn is_any_held(&self) -> bool {
        self.shares.is_any_held()
    }

    /// Charges what was used during `interval`. `clears` has how many clears of VRAM each user
    /// has on this engine, which pay for the time that no queue has. With none, it waits to begin.
    pub fn settle(
        &mut self,
        interval: Duration,
        contenders: &[Contender],
        clears: &BTreeMap<UserId, u32>,
    ) {
        let interval = interval.as_secs_f64();
        let (mut users, mut clients) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for contender in contenders {
            let add = |total: &mut Use| {
                total.seconds += contender.seen.seconds;
                total.is_ready |= contender.seen.demand == Demand::Ready;
            };
            add(users.entry(contender.user).or_default());
            let own = clients.entry(contender.user).or_default();
            add(own.entry(contender.client).or_default());
        }
        let is_taken = contenders.iter().any(|it| it.seen.is_on_engine);
        let under_way: u32 = clears.values().sum();
        for (&user, &count) in clears {
            let total = users.entry(user).or_default();
            total.is_ready = true;
            if !is_taken && count > 0 {
                total.seconds += interval * f64::from(count) / f64::from(under_way);
            }
        }

        self.users.retain(|user, _| clients.contains_key(user));
        for (user, uses) in &clients {
            // Clients share what their user got. While it leaves its turns unused, time passes.
            let got = users[user].seconds;
            let interval = match got == 0.0 && !self.shares.is_held(*user) {
                true if !self.has_ready_client(*user, uses) => interval,
                _ => got,
            };
            let shares = &mut self.users.entry(*user).or_default().clients;
            shares.settle(interval, uses);
        }
        self.shares.settle(interval, &users);
        self.charge_polling(interval, contenders);
    }

    /// A short turn comes round again until the next review, so what it costs must be measured.
    fn charge_polling(&mut self, interval: f64, contenders: &[Contender]) {
        let waits = |it: &&Contender| {
            matches!(it.seen.demand, Demand::WaitsOnHost | Demand::WaitsOnVram)
                && it.turn != Turn::Full
        };
        for contender in contenders.iter().filter(waits) {
            self.users.entry(contender.user).or_default().polling_excess += contender.seen.seconds;
        }
        let is_any_ready = contenders.iter().any(|it| it.seen.demand == Demand::Ready);
        let debtors = self.users.values().filter(|it| it.polling_excess > 0.0);
        let allowed = match is_any_ready {
            true => POLLING_SHARE * interval / debtors.count().max(1) as f64,
            false => f64::INFINITY,
        };
        for user in self.users.values_mut() {
            user.polling_excess = (user.polling_excess - allowed).max(0.0);
        }
    }

    /// Whether one of `user`'s clients that is not held has work that could run.
    fn has_ready_client(&self, user: UserId, uses: &BTreeMap<ClientId, Use>) -> bool {
        (uses.iter()).any(|(&client, it)| it.is_ready && !self.is_client_held(user, client))
    }

    fn is_client_held(&self, user: UserId, client: ClientId) -> bool {
        (self.users.get(&user)).is_some_and(|user| user.clients.is_held(client))
    }

    /// Gives each contender its turn, and at most `most` of them one that enables it.
    pub fn deal(&mut self, contenders: &mut [Contender], most: usize, now: Duration) {
        let is_any_ready = contenders.iter().any(|it| it.seen.demand == Demand::Ready);
        // One that was found spinning at its wait gives way without more delay.
        let is_recent =
            |it: &Contender| !it.seen.has_spun && now.saturating_sub(it.seen.ready_at) < SHORT_WAIT;
        let is_wanted = is_any_ready || contenders.iter().any(is_recent);
        for contender in &mut *contenders {
            let Observation { demand, .. } = contender.seen;
            if contender.turn == Turn::Long {
                contender.turn = Turn::Full;
            }
            let is_in_debt = self.is_held(contender.user)
                || self.is_client_held(contender.user, contender.client);
            contender.turn = match demand {
                _ if is_in_debt => Turn::InDebt,
                Demand::Leaving => Turn::Queued,
                Demand::Ready => Turn::Full,
                _ if contender.turn == Turn::Full && is_recent(contender) => Turn::Full,
                // The threads of its last kernel may still run, and nobody needs them to yield.
                _ if contender.seen.is_on_engine && !is_wanted => contender.turn,
                Demand::Idle if !is_wanted => Turn::Full,
                Demand::Idle => Turn::Waiting,
                Demand::WaitsOnVram if !is_wanted => Turn::Short,
                _ if contender.turn == Turn::Short && !contender.seen.has_had_turn => Turn::Short,
                Demand::WaitsOnVram | Demand::WaitsOnHost => Turn::Waiting,
            };
        }
        if now.saturating_sub(self.polled_at) >= POLL_PERIOD {
            self.polled_at = now;
            self.poll_one(contenders, Demand::WaitsOnVram, now);
        }
        if now.saturating_sub(self.rechecked_at) >= RECHECK_PERIOD {
            self.rechecked_at = now;
            self.poll_one(contenders, Demand::WaitsOnHost, now);
        }
        make_way_for_polls(contenders);
        limit(contenders, most);
    }

    /// Gives a short turn to one waiting queue: users take turns, and then their queues.
    fn poll_one(&mut self, contenders: &mut [Contender], demand: Demand, now: Duration) {
        let polled_at = |user| self.users.get(&user).map(|user| user.polled_at);
        let may_poll = |user| (self.users.get(&user)).is_none_or(|it| it.polling_excess == 0.0);
        let chosen = (contenders.iter_mut())
            .filter(|it| may_poll(it.user))
            .filter(|it| it.turn == Turn::Waiting && it.seen.demand == demand)
            .min_by_key(|it| (polled_at(it.user), it.seen.queued_at));
        if let Some(chosen) = chosen {
            chosen.turn = Turn::Short;
            self.users.entry(chosen.user).or_default().polled_at = now;
        }
    }
}

/// A queue that may only be waiting puts nobody in debt. So that it still waits for one long turn
/// of another user and not for several, that user's other queues stand back meanwhile.
fn make_way_for_polls(contenders: &mut [Contender]) {
    let Some(hog) = contenders.iter().find(|it| it.seen.is_on_engine) else {
        return;
    };
    let hog = hog.user;
    let is_kept_out = |it: &Contender| it.turn == Turn::Short && it.seen.is_overdue;
    if contenders
        .iter()
        .any(|it| it.user != hog && is_kept_out(it))
    {
        let others = (contenders.iter_mut()).filter(|it| it.user == hog && !it.seen.is_on_engine);
        (others.filter(|it| it.turn.is_enabled())).for_each(|it| it.turn = Turn::Queued);
    }
}

/// Leaves only so many contenders enabled. Each user has one before any has two, and so has each
/// of a user's clients. Among equals, work comes before idling, and then the longest wait.
fn limit(contenders: &mut [Contender], most: usize) {
    let quota = |is_same: fn(&Contender, &Contender) -> bool| {
        let is_alone = contenders.iter().all(|it| is_same(it, &contenders[0]));
        if is_alone { most } else { QUEUES_EACH }
    };
    let per_user = quota(|a, b| a.user == b.user);
    let per_client = quota(|a, b| (a.user, a.client) == (b.user, b.client));
    let mut order: Vec<_> = (contenders.iter_mut())
        .filter(|it| it.turn.is_enabled())
        .map(|it| (0, it))
        .collect();
    let place = |(rank, it): &(usize, &mut Contender)| {
        let is_idling = it.turn == Turn::Full && it.seen.demand != Demand::Ready;
        (is_idling, *rank, it.seen.queued_at, it.id)
    };
    order.sort_by_key(place);
    keep_first(&mut order, per_client, |it| (it.user, it.client));
    order.sort_by_key(place);
    keep_first(&mut order, per_user, |it| it.user);
    order.sort_by_key(place);
    keep_first(&mut order, most, |_| ());
}

/// Numbers the contenders of each group in their present order, and queues all but `count` of them.
fn keep_first<Group: Ord>(
    order: &mut Vec<(usize, &mut Contender)>,
    count: usize,
    group: impl Fn(&Contender) -> Group,
) {
    let mut seen = BTreeMap::new();
    order.retain_mut(|(rank, contender)| {
        let before = seen.entry(group(contender)).or_insert(0);
        *rank = std::mem::replace(before, *before + 1);
        if *rank >= count {
            contender.turn = Turn::Queued;
        }
        *rank < count
    });
}
