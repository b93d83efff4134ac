//! The commands that every command streamer has.

use super::{Address, high, low, mi};
use crate::GpuAddress;

/// `MI_NOOP`.
pub const NOOP: [u32; 1] = [0];
/// `MI_USER_INTERRUPT`.
pub const USER_INTERRUPT: [u32; 1] = [mi(0x02, 1)];
/// `MI_ARB_CHECK`: a point where the context may be switched out.
pub const ARBITRATION_POINT: [u32; 1] = [mi(0x05, 1)];
/// `MI_BATCH_BUFFER_END`.
pub const BATCH_END: [u32; 1] = [mi(0x0a, 1)];
/// `MI_MEM_FENCE`: earlier writes reach system memory before later ones.
pub const RELEASE_FENCE: [u32; 1] = [mi(0x09, 1)];

/// The bit of most MI commands that selects the GGTT.
const USE_GGTT: u32 = 22;

/// `MI_ARB_CHECK`, turning the pre-parser on or off.
#[inline]
pub const fn preparser(enabled: bool) -> [u32; 1] {
    const MASK: u32 = 1 << 8;
    [mi(0x05, 1) | MASK | !enabled as u32]
}

/// `MI_ARB_ON_OFF`: whether the context may be switched out. Privileged.
pub const fn arbitration(enabled: bool) -> [u32; 1] {
    [mi(0x08, 1) | enabled as u32]
}

/// `MI_BATCH_BUFFER_START`: a jump within a batch, or a call from the ring.
#[inline]
pub const fn batch_start(target: Address) -> [u32; 3] {
    const PPGTT: u32 = 8;
    let (low, high, global) = target.split(PPGTT);
    [mi(0x31, 3) | (global ^ 1 << PPGTT), low, high]
}

/// `MI_BATCH_BUFFER_START` of a second-level batch, whose end returns here.
#[inline]
pub const fn batch_call(target: GpuAddress) -> [u32; 3] {
    const SECOND_LEVEL: u32 = 1 << 22;
    let [header, low, high] = batch_start(Address::Process(target));
    [header | SECOND_LEVEL, low, high]
}

/// How a semaphore compares the word in memory with its value. All are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compare {
    /// The word is at least the value.
    AtLeast = 1,
    /// The word is the value.
    Equal = 4,
    /// The word is not the value.
    NotEqual = 5,
}

/// `MI_SEMAPHORE_WAIT`, polling a 32-bit word.
#[inline]
pub const fn semaphore_wait(word: Address, compare: Compare, value: u32) -> [u32; 5] {
    const POLL: u32 = 1 << 15;
    let (low, high, global) = word.split(USE_GGTT);
    let header = mi(0x1c, 5) | global | POLL | (compare as u32) << 12;
    [header, value, low, high, 0]
}

/// What a [`semaphore_wait`] in a process's address space waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Semaphore {
    /// The word that it polls.
    pub word: GpuAddress,
    compare: Compare,
    value: u32,
}

impl Semaphore {
    /// `None` if `command` is anything else.
    pub fn parse(command: [u32; 5]) -> Option<Self> {
        let [_, value, low, high, _] = command;
        let word = GpuAddress(u64::from(high) << 32 | u64::from(low));
        [Compare::AtLeast, Compare::Equal, Compare::NotEqual]
            .into_iter()
            .find(|&compare| semaphore_wait(word.into(), compare, value) == command)
            .map(|compare| Self {
                word,
                compare,
                value,
            })
    }

    /// Whether the wait ends once the word holds `found`.
    pub fn passes(self, found: u32) -> bool {
        match self.compare {
            Compare::AtLeast => found >= self.value,
            Compare::Equal => found == self.value,
            Compare::NotEqual => found != self.value,
        }
    }
}

/// `MI_STORE_DATA_IMM`'s bit that holds later commands until the write has landed.
const FORCE_COMPLETION: u32 = 1 << 10;
/// Its bit that makes the data 64-bit words.
const QWORD: u32 = 1 << 21;
/// The most data that it takes (Linux xe `xe_migrate.c`, `MAX_PTE_PER_SDI`).
pub(crate) const MOST_STORED_DWORDS: usize = 2 * 0x1fe;

/// `MI_STORE_DATA_IMM` of 32 bits.
#[inline]
pub const fn store_dword(to: Address, value: u32) -> [u32; 4] {
    let (low, high, global) = to.split(USE_GGTT);
    [mi(0x20, 4) | FORCE_COMPLETION | global, low, high, value]
}

/// `MI_STORE_DATA_IMM` of 64 bits, to an address that is a multiple of eight.
#[inline]
pub const fn store_qword(to: Address, value: u64) -> [u32; 5] {
    let (to_low, to_high, global) = to.split(USE_GGTT);
    let header = mi(0x20, 5) | FORCE_COMPLETION | QWORD | global;
    [header, to_low, to_high, low(value), high(value)]
}

/// The start of an `MI_STORE_DATA_IMM` of consecutive 64-bit words. Their `dwords` follow it
/// (intel/media-driver `mhw_mi_hwcmd_g12_X.h`).
pub(crate) const fn store_qwords(to: GpuAddress, dwords: usize) -> [u32; 3] {
    assert!(dwords <= MOST_STORED_DWORDS && dwords.is_multiple_of(2));
    let header = mi(0x20, 3 + dwords) | FORCE_COMPLETION | QWORD;
    [header, low(to.0), high(to.0)]
}

/// `MI_ATOMIC`: a 32-bit add, which later commands wait for.
pub const fn atomic_add(to: GpuAddress, value: u32) -> [u32; 11] {
    const ADD: u32 = 0x07 << 8;
    const STALL: u32 = 1 << 17;
    const INLINE_DATA: u32 = 1 << 18;
    let header = mi(0x2f, 11) | ADD | STALL | INLINE_DATA;
    [header, low(to.0), high(to.0), value, 0, 0, 0, 0, 0, 0, 0]
}

/// A register, as a command names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// At this offset in the tile's registers.
    Absolute(u32),
    /// At this offset from the base of the engine that runs the command.
    Relative(u32),
    /// At this offset for the first engine of its kind, and moved to the engine that runs it.
    Remapped(u32),
}

impl Register {
    /// The offset, and the header bits that say how to take it.
    #[inline]
    const fn split(self) -> (u32, u32) {
        match self {
            Self::Absolute(offset) => (offset, 0),
            Self::Relative(offset) => (offset, 1 << 19),
            Self::Remapped(offset) => (offset, 1 << 17),
        }
    }
}

/// `MI_LOAD_REGISTER_IMM` of one register.
pub const fn load_register(register: Register, value: u32) -> [u32; 3] {
    let (offset, mode) = register.split();
    [mi(0x22, 3) | mode, offset, value]
}

/// `MI_LOAD_REGISTER_MEM`, from a multiple of four.
pub const fn load_register_from(register: Register, from: GpuAddress) -> [u32; 4] {
    let (offset, mode) = register.split();
    [mi(0x29, 4) | mode, offset, low(from.0), high(from.0)]
}

/// `MI_STORE_REGISTER_MEM`.
#[inline]
pub const fn store_register(register: Register, to: Address) -> [u32; 4] {
    let (offset, mode) = register.split();
    let (low, high, global) = to.split(USE_GGTT);
    [mi(0x24, 4) | mode | global, offset, low, high]
}

/// `MI_LOAD_REGISTER_REG`.
pub const fn copy_register(to: Register, from: Register) -> [u32; 3] {
    let (to, to_mode) = to.split();
    let (from, from_mode) = from.split();
    // Each of the source's mode bits sits just below the destination's.
    [mi(0x2a, 3) | to_mode | from_mode >> 1, from, to]
}

/// One of a command streamer's sixteen 64-bit general-purpose registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpr(u8);

impl Gpr {
    /// Register `index`, which must be below 16.
    pub const fn new(index: u8) -> Self {
        assert!(index < 16);
        Self(index)
    }

    /// The offset of its low half from the engine's base (Linux xe `regs/xe_engine_regs.h`).
    pub const fn offset(self) -> u32 {
        0x600 + 8 * self.0 as u32
    }
}

/// What `MI_MATH` computes (intel/compute-runtime `helpers/register_offsets.h`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alu {
    /// The sum.
    Add = 0x100,
    /// The bits that both have.
    And = 0x102,
    /// The bits that either has.
    Or = 0x103,
}

/// `MI_MATH`: `result = left operation right`.
pub const fn math(result: Gpr, left: Gpr, operation: Alu, right: Gpr) -> [u32; 5] {
    const ACCUMULATOR: u32 = 0x31;
    alu(result, left, operation as u32, right, ACCUMULATOR)
}

/// `MI_MATH`: the lowest bit of `result` is whether `left < right`, unsigned.
pub const fn less_than(result: Gpr, left: Gpr, right: Gpr) -> [u32; 5] {
    const SUBTRACT: u32 = 0x101;
    const CARRY: u32 = 0x33;
    alu(result, left, SUBTRACT, right, CARRY)
}

/// One operation, of which `outcome` goes to `result`.
const fn alu(result: Gpr, left: Gpr, opcode: u32, right: Gpr, outcome: u32) -> [u32; 5] {
    const LOAD: u32 = 0x080;
    const STORE: u32 = 0x180;
    const SOURCE_A: u32 = 0x20;
    const SOURCE_B: u32 = 0x21;
    const fn step(opcode: u32, first: u32, second: u32) -> u32 {
        opcode << 20 | first << 10 | second
    }
    [
        mi(0x1a, 5),
        step(LOAD, SOURCE_A, left.0 as u32),
        step(LOAD, SOURCE_B, right.0 as u32),
        step(opcode, 0, 0),
        step(STORE, result.0 as u32, outcome),
    ]
}
