//! The model's execution units.
//!
//! The walker fills a [`WorkGroup`] with threads and hands it to [`Eu::run`], together with its
//! view of GPU virtual [`Memory`], until the group has ended.

mod dispatch;
mod error;
mod group;
mod memory;
mod unit;

pub use dispatch::{Dispatch, FloatModes, StateBases};
pub use error::{Cause, Error};
pub use group::WorkGroup;
pub use memory::{Access, Fault, Memory, PAGE_BYTES, Page};
pub use unit::{Eu, Generation, Progress, Status};
