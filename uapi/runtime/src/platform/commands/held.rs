//! What waits on the host until commands are submitted, or user events are set.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::platform::error::Result;
use crate::{List, Order};

/// Appends a held command. It is called at most once, under its queue's lock, and dropped after
/// that lock is released.
pub type Work = Box<dyn FnMut(&mut List, Order<'_>) -> Result<()> + Send>;

/// Something that waits for [completions](super::Completion) to settle.
pub(super) trait Dependant: Send + Sync {
    /// One of them has. Returns the dependants of whatever that settles in turn.
    fn wake(&self) -> Vec<Arc<dyn Dependant>>;

    /// Whether it runs the program's code, which may wait for the commands that are released
    /// beside it.
    fn calls_back(&self) -> bool;
}

/// Wakes `dependants`, and theirs. The caller holds no lock.
pub(super) fn release(dependants: Vec<Arc<dyn Dependant>>) {
    let (mut commands, mut callbacks) = (VecDeque::from(dependants), Vec::new());
    while let Some(dependant) = commands.pop_front() {
        match dependant.calls_back() {
            true => callbacks.push(dependant),
            false => commands.extend(dependant.wake()),
        }
    }
    for callback in callbacks {
        callback.wake();
    }
}
