//! Tilewright's privileged half: boots and owns a card.

#![allow(dead_code)]

mod bus;
mod error;
mod memory;
#[cfg(feature = "model")]
pub mod model;

pub use bus::{Connection, connect, discover};
