//! Command queues.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use smallvec::SmallVec;
use tilewright_fork::sync::{Mutex, MutexGuard};

use super::completion::{Completion, Failure, Outcome};
use super::held::{Dependant, Work, release};
use super::profile::device_time;
use crate::platform::Context;
use crate::platform::error::{Error, Result};
use crate::platform::kept_frees::KeptFrees;
use crate::{Append, Buffer, Device, Event, EventFlags, List, ListOptions, Order, Priority};

/// The most completions that a queue keeps for its next commands.
const MAX_SPARES: usize = 1 << 15;

/// The choices for a [`CommandQueue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueOptions {
    /// Whether a held command holds all later ones. Those that are submitted run in order anyway.
    pub in_order: bool,
    /// Whether its commands have a [profile](Completion::profile).
    pub profiling: bool,
    /// Its standing among the queues that share its engine.
    pub priority: Priority,
}

/// What a command waits for, and whether anything will ask after it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Commands of any queue of the context, and user events.
    pub after: &'a [&'a Completion],
    /// Whether the enqueue returns a [`Completion`].
    pub wants_completion: bool,
}

/// How a command stands to the others of its queue.
#[derive(Clone, Copy)]
struct Role {
    follows_earlier: bool,
    holds_later: bool,
}

/// A list that threads share, and the commands that cannot go to it yet. Dropping it waits for
/// nothing, and cancels nothing.
pub struct CommandQueue(Arc<Inner>);

struct Inner {
    state: Mutex<State>,
    spares: Mutex<Vec<Completion>>,
    kept_frees: KeptFrees<Buffer>,
    id: u64,
    options: QueueOptions,
    // The list has these too, but they are needed without its lock.
    context: crate::Context,
    device: Device,
}

struct State {
    list: List,
    /// Counts the commands that are submitted, and those that are held.
    next_number: u64,
    /// The held commands that no later one follows. Once these have settled, all have.
    last_held: BTreeMap<u64, Completion>,
    /// The held command that holds all later ones.
    barrier: Option<Completion>,
    /// Why a held command could not be submitted, until [`CommandQueue::finish`] tells.
    unreported: Option<Error>,
}

impl CommandQueue {
    /// Starts a queue on `device`'s compute engine.
    pub fn new(context: &Context, device: &Device, options: QueueOptions) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let list_options = ListOptions::compute().copy_offload();
        let list = context.list(device, list_options.priority(options.priority))?;
        Ok(Self(Arc::new(Inner {
            state: Mutex::new(State {
                list,
                next_number: 0,
                last_held: BTreeMap::new(),
                barrier: None,
                unreported: None,
            }),
            spares: Mutex::default(),
            kept_frees: context.kept_frees.clone(),
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            options,
            context: context.address_space().clone(),
            device: device.clone(),
        })))
    }

    /// The device that its commands run on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// What it was made with.
    pub fn options(&self) -> QueueOptions {
        self.0.options
    }

    /// Enqueues the command that `work` appends, now or [later](Work). A command of several
    /// appends gives the order's waits to the first, and its signal to the last.
    pub fn enqueue(
        &self,
        request: Request<'_>,
        mut work: impl FnMut(&mut List, Order<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Option<Completion>> {
        match self.try_submit(request, &mut work) {
            Some(result) => result,
            None => self.hold(request, self.usual_role(), Box::new(work)),
        }
    }

    /// [`Self::enqueue`] for work with kernels, which may follow any pointer. While it is held, what
    /// the context frees is kept.
    pub fn enqueue_kernels(
        &self,
        request: Request<'_>,
        mut work: impl FnMut(&mut List, Order<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Option<Completion>> {
        let frees = self.0.kept_frees.keeper();
        self.enqueue(request, move |list, order| {
            let _kept = &frees;
            work(list, order)
        })
    }

    /// Enqueues a command that only waits: for those requested, or else for all earlier ones. If
    /// it `is_barrier`, all later ones wait for it.
    pub fn enqueue_marker(
        &self,
        request: Request<'_>,
        is_barrier: bool,
    ) -> Result<Option<Completion>> {
        let is_idle = request.after.is_empty() && !request.wants_completion;
        let mark = move |list: &mut List, order: Order<'_>| match is_idle {
            true => Ok(()),
            false => Ok(list.barrier(order)?),
        };
        let role = Role {
            follows_earlier: self.0.options.in_order || request.after.is_empty(),
            holds_later: self.0.options.in_order || is_barrier,
        };
        (self.try_submit(request, mark)).unwrap_or_else(|| self.hold(request, role, Box::new(mark)))
    }

    /// Waits for all commands so far. Other threads may enqueue meanwhile.
    pub fn finish(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        if !state.last_held.is_empty() {
            let held: Vec<_> = state.last_held.values().cloned().collect();
            drop(state);
            // A cancelled command is finished too.
            held.iter().for_each(|it| drop(it.wait_until_settled()));
            state = self.0.state.lock();
        }
        let (end, unreported) = (state.list.end(), state.unreported.take());
        drop(state);
        end.wait(&self.0.context, None)?;
        unreported.map_or(Ok(()), Err)
    }

    /// Keeps one of this queue's completions for a later command, unless it is still in use.
    #[inline]
    pub fn recycle(&self, mut completion: Completion) {
        if completion.renew() {
            let mut spares = self.0.spares.lock();
            if spares.len() < MAX_SPARES {
                spares.push(completion);
            }
        }
    }

    fn usual_role(&self) -> Role {
        Role {
            follows_earlier: self.0.options.in_order,
            holds_later: self.0.options.in_order,
        }
    }

    /// Submits the command, unless it or any other of the queue's has to wait on the host. This is
    /// all of [`Self::enqueue`] that a command which borrows can have.
    #[inline(always)]
    pub fn try_submit(
        &self,
        request: Request<'_>,
        work: impl FnOnce(&mut List, Order<'_>) -> Result<()>,
    ) -> Option<Result<Option<Completion>>> {
        let mut state = self.0.state.lock();
        let is_free =
            state.last_held.is_empty() && request.after.iter().all(|it| it.is_submitted());
        is_free.then(
            #[inline(always)]
            || {
                let completion = request.wants_completion.then(|| self.0.completion());
                let completion = completion.transpose()?;
                let after = request.after.iter().copied();
                self.0
                    .submit(&mut state, after, completion.as_ref(), work)?;
                Ok(completion.inspect(Completion::start_as_submitted))
            },
        )
    }

    /// Holds the command until all that it depends on has settled, which may be so already.
    #[cold]
    fn hold(&self, request: Request<'_>, role: Role, work: Work) -> Result<Option<Completion>> {
        let completion = self.0.completion()?;
        let mut after: Vec<_> = request.after.iter().copied().cloned().collect();
        let mut state = self.0.state.lock();
        state.next_number += 1;
        let number = state.next_number;
        after.extend(state.barrier.clone());
        if role.follows_earlier {
            after.extend(std::mem::take(&mut state.last_held).into_values());
        }
        state.last_held.insert(number, completion.clone());
        if role.holds_later {
            state.barrier = Some(completion.clone());
        }
        drop(state);

        let held = Arc::new(Held {
            queue: self.0.clone(),
            number,
            completion: completion.clone(),
            // One more, for this call.
            unsettled: AtomicUsize::new(after.len() + 1),
            command: Mutex::new(Some((after.clone(), work))),
        });
        let dependant: Arc<dyn Dependant> = held.clone();
        let settled = after.iter().filter(|it| !it.add_dependant(&dependant));
        if held.count_down(settled.count() + 1) {
            // The caller hears of this command's error itself.
            let (outcome, dependants) = held.submit(false);
            release(dependants);
            if let Err(Failure::Error(error)) = outcome {
                return Err(error);
            }
        }
        Ok(request.wants_completion.then_some(completion))
    }
}

impl Inner {
    /// For a command that is enqueued now.
    #[inline(always)]
    fn completion(&self) -> Result<Completion> {
        let spare = self.spares.lock().pop();
        let completion = match spare {
            Some(spare) => spare,
            None => self.new_completion()?,
        };
        if self.options.profiling {
            (completion.times()).set_queued(device_time(&self.context, &self.device)?);
        }
        Ok(completion)
    }

    #[cold]
    fn new_completion(&self) -> Result<Completion> {
        let mut flags = EventFlags::IMMEDIATE;
        flags.set(EventFlags::DEVICE_TIMESTAMP, self.options.profiling);
        let event = self.context.event_with(flags)?;
        Ok(Completion::new(Some(event), self.id))
    }

    /// Appends a command. All that it comes `after` is submitted.
    #[inline(always)]
    fn submit<'a>(
        &self,
        state: &mut MutexGuard<'_, State>,
        after: impl ExactSizeIterator<Item = &'a Completion>,
        completion: Option<&Completion>,
        work: impl FnOnce(&mut List, Order<'_>) -> Result<()>,
    ) -> Result<()> {
        let awaited;
        let events: &[_] = match after.len() {
            0 => &[],
            _ => {
                awaited = self.events_of(after);
                &awaited
            }
        };
        if let Some(completion) = completion {
            state.next_number += 1;
            completion.set_place(state.next_number);
            if self.options.profiling {
                (completion.times()).set_submitted(device_time(&self.context, &self.device)?);
            }
        }
        let signal = completion.and_then(Completion::event);
        work(&mut state.list, Order::new(events, signal))
    }

    #[inline(never)]
    fn events_of<'a>(
        &self,
        after: impl Iterator<Item = &'a Completion>,
    ) -> SmallVec<[&'a Event; 8]> {
        let mut events = SmallVec::new();
        // The list is in order, so it need not wait for its own commands.
        for other in after.filter(|it| it.position().0 != self.id) {
            events.extend(other.event());
        }
        events
    }
}

/// A command that waits on the host.
struct Held {
    queue: Arc<Inner>,
    number: u64,
    completion: Completion,
    unsettled: AtomicUsize,
    /// What it waits for, and its work.
    command: Mutex<Option<(Vec<Completion>, Work)>>,
}

impl Held {
    /// Tells whether it has nothing left to wait for.
    fn count_down(&self, settled: usize) -> bool {
        self.unsettled.fetch_sub(settled, Ordering::AcqRel) == settled
    }

    /// Submits or cancels it, and gives its dependants. If it `is_late`, its enqueue has returned.
    fn submit(&self, is_late: bool) -> (Outcome, Vec<Arc<dyn Dependant>>) {
        let command = self.command.lock().take();
        let (after, mut work) = command.expect("only the last count submits a command");
        let mut state = self.queue.state.lock();
        let outcome = match after.iter().all(Completion::is_submitted) {
            true => (self.queue)
                .submit(&mut state, after.iter(), Some(&self.completion), &mut work)
                .map_err(Failure::Error),
            false => Err(Failure::Cancelled),
        };
        if let (Err(Failure::Error(error)), true) = (&outcome, is_late) {
            state.unreported.get_or_insert_with(|| error.clone());
        }
        state.last_held.remove(&self.number);
        state.barrier.take_if(|it| it.is(&self.completion));
        let dependants = self.completion.settle(outcome.clone());
        drop(state);
        (outcome, dependants.unwrap_or_default())
    }
}

impl Dependant for Held {
    fn wake(&self) -> Vec<Arc<dyn Dependant>> {
        match self.count_down(1) {
            true => self.submit(true).1,
            false => Vec::new(),
        }
    }

    fn calls_back(&self) -> bool {
        false
    }
}
