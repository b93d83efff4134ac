//! Lets the kernels of an out-of-order list run together.
//!
//! A section ends by waiting for its work and writing the counter, since no other may ever follow.
//! If the next is a kernel of the same list, the host then cancels that end with one store. The
//! engine may have read it already, and is right either way: the last section's end stays, and its
//! value stands for all before.

use std::sync::atomic::{AtomicU32, Ordering};

use tilewright_ring::Shortcut;

use super::ring::Ring;
use crate::error::Result;
use crate::vm::ListBit;

/// Every so many sections keep their end, so that the counter moves and memory is freed. Those
/// include the last of each epoch, whose word nothing else would write.
const RUN: u64 = 64;

/// The end of `section`, which `list` may cancel.
pub(super) struct Offer {
    section: u64,
    list: ListBit,
    shortcut: Shortcut,
}

impl Ring {
    /// Ends and releases a section that holds one launch and no wait. It may run beside those before
    /// and after it. `has_post_sync` tells whether its kernel releases its own writes.
    pub fn release_overlapping(&mut self, has_post_sync: bool) -> Result<()> {
        let (section, word) = (self.section(), self.counter_word());
        let (list, released) = (self.commands.mark().list, self.released());
        let earlier =
            (self.offer.take()).filter(|offer| offer.section == released && offer.list == list);

        let commands = &mut self.commands;
        let is_released = has_post_sync && commands.is_drained();
        // The host cannot reach the commands of a ring in VRAM with one store.
        if !is_released && section % RUN != RUN - 1 && commands.shadow.is_none() {
            commands.after_all(|encoder, batch| {
                let shortcut = encoder.signal_with_shortcut(batch, word, section);
                self.offer = shortcut.map(|shortcut| Offer {
                    section,
                    list,
                    shortcut,
                });
            })?;
        } else if is_released || has_post_sync && earlier.is_none() {
            commands.signal_after_post_sync(word, section);
        } else {
            commands.signal(word, section)?;
        }
        self.release()?;
        if let Some(Offer { shortcut, .. }) = earlier {
            let word = std::ptr::with_exposed_provenance_mut(shortcut.word.0 as usize);
            // SAFETY: the word lies in the chunk where this section began, which is not used again
            // before the next append.
            unsafe { AtomicU32::from_ptr(word) }.store(shortcut.value, Ordering::Release);
        }
        Ok(())
    }
}
