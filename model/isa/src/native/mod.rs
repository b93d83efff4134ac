//! The 16-byte formats. Field positions are from Mesa src/intel/compiler/brw_inst.h, and the
//! meanings of their values from IGC visa/iga/GEDLibrary (ged_enum_tables.cpp).

pub(crate) mod operands;

use crate::bits::{Bits, Field, reserved};
use crate::generation::{Format, Generation};
use crate::{
    Branch, Condition, DecodeError, Descriptor, Flag, Instruction, Isa, MathFunction, Message,
    Opcode, Operand, Predicate, Sfid, Swsb, SyncFunction, Systolic, Type, swsb,
};

const PREDICATE_INVERT: u32 = 28;
pub(crate) const BREAKPOINT: u32 = 30;
const NO_MASK: u32 = 31;
const ATOMIC: u32 = 32;
const ACCUMULATOR_WRITE: u32 = 33;
const SATURATE: u32 = 34;
/// The condition modifier, or the sub-function of the opcodes that have one.
const FUNCTION: Field = Field(95, 92);

const BRANCH_CONTROL: u32 = 33;
const JIP: Field = Field(127, 96);
const UIP: Field = Field(95, 64);

const BFN_TABLE: &[Field] = &[Field(87, 84), FUNCTION];
const BFN_CONDITION: Field = Field(45, 44);

const SYSTOLIC_DEPTH: Field = Field(49, 48);
const SYSTOLIC_REPEAT: Field = Field(45, 43);
/// On Xe-HPC, iga64 reads this bit as part of a repeat count that it has no name for.
const SYSTOLIC_LONG_REPEAT: u32 = 35;

const END_OF_THREAD: u32 = 34;
const DESCRIPTOR_IS_REGISTER: u32 = 48;
const DESCRIPTOR: &[Field] = &[
    Field(91, 81),
    Field(121, 113),
    Field(55, 51),
    Field(71, 67),
    Field(123, 122),
];
const EXTENDED_IS_REGISTER: u32 = 49;
/// Bits 31:11 of the extended descriptor.
const EXTENDED: &[Field] = &[Field(47, 35), Field(65, 64), Field(97, 96), Field(127, 124)];
const EXTENDED_SUBREGISTER: Field = Field(42, 40);
const BINDLESS_OFFSET: u32 = 39;
const SOURCE1_LENGTH: Field = Field(103, 99);

/// An instruction word and the generation that gives it meaning.
#[derive(Clone, Copy)]
struct Word {
    generation: &'static Generation,
    bits: Bits,
}

pub(crate) fn decode(
    generation: &'static Generation,
    bits: Bits,
    format: Format,
    length: u8,
) -> Result<Instruction, DecodeError> {
    let word = Word { generation, bits };
    let opcode = word.opcode(format)?;
    let mut instruction = Instruction {
        opcode,
        length,
        exec_size: 1,
        channel_offset: 0,
        no_mask: false,
        predicate: None,
        flag: Flag::default(),
        condition: None,
        saturate: false,
        accumulator_write: false,
        atomic: false,
        breakpoint: bits.is_set(BREAKPOINT),
        dst: Operand::NULL,
        src: [Operand::NULL; 3],
        source_count: 0,
        branch: Branch::default(),
        swsb: Swsb::default(),
    };
    if opcode != Opcode::Illegal {
        instruction.swsb = swsb::decode(generation.isa, opcode, bits.get(generation.swsb))?;
    }
    if !matches!(format, Format::Bare(_)) {
        word.channels(&mut instruction)?;
    }
    match format {
        Format::Bare(_) => {}
        Format::Unary(_) => word.basic(&mut instruction, 1)?,
        Format::Binary(_) => word.basic(&mut instruction, 2)?,
        Format::Math => word.math(&mut instruction)?,
        Format::Ternary(_) | Format::Bfn => word.ternary(&mut instruction)?,
        Format::Systolic { .. } => {
            instruction.dst = word.systolic_destination()?;
            set_sources(&mut instruction, 3, |index| word.systolic_source(index))?;
        }
        Format::Branch(_) => word.branch(&mut instruction)?,
        Format::Send { .. } => {
            instruction.dst = word.whole_register(&operands::DST)?;
            set_sources(&mut instruction, 2, |index| {
                word.whole_register(&operands::SOURCES[index])
            })?;
        }
        // Before Xe-HPC, a source that is no immediate is null whatever its fields say.
        Format::Sync if !generation.wide && !word.source_is_immediate(0) => {
            set_sources(&mut instruction, 1, |_| {
                Ok(Operand {
                    ty: Type::UB,
                    ..Operand::NULL
                })
            })?;
        }
        Format::Sync => set_sources(&mut instruction, 1, |index| word.basic_source(index))?,
    }
    Ok(instruction)
}

fn set_sources(
    instruction: &mut Instruction,
    count: u8,
    source: impl Fn(usize) -> Result<Operand, DecodeError>,
) -> Result<(), DecodeError> {
    instruction.source_count = count;
    for index in 0..count.into() {
        instruction.src[index] = source(index)?;
    }
    Ok(())
}

impl Word {
    fn opcode(self, format: Format) -> Result<Opcode, DecodeError> {
        Ok(match format {
            Format::Bare(opcode)
            | Format::Unary(opcode)
            | Format::Binary(opcode)
            | Format::Ternary(opcode)
            | Format::Branch(opcode) => opcode,
            Format::Bfn => Opcode::Bfn(self.bits.gather(BFN_TABLE) as u8),
            Format::Math => Opcode::Math(self.math_function()?),
            Format::Sync => Opcode::Sync(self.sync_function()?),
            Format::Send { conditional: false } => Opcode::Send(self.message()?),
            Format::Send { conditional: true } => Opcode::Sendc(self.message()?),
            Format::Systolic { .. }
                if self.generation.wide && self.bits.get(SYSTOLIC_DEPTH) == 0 =>
            {
                return Err(reserved("the systolic depth", 0u8));
            }
            Format::Systolic { .. }
                if self.generation.isa == Isa::XeHpc && self.bits.is_set(SYSTOLIC_LONG_REPEAT) =>
            {
                return Err(reserved("the systolic repeat count's extra bit", true));
            }
            Format::Systolic { wide } => {
                let shape = Systolic {
                    depth: 1 << self.bits.get(SYSTOLIC_DEPTH),
                    repeat: self.bits.byte(SYSTOLIC_REPEAT) + 1,
                };
                if wide {
                    Opcode::Dpasw(shape)
                } else {
                    Opcode::Dpas(shape)
                }
            }
        })
    }

    /// The fields that choose which channels run.
    fn channels(self, instruction: &mut Instruction) -> Result<(), DecodeError> {
        let Self { generation, bits } = self;
        instruction.exec_size = match bits.get(generation.exec_size) {
            log2 @ 0..=5 => 1 << log2,
            other => return Err(reserved("the execution size", other)),
        };
        instruction.channel_offset =
            bits.byte(generation.channel_offset) * generation.channel_offset_unit;
        instruction.no_mask = bits.is_set(NO_MASK);
        instruction.atomic = bits.is_set(ATOMIC);
        instruction.flag = Flag {
            register: bits.byte(generation.flag_register),
            half: bits.byte(generation.flag_half),
        };
        let code = bits.get(generation.predicate_control);
        if code != 0 {
            let control = generation.predicate_controls.get(code as usize - 1);
            let control = *control.ok_or(reserved("the predicate control", code))?;
            instruction.predicate = Some(Predicate {
                control,
                invert: bits.is_set(PREDICATE_INVERT),
            });
        }
        Ok(())
    }

    fn result_controls(self, instruction: &mut Instruction) {
        instruction.saturate = self.bits.is_set(SATURATE);
        instruction.accumulator_write =
            !self.generation.wide && self.bits.is_set(ACCUMULATOR_WRITE);
    }

    fn condition(self) -> Result<Option<Condition>, DecodeError> {
        use Condition::*;
        match self.bits.get(FUNCTION) {
            0 => Ok(None),
            code @ 1..=6 => Ok(Some([Eq, Ne, Gt, Ge, Lt, Le][code as usize - 1])),
            8 => Ok(Some(Ov)),
            9 => Ok(Some(Un)),
            other => Err(reserved("the condition modifier", other)),
        }
    }

    fn basic(self, instruction: &mut Instruction, sources: u8) -> Result<(), DecodeError> {
        self.basic_operands(instruction, sources)?;
        // A 64-bit immediate takes the condition modifier's bits.
        if !instruction
            .sources()
            .iter()
            .any(operands::is_long_immediate)
        {
            instruction.condition = self.condition()?;
        }
        Ok(())
    }

    fn basic_operands(self, instruction: &mut Instruction, sources: u8) -> Result<(), DecodeError> {
        self.result_controls(instruction);
        instruction.dst = self.basic_destination()?;
        if sources == 2 {
            self.require_room_for_two_sources()?;
        }
        set_sources(instruction, sources, |index| self.basic_source(index))
    }

    fn math(self, instruction: &mut Instruction) -> Result<(), DecodeError> {
        use MathFunction::*;
        let function = self.math_function()?;
        let sources = if matches!(function, Fdiv | Pow | Idiv | Iqot | Irem | Invm) {
            2
        } else {
            1
        };
        if !matches!(function, Invm | Rsqtm) {
            return self.basic_operands(instruction, sources);
        }
        self.result_controls(instruction);
        instruction.condition = Some(Condition::Eo);
        instruction.dst = self.math_macro_destination()?;
        set_sources(instruction, sources, |index| self.math_macro_source(index))
    }

    fn ternary(self, instruction: &mut Instruction) -> Result<(), DecodeError> {
        use Condition::*;
        let opcode = instruction.opcode;
        self.result_controls(instruction);
        instruction.condition = match opcode {
            Opcode::Bfn(_) => {
                [None, Some(Eq), Some(Gt), Some(Lt)][self.bits.get(BFN_CONDITION) as usize]
            }
            _ => self.condition()?,
        };
        instruction.dst = self.ternary_destination(opcode)?;
        set_sources(instruction, 3, |index| self.ternary_source(opcode, index))
    }

    fn branch(self, instruction: &mut Instruction) -> Result<(), DecodeError> {
        use Opcode::*;
        let opcode = instruction.opcode;
        if matches!(opcode, Call | Calla) {
            instruction.dst = self.branch_register(&operands::DST)?;
        }
        instruction.branch.control =
            matches!(opcode, If | Else | Goto) && self.bits.is_set(BRANCH_CONTROL);
        let immediate = self.source_is_immediate(0);
        match (opcode, immediate) {
            (Jmpi | Brd | Brc | Call | Calla | Ret, false) => {
                set_sources(instruction, 1, |index| {
                    self.branch_register(&operands::SOURCES[index])
                })
            }
            (Ret, true) | (_, false) => {
                Err(reserved("the branch target's register file", immediate))
            }
            (_, true) => {
                instruction.branch.jip = self.bits.get(JIP) as i32;
                if matches!(opcode, If | Else | Brc | Break | Cont | Halt | Goto) {
                    instruction.branch.uip = self.bits.get(UIP) as i32;
                }
                Ok(())
            }
        }
    }

    fn math_function(self) -> Result<MathFunction, DecodeError> {
        use MathFunction::*;
        match self.bits.get(FUNCTION) {
            code @ 1..=7 => Ok([Inv, Log, Exp, Sqt, Rsqt, Sin, Cos][code as usize - 1]),
            code @ 9..=13 if self.generation.isa == Isa::XeHpg => {
                Ok([Fdiv, Pow, Idiv, Iqot, Irem][code as usize - 9])
            }
            14 => Ok(Invm),
            15 => Ok(Rsqtm),
            other => Err(reserved("the math function", other)),
        }
    }

    fn sync_function(self) -> Result<SyncFunction, DecodeError> {
        use SyncFunction::*;
        match self.bits.get(FUNCTION) {
            0 => Ok(Nop),
            2 => Ok(Allrd),
            3 => Ok(Allwr),
            12 => Ok(Flush),
            13 => Ok(Fence),
            14 => Ok(Bar),
            15 => Ok(Host),
            other => Err(reserved("the sync function", other)),
        }
    }

    /// Where `src[1]`'s length is kept follows IGC visa/iga/IGALibrary/Backend/GED/Decoder.cpp.
    fn message(self) -> Result<Message, DecodeError> {
        use Sfid::*;
        let Self { generation, bits } = self;
        let code = bits.get(FUNCTION);
        let sfid = [
            Null, Ugml, Smpl, Gtwy, Dc2, Rc, Urb, Btd, Rta, Dcro, Dc0, Pixi, Dc1, Tgm, Slm, Ugm,
        ][code as usize];
        if matches!(
            (sfid, generation.isa),
            (Ugml, Isa::XeHpg) | (Dcro, Isa::Xe2)
        ) {
            return Err(reserved("the shared function", code));
        }
        let extended = bits.gather(EXTENDED) << 11;
        let mut message = Message {
            sfid,
            descriptor: match bits.is_set(DESCRIPTOR_IS_REGISTER) {
                true => Descriptor::Address(0),
                false => Descriptor::Immediate(bits.gather(DESCRIPTOR)),
            },
            extended: Descriptor::Immediate(extended),
            extended_offset: 0,
            bindless_offset: false,
            src1_length: Some(bits.byte(SOURCE1_LENGTH)),
            end_of_thread: bits.is_set(END_OF_THREAD),
        };
        if bits.is_set(EXTENDED_IS_REGISTER) {
            message.extended = Descriptor::Address(bits.byte(EXTENDED_SUBREGISTER) * 4);
            message.bindless_offset = bits.is_set(BINDLESS_OFFSET);
            if generation.isa == Isa::Xe2 {
                // The sub-register number lies on bits 18:16. `{ExBSO}` lies on bit 15, except
                // for UGM, where it is implied.
                let overlap = if sfid == Ugm { 0x7_0000 } else { 0x7_8000 };
                message.extended_offset = extended & !overlap;
                message.bindless_offset |= sfid == Ugm;
            }
            if !message.bindless_offset {
                message.src1_length = None;
            }
        }
        Ok(message)
    }
}
