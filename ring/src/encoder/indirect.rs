//! Launches whose group counts the engine reads from memory.
//!
//! The engine loads the counts into registers, works out what the kernel may read of its grid, and
//! stores that over the payload. The method is that of intel/compute-runtime `cmdlist_hw.inl`
//! (`prepareIndirectParams`) and `command_encoder.inl` (`EncodeIndirectParams`).

use super::{Encoder, TEMPORARY};
use crate::command::{self, Alu, Gpr, Register};
use crate::{Batch, GpuAddress};

// intel/compute-runtime `helpers/register_offsets.h`.
const DISPATCH_DIM_X: u32 = 0x2500;
const PREDICATE_RESULT: Register = Register::Remapped(0x2418);

// Register 1 is left to a recording's base.
const ONE: Gpr = Gpr::new(2);
const PRODUCT: Gpr = Gpr::new(3);
const DIMENSIONS: Gpr = Gpr::new(4);
const GLOBAL_SIZE: [Gpr; 3] = [Gpr::new(5), Gpr::new(6), Gpr::new(7)];

/// A word that depends on the group counts. Axes are 0 to 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GridWord {
    /// The groups along an axis.
    Groups(usize),
    /// The low half of the work-items along an axis.
    GlobalSize(usize),
    /// Their high half.
    GlobalSizeHigh(usize),
    /// How many dimensions the grid has, from 1 to 3.
    Dimensions,
    /// This word, with the dimensions added in its third byte.
    DimensionsIn(u32),
}

/// The level of the batch that commands are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchLevel {
    /// One that a queue runs.
    First,
    /// One that such a batch [calls](Encoder::call).
    Second,
}

impl Encoder {
    /// The most that [`Self::measure_grid`], [`Self::store_grid_word`] and
    /// [`Self::patch_inline_data`] each write.
    pub const INDIRECT_DWORDS: usize = 512;

    /// Waits for earlier work, and loads the next launch's three counts from `groups`.
    pub fn load_groups(&self, batch: &mut Batch, groups: GpuAddress) {
        // A kernel may have written them, and the command streamer does not read through its caches.
        self.release(batch);
        for axis in 0..3 {
            let count = groups + 4 * axis as u64;
            batch.push(command::load_register_from(dispatch_dim(axis), count));
        }
    }

    /// Lets the next predicated launch run only if the 32-bit word at `count` exceeds `index`.
    pub fn predicate_on(&self, batch: &mut Batch, count: GpuAddress, index: u32) {
        self.set_base(batch, TEMPORARY, 0);
        let low_half = self.register(TEMPORARY, 0);
        batch.push(command::load_register_from(low_half, count));
        self.set_base(batch, PRODUCT, index.into());
        batch.push(command::less_than(TEMPORARY, PRODUCT, TEMPORARY));
        batch.push(command::copy_register(PREDICATE_RESULT, low_half));
    }

    /// Works out the [`GridWord`]s of the loaded counts, for groups of `size` work-items.
    pub fn measure_grid(&self, batch: &mut Batch, size: [u32; 3]) {
        for (axis, items) in GLOBAL_SIZE.into_iter().enumerate() {
            self.set_base(batch, TEMPORARY, 0);
            let low_half = self.register(TEMPORARY, 0);
            batch.push(command::copy_register(low_half, dispatch_dim(axis)));
            self.multiply(batch, items, TEMPORARY, size[axis]);
        }
        // One, plus one if there is height or depth, plus one if there is depth.
        let (has_height, has_depth) = (DIMENSIONS, TEMPORARY);
        self.set_base(batch, ONE, 1);
        for (flag, axis) in [(has_height, 1), (has_depth, 2)] {
            batch.push(command::less_than(flag, ONE, GLOBAL_SIZE[axis]));
            batch.push(command::math(flag, flag, Alu::And, ONE));
        }
        batch.push(command::math(DIMENSIONS, has_height, Alu::Or, has_depth));
        batch.push(command::math(DIMENSIONS, DIMENSIONS, Alu::Add, has_depth));
        batch.push(command::math(DIMENSIONS, DIMENSIONS, Alu::Add, ONE));
    }

    /// Writes a word of the [measured](Self::measure_grid) grid now.
    pub fn store_grid_word(&self, batch: &mut Batch, to: GpuAddress, word: GridWord) {
        let register = match word {
            GridWord::Groups(axis) => dispatch_dim(axis),
            GridWord::GlobalSize(axis) => self.register(GLOBAL_SIZE[axis], 0),
            GridWord::GlobalSizeHigh(axis) => self.register(GLOBAL_SIZE[axis], 4),
            GridWord::Dimensions => self.register(DIMENSIONS, 0),
            GridWord::DimensionsIn(rest) => {
                self.multiply(batch, PRODUCT, DIMENSIONS, 1 << 16);
                self.add(batch, PRODUCT, rest);
                self.register(TEMPORARY, 0)
            }
        };
        batch.push(command::store_register(register, to.into()));
    }

    /// Writes words of the measured grid over the inline data of the walker that comes next, and
    /// has the engine read that walker afresh.
    pub fn patch_inline_data(
        &self,
        batch: &mut Batch,
        words: &[Option<GridWord>; 8],
        level: BatchLevel,
    ) {
        if words.iter().all(Option::is_none) {
            return;
        }
        let write = |batch: &mut Batch, walker: GpuAddress| {
            let inline_data = walker + self.inline_data_offset();
            for (offset, word) in (0..).step_by(4).zip(words) {
                if let Some(word) = *word {
                    self.store_grid_word(batch, inline_data + offset, word);
                }
            }
            batch.push(command::preparser(false));
            let next = batch.address() + 4 * Self::JUMP_DWORDS as u64;
            match level {
                BatchLevel::First => self.jump(batch, next),
                BatchLevel::Second => self.jump_in_call(batch, next),
            }
            batch.push(command::preparser(true));
        };
        // A rehearsal tells where the commands end, which is where the walker lies.
        let mut room = [0; Self::INDIRECT_DWORDS];
        let mut rehearsal = Batch::new(&mut room, batch.address());
        write(&mut rehearsal, batch.address());
        write(batch, rehearsal.address());
    }

    /// `product = factor * by`. The ALU cannot multiply, so this doubles and adds.
    fn multiply(&self, batch: &mut Batch, product: Gpr, factor: Gpr, by: u32) {
        self.set_base(batch, product, 0);
        for bit in (0..u32::BITS - by.leading_zeros()).rev() {
            batch.push(command::math(product, product, Alu::Add, product));
            if by >> bit & 1 == 1 {
                batch.push(command::math(product, product, Alu::Add, factor));
            }
        }
    }
}

fn dispatch_dim(axis: usize) -> Register {
    Register::Remapped(DISPATCH_DIM_X + 4 * axis as u32)
}
