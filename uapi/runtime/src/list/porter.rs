//! Work that the host does in a list's order: the one place where it is inside a dependency.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Condvar, Mutex};
use tilewright_protocol::{Listener, Loss, LossCause};
use tilewright_ring::{GpuAddress, epoch, next_value};

use super::queue::Queue;
use super::staging::PIECE;
use crate::buffer::copy_shared;
use crate::event::Counter;
use crate::memory::{Allocation, Place};
use crate::{Context, ErrorKind, Result};

/// Something for the host to do.
#[derive(Clone)]
pub(super) enum Errand {
    Call(Arc<dyn Fn() + Send + Sync>),
    /// From the caller's memory, at this exposed address.
    CopyIn {
        to: GpuAddress,
        from: usize,
        bytes: usize,
    },
    /// To the caller's memory, at this exposed address.
    CopyOut {
        to: usize,
        from: GpuAddress,
        bytes: usize,
    },
    /// The device's clock, to eight bytes of the caller's memory at this exposed address.
    Timestamp {
        to: usize,
    },
}

enum Action {
    Call(Arc<dyn Fn() + Send + Sync>),
    Copy {
        to: usize,
        from: usize,
        bytes: usize,
    },
}

struct Job {
    /// The section of the ring that it follows.
    after: u64,
    action: Action,
    /// What the porter's counter then shows.
    value: u64,
}

/// The jobs that the thread has not taken yet. Unlike a channel, it allocates only to grow.
#[derive(Default)]
struct Inbox {
    /// `None` tells the thread to end.
    jobs: Mutex<VecDeque<Option<Job>>>,
    arrival: Condvar,
}

impl Inbox {
    #[inline]
    fn push(&self, job: Option<Job>) {
        self.jobs.lock().push_back(job);
        self.arrival.notify_one();
    }

    fn take(&self) -> Option<Job> {
        let mut jobs = self.jobs.lock();
        self.arrival.wait_while(&mut jobs, |jobs| jobs.is_empty());
        jobs.pop_front().flatten()
    }
}

/// A thread that takes turns with one ring.
pub(super) struct Porter {
    inbox: Arc<Inbox>,
    done: Arc<Counter>,
    last_job: u64,
    /// Two pieces, so that the host and the GPU can each work on one.
    staging: Arc<Allocation>,
}

impl Porter {
    pub fn start(context: &Context, queue: &Queue) -> Result<Self> {
        let (space, ring) = (context.space().clone(), queue.counter.clone());
        let done = Counter::new(&space, &ring.device)?;
        let staging = Arc::new(space.allocate(Place::Host, 2 * PIECE as u64, 4096)?);
        let inbox = Arc::new(Inbox::default());
        let (patience, is_wanted) = (context.patience(None), context.liveness());
        let (jobs, counter, kept) = (inbox.clone(), done.clone(), staging.clone());

        let work = move || {
            let _staging = kept;
            while let Some(job) = jobs.take() {
                let is_due = || Ok(ring.slots().has_reached(job.after) || !is_wanted());
                if space.health.wait(patience, is_due).is_err()
                    || space.health.check().is_err()
                    || !is_wanted()
                {
                    return;
                }
                match job.action {
                    Action::Call(task) => {
                        if catch_unwind(AssertUnwindSafe(|| task())).is_err() {
                            return space
                                .health
                                .lost(Loss::new(LossCause::Fault, "a host task panicked"));
                        }
                    }
                    Action::Copy { to, from, bytes } => {
                        let to = std::ptr::with_exposed_provenance_mut(to);
                        // SAFETY: one end is the staging buffer; the caller of an unsafe append
                        // vouched for the other.
                        unsafe { copy_shared(to, std::ptr::with_exposed_provenance(from), bytes) };
                    }
                }
                counter
                    .slots()
                    .word(job.value)
                    .store(job.value, Ordering::SeqCst);
            }
        };
        let thread = std::thread::Builder::new().name("tilewright-host".into());
        thread.spawn(work).map_err(|error| {
            ErrorKind::OutOfHostMemory.because(format!("cannot start a thread: {error}"))
        })?;
        Ok(Self {
            inbox,
            done,
            last_job: 0,
            staging,
        })
    }

    fn send(&mut self, after: u64, action: Action) -> u64 {
        let value = next_value(self.last_job);
        if epoch(value) != epoch(self.last_job) {
            self.done.slots().open_epoch(value);
        }
        self.last_job = value;
        // The thread ends only when the context is lost, which the list's waits then report.
        self.inbox.push(Some(Job {
            after,
            action,
            value,
        }));
        value
    }

    /// Runs `errand` after the queue's work so far, and holds its later work until then.
    pub fn run(&mut self, queue: &mut Queue, errand: &Errand) -> Result<()> {
        let staging = self.staging.address();
        if let Errand::Timestamp { .. } = errand {
            queue.lane.timestamp(staging)?;
        }
        let start = queue.submit()?;
        let pieces = |total: usize| {
            (0..total).step_by(PIECE).map(move |offset| {
                let half = offset / PIECE % 2;
                (
                    half,
                    staging + (half * PIECE) as u64,
                    offset,
                    PIECE.min(total - offset),
                )
            })
        };
        match *errand {
            Errand::Call(ref task) => drop(self.send(start, Action::Call(task.clone()))),
            Errand::Timestamp { to } => {
                let (from, bytes) = (staging.0 as usize, size_of::<u64>());
                self.send(start, Action::Copy { to, from, bytes });
            }
            Errand::CopyIn { to, from, bytes } => {
                let mut emptied_by = [start; 2];
                for (half, room, offset, bytes) in pieces(bytes) {
                    let (into, from) = (room.0 as usize, from + offset);
                    let job = self.send(
                        emptied_by[half],
                        Action::Copy {
                            to: into,
                            from,
                            bytes,
                        },
                    );
                    queue.wait_for(&self.done, job)?;
                    emptied_by[half] = queue.submit_copy(to + offset as u64, room, bytes as u64)?;
                }
            }
            Errand::CopyOut { to, from, bytes } => {
                let mut emptied_by = [0; 2];
                for (half, room, offset, bytes) in pieces(bytes) {
                    queue.wait_for(&self.done, emptied_by[half])?;
                    let filled = queue.submit_copy(room, from + offset as u64, bytes as u64)?;
                    let (to, from) = (to + offset, room.0 as usize);
                    emptied_by[half] = self.send(filled, Action::Copy { to, from, bytes });
                }
            }
        }
        queue.wait_for(&self.done, self.last_job)
    }
}

impl Drop for Porter {
    fn drop(&mut self) {
        self.inbox.push(None);
    }
}
