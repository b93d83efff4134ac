//! The values of a tile's registers, other than the engines' own.

use std::collections::{BTreeMap, BTreeSet};

use super::map;

pub(crate) struct Registers {
    /// Set at the factory or by the card's own firmware; writes do not change them.
    fixed: BTreeMap<u32, u32>,
    values: BTreeMap<u32, u32>,
    /// Changes that are under way: when each is due, the register and the value.
    delayed: Vec<(u64, u32, u32)>,
    /// What the host has programmed and no reset has taken away, engines' registers included.
    programmed: BTreeSet<u32>,
}

impl Registers {
    pub fn new(fixed: BTreeMap<u32, u32>) -> Self {
        Self {
            fixed,
            values: BTreeMap::new(),
            delayed: Vec::new(),
            programmed: BTreeSet::new(),
        }
    }

    pub fn get(&self, offset: u32) -> u32 {
        let value = self.fixed.get(&offset).or(self.values.get(&offset));
        value.copied().unwrap_or(0)
    }

    /// The card itself changes a register, overtaking any change under way.
    pub fn set(&mut self, offset: u32, value: u32) {
        self.delayed.retain(|(_, other, _)| *other != offset);
        self.values.insert(offset, value);
    }

    /// A write from the host or from a command, which honours a mask.
    pub fn write(&mut self, offset: u32, value: u32) {
        if !map::FUSES.contains(&offset) {
            self.set(offset, merge(offset, self.get(offset), value));
        }
    }

    pub fn set_at(&mut self, due: u64, offset: u32, value: u32) {
        self.delayed.retain(|(_, other, _)| *other != offset);
        self.delayed.push((due, offset, value));
    }

    pub fn is_changing(&self, offset: u32) -> bool {
        self.delayed.iter().any(|(_, other, _)| *other == offset)
    }

    /// Completes the changes that are due.
    pub fn settle(&mut self, now: u64) {
        for (_, offset, value) in self.delayed.extract_if(.., |(due, ..)| *due <= now) {
            self.values.insert(offset, value);
        }
    }

    pub fn note_programmed(&mut self, offset: u32) {
        self.programmed.insert(offset);
    }

    pub fn is_programmed(&self, offset: u32) -> bool {
        self.programmed.contains(&offset)
    }

    /// Resets the registers that `is_lost` picks, and returns those that the host had programmed.
    pub fn lose(&mut self, is_lost: impl Fn(u32) -> bool) -> Vec<u32> {
        self.values.retain(|offset, _| !is_lost(*offset));
        self.delayed.retain(|(_, offset, _)| !is_lost(*offset));
        self.programmed
            .extract_if(.., |offset| is_lost(*offset))
            .collect()
    }
}

/// The value of a register that held `old` after a write of `value`.
pub(super) fn merge(offset: u32, old: u32, value: u32) -> u32 {
    if !map::is_masked(offset, None) {
        return value;
    }
    let mask = value >> 16;
    old & !mask | value & mask
}
