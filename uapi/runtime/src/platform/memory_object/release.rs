//! The callbacks of memory objects that are gone, which wait for the objects' last work.

use std::thread::JoinHandle;
use std::time::Duration;

use tilewright_fork::sync::Mutex;

use super::MemoryObject;
use super::storage::Storage;
use crate::platform::error::warn;

pub(super) type Callback = Box<dyn FnOnce() + Send>;

/// How often the thread looks at unfinished work.
const PERIOD: Duration = Duration::from_millis(1);

/// One object's callbacks.
pub(super) struct Release {
    /// One for each of its buffers that may still be in use.
    idle_tests: Vec<Box<dyn FnMut() -> bool + Send>>,
    callbacks: Vec<Callback>,
    /// Held so that its callbacks come later.
    _parent: Option<MemoryObject>,
}

/// The releases that are not due yet, and the thread that exists while there are any.
struct Deferred {
    releases: Vec<Release>,
    is_served: bool,
    /// The last thread, which is joined when the next one starts.
    thread: Option<JoinHandle<()>>,
}

static DEFERRED: Mutex<Deferred> = Mutex::new(Deferred {
    releases: Vec::new(),
    is_served: false,
    thread: None,
});

impl Release {
    pub fn new(storage: &Storage, callbacks: Vec<Callback>, parent: Option<MemoryObject>) -> Self {
        let tests = storage.buffers().into_iter();
        Self {
            idle_tests: tests.map(|it| Box::new(it.idle_test()) as _).collect(),
            callbacks,
            _parent: parent,
        }
    }

    /// Calls the callbacks if they are due, and otherwise gives them back.
    fn try_finish(mut self) -> Option<Self> {
        self.idle_tests.retain_mut(|is_idle| !is_idle());
        if !self.idle_tests.is_empty() {
            return Some(self);
        }
        self.callbacks.into_iter().rev().for_each(|call| call());
        None
    }

    pub fn finish_or_defer(self) {
        self.try_finish().into_iter().for_each(Self::defer);
    }

    /// Leaves it to the thread.
    pub fn defer(self) {
        let mut deferred = DEFERRED.lock();
        deferred.releases.push(self);
        if deferred.is_served {
            return;
        }
        drop(deferred.thread.take().map(JoinHandle::join));
        match tilewright_fork::spawn("tilewright-free", serve) {
            Ok(thread) => (deferred.thread, deferred.is_served) = (Some(thread), true),
            // The next release tries again.
            Err(error) => warn(format_args!("a buffer's callbacks have no thread: {error}")),
        }
    }
}

fn serve() {
    let mut waiting = Vec::new();
    loop {
        let mut deferred = DEFERRED.lock();
        waiting.append(&mut deferred.releases);
        if waiting.is_empty() {
            deferred.is_served = false;
            return;
        }
        drop(deferred);
        waiting = waiting
            .into_iter()
            .filter_map(Release::try_finish)
            .collect();
        tilewright_fork::sleep(PERIOD);
    }
}
