//! The execution units, on compiled kernels.

mod corpus;
mod rig;
