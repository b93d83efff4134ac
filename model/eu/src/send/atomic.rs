//! The atomic operations of the load/store cache (IGC visa/iga
//! IGALibrary/Backend/Messages/MessageDecoderLSC.cpp and documentation/visa/instructions/LSC_UNTYPED.md).

use std::cell::Cell;

use super::Sender;
use super::space::{Space, Target, little_endian};
use crate::error::{Result, violation};

#[derive(Clone, Copy)]
pub(super) enum Atomic {
    Increment,
    Decrement,
    Load,
    Store,
    Add,
    Subtract,
    SignedMin,
    SignedMax,
    UnsignedMin,
    UnsignedMax,
    CompareExchange,
    FloatAdd,
    FloatSubtract,
    FloatMin,
    FloatMax,
    FloatCompareExchange,
    And,
    Or,
    Xor,
}

impl Atomic {
    pub fn of_opcode(opcode: u8) -> Option<Self> {
        use Atomic::*;
        const FIRST: u8 = 0x08;
        const IN_ORDER: [Atomic; 19] = [
            Increment,
            Decrement,
            Load,
            Store,
            Add,
            Subtract,
            SignedMin,
            SignedMax,
            UnsignedMin,
            UnsignedMax,
            CompareExchange,
            FloatAdd,
            FloatSubtract,
            FloatMin,
            FloatMax,
            FloatCompareExchange,
            And,
            Or,
            Xor,
        ];
        IN_ORDER
            .get(usize::from(opcode.checked_sub(FIRST)?))
            .copied()
    }

    /// How many operands each channel sends.
    pub fn operands(self) -> usize {
        match self {
            Self::Increment | Self::Decrement | Self::Load => 0,
            Self::CompareExchange | Self::FloatCompareExchange => 2,
            _ => 1,
        }
    }

    /// Applies the operation to an element of 2, 4 or 8 `bytes`, and returns its old value.
    pub fn perform(
        self,
        sender: &mut Sender<'_, '_>,
        (space, offset): (Space, u64),
        bytes: usize,
        operands: [u64; 2],
    ) -> Result<u64> {
        let changed = Cell::new(false);
        let update = |old| {
            let new = self.result(bytes, old, operands) & u64::MAX >> (64 - 8 * bytes);
            changed.set(new != old);
            changed.get().then_some(new)
        };
        let check_alignment = |address: u64| {
            if address.is_multiple_of(bytes as u64) {
                return Ok(());
            }
            Err(violation(
                "misaligned-access",
                format!("an atomic of {bytes} bytes at {address:#x}"),
            ))
        };
        let old = match space.locate(sender, offset, bytes)? {
            Target::Nowhere => 0,
            Target::Virtual(address) => {
                check_alignment(address)?;
                sender.port.update(address, bytes, update)?
            }
            Target::Local(at) => {
                check_alignment(at as u64)?;
                let element = &mut sender.shared.slm[at..at + bytes];
                let old = little_endian(element);
                element.copy_from_slice(&update(old).unwrap_or(old).to_le_bytes()[..bytes]);
                old
            }
        };
        sender.shared.changes += u64::from(changed.get());
        Ok(old)
    }

    fn result(self, bytes: usize, old: u64, [a, b]: [u64; 2]) -> u64 {
        let signed = |bits: &u64| (bits << (64 - 8 * bytes)) as i64;
        let float = |bits: u64| match bytes {
            2 => half::f16::from_bits(bits as u16).to_f64(),
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        };
        // A sum that was rounded to a type more than twice as wide still rounds correctly.
        let bits = |value: f64| match bytes {
            2 => half::f16::from_f32(value as f32).to_bits().into(),
            4 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        match self {
            Self::Increment => old.wrapping_add(1),
            Self::Decrement => old.wrapping_sub(1),
            Self::Store => a,
            Self::Add => old.wrapping_add(a),
            Self::Subtract => old.wrapping_sub(a),
            Self::SignedMin => std::cmp::min_by_key(old, a, signed),
            Self::SignedMax => std::cmp::max_by_key(old, a, signed),
            Self::UnsignedMin => old.min(a),
            Self::UnsignedMax => old.max(a),
            Self::CompareExchange if old == a => b,
            Self::FloatCompareExchange if float(old) == float(a) => b,
            Self::Load | Self::CompareExchange | Self::FloatCompareExchange => old,
            Self::FloatAdd => bits(float(old) + float(a)),
            Self::FloatSubtract => bits(float(old) - float(a)),
            Self::FloatMin => bits(float(old).min(float(a))),
            Self::FloatMax => bits(float(old).max(float(a))),
            Self::And => old & a,
            Self::Or => old | a,
            Self::Xor => old ^ a,
        }
    }
}
