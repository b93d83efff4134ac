//! Tilewright as an OpenCL 3.0 driver. It is linked into `libze_tilewright.so`, which the stock ICD
//! loader finds through an `.icd` file. So a process opens a card once for both APIs.
//!
//! This crate checks arguments and converts handles, structures and codes. The behaviour is in
//! `tilewright-runtime`, and in its `platform` layer. There is a file or a folder for each kind of
//! object, and each entry point has the specification's name.
//!
//! An entry point is `unsafe` if it trusts its caller for more than its parameters' types prove: a
//! count, a size, a pointer to memory or a callback. Its contract is the specification's text for
//! that call.

#![allow(non_snake_case)]

mod abi;
mod absent;
mod command_buffer;
mod context;
mod device;
mod event;
mod icd;
mod info;
mod kernel;
mod memory;
mod platform;
mod program;
mod queue;
mod status;

pub use icd::{clGetExtensionFunctionAddress, clGetPlatformInfo, clIcdGetPlatformIDsKHR};
