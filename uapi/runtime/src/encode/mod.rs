//! Turns each append into commands, in the same way for a list and for a recording.

mod builtin;
mod command;
mod indirect;
mod launch_memory;
mod launcher;
mod non_uniform;
mod owned_launch;
mod partition;
mod patch;
mod payload;
mod set;
mod thread_memory;
mod tile;
mod transfers;

pub(crate) use command::{Command, Target};
pub(crate) use indirect::COUNTS_BYTES;
pub(crate) use launch_memory::{LaunchMemory, SharedLaunchMemory};
pub(crate) use launcher::Launcher;
pub(crate) use owned_launch::OwnedLaunch;
pub(crate) use partition::share_of;
pub(crate) use patch::LaunchSite;
pub(crate) use tile::{TileEncoder, Tiles};
pub use transfers::MAX_PATTERN;
