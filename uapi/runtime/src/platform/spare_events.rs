//! The events that a pool has had back, kept for its next ones.

use tilewright_fork::sync::Mutex;

use crate::{Context, Event, EventFlags, Result};

/// Resettable events of one context, all with the same flags. There are never more than were once
/// in use together.
pub struct SpareEvents {
    flags: EventFlags,
    events: Mutex<Vec<Event>>,
}

impl SpareEvents {
    /// For events with these flags.
    pub fn new(flags: EventFlags) -> Self {
        let events = Mutex::default();
        Self { flags, events }
    }

    /// [`Context::resettable_event`], which takes a spare if it can.
    #[inline]
    pub fn take(&self, context: &Context, flags: EventFlags) -> Result<Event> {
        context.status()?;
        let spare = (flags == self.flags).then(|| self.events.lock().pop());
        spare
            .flatten()
            .map_or_else(|| context.resettable_event(flags), Ok)
    }

    /// Keeps an event that was [taken](Self::take), unless it is still in use.
    #[inline]
    pub fn give(&self, mut event: Event) {
        if event.flags() == self.flags | EventFlags::ANY_LIST && event.renew() {
            self.events.lock().push(event);
        }
    }
}
