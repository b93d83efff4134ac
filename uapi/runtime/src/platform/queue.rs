//! An immediate list that threads share.

use std::time::{Duration, Instant};

use tilewright_fork::sync::{Mutex, MutexGuard};

use crate::{Append, Context, Device, Event, List, Order, Result};

/// A [`List`] behind a lock. [`Context::queue`](super::Context::queue) makes one.
pub struct Queue {
    list: Mutex<List>,
    // The list has these too, but they are needed without its lock.
    context: Context,
    pub(super) device: Device,
}

impl Queue {
    pub(super) fn new(list: List) -> Self {
        Self {
            context: list.context().clone(),
            device: list.device().clone(),
            list: Mutex::new(list),
        }
    }

    /// The list, to append to it.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, List> {
        self.list.lock()
    }

    /// [`Self::lock`], unless another thread has it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, List>> {
        self.list.try_lock()
    }

    /// Appends a barrier that also comes after the recorded resets of its events which were executed
    /// earlier on an engine like its own, unless their recordings wait for anything.
    ///
    /// SYCL's first adapter counts on that to run a graph again: one queue resets the graph's last
    /// event, and nothing orders another's barrier on that event after it (intel/llvm
    /// `level_zero/command_buffer.cpp`, `enqueueWaitEventPath`). Intel's driver has both in one ring.
    #[inline]
    pub fn barrier(&self, after: &[&Event], signal: Option<&Event>) -> Result<()> {
        let (mut list, order) = (self.lock(), Order::new(after, signal));
        if !after.is_empty() {
            list.check(order)?;
            (after.iter()).try_for_each(|event| list.await_recorded_reset(event))?;
        }
        list.barrier(order)
    }

    /// The address space that it runs in.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Waits for the work so far, and tells whether it is done. Other threads may append meanwhile.
    pub fn synchronize(&self, timeout: Option<Duration>) -> Result<bool> {
        /// How long even a poll waits for the lock: enough for an append that does not itself wait
        /// for the GPU.
        const LOCK_WAIT: Duration = Duration::from_millis(20);
        const LOCK_RETRY: Duration = Duration::from_micros(20);
        let (end, timeout) = match (self.list.try_lock(), timeout) {
            (Some(list), _) => (list.end(), timeout),
            (None, None) => (self.list.lock().end(), None),
            (None, Some(timeout)) => {
                let start = Instant::now();
                loop {
                    tilewright_fork::sleep(LOCK_RETRY);
                    match self.list.try_lock() {
                        Some(list) => {
                            break (list.end(), Some(timeout.saturating_sub(start.elapsed())));
                        }
                        None if start.elapsed() >= timeout.max(LOCK_WAIT) => return Ok(false),
                        None => {}
                    }
                }
            }
        };
        end.wait(&self.context, timeout)
    }
}

/// Waits for `event`, for ever if there is no timeout, and tells whether it is complete.
#[inline]
pub fn wait(event: &Event, timeout: Option<Duration>) -> Result<bool> {
    match timeout {
        Some(Duration::ZERO) => event.is_complete(),
        Some(timeout) => event.wait_timeout(timeout),
        None => event.wait().map(|()| true),
    }
}
