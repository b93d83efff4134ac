//! The privileged half, on the model.

#![cfg(feature = "model")]

mod boot;
mod client;
mod hardware;
mod page_tables;
mod queues;
mod recovery;
