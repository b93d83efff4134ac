//! Command buffers, and the rings that engines run.

mod backlog;
mod blit;
mod chunks;
mod command_buffer;
mod ordering;
mod overlap;
mod patch;
mod recorded;
mod recycler;
mod ring;
mod shadow;
mod stamps;

pub(crate) use blit::Transfer;
pub(crate) use command_buffer::CommandBuffer;
pub(crate) use patch::PatchSite;
pub(crate) use recorded::Recorded;
pub(crate) use recycler::{Capacity, Recycler};
pub use ring::RingPlacement;
pub(crate) use ring::{Ring, RingOptions};
pub(crate) use stamps::StampSupply;
