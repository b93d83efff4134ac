//! `MI_MATH`: the command streamer's 64-bit ALU (Linux xe `instructions/xe_alu_commands.h`).

use crate::Mistake;
use crate::command::Bits;
use crate::memory::Address;
use crate::port::{Port, Result, hang};

const FENCE_WRITES: u32 = 0x002;
const LOAD: u32 = 0x080;
const LOAD_ZERO: u32 = 0x081;
const LOAD_INDIRECT: u32 = 0x082;
const ADD: u32 = 0x100;
const SUB: u32 = 0x101;
const AND: u32 = 0x102;
const OR: u32 = 0x103;
const XOR: u32 = 0x104;
const SHL: u32 = 0x105;
const SHR: u32 = 0x106;
const SAR: u32 = 0x107;
const STORE: u32 = 0x180;
const STORE_INDIRECT: u32 = 0x181;
/// Turns a load or store into one of the inverted value.
const INVERT: u32 = 0x400;

const SOURCE_A: u32 = 0x20;
const SOURCE_B: u32 = 0x21;
const ACCUMULATOR: u32 = 0x31;
const ZERO_FLAG: u32 = 0x32;
const CARRY_FLAG: u32 = 0x33;

/// Mesa's `mi_builder.h` keeps each operation within one command, and so does the model.
#[derive(Default)]
struct Alu {
    a: u64,
    b: u64,
    accumulator: u64,
    carry: bool,
}

impl Alu {
    fn read(&self, port: &mut Port, operand: u32) -> Result<u64> {
        let flag = |set: bool| if set { u64::MAX } else { 0 };
        Ok(match operand {
            0..16 => port.registers().gpr(operand),
            ACCUMULATOR => self.accumulator,
            ZERO_FLAG => flag(self.accumulator == 0),
            CARRY_FLAG => flag(self.carry),
            _ => {
                return hang(
                    Mistake::IllegalCommand,
                    format!("the ALU cannot read operand {operand:#x}"),
                );
            }
        })
    }

    fn load(&mut self, operand: u32, value: u64) -> Result<()> {
        match operand {
            SOURCE_A => self.a = value,
            SOURCE_B => self.b = value,
            _ => {
                return hang(
                    Mistake::IllegalCommand,
                    format!("the ALU cannot load operand {operand:#x}"),
                );
            }
        }
        Ok(())
    }

    /// The ALU shifts only by powers of two (Mesa `mi_builder.h`, `mi_ishl_imm`).
    fn shift(&self) -> Result<u64> {
        if self.b != 0 && (!self.b.is_power_of_two() || self.b > 32) {
            return hang(
                Mistake::IllegalCommand,
                format!("the ALU cannot shift by {}", self.b),
            );
        }
        Ok(self.b)
    }
}

fn store(port: &mut Port, operand: u32, value: u64) -> Result<()> {
    if operand >= 16 {
        return hang(
            Mistake::IllegalCommand,
            format!("the ALU cannot store to operand {operand:#x}"),
        );
    }
    port.registers().set_gpr(operand, value);
    Ok(())
}

pub(super) fn run(port: &mut Port, instructions: &[u32]) -> Result<()> {
    let mut alu = Alu::default();
    for &instruction in instructions {
        let (opcode, first, second) = (
            instruction.bits(20, 31),
            instruction.bits(10, 19),
            instruction.bits(0, 9),
        );
        let invert = if opcode & INVERT != 0 { u64::MAX } else { 0 };
        match opcode {
            // No-op and the two fences: the model's ALU accesses memory in order anyway.
            0..=FENCE_WRITES => {}
            _ if opcode & !INVERT == LOAD => alu.load(first, alu.read(port, second)? ^ invert)?,
            _ if opcode & !INVERT == LOAD_ZERO => alu.load(first, invert)?,
            _ if opcode & !INVERT == STORE => {
                let value = alu.read(port, second)? ^ invert;
                store(port, first, value)?;
            }
            LOAD_INDIRECT => {
                let address = Address::local(alu.read(port, second)?);
                let value = u64::from(port.read_dword(address)?)
                    | u64::from(port.read_dword(address.plus(4))?) << 32;
                store(port, first, value)?;
            }
            STORE_INDIRECT => {
                let (address, value) = (alu.read(port, first)?, alu.read(port, second)?);
                port.write_qword(Address::local(address), value)?;
            }
            ADD => (alu.accumulator, alu.carry) = alu.a.overflowing_add(alu.b),
            SUB => (alu.accumulator, alu.carry) = alu.a.overflowing_sub(alu.b),
            AND => (alu.accumulator, alu.carry) = (alu.a & alu.b, false),
            OR => (alu.accumulator, alu.carry) = (alu.a | alu.b, false),
            XOR => (alu.accumulator, alu.carry) = (alu.a ^ alu.b, false),
            SHL => alu.accumulator = alu.a << alu.shift()?,
            SHR => alu.accumulator = alu.a >> alu.shift()?,
            SAR => alu.accumulator = (alu.a as i64 >> alu.shift()?) as u64,
            _ => {
                return hang(
                    Mistake::IllegalCommand,
                    format!("the ALU has no opcode {opcode:#x}"),
                );
            }
        }
    }
    Ok(())
}
