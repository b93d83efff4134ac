//! The thread that calls a program back when its commands end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tilewright_fork::sync::{Condvar, Mutex};

use super::completion::{Completion, Outcome, Stage};
use super::held::Dependant;
use crate::ErrorKind;
use crate::platform::error::{Cause, Result};

/// The thread looks again after this share of the time since it last had news.
const BACK_OFF_DIVISOR: u32 = 16;
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

type Callback = Box<dyn FnOnce(Outcome) + Send>;

/// Calls back for the commands of any number of queues. Its one thread starts when it is first
/// needed. Callbacks that are still waiting when this is dropped are never called.
#[derive(Default)]
pub struct Watcher {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    watched: Mutex<Watched>,
    news: Condvar,
}

#[derive(Default)]
struct Watched {
    /// By queue, and by place there. Only each queue's first has to be looked at.
    commands: BTreeMap<(u64, u64), (Completion, Vec<Callback>)>,
    has_news: bool,
    is_stopped: bool,
}

impl Watcher {
    /// Calls `callback` once `completion` has reached `stage` or has failed. That is on this thread
    /// if it is so already, on the thread that sets a user event if that decides it, and otherwise
    /// on the watcher's.
    pub fn call_at(
        &self,
        completion: &Completion,
        stage: Stage,
        callback: impl FnOnce(Outcome) + Send + 'static,
    ) -> Result<()> {
        match completion.stage() {
            Ok(reached) if reached < stage => {}
            outcome => {
                callback(outcome.map(drop));
                return Ok(());
            }
        }
        if stage == Stage::Complete && completion.event().is_some() {
            self.start()?;
        }
        let waiting: Arc<dyn Dependant> = Arc::new(Waiting {
            shared: self.shared.clone(),
            stage,
            what: Mutex::new(Some((completion.clone(), Box::new(callback)))),
        });
        if !completion.add_dependant(&waiting) {
            waiting.wake();
        }
        Ok(())
    }

    fn start(&self) -> Result<()> {
        let mut thread = self.thread.lock();
        if thread.is_none() {
            let shared = self.shared.clone();
            let started = tilewright_fork::spawn("tilewright-event", move || shared.watch());
            *thread = Some(started.map_err(|error| {
                let cause = Cause::Runtime(ErrorKind::OutOfHostMemory);
                cause.because(format_args!("cannot start a thread: {error}"))
            })?);
        }
        Ok(())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let Some(thread) = self.thread.get_mut().take() else {
            return;
        };
        self.shared.watched.lock().is_stopped = true;
        self.shared.news.notify_all();
        // A callback may hold the last reference to the watcher's owner.
        if thread.thread().id() != std::thread::current().id() {
            drop(thread.join());
        }
    }
}

impl Shared {
    fn watch(&self) {
        let mut last_news = Instant::now();
        loop {
            let mut watched = self.watched.lock();
            if watched.is_stopped {
                return;
            }
            let ended = watched.take_ended();
            if std::mem::take(&mut watched.has_news) || !ended.is_empty() {
                last_news = Instant::now();
            }
            if !ended.is_empty() {
                drop(watched);
                for (outcome, callbacks) in ended {
                    callbacks.into_iter().for_each(|it| it(outcome.clone()));
                }
            } else if watched.commands.is_empty() {
                drop(self.news.wait(watched));
            } else {
                let sleep = last_news.elapsed() / BACK_OFF_DIVISOR;
                drop((self.news).wait_timeout(watched, sleep.clamp(SHORTEST_SLEEP, LONGEST_SLEEP)));
            }
        }
    }
}

impl Watched {
    fn take_ended(&mut self) -> Vec<(Outcome, Vec<Callback>)> {
        let (mut ended, mut from) = (Vec::new(), (0, 0));
        while let Some((&position, (completion, _))) = self.commands.range(from..).next() {
            match completion.stage() {
                Ok(Stage::Queued | Stage::Submitted) => from = (position.0 + 1, 0),
                outcome => {
                    let callbacks = self.commands.remove(&position).map(|it| it.1);
                    ended.push((outcome.map(drop), callbacks.unwrap_or_default()));
                }
            }
        }
        ended
    }
}

/// A callback whose command may not be submitted yet.
struct Waiting {
    shared: Arc<Shared>,
    stage: Stage,
    what: Mutex<Option<(Completion, Callback)>>,
}

impl Dependant for Waiting {
    fn wake(&self) -> Vec<Arc<dyn Dependant>> {
        let what = self.what.lock().take();
        let (completion, callback) = what.expect("a completion settles once");
        let is_on_card = completion.is_submitted() && completion.event().is_some();
        if is_on_card && self.stage == Stage::Complete {
            let mut watched = self.shared.watched.lock();
            let entry = watched.commands.entry(completion.position());
            entry.or_insert((completion, Vec::new())).1.push(callback);
            watched.has_news = true;
            self.shared.news.notify_all();
        } else {
            callback(completion.wait_until_settled());
        }
        Vec::new()
    }

    fn calls_back(&self) -> bool {
        true
    }
}
