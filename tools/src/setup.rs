//! Making a machine ready for a real card: `doctor`, `bind` and `unbind`.

mod binding;
mod change;
mod doctor;
#[cfg(test)]
mod fake;
mod host;

pub use binding::{Bind, Unbind};
pub use doctor::doctor;
