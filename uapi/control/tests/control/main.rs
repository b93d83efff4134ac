//! The privileged half, on the model.

#![cfg(feature = "model")]

mod hardware;
mod page_tables;
