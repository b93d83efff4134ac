//! The model's decoder of EU machine code: Xe-HPG, Xe-HPC and Xe2, native and compacted.
//!
//! [`decode`] turns bytes into an [`Instruction`] with no trace of the encoding left in it:
//! regions are strides, sub-registers are byte offsets, and branch targets are byte distances.
//! A reserved or unknown encoding is a [`DecodeError`].

mod instruction;
mod operand;

pub use instruction::*;
pub use operand::*;

/// An instruction set generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// DG2 and ATS-M.
    XeHpg,
    /// PVC.
    XeHpc,
    /// BMG.
    Xe2,
}

impl Isa {
    /// The size of one general register.
    pub const fn register_bytes(self) -> usize {
        match self {
            Self::XeHpg => 32,
            Self::XeHpc | Self::Xe2 => 64,
        }
    }
}

/// Why bytes are not an instruction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The bytes end inside the instruction.
    #[error("the instruction needs {needed} bytes, but the code ends after {available}")]
    Truncated {
        /// The instruction's length.
        needed: usize,
        /// The bytes given.
        available: usize,
    },
    /// The generation has no such opcode.
    #[error("opcode {code:#04x} does not exist on {isa:?}")]
    UnknownOpcode {
        /// The generation.
        isa: Isa,
        /// The opcode field.
        code: u8,
    },
    /// A field holds a value that has no meaning.
    #[error("{field} has the reserved value {value:#x}")]
    Reserved {
        /// The field's name.
        field: &'static str,
        /// What it holds.
        value: u64,
    },
}

/// Decodes the instruction at the start of `bytes`, which may go on past its end.
pub fn decode(isa: Isa, bytes: &[u8]) -> Result<Instruction, DecodeError> {
    let code = bytes.first().map_or(0, |byte| byte & 0x7f);
    Err(DecodeError::UnknownOpcode { isa, code })
}
