//! The model's engines: command streamers, address translation, blitter and walker.
