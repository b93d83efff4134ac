//! The model's execution units.
