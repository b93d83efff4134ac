//! The operands of the 16-byte formats (Mesa src/intel/compiler/brw_inst.h).

use super::Word;
use crate::bits::{Bits, Field, reserved, sign_extend};
use crate::{DecodeError, Isa, Location, Opcode, Operand, Region, Register, Type};

/// The fields that name a register, which are at the same place in every format.
pub(crate) struct RegisterFields {
    pub number: Field,
    subregister: Field,
    is_general: u32,
    /// Bit 0 of the byte offset, in the one- and two-source formats with 64-byte registers.
    odd_byte: Option<u32>,
}

impl RegisterFields {
    /// The register fields are reused for an indirect operand.
    const fn address_subregister(&self) -> Field {
        Field(self.number.0, self.number.0 - 3)
    }

    const fn address_offset(&self) -> Field {
        Field(self.number.0 - 4, self.is_general)
    }

    const fn math_macro(&self) -> Field {
        Field(self.subregister.1 + 3, self.subregister.1)
    }
}

pub(crate) const DST: RegisterFields = RegisterFields {
    number: Field(63, 56),
    subregister: Field(55, 51),
    is_general: 50,
    odd_byte: Some(33),
};
pub(crate) const SOURCES: [RegisterFields; 3] = [
    RegisterFields {
        number: Field(79, 72),
        subregister: Field(71, 67),
        is_general: 66,
        odd_byte: Some(87),
    },
    RegisterFields {
        number: Field(111, 104),
        subregister: Field(103, 99),
        is_general: 98,
        odd_byte: None,
    },
    RegisterFields {
        number: Field(127, 120),
        subregister: Field(119, 115),
        is_general: 114,
        odd_byte: None,
    },
];

const DST_IS_INDIRECT: u32 = 35;
const DST_TYPE: Field = Field(39, 36);
const DST_STRIDE: Field = Field(49, 48);
pub(crate) const IMMEDIATE: Field = Field(127, 96);
const IMMEDIATE_HIGH: Field = Field(95, 64);

/// A source of the one- and two-source formats.
struct BasicSource {
    is_immediate: u32,
    ty: Field,
    is_indirect: u32,
    /// One bit shorter with 64-byte registers.
    vertical: Field,
    width: Field,
    horizontal: Field,
    /// Absolute value in the low bit, negation in the high one.
    modifiers: Field,
}

const BASIC: [BasicSource; 2] = [
    BasicSource {
        is_immediate: 46,
        ty: Field(43, 40),
        is_indirect: 80,
        vertical: Field(87, 84),
        width: Field(83, 81),
        horizontal: Field(65, 64),
        modifiers: Field(45, 44),
    },
    BasicSource {
        is_immediate: 47,
        ty: Field(91, 88),
        is_indirect: 112,
        vertical: Field(119, 116),
        width: Field(115, 113),
        horizontal: Field(97, 96),
        modifiers: Field(121, 120),
    },
];

/// Bit 3 of every type in a three-source instruction.
const TERNARY_IS_FLOAT: Field = Field(39, 39);
const TERNARY_DST_TYPE: Field = Field(38, 36);
const TERNARY_DST_STRIDE: Field = Field(48, 48);

/// A source of the three-source formats.
struct TernarySource {
    /// The bit that marks an immediate, and its value.
    immediate: Option<(u32, Field)>,
    ty: Field,
    /// Empty where the source has only a horizontal stride.
    vertical: &'static [Field],
    horizontal: Field,
    /// As for two sources; `dpas` keeps the sub-byte precision here.
    modifiers: Field,
}

const TERNARY: [TernarySource; 3] = [
    TernarySource {
        immediate: Some((46, Field(79, 64))),
        ty: Field(42, 40),
        vertical: &[Field(35, 35), Field(43, 43)],
        horizontal: Field(65, 64),
        modifiers: Field(45, 44),
    },
    TernarySource {
        immediate: None,
        ty: Field(90, 88),
        vertical: &[Field(83, 83), Field(91, 91)],
        horizontal: Field(97, 96),
        modifiers: Field(87, 86),
    },
    TernarySource {
        immediate: Some((47, Field(127, 112))),
        ty: Field(82, 80),
        vertical: &[],
        horizontal: Field(113, 112),
        modifiers: Field(85, 84),
    },
];

/// Strides are encoded as 0, or one more than their logarithm.
fn stride(code: u32) -> u8 {
    (1u8 << code) >> 1
}

fn immediate_type(code: u32) -> Result<Type, DecodeError> {
    use Type::*;
    let types = [UV, UW, UD, UQ, V, W, D, Q, VF, HF, F, DF];
    types
        .get(code as usize)
        .copied()
        .ok_or(reserved("an immediate's type", code))
}

/// The type of the immediate of a one- or two-source instruction, if it has one.
pub(crate) fn basic_immediate_type(bits: Bits) -> Result<Option<Type>, DecodeError> {
    let source = BASIC.iter().find(|source| bits.is_set(source.is_immediate));
    source
        .map(|source| immediate_type(bits.get(source.ty)))
        .transpose()
}

pub(super) fn is_long_immediate(operand: &Operand) -> bool {
    matches!(operand.location, Location::Immediate(_)) && operand.ty.bytes() == 8
}

impl Word {
    pub(super) fn source_is_immediate(self, index: usize) -> bool {
        self.bits.is_set(BASIC[index].is_immediate)
    }

    /// An immediate overlays the second source, and a 64-bit one the first as well.
    pub(super) fn require_room_for_two_sources(self) -> Result<(), DecodeError> {
        if self.source_is_immediate(0) {
            return Err(reserved(
                "the immediate bit of the first of two sources",
                true,
            ));
        }
        match basic_immediate_type(self.bits)? {
            Some(ty) if ty.bytes() == 8 => {
                Err(reserved("the size of a second source's immediate", 8u8))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn basic_destination(self) -> Result<Operand, DecodeError> {
        let region = match self.bits.get(DST_STRIDE) {
            0 => return Err(reserved("the destination's stride", 0u8)),
            code => Region::strided(stride(code)),
        };
        let ty = self.register_type(self.bits.get(DST_TYPE))?;
        Ok(Operand::new(
            self.basic_location(&DST, DST_IS_INDIRECT)?,
            ty,
            region,
        ))
    }

    pub(super) fn basic_source(self, index: usize) -> Result<Operand, DecodeError> {
        let source = &BASIC[index];
        if self.source_is_immediate(index) {
            let ty = immediate_type(self.bits.get(source.ty))?;
            let low = u64::from(self.bits.get(IMMEDIATE));
            let value = match ty {
                Type::UQ | Type::Q | Type::DF => {
                    u64::from(self.bits.get(IMMEDIATE_HIGH)) << 32 | low
                }
                Type::UW | Type::W | Type::HF => low & 0xffff,
                _ => low,
            };
            return Ok(Operand::immediate(value, ty));
        }
        let location = self.basic_location(&SOURCES[index], source.is_indirect)?;
        let ty = self.register_type(self.bits.get(source.ty))?;
        Ok(self.modified(
            Operand::new(location, ty, self.basic_region(source)?),
            source.modifiers,
        ))
    }

    fn basic_region(self, source: &BasicSource) -> Result<Region, DecodeError> {
        let Field(high, low) = source.vertical;
        let field = Field(high - u32::from(self.generation.wide), low);
        let per_row = (1 << field.width()) - 1;
        let vertical = match self.bits.get(field) {
            code if code == per_row && self.bits.is_set(source.is_indirect) => None,
            code @ 0..=6 => Some(stride(code)),
            other => return Err(reserved("a source's vertical stride", other)),
        };
        let width = match self.bits.get(source.width) {
            log2 @ 0..=4 => 1 << log2,
            other => return Err(reserved("a source's width", other)),
        };
        Ok(Region {
            vertical,
            width,
            horizontal: stride(self.bits.get(source.horizontal)),
        })
    }

    fn basic_location(
        self,
        fields: &RegisterFields,
        is_indirect: u32,
    ) -> Result<Location, DecodeError> {
        let wide = self.generation.wide;
        let odd = wide && fields.odd_byte.is_some_and(|bit| self.bits.is_set(bit));
        if !self.bits.is_set(is_indirect) {
            let offset = self.byte_offset(fields) | u8::from(odd);
            return Ok(Location::Direct {
                register: self.register(fields)?,
                offset,
            });
        }
        let field = fields.address_offset();
        let offset = sign_extend(self.bits.get(field), field.width()) as i16;
        Ok(Location::Indirect {
            address: self.bits.byte(fields.address_subregister()),
            offset: offset << u8::from(wide) | i16::from(odd),
        })
    }

    pub(super) fn math_macro_destination(self) -> Result<Operand, DecodeError> {
        if self.bits.is_set(DST_IS_INDIRECT) {
            return Err(reserved("a macro destination's addressing", true));
        }
        self.macro_operand(&DST, self.register_type(self.bits.get(DST_TYPE))?)
    }

    pub(super) fn math_macro_source(self, index: usize) -> Result<Operand, DecodeError> {
        let source = &BASIC[index];
        if self.source_is_immediate(index) || self.bits.is_set(source.is_indirect) {
            return Err(reserved("a macro source's addressing", true));
        }
        let ty = self.register_type(self.bits.get(source.ty))?;
        Ok(self.modified(self.macro_operand(&SOURCES[index], ty)?, source.modifiers))
    }

    fn macro_operand(self, fields: &RegisterFields, ty: Type) -> Result<Operand, DecodeError> {
        let math_macro = match self.bits.byte(fields.math_macro()) {
            number @ 0..=7 => Some(number),
            8 => None,
            other => return Err(reserved("a macro accumulator", other)),
        };
        Ok(Operand {
            math_macro,
            ..Operand::direct(self.register(fields)?, 0, ty, Region::PACKED)
        })
    }

    pub(super) fn ternary_destination(self, opcode: Opcode) -> Result<Operand, DecodeError> {
        let ty = self.ternary_type(TERNARY_DST_TYPE)?;
        if opcode == Opcode::Madm {
            return self.macro_operand(&DST, ty);
        }
        self.direct(
            &DST,
            ty,
            Region::strided(1 << self.bits.get(TERNARY_DST_STRIDE)),
        )
    }

    pub(super) fn ternary_source(
        self,
        opcode: Opcode,
        index: usize,
    ) -> Result<Operand, DecodeError> {
        let source = &TERNARY[index];
        let ty = self.ternary_type(source.ty)?;
        if let Some((_, value)) = source.immediate.filter(|&(bit, _)| self.bits.is_set(bit)) {
            if ty.bytes() != 2 {
                return Err(reserved(
                    "the size of a three-source immediate",
                    ty.bytes() as u64,
                ));
            }
            return Ok(Operand::immediate(self.bits.get(value).into(), ty));
        }
        let operand = match opcode {
            Opcode::Madm => self.macro_operand(&SOURCES[index], ty)?,
            _ => self.direct(&SOURCES[index], ty, self.ternary_region(source)?)?,
        };
        // `bfn` keeps its truth table and condition where the others have modifiers.
        Ok(if matches!(opcode, Opcode::Bfn(_)) {
            operand
        } else {
            self.modified(operand, source.modifiers)
        })
    }

    /// The width is implied by the strides (Mesa src/intel/compiler/brw_disasm.c).
    fn ternary_region(self, source: &TernarySource) -> Result<Region, DecodeError> {
        let horizontal = stride(self.bits.get(source.horizontal));
        if source.vertical.is_empty() {
            return Ok(Region::strided(horizontal));
        }
        let vertical = [0, 1, 4, 8][self.bits.gather(source.vertical) as usize];
        let width = match (vertical, horizontal) {
            (0, 0) => 1,
            (_, 0) => vertical,
            _ if vertical < horizontal => {
                return Err(reserved(
                    "a vertical stride below the horizontal one",
                    vertical,
                ));
            }
            _ => vertical / horizontal,
        };
        Ok(Region {
            vertical: Some(vertical),
            width,
            horizontal,
        })
    }

    pub(super) fn systolic_destination(self) -> Result<Operand, DecodeError> {
        self.direct(&DST, self.ternary_type(TERNARY_DST_TYPE)?, Region::PACKED)
    }

    pub(super) fn systolic_source(self, index: usize) -> Result<Operand, DecodeError> {
        let source = &TERNARY[index];
        let precision = if index == 0 {
            0
        } else {
            self.bits.get(source.modifiers)
        };
        let ty = match (self.ternary_type(source.ty)?, precision) {
            (ty, 0) => ty,
            (Type::UB, 1) => Type::U4,
            (Type::UB, 2) => Type::U2,
            (Type::B, 1) => Type::S4,
            (Type::B, 2) => Type::S2,
            _ => return Err(reserved("a systolic source's precision", precision)),
        };
        self.direct(&SOURCES[index], ty, Region::PACKED)
    }

    /// A payload of `send`.
    pub(super) fn whole_register(self, fields: &RegisterFields) -> Result<Operand, DecodeError> {
        Ok(Operand::direct(
            self.register(fields)?,
            0,
            Type::UD,
            Region::PACKED,
        ))
    }

    /// A branch's target or return address.
    pub(super) fn branch_register(self, fields: &RegisterFields) -> Result<Operand, DecodeError> {
        self.direct(fields, Type::D, Region::PACKED)
    }

    fn direct(
        self,
        fields: &RegisterFields,
        ty: Type,
        region: Region,
    ) -> Result<Operand, DecodeError> {
        Ok(Operand::direct(
            self.register(fields)?,
            self.byte_offset(fields),
            ty,
            region,
        ))
    }

    fn modified(self, operand: Operand, modifiers: Field) -> Operand {
        Operand {
            absolute: self.bits.is_set(modifiers.1),
            negate: self.bits.is_set(modifiers.0),
            ..operand
        }
    }

    fn byte_offset(self, fields: &RegisterFields) -> u8 {
        self.bits.byte(fields.subregister) << u8::from(self.generation.wide)
    }

    /// Architecture registers are numbered as in IGC visa/iga/IGALibrary/Models/Models.cpp.
    fn register(self, fields: &RegisterFields) -> Result<Register, DecodeError> {
        let code = self.bits.byte(fields.number);
        if self.bits.is_set(fields.is_general) {
            return Ok(Register::General(code));
        }
        let number = code & 0xf;
        let xe2 = self.generation.isa == Isa::Xe2;
        Ok(match code {
            0x00..=0x0f => Register::Null,
            0x10 => Register::Address,
            0x20..=0x27 => Register::Accumulator(number),
            0x28..=0x2f => Register::MathMacro(number - 8),
            0x30..=0x3f if number < self.generation.flag_registers => Register::Flag(number),
            0x40 => Register::ChannelEnable,
            0x50..=0x57 if !xe2 || number < 2 => Register::MessageControl(number),
            0x70 => Register::State,
            0x80 => Register::Control,
            0x90 => Register::Notification,
            0xa0 => Register::InstructionPointer,
            0xb0 => Register::ThreadDependency,
            0xc0 => Register::Timestamp,
            0xd0..=0xd3 if !xe2 || number < 3 => Register::FlowControl(number),
            0xf0 => Register::Debug,
            _ => return Err(reserved("an architecture register's number", code)),
        })
    }

    fn ternary_type(self, field: Field) -> Result<Type, DecodeError> {
        self.register_type(self.bits.gather(&[field, TERNARY_IS_FLOAT]))
    }

    fn register_type(self, code: u32) -> Result<Type, DecodeError> {
        use Type::*;
        let wide = self.generation.wide;
        Ok(match code {
            0..=7 => [UB, UW, UD, UQ, B, W, D, Q][code as usize],
            8 if wide => BF8,
            9 => HF,
            10 => F,
            11 => DF,
            13 => BF,
            14 if wide => TF32,
            _ => return Err(reserved("a register's type", code)),
        })
    }
}
