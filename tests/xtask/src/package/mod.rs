//! The ways that Tilewright reaches its users, and the licences that go with it.

pub mod check;
pub mod deb;
pub mod licences;

use std::process::Command;

use crate::workspace;

/// The packages whose programs and libraries are shipped.
const SHIPPED: [&str; 2] = ["tilewright", "tilewright-level-zero"];
const LIBRARY: &str = "libze_tilewright.so";

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace::root());
    cargo
}
