//! Keeps what was dropped until the GPU has finished the work that could still use it.
//!
//! Launches record nothing about the memory that they use, which keeps them cheap and covers
//! pointers that kernels find in memory. Instead, a drop notes how far each busy ring has been
//! released, and the memory is reused once each has come that far.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tilewright_protocol::QueueId;
use tilewright_ring::Doorbell;

use super::Block;
use super::chunk::{Chunk, Sessions};

/// The page with a ring's doorbell and counter.
pub(crate) struct DoorbellPage(pub(super) Chunk);

impl DoorbellPage {
    pub fn chunk(&self) -> &Chunk {
        &self.0
    }

    #[inline]
    pub fn doorbell(&self) -> &Doorbell {
        const { assert!(size_of::<Doorbell>() <= 4096) };
        // SAFETY: the chunk is a page of host memory that started zeroed, which is a valid
        // doorbell, and a doorbell has only atomics.
        unsafe { &*std::ptr::with_exposed_provenance(self.0.start().0 as usize) }
    }
}

/// A started queue. Dropping it stops the queue.
pub(crate) struct RunningQueue {
    pub sessions: Sessions,
    pub card: usize,
    pub id: QueueId,
    pub page: Arc<DoorbellPage>,
}

impl Drop for RunningQueue {
    fn drop(&mut self) {
        if let Err(error) = self.sessions[self.card].destroy_queue(self.id) {
            tracing::debug!("a queue ends with its session: {error}");
        }
    }
}

/// Names a queue within a context.
pub(crate) type QueueKey = u64;

/// Something dropped.
pub(super) enum Remains {
    Block(Block),
    Page(#[expect(dead_code, reason = "held only to be dropped later")] Arc<DoorbellPage>),
}

struct Grave {
    /// The value that each ring must reach.
    until: Vec<(QueueKey, u64)>,
    remains: Remains,
}

/// A queue whose list is gone, with the memory that it runs in.
pub(super) struct Orphan {
    queue: QueueKey,
    ring: Vec<Remains>,
}

/// What can go now: first the queues, then the memory.
#[derive(Default)]
pub(super) struct Reaped {
    pub queues: Vec<RunningQueue>,
    pub remains: Vec<Remains>,
}

#[derive(Default)]
pub(super) struct Retirement {
    // Declared first, so that queues stop before any memory goes.
    queues: HashMap<QueueKey, RunningQueue>,
    next_key: QueueKey,
    orphans: Vec<Orphan>,
    /// Oldest first. A later grave never waits for less than an earlier one.
    graves: VecDeque<Grave>,
}

impl Retirement {
    pub fn add_queue(&mut self, queue: RunningQueue) -> QueueKey {
        self.next_key += 1;
        self.queues.insert(self.next_key, queue);
        self.next_key
    }

    /// Lets a queue finish its work, and then stops it and frees `ring`.
    pub fn orphan(&mut self, queue: QueueKey, ring: Vec<Remains>) {
        self.orphans.push(Orphan { queue, ring });
    }

    pub fn bury(&mut self, remains: Remains) {
        let busy = self.queues.iter().filter_map(|(&key, queue)| {
            let doorbell = queue.page.doorbell();
            let released = doorbell.released();
            (!doorbell.counter().has_reached(released)).then_some((key, released))
        });
        let until = busy.collect();
        self.graves.push_back(Grave { until, remains });
    }

    pub fn is_empty(&self) -> bool {
        self.graves.is_empty() && self.orphans.is_empty()
    }

    pub fn reap(&mut self) -> Reaped {
        let mut reaped = Reaped::default();
        let queues = &mut self.queues;
        let is_idle =
            |orphan: &mut Orphan| queues[&orphan.queue].page.doorbell().idle_at().is_some();
        for orphan in self.orphans.extract_if(.., is_idle).collect::<Vec<_>>() {
            reaped.queues.extend(queues.remove(&orphan.queue));
            reaped.remains.extend(orphan.ring);
        }
        let has_reached = |&(key, value): &(QueueKey, u64)| {
            let queue = queues.get(&key);
            queue.is_none_or(|queue| queue.page.doorbell().counter().has_reached(value))
        };
        let is_due = |grave: &mut Grave| grave.until.iter().all(has_reached);
        while let Some(grave) = self.graves.pop_front_if(is_due) {
            reaped.remains.push(grave.remains);
        }
        reaped
    }
}
