//! How much of its engine's time a queue takes, and whether it could use more.
//!
//! All but the run time comes from memory that the client can write. A client that lies about it
//! still takes no more than its share.

use std::time::Duration;

use tilewright_firmware_iface::{Activity, Context, CurrentCommand, Result};
use tilewright_ring::command::{Semaphore, batch_call};
use tilewright_ring::{Doorbell, GpuAddress};

use crate::memory::HostReader;

/// A turn ends after this long even if the queue has used little of it. One that has not begun by
/// then is overdue.
const LONGEST_TURN: Duration = Duration::from_millis(50);
/// A queue that runs this long has passed a wait that it was seen at, unless it is seen there again.
const LONGEST_POLL: f64 = 0.002;

/// What a queue wants of its engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    /// It has work that could run.
    Ready,
    /// It has no work.
    Idle,
    /// It is at a semaphore whose word in host memory does not let it pass.
    WaitsOnHost,
    /// It was last at a semaphore whose word the host cannot read.
    WaitsOnVram,
    /// It is being parked or stopped.
    Leaving,
}

/// What a queue's image tells.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    /// The run time that the engine has saved since the last reading, less what was estimated.
    pub seconds: f64,
    /// If so, the image does not tell for how long.
    pub is_on_engine: bool,
}

/// One look at a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation {
    pub demand: Demand,
    /// How long it has held the engine since the last look.
    pub seconds: f64,
    pub is_on_engine: bool,
    /// Whether it has used up a turn since the last look.
    pub has_had_turn: bool,
    /// Whether it has been enabled for long, and has not reached the engine.
    pub is_overdue: bool,
    /// Whether it has been found on the engine at a wait, since it was last ready.
    pub has_spun: bool,
    /// When it last used up a turn.
    pub queued_at: Duration,
    /// When it was last ready, or finished some work.
    pub ready_at: Duration,
}

pub(super) struct Meter {
    memory: HostReader,
    doorbell_address: GpuAddress,
    seconds_per_tick: f64,
    /// The run time in the image when it was last read.
    run_time: u32,
    /// Run time that the engine's statistics have not had yet, in seconds.
    unreported: f64,
    /// What was charged on estimate since the image was read. `None` if the queue has also run unobserved.
    estimated: Option<f64>,
    /// What was read when the context was disabled, and is still to be charged.
    uncharged: f64,
    /// Whether the context may have run since the image was read.
    is_stale: bool,
    wait: Option<Semaphore>,
    /// How long it has run since it was seen at `wait`.
    since_wait: f64,
    completed: u64,
    /// How much of its present turn it has used, and for how long it has had the chance.
    turn: (f64, Duration),
    queued_at: Duration,
    ready_at: Duration,
    has_spun: bool,
}

impl Meter {
    pub fn new(memory: HostReader, doorbell_address: GpuAddress, timestamp_hz: u32) -> Self {
        Self {
            memory,
            doorbell_address,
            seconds_per_tick: 1.0 / f64::from(timestamp_hz),
            run_time: 0,
            unreported: 0.0,
            estimated: Some(0.0),
            uncharged: 0.0,
            is_stale: false,
            wait: None,
            since_wait: 0.0,
            completed: 0,
            turn: Default::default(),
            queued_at: Duration::ZERO,
            ready_at: Duration::ZERO,
            has_spun: false,
        }
    }

    /// Notes that the context may run from now on.
    pub fn note_enabled(&mut self) {
        self.is_stale = true;
    }

    /// Notes an interval that is free of charge, since nobody contended for the engine.
    pub fn note_unobserved(&mut self, now: Duration) {
        if self.is_stale {
            (self.estimated, self.wait) = (None, None);
        }
        self.uncharged = 0.0;
        self.note_ready(now);
    }

    /// Notes that it has work that could run, or is about to.
    pub fn note_ready(&mut self, now: Duration) {
        (self.ready_at, self.has_spun) = (now, false);
    }

    /// The run time since the last call, in seconds, as far as the engine has saved it.
    pub fn take_run_time(&mut self) -> f64 {
        std::mem::take(&mut self.unreported)
    }

    /// Reads the image of a context that GuC has disabled.
    pub fn note_disabled(&mut self, context: &Context) -> Result<()> {
        if std::mem::take(&mut self.is_stale)
            && let Activity::Saved { run_time } = context.activity()?
        {
            self.uncharged += self.note_saved(context, run_time)?;
        }
        Ok(())
    }

    pub fn read(&mut self, context: Option<&Context>) -> Result<Reading> {
        let mut reading = Reading {
            seconds: std::mem::take(&mut self.uncharged),
            is_on_engine: false,
        };
        let Some(context) = context.filter(|_| self.is_stale) else {
            return Ok(reading);
        };
        if let Activity::Saved { run_time } = context.activity()? {
            reading.seconds += self.note_saved(context, run_time)?;
            return Ok(reading);
        }
        if let Some(command) = context.current_command()? {
            (self.wait, self.since_wait) = (self.semaphore_near(command), 0.0);
            self.has_spun |= self.wait.is_some();
        }
        reading.is_on_engine = true;
        Ok(reading)
    }

    /// Notes a charge that the next saved run time will correct.
    pub fn note_estimate(&mut self, seconds: f64) {
        self.estimated = self.estimated.map(|before| before + seconds);
    }

    fn note_saved(&mut self, context: &Context, run_time: u32) -> Result<f64> {
        let ticks = run_time.wrapping_sub(std::mem::replace(&mut self.run_time, run_time));
        let seconds = f64::from(ticks) * self.seconds_per_tick;
        self.unreported += seconds;
        let estimated = self.estimated.replace(0.0);
        if ticks != 0 {
            let address = context.saved_batch_address()?;
            if self.follows_call(address) {
                // The image has no public place for the address in a second-level batch.
                self.since_wait += (seconds - estimated.unwrap_or(0.0)).max(0.0);
                self.wait = self.wait.filter(|_| self.since_wait < LONGEST_POLL);
            } else {
                self.wait = self.semaphore_at(address);
            }
        }
        // The run time wraps after some minutes, which the estimate does not.
        let is_known =
            |&estimated: &f64| estimated < f64::from(1_u32 << 31) * self.seconds_per_tick;
        Ok(estimated.filter(is_known).map_or(0.0, |it| seconds - it))
    }

    fn follows_call(&self, address: u64) -> bool {
        let call = batch_call(GpuAddress(0));
        let start = address.wrapping_sub(size_of_val(&call) as u64);
        self.memory.read_u32(start) == Some(call[0])
    }

    fn semaphore_at(&self, address: u64) -> Option<Semaphore> {
        let mut command = [0; 5];
        for (word, at) in command.iter_mut().zip((address..).step_by(4)) {
            *word = self.memory.read_u32(at)?;
        }
        // A ring that has work and is at its doorbell, or at its own counter, has a kernel under way.
        let start = self.doorbell_address.0;
        let doorbell = start..start + size_of::<Doorbell>() as u64;
        Semaphore::parse(command).filter(|wait| !doorbell.contains(&wait.word.0))
    }

    fn semaphore_near(&self, command: CurrentCommand) -> Option<Semaphore> {
        let starts = (0..=5).map(|words| command.near.wrapping_sub(4 * words));
        let mut starts = starts.filter(|&at| self.memory.read_u32(at) == Some(command.header));
        self.semaphore_at(starts.next()?)
    }

    /// Comes before [`Self::read`], which may find the next wait.
    pub fn note_progress(&mut self, doorbell: &Doorbell, now: Duration) {
        let completed = doorbell.completed();
        if std::mem::replace(&mut self.completed, completed) != completed {
            self.wait = None;
            self.note_ready(now);
        }
    }

    /// What a queue that is meant to run wants.
    pub fn demand(&mut self, doorbell: &Doorbell, now: Duration) -> Demand {
        let word = self.wait.map(|it| (it, self.memory.read_u32(it.word.0)));
        match word {
            _ if doorbell.idle_at().is_some() => Demand::Idle,
            Some((_, None)) => Demand::WaitsOnVram,
            Some((wait, Some(found))) if !wait.passes(found) => Demand::WaitsOnHost,
            _ => {
                self.wait = None;
                self.note_ready(now);
                Demand::Ready
            }
        }
    }

    /// Counts `seconds` of use against a turn of `timeslice`, for a queue that was enabled during
    /// `interval`. Returns whether that ends the turn.
    pub fn spend_turn(
        &mut self,
        seconds: f64,
        context: Option<&Context>,
        timeslice: Duration,
        interval: Duration,
        now: Duration,
    ) -> bool {
        self.turn = (self.turn.0 + seconds.max(0.0), self.turn.1 + interval);
        // A context whose batch has ended never reaches the engine.
        let has_ended = || context.is_none_or(|it| matches!(it.unfinished_jobs(), Ok(0)));
        let is_over = self.turn.0 >= timeslice.as_secs_f64()
            || self.turn.1 >= LONGEST_TURN && (self.turn.0 > 0.0 || has_ended());
        if is_over {
            (self.turn, self.queued_at) = (Default::default(), now);
        }
        is_over
    }

    pub fn is_overdue(&self) -> bool {
        self.turn.1 >= LONGEST_TURN
    }

    pub fn has_spun(&self) -> bool {
        self.has_spun
    }

    pub fn queued_at(&self) -> Duration {
        self.queued_at
    }

    pub fn ready_at(&self) -> Duration {
        self.ready_at
    }
}
