//! What differs between generations, and the opcode table.
//!
//! Field positions: Mesa src/intel/compiler/brw_inst.h, whose Xe2 layout is also Xe-HPC's.
//! Opcodes: IGC visa/iga/IGALibrary/Models/bxml. Register counts: Models/Models.cpp there.

use crate::bits::Field;
use crate::compact::{Compaction, tables};
use crate::{Isa, Opcode, PredicateControl};

pub(crate) struct Generation {
    pub isa: Isa,
    /// Registers are 64 bytes, so sub-register fields count pairs of bytes, and operands that can
    /// be at an odd byte keep the lowest bit elsewhere.
    pub wide: bool,
    pub swsb: Field,
    pub exec_size: Field,
    pub channel_offset: Field,
    /// Channels per step of `channel_offset`.
    pub channel_offset_unit: u8,
    pub flag_register: Field,
    pub flag_half: Field,
    pub flag_registers: u8,
    pub predicate_control: Field,
    /// The meanings of `predicate_control` from 1 up.
    pub predicate_controls: &'static [PredicateControl],
    pub compaction: Compaction,
}

impl Generation {
    pub fn of(isa: Isa) -> &'static Self {
        match isa {
            Isa::XeHpg => &XE_HPG,
            Isa::XeHpc => &XE_HPC,
            Isa::Xe2 => &XE2,
        }
    }
}

const XE_HPG: Generation = {
    use PredicateControl::*;
    Generation {
        isa: Isa::XeHpg,
        wide: false,
        swsb: Field(15, 8),
        exec_size: Field(18, 16),
        channel_offset: Field(21, 19),
        channel_offset_unit: 4,
        flag_register: Field(23, 23),
        flag_half: Field(22, 22),
        flag_registers: 2,
        predicate_control: Field(27, 24),
        predicate_controls: &[
            Each,
            AnyVertical,
            AllVertical,
            AnyOfGroup(2),
            AllOfGroup(2),
            AnyOfGroup(4),
            AllOfGroup(4),
            AnyOfGroup(8),
            AllOfGroup(8),
            AnyOfGroup(16),
            AllOfGroup(16),
            AnyOfGroup(32),
            AllOfGroup(32),
        ],
        compaction: tables::XE_HPG,
    }
};

const XE_HPC: Generation = Generation {
    isa: Isa::XeHpc,
    compaction: tables::XE_HPC,
    ..XE2
};

const XE2: Generation = Generation {
    isa: Isa::Xe2,
    wide: true,
    swsb: Field(17, 8),
    exec_size: Field(20, 18),
    channel_offset: Field(25, 24),
    channel_offset_unit: 8,
    flag_register: Field(23, 22),
    flag_half: Field(21, 21),
    flag_registers: 4,
    predicate_control: Field(27, 26),
    predicate_controls: &[
        PredicateControl::Each,
        PredicateControl::Any,
        PredicateControl::All,
    ],
    compaction: tables::XE2,
};

/// How an opcode's operands are laid out.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Format {
    Bare(Opcode),
    Unary(Opcode),
    Binary(Opcode),
    Ternary(Opcode),
    Branch(Opcode),
    Bfn,
    Systolic { wide: bool },
    Math,
    Send { conditional: bool },
    Sync,
}

pub(crate) fn format(isa: Isa, code: u8) -> Option<Format> {
    use Format::{Bare, Binary, Branch, Ternary, Unary};
    use Opcode::*;
    let hpg = isa == Isa::XeHpg;
    Some(match code {
        0x00 => Bare(Illegal),
        0x01 => Format::Sync,
        0x20 => Branch(Jmpi),
        0x21 => Branch(Brd),
        0x22 => Branch(If),
        0x23 => Branch(Brc),
        0x24 => Branch(Else),
        0x25 => Branch(Endif),
        0x27 => Branch(While),
        0x28 => Branch(Break),
        0x29 => Branch(Cont),
        0x2a => Branch(Halt),
        0x2b => Branch(Calla),
        0x2c => Branch(Call),
        0x2d => Branch(Ret),
        0x2e => Branch(Goto),
        0x2f => Branch(Join),
        0x31 => Format::Send { conditional: false },
        0x32 => Format::Send { conditional: true },
        0x38 => Format::Math,
        0x40 => Binary(Add),
        0x41 => Binary(Mul),
        0x42 => Binary(Avg),
        0x43 => Unary(Frc),
        0x44 => Unary(Rndu),
        0x45 => Unary(Rndd),
        0x46 => Unary(Rnde),
        0x47 => Unary(Rndz),
        0x48 => Binary(Mac),
        0x49 => Binary(Mach),
        0x4a => Unary(Lzd),
        0x4b => Unary(Fbh),
        0x4c => Unary(Fbl),
        0x4d => Unary(Cbit),
        0x4e => Binary(Addc),
        0x4f => Binary(Subb),
        0x52 => Ternary(Add3),
        0x53 if !hpg => Binary(Macl),
        0x54 if !hpg => Binary(Srnd),
        0x58 => Ternary(Dp4a),
        0x59 => Format::Systolic { wide: false },
        0x5a if hpg => Format::Systolic { wide: true },
        0x5b => Ternary(Mad),
        0x5d => Ternary(Madm),
        0x60 => Bare(Nop),
        0x61 => Unary(Mov),
        0x62 => Binary(Sel),
        0x63 => Binary(Movi),
        0x64 => Unary(Not),
        0x65 => Binary(And),
        0x66 => Binary(Or),
        0x67 => Binary(Xor),
        0x68 => Binary(Shr),
        0x69 => Binary(Shl),
        0x6b => Format::Bfn,
        0x6c => Binary(Asr),
        0x6e => Binary(Ror),
        0x6f => Binary(Rol),
        0x70 => Binary(Cmp),
        0x71 => Binary(Cmpn),
        0x72 => Ternary(Csel),
        0x77 => Unary(Bfrev),
        0x78 => Ternary(Bfe),
        0x79 => Binary(Bfi1),
        0x7a => Ternary(Bfi2),
        _ => return None,
    })
}
