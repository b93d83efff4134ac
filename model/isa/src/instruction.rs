//! A decoded instruction. Names follow Intel's assembler (IGC visa/iga).

use crate::Operand;

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// What it does.
    pub opcode: Opcode,
    /// Its length in bytes: 8 if compacted, else 16.
    pub length: u8,
    /// The number of channels, 1 to 32.
    pub exec_size: u8,
    /// The bit of the execution mask and of the flag that channel 0 uses (`M0` to `M28`).
    pub channel_offset: u8,
    /// `(W)`: the execution mask is ignored.
    pub no_mask: bool,
    /// How `flag` enables channels.
    pub predicate: Option<Predicate>,
    /// The flag that `predicate` reads and `condition` writes.
    pub flag: Flag,
    /// The condition modifier.
    pub condition: Option<Condition>,
    /// The result is clamped.
    pub saturate: bool,
    /// `{AccWrEn}`, which only Xe-HPG has.
    pub accumulator_write: bool,
    /// `{Atomic}`: the thread is not switched out after this instruction.
    pub atomic: bool,
    /// `{Breakpoint}`.
    pub breakpoint: bool,
    /// The destination, or [`Operand::NULL`].
    pub dst: Operand,
    /// The sources; those from `source_count` on are [`Operand::NULL`].
    pub src: [Operand; 3],
    /// The number of sources. A branch has one only if its target is in a register.
    pub source_count: u8,
    /// The targets of a branch; all zero for other instructions.
    pub branch: Branch,
    /// What it waits for before it issues.
    pub swsb: Swsb,
}

impl Instruction {
    /// The sources that the instruction has.
    pub fn sources(&self) -> &[Operand] {
        &self.src[..usize::from(self.source_count)]
    }
}

/// An operation, with its sub-function (IGC visa/iga Models/bxml/ModelXe2.hpp).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the assembler's mnemonics")]
pub enum Opcode {
    Add,
    Add3,
    Addc,
    And,
    Asr,
    Avg,
    Bfe,
    Bfi1,
    Bfi2,
    /// The truth table: bit `s0 | s1 << 1 | s2 << 2` of it is the result.
    Bfn(u8),
    Bfrev,
    Brc,
    Brd,
    Break,
    Call,
    Calla,
    Cbit,
    Cmp,
    Cmpn,
    Cont,
    Csel,
    Dp4a,
    Dpas(Systolic),
    Dpasw(Systolic),
    Else,
    Endif,
    Fbh,
    Fbl,
    Frc,
    Goto,
    Halt,
    If,
    /// Opcode 0, which raises an exception when executed.
    Illegal,
    Jmpi,
    Join,
    Lzd,
    Mac,
    Mach,
    Macl,
    Mad,
    Madm,
    Math(MathFunction),
    Mov,
    Movi,
    Mul,
    Nop,
    Not,
    Or,
    Ret,
    Rndd,
    Rnde,
    Rndu,
    Rndz,
    Rol,
    Ror,
    Sel,
    /// `dst`, `src[0]` and `src[1]` are whole registers, or null.
    Send(Message),
    Sendc(Message),
    Shl,
    Shr,
    Srnd,
    Subb,
    Sync(SyncFunction),
    While,
    Xor,
}

/// The function of `math`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the assembler's mnemonics")]
pub enum MathFunction {
    Inv,
    Log,
    Exp,
    Sqt,
    Rsqt,
    Sin,
    Cos,
    Fdiv,
    Pow,
    Idiv,
    Iqot,
    Irem,
    Invm,
    Rsqtm,
}

/// The function of `sync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the assembler's mnemonics")]
pub enum SyncFunction {
    Nop,
    Allrd,
    Allwr,
    Flush,
    Fence,
    Bar,
    Host,
}

/// The shape of `dpas`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Systolic {
    /// The systolic depth.
    pub depth: u8,
    /// The repeat count.
    pub repeat: u8,
}

/// A 16-bit half of a flag register: `f1.0` is register 1, half 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flag {
    /// The register.
    pub register: u8,
    /// The half.
    pub half: u8,
}

/// How a flag enables channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Predicate {
    /// How the flag's bits combine.
    pub control: PredicateControl,
    /// The combined bit is inverted.
    pub invert: bool,
}

/// How the bits of a flag combine into each channel's predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PredicateControl {
    /// Each channel has its own bit.
    Each,
    /// Any bit of the instruction's channels (Xe-HPC and Xe2).
    Any,
    /// All bits of the instruction's channels (Xe-HPC and Xe2).
    All,
    /// Any bit of the channel's aligned group of this many (`.any2h` to `.any32h`, Xe-HPG).
    AnyOfGroup(u8),
    /// All bits of the channel's aligned group of this many (`.all2h` to `.all32h`, Xe-HPG).
    AllOfGroup(u8),
    /// The channel's bit in either flag (`.anyv`, Xe-HPG).
    AnyVertical,
    /// The channel's bit in both flags (`.allv`, Xe-HPG).
    AllVertical,
}

/// A condition modifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the assembler's names")]
pub enum Condition {
    Eq,
    Ne,
    Gt,
    Ge,
    Lt,
    Le,
    /// Overflow.
    Ov,
    /// Unordered.
    Un,
    /// Early out, which `math.invm` and `math.rsqtm` always write.
    Eo,
}

/// Where a branch goes, in bytes from the start of the branch itself. For `calla`, `jip` is the
/// target's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    /// The jump target.
    pub jip: i32,
    /// The update target, where the instruction has one.
    pub uip: i32,
    /// The `.b` suffix.
    pub control: bool,
}

/// The message of a `send`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The unit that receives it.
    pub sfid: Sfid,
    /// The descriptor. It holds the lengths of `dst` (bits 24:20) and `src[0]` (bits 28:25).
    pub descriptor: Descriptor,
    /// The extended descriptor. An immediate one has bits 10:0 clear.
    pub extended: Descriptor,
    /// Xe2: immediate extended-descriptor bits, in place, beside a register one.
    pub extended_offset: u32,
    /// The register in `extended` holds a bindless surface offset in all its bits (`{ExBSO}`).
    pub bindless_offset: bool,
    /// The registers in `src[1]`; `None` if bits 10:6 of the register in `extended` give them.
    pub src1_length: Option<u8>,
    /// `{EOT}`: the thread ends.
    pub end_of_thread: bool,
}

/// A message descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor {
    /// In the instruction.
    Immediate(u32),
    /// In the double word of `a0` at this byte offset.
    Address(u8),
}

/// A shared function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the assembler's names")]
pub enum Sfid {
    Null,
    Ugml,
    Smpl,
    Gtwy,
    Dc2,
    Rc,
    Urb,
    Btd,
    Rta,
    Dcro,
    Dc0,
    Pixi,
    Dc1,
    Tgm,
    Slm,
    Ugm,
}

/// The software scoreboard's annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Swsb {
    /// Waits for the instruction this many back (1 to 7) in an in-order pipe.
    pub distance: Option<(Pipe, u8)>,
    /// Sets or waits for a token of an out-of-order instruction.
    pub token: Option<(TokenUse, u8)>,
}

/// The in-order pipe that a distance counts in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pipe {
    /// `@N`: the instruction's own.
    Inferred,
    /// `A@N`.
    All,
    /// `F@N`.
    Float,
    /// `I@N`.
    Integer,
    /// `L@N`.
    Long,
    /// `M@N`.
    Math,
}

/// What an instruction does with a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenUse {
    /// `$N`: takes it.
    Set,
    /// `$N.src`: waits until its holder has read its sources.
    Source,
    /// `$N.dst`: waits until its holder has written its destination.
    Destination,
}
