//! The state of one command, or of a user event.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tilewright_fork::sync::{Condvar, Mutex};

use super::held::Dependant;
use super::profile::{HostTimes, Profile};
use crate::Event;
use crate::platform::error::{Cause, Error, Result};

/// How far a command has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It is held on the host.
    Queued,
    /// The card has it. A user event starts here.
    Submitted,
    /// Its results can be read.
    Complete,
}

/// Why a command will never be complete.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The program gave this code to a user event.
    User(i32),
    /// Something that it waited for has failed.
    Cancelled,
    /// It could not be submitted, or its context is lost.
    Error(Error),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(code) => write!(f, "a user event was set to {code}"),
            Self::Cancelled => f.write_str("a command waited for an event that failed"),
            Self::Error(error) => error.fmt(f),
        }
    }
}

pub(super) type Outcome = std::result::Result<(), Failure>;

/// A command's state, or a user event. Clones name the same one.
#[derive(Clone)]
pub struct Completion(triomphe::Arc<Inner>);

struct Inner {
    /// What the command signals. A user event has none.
    event: Option<Event>,
    /// Whether later work can simply wait for `event`: the command is in a ring, or the user event
    /// is complete. If not, `unsettled` tells more.
    is_submitted: AtomicBool,
    /// Tells queues apart, and rises with each command that one submits.
    queue: u64,
    place: AtomicU64,
    times: HostTimes,
    unsettled: Mutex<Unsettled>,
    settled: Condvar,
}

#[derive(Default)]
struct Unsettled {
    failure: Option<Failure>,
    dependants: Vec<Arc<dyn Dependant>>,
}

impl Completion {
    pub(super) fn new(event: Option<Event>, queue: u64) -> Self {
        Self(triomphe::Arc::new(Inner {
            event,
            is_submitted: AtomicBool::new(false),
            queue,
            place: AtomicU64::new(0),
            times: HostTimes::default(),
            unsettled: Mutex::default(),
            settled: Condvar::new(),
        }))
    }

    /// A user event, which holds the commands that wait for it until it is [set](Self::set).
    pub fn user() -> Self {
        Self::new(None, 0)
    }

    /// Completes a user event or fails it with a code, and submits or cancels what waited for it.
    /// Returns false, and does nothing, if it was set before.
    pub fn set(&self, outcome: std::result::Result<(), i32>) -> bool {
        let dependants = self.settle(outcome.map_err(Failure::User));
        dependants.map(super::held::release).is_some()
    }

    /// Records that it is submitted or has failed, and gives what waited to know that. None if
    /// that was known already.
    pub(super) fn settle(&self, outcome: Outcome) -> Option<Vec<Arc<dyn Dependant>>> {
        let mut unsettled = self.0.unsettled.lock();
        if self.is_submitted() || unsettled.failure.is_some() {
            return None;
        }
        match outcome {
            Ok(()) => self.0.is_submitted.store(true, Ordering::Release),
            Err(failure) => unsettled.failure = Some(failure),
        }
        self.0.settled.notify_all();
        Some(std::mem::take(&mut unsettled.dependants))
    }

    /// [`Self::settle`] for a command that nothing else knows yet.
    #[inline]
    pub(super) fn start_as_submitted(&self) {
        self.0.is_submitted.store(true, Ordering::Release);
    }

    /// Has `dependant` told when this settles. Returns false if it already has.
    pub(super) fn add_dependant(&self, dependant: &Arc<dyn Dependant>) -> bool {
        let mut unsettled = self.0.unsettled.lock();
        let is_open = !self.is_submitted() && unsettled.failure.is_none();
        if is_open {
            unsettled.dependants.push(dependant.clone());
        }
        is_open
    }

    /// Makes it fit for another command, if nothing else has it. Returns whether it did.
    #[inline]
    pub(super) fn renew(&mut self) -> bool {
        let is_fit = self.0.is_unique() && self.is_submitted();
        if is_fit {
            self.0.is_submitted.store(false, Ordering::Relaxed);
        }
        is_fit
    }

    #[inline]
    pub(super) fn is_submitted(&self) -> bool {
        self.0.is_submitted.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn event(&self) -> Option<&Event> {
        self.0.event.as_ref()
    }

    #[inline]
    pub(super) fn times(&self) -> &HostTimes {
        &self.0.times
    }

    #[inline]
    pub(super) fn set_place(&self, place: u64) {
        self.0.place.store(place, Ordering::Relaxed);
    }

    /// Its queue, and its place there. A queue's commands end in the order of their places.
    pub(super) fn position(&self) -> (u64, u64) {
        (self.0.queue, self.0.place.load(Ordering::Relaxed))
    }

    /// How far it has come now.
    pub fn stage(&self) -> std::result::Result<Stage, Failure> {
        if !self.is_submitted() {
            let waiting = self.event().map_or(Stage::Submitted, |_| Stage::Queued);
            let failure = self.0.unsettled.lock().failure.clone();
            return failure.map_or(Ok(waiting), Err);
        }
        match self.event().map_or(Ok(true), Event::is_complete) {
            Ok(true) => Ok(Stage::Complete),
            Ok(false) => Ok(Stage::Submitted),
            Err(error) => Err(Failure::Error(error.into())),
        }
    }

    /// Waits until it is submitted, or has failed.
    pub(super) fn wait_until_settled(&self) -> Outcome {
        if self.is_submitted() {
            return Ok(());
        }
        let mut unsettled = self.0.unsettled.lock();
        while !self.is_submitted() && unsettled.failure.is_none() {
            unsettled = self.0.settled.wait(unsettled);
        }
        unsettled.failure.clone().map_or(Ok(()), Err)
    }

    /// Waits until it is complete, or has failed.
    pub fn wait(&self) -> std::result::Result<(), Failure> {
        self.wait_until_settled()?;
        (self.event().map_or(Ok(()), Event::wait)).map_err(|error| Failure::Error(error.into()))
    }

    /// The times of a command of a queue with profiling. None until it is complete.
    pub fn profile(&self) -> Result<Option<Profile>> {
        let Some(event) = self.event() else {
            return Err(Cause::INVALID_ARGUMENT.because("a user event has no times"));
        };
        if !self.is_submitted() {
            return Ok(None);
        }
        Ok(event.timing()?.map(|timing| self.0.times.with(timing)))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        triomphe::Arc::ptr_eq(&self.0, &other.0)
    }
}
