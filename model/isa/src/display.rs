//! Instructions as text, close to the syntax of Intel's assembler, for error messages and traces.

use std::fmt::{self, Debug, Display, Formatter};

use crate::{
    Condition, Descriptor, Flag, Instruction, Location, Message, Opcode, Operand, Pipe,
    PredicateControl, Region, Register, TokenUse, Type,
};

/// Variants are named after the assembler's words.
fn word(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&word(self))
    }
}

impl Display for Condition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&word(self))
    }
}

impl Display for Opcode {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bfn(table) => write!(f, "bfn.{table:#04x}"),
            Self::Dpas(shape) => write!(f, "dpas.{}x{}", shape.depth, shape.repeat),
            Self::Dpasw(shape) => write!(f, "dpasw.{}x{}", shape.depth, shape.repeat),
            Self::Math(function) => write!(f, "math.{}", word(function)),
            Self::Send(message) => write!(f, "send.{}", word(message.sfid)),
            Self::Sendc(message) => write!(f, "sendc.{}", word(message.sfid)),
            Self::Sync(function) => write!(f, "sync.{}", word(function)),
            plain => f.write_str(&word(plain)),
        }
    }
}

impl Display for Register {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::General(number) => write!(f, "r{number}"),
            Self::Null => f.write_str("null"),
            Self::Address => f.write_str("a0"),
            Self::Accumulator(number) => write!(f, "acc{number}"),
            Self::MathMacro(number) => write!(f, "mme{number}"),
            Self::Flag(number) => write!(f, "f{number}"),
            Self::ChannelEnable => f.write_str("ce"),
            Self::MessageControl(number) => write!(f, "msg{number}"),
            Self::State => f.write_str("sr0"),
            Self::Control => f.write_str("cr0"),
            Self::Notification => f.write_str("n0"),
            Self::InstructionPointer => f.write_str("ip"),
            Self::ThreadDependency => f.write_str("tdr0"),
            Self::Timestamp => f.write_str("tm0"),
            Self::FlowControl(number) => write!(f, "fc{number}"),
            Self::Debug => f.write_str("dbg0"),
        }
    }
}

impl Display for Flag {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "f{}.{}", self.register, self.half)
    }
}

impl Display for PredicateControl {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Each => Ok(()),
            Self::Any => f.write_str(".any"),
            Self::All => f.write_str(".all"),
            Self::AnyOfGroup(size) => write!(f, ".any{size}h"),
            Self::AllOfGroup(size) => write!(f, ".all{size}h"),
            Self::AnyVertical => f.write_str(".anyv"),
            Self::AllVertical => f.write_str(".allv"),
        }
    }
}

impl Display for Pipe {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Inferred => "",
            Self::All => "A",
            Self::Float => "F",
            Self::Integer => "I",
            Self::Long => "L",
            Self::Math => "M",
        })
    }
}

impl Display for TokenUse {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Set => "",
            Self::Source => ".src",
            Self::Destination => ".dst",
        })
    }
}

impl Display for Descriptor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Immediate(value) => write!(f, "{value:#x}"),
            Self::Address(offset) => write!(f, "a0.{}", offset / 4),
        }
    }
}

impl Display for Region {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.vertical {
            Some(vertical) => write!(f, "<{vertical};{},{}>", self.width, self.horizontal),
            None => write!(f, "<{},{}>", self.width, self.horizontal),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, self.region)
    }
}

impl Operand {
    fn write(&self, f: &mut Formatter<'_>, region: impl Display) -> fmt::Result {
        f.write_str(if self.negate { "-" } else { "" })?;
        f.write_str(if self.absolute { "(abs)" } else { "" })?;
        match (self.location, self.math_macro) {
            (Location::Immediate(bits), _) => write!(f, "{bits:#x}"),
            (Location::Indirect { address, offset }, _) => {
                write!(f, "r[a0.{address},{offset}]{region}")
            }
            (Location::Direct { register, .. }, Some(number)) => {
                write!(f, "{register}.mme{number}")
            }
            (
                Location::Direct {
                    register: Register::Null,
                    ..
                },
                None,
            ) => write!(f, "null{region}"),
            (Location::Direct { register, offset }, None) => {
                write!(
                    f,
                    "{register}.{}{region}",
                    usize::from(offset) / self.ty.bytes()
                )
            }
        }?;
        write!(f, ":{}", self.ty)
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let predicate = self.predicate.map(|predicate| {
            format!(
                "{}{}{}",
                if predicate.invert { "~" } else { "" },
                self.flag,
                predicate.control
            )
        });
        match (self.no_mask, predicate) {
            (true, Some(predicate)) => write!(f, "(W&{predicate}) ")?,
            (false, Some(predicate)) => write!(f, "({predicate}) ")?,
            (true, None) => f.write_str("(W) ")?,
            (false, None) => {}
        }
        let control = if self.branch.control { ".b" } else { "" };
        write!(
            f,
            "{}{control} ({}|M{})",
            self.opcode, self.exec_size, self.channel_offset
        )?;
        if let Some(condition) = self.condition {
            write!(f, " ({condition}){}", self.flag)?;
        }
        match &self.opcode {
            Opcode::Send(message) | Opcode::Sendc(message) => self.write_message(f, message)?,
            _ => self.write_operands(f)?,
        }
        let options = self.options();
        if options.is_empty() {
            Ok(())
        } else {
            write!(f, " {{{}}}", options.join(","))
        }
    }
}

impl Instruction {
    fn write_operands(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.dst != Operand::NULL {
            f.write_str(if self.saturate { " (sat)" } else { " " })?;
            self.dst.write(
                f,
                format_args!("<{}>", self.dst.region.vertical.unwrap_or(1)),
            )?;
        }
        for source in self.sources() {
            write!(f, " {source}")?;
        }
        for target in [self.branch.jip, self.branch.uip]
            .into_iter()
            .filter(|&target| target != 0)
        {
            write!(f, " {target}")?;
        }
        Ok(())
    }

    fn write_message(&self, f: &mut Formatter<'_>, message: &Message) -> fmt::Result {
        for payload in [self.dst, self.src[0], self.src[1]] {
            if let Location::Direct { register, .. } = payload.location {
                write!(f, " {register}")?;
            }
        }
        if let Some(length) = message.src1_length {
            write!(f, ":{length}")?;
        }
        match message.extended_offset {
            0 => write!(f, " {} {}", message.extended, message.descriptor),
            offset => write!(
                f,
                " {offset:#x}:{} {}",
                message.extended, message.descriptor
            ),
        }
    }

    fn options(&self) -> Vec<String> {
        let message = match self.opcode {
            Opcode::Send(message) | Opcode::Sendc(message) => Some(message),
            _ => None,
        };
        let marks = [
            (self.accumulator_write, "AccWrEn"),
            (self.atomic, "Atomic"),
            (self.breakpoint, "Breakpoint"),
            (self.length == 8, "Compacted"),
            (message.is_some_and(|message| message.end_of_thread), "EOT"),
            (
                message.is_some_and(|message| message.bindless_offset),
                "ExBSO",
            ),
        ];
        let marks = marks
            .into_iter()
            .filter(|&(set, _)| set)
            .map(|(_, name)| name.to_owned());
        let distance = self
            .swsb
            .distance
            .map(|(pipe, count)| format!("{pipe}@{count}"));
        let token = self.swsb.token.map(|(usage, id)| format!("${id}{usage}"));
        marks.chain(distance).chain(token).collect()
    }
}
