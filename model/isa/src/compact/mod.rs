//! Expands a compacted instruction into the native one that it stands for
//! (Mesa src/intel/compiler/brw_eu_compact.c).

#[rustfmt::skip]
pub(crate) mod tables;

use crate::bits::{Bits, Field, reserved, sign_extend};
use crate::generation::Format;
use crate::native::{self, operands};
use crate::{DecodeError, Type};

/// An index in the compacted word, and the native bits that its table's entries fill.
pub(crate) struct Lookup {
    index: &'static [Field],
    target: &'static [Field],
    entries: &'static [u64],
}

impl Lookup {
    fn apply(&self, compact: Bits, native: &mut Bits) {
        native.scatter(
            self.target,
            self.entries[compact.gather(self.index) as usize],
        );
    }
}

/// One generation's compacted formats.
pub(crate) struct Compaction {
    /// At the same place in both forms.
    swsb: Field,
    dst_register: Field,
    basic: [Lookup; 4],
    source1: Lookup,
    ternary: [Lookup; 3],
    systolic: [Lookup; 3],
}

const BREAKPOINT: Field = Field(7, 7);
const SOURCE_REGISTERS: [Field; 3] = [Field(47, 40), Field(63, 56), Field(55, 48)];
const IMMEDIATE: Field = Field(63, 52);

impl Compaction {
    pub fn expand(&self, compact: Bits, code: u8, format: Format) -> Result<Bits, DecodeError> {
        let (lookups, registers) = match format {
            Format::Unary(_) | Format::Binary(_) | Format::Sync | Format::Math => {
                (&self.basic[..], 2)
            }
            Format::Ternary(_) | Format::Bfn => (&self.ternary[..], 3),
            Format::Systolic { .. } => (&self.systolic[..], 3),
            Format::Bare(_) | Format::Branch(_) | Format::Send { .. } => {
                return Err(DecodeError::NotCompactable { code });
            }
        };
        let mut bits = Bits::default();
        let mut copy = |from, to| bits.set(to, compact.get(from).into());
        copy(self.swsb, self.swsb);
        copy(BREAKPOINT, Field(native::BREAKPOINT, native::BREAKPOINT));
        copy(self.dst_register, operands::DST.number);
        for (&from, to) in SOURCE_REGISTERS
            .iter()
            .zip(&operands::SOURCES)
            .take(registers)
        {
            copy(from, to.number);
        }
        for lookup in lookups {
            lookup.apply(compact, &mut bits);
        }
        if registers == 2 {
            match operands::basic_immediate_type(bits)? {
                Some(ty) => bits.set(
                    operands::IMMEDIATE,
                    immediate(compact.get(IMMEDIATE), ty)?.into(),
                ),
                None => self.source1.apply(compact, &mut bits),
            }
        }
        Ok(bits)
    }
}

/// The 12 bits are the top of a float, and the bottom of anything else.
fn immediate(bits: u32, ty: Type) -> Result<u32, DecodeError> {
    match ty {
        Type::F => Ok(bits << 20),
        Type::HF => Ok(bits << 4),
        Type::D | Type::W => Ok(sign_extend(bits, IMMEDIATE.width()) as u32),
        Type::UD | Type::UW | Type::V | Type::UV | Type::VF => Ok(bits),
        _ => Err(reserved(
            "the size of a compacted immediate",
            ty.bytes() as u64,
        )),
    }
}
