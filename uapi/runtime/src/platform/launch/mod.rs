//! Kernels that belong to a program rather than to a device, and their launches over ranges of
//! work-items, as OpenCL has them.

mod argument;
mod kernel;
mod range;
mod snapshot;

pub use argument::ArgumentValue;
pub use kernel::ProgramKernel;
pub use range::NdRange;
pub use snapshot::Launch;
