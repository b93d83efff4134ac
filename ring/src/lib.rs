//! GPU commands, batch buffers and the submission ring, over plain memory.

mod doorbell;
mod types;

pub use doorbell::{CounterSlots, Doorbell, epoch, next_value};
pub use types::{EngineClass, Generation, GpuAddress};
