//! What events are made of: counters, points on them, flags and timestamps.
//!
//! Memory here is not mapped in a forked child, so the public calls check for a fork first.

mod counter;
mod flag;
mod point;
mod published;
mod recorded_reset;
mod recorded_signal;
mod signal_history;
mod stamp;
mod state;
mod timeline;
mod timestamp_query;
mod wraps;

use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering};

pub(crate) use counter::Counter;
pub(crate) use flag::Flag;
pub(crate) use point::{Awaited, ImportedPoint, Point, UserWord};
pub(crate) use recorded_reset::{Engines, RecordedReset};
pub(crate) use recorded_signal::{RecordedSignal, RecordedSignals};
pub(crate) use signal_history::SignalHistory;
pub use stamp::Timing;
pub(crate) use stamp::{Stamp, StampPage, WrapTracker};
pub(crate) use state::{Dependency, EventState};
pub(crate) use timeline::{Timeline, TimelineOwner};
pub(crate) use timestamp_query::TimestampQuery;
