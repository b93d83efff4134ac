//! The driver on the model, through the Rust API.

mod event_storage;
mod events;
mod graphs;
mod hierarchy;
mod lifetimes;
mod replay;
mod tags;
mod transfers;
