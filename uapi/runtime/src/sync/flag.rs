//! The word behind a resettable event.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tilewright_fork::sync::Mutex;
use tilewright_protocol::ImportedWord;
use tilewright_ring::GpuAddress;

use super::recorded_reset::RecordedReset;
use crate::error::Result;
use crate::vm::{Allocation, Place, Space};

/// A word of host memory that holds [`Self::CLEAR`] or [`Self::SET`].
pub(crate) struct Flag {
    pub memory: Allocation,
    address: GpuAddress,
    /// An import is mapped only on the GPU. The host reads it through the card's owner, and writes
    /// it with a copy engine.
    is_imported: bool,
    /// The last reset of it that was recorded.
    pub recorded_reset: Mutex<Option<Box<RecordedReset>>>,
}

impl Flag {
    pub const CLEAR: u64 = 0;
    pub const SET: u64 = 1;

    /// A flag of its own, with an unspecified value.
    pub fn new(space: &Arc<Space>) -> Result<Self> {
        let memory = Allocation::new(space, Place::Signalling, 8, 8)?;
        Ok(Self::within(memory, 0, false))
    }

    /// The word at `offset` in an array of flags.
    pub fn within(memory: Allocation, offset: u64, is_imported: bool) -> Self {
        assert!(offset.is_multiple_of(8) && offset + 8 <= memory.size());
        Self {
            address: memory.address() + offset,
            memory,
            is_imported,
            recorded_reset: Mutex::default(),
        }
    }

    #[inline]
    pub fn address(&self) -> GpuAddress {
        self.address
    }

    #[inline]
    fn offset(&self) -> u64 {
        self.address.0 - self.memory.address().0
    }

    /// None for an import.
    pub fn on_host(&self) -> Option<&AtomicU64> {
        let word = self.memory.pointer().wrapping_add(self.offset() as usize);
        // SAFETY: it is aligned host memory, which the host only accesses atomically.
        (!self.is_imported).then(|| unsafe { AtomicU64::from_ptr(word.cast()) })
    }

    pub fn is_set(&self) -> Result<bool> {
        if let Some(word) = self.on_host() {
            return Ok(word.load(Ordering::Acquire) == Self::SET);
        }
        let word = ImportedWord {
            memory: self.memory.name_on(0),
            offset: self.offset(),
            target: Self::SET,
        };
        let health = &self.memory.space().health;
        health.request(0, |card| card.has_reached(word))
    }
}
