//! Which channels of an instruction take part: execution mask, predicate and flag.

use tilewright_model_isa::{Instruction, Predicate, PredicateControl};

use crate::registers::{FLAGS, Registers};

/// An instruction's channels. In its masks, bit 0 is its own first channel.
#[derive(Clone, Copy)]
pub(crate) struct Channels {
    pub count: usize,
    /// A bit for each of them.
    pub all: u32,
    /// The first one's bit in the thread's execution mask.
    pub offset: u8,
    pub no_mask: bool,
    pub predicate: Option<Predicate>,
    flag_register: u8,
    /// The first one's bit in the flag register.
    flag_shift: u8,
}

impl Channels {
    pub fn of(instruction: &Instruction) -> Self {
        let count = usize::from(instruction.exec_size).clamp(1, 32);
        Self {
            count,
            all: u32::MAX >> (32 - count),
            offset: instruction.channel_offset,
            no_mask: instruction.no_mask,
            predicate: instruction.predicate,
            flag_register: instruction.flag.register,
            flag_shift: (instruction.flag.half * 16 + instruction.channel_offset) % 32,
        }
    }

    /// Those that the execution mask lets run.
    #[inline]
    pub fn unmasked(&self, active: u32) -> u32 {
        if self.no_mask {
            self.all
        } else {
            (active >> self.offset) & self.all
        }
    }

    /// Those that both the execution mask and the predicate let run.
    #[inline]
    pub fn enabled(&self, active: u32, registers: &Registers) -> u32 {
        self.unmasked(active) & self.predicated(registers)
    }

    /// Those whose predicate holds.
    #[inline]
    pub fn predicated(&self, registers: &Registers) -> u32 {
        self.predicate
            .map_or(self.all, |predicate| self.evaluate(predicate, registers))
    }

    fn evaluate(&self, predicate: Predicate, registers: &Registers) -> u32 {
        let flag = registers.u32(self.flag_address());
        let own = (flag >> self.flag_shift) & self.all;
        let holds = match predicate.control {
            PredicateControl::Each => own,
            PredicateControl::Any => every_bit(own != 0),
            PredicateControl::All => every_bit(own == self.all),
            PredicateControl::AnyOfGroup(size) => any_of_group(flag, size) >> self.flag_shift,
            PredicateControl::AllOfGroup(size) => !any_of_group(!flag, size) >> self.flag_shift,
            PredicateControl::AnyVertical => {
                (registers.u32(FLAGS) | registers.u32(FLAGS + 4)) >> self.flag_shift
            }
            PredicateControl::AllVertical => {
                (registers.u32(FLAGS) & registers.u32(FLAGS + 4)) >> self.flag_shift
            }
        };
        (holds ^ every_bit(predicate.invert)) & self.all
    }

    /// Sets the flag bits of the `enabled` channels from `values`.
    #[inline]
    pub fn set_flag(&self, registers: &mut Registers, enabled: u32, values: u32) {
        let kept = registers.u32(self.flag_address()) & !(enabled << self.flag_shift);
        registers.set_u32(
            self.flag_address(),
            kept | (values & enabled) << self.flag_shift,
        );
    }

    fn flag_address(&self) -> usize {
        FLAGS + 4 * usize::from(self.flag_register)
    }
}

pub(crate) fn every_bit(set: bool) -> u32 {
    if set { u32::MAX } else { 0 }
}

/// Fills each aligned group of `size` bits in which any is set.
fn any_of_group(flag: u32, size: u8) -> u32 {
    let group = u32::MAX >> (32 - size);
    (0..32)
        .step_by(size.into())
        .map(|first| group << first)
        .filter(|group| flag & group != 0)
        .fold(0, |all, group| all | group)
}

/// The positions of the bits that are set, lowest first.
#[inline]
pub(crate) fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
