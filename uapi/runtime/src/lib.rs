//! Tilewright's Rust API.
