//! Command queues whose commands can depend on the host, fail, and call back.
//!
//! A command goes to its queue's list at once, on the calling thread. The exception is one that
//! depends on an unset user event: that may still fail, and a ring cannot take work back. Such a
//! command is *held* on the host, and the thread that sets the event submits or cancels it.

mod completion;
mod held;
mod profile;
mod queue;
mod watcher;

pub use completion::{Completion, Failure, Stage};
pub use held::Work;
pub use profile::Profile;
pub use queue::{CommandQueue, QueueOptions, Request};
pub use watcher::Watcher;
