//! The modifiers that each opcode cannot take (IGC visa/iga/IGALibrary/Models/bxml).

use crate::{DecodeError, Instruction, Isa, Location, Opcode::*};

pub(crate) fn check(isa: Isa, instruction: &Instruction) -> Result<(), DecodeError> {
    let opcode = instruction.opcode;
    let counts_or_moves_bits = matches!(opcode, Bfe | Bfi1 | Bfi2 | Bfrev | Cbit | Fbh | Fbl);
    let no_saturation = counts_or_moves_bits
        || matches!(
            opcode,
            Addc | And
                | Bfn(_)
                | Cmp
                | Cmpn
                | Frc
                | Lzd
                | Mach
                | Macl
                | Madm
                | Not
                | Or
                | Rol
                | Ror
                | Xor
        )
        || (opcode == Srnd && isa == Isa::Xe2);
    let no_condition = counts_or_moves_bits || matches!(opcode, Mach | Macl | Madm | Movi | Srnd);
    let no_source_modifiers = counts_or_moves_bits
        || matches!(opcode, Addc | Dp4a | Rol | Ror | Srnd | Subb | Sync(_))
        || (opcode == Lzd && isa == Isa::Xe2);
    let no_predicate = matches!(
        opcode,
        Csel | Dpas(_) | Dpasw(_) | Else | Endif | Srnd | Sync(_)
    );

    let modified = instruction
        .sources()
        .iter()
        .any(|source| source.negate || source.absolute);
    let mut operands = instruction.sources().iter().chain([&instruction.dst]);
    let indirect = operands.any(|operand| matches!(operand.location, Location::Indirect { .. }));
    let broken = [
        (no_saturation && instruction.saturate, "saturation"),
        (
            no_condition && instruction.condition.is_some(),
            "a condition modifier",
        ),
        (no_source_modifiers && modified, "a source modifier"),
        (
            no_predicate && instruction.predicate.is_some(),
            "a predicate",
        ),
        (
            opcode == Jmpi && (instruction.exec_size, instruction.channel_offset) != (1, 0),
            "any channels but (1|M0)",
        ),
        (
            matches!(opcode, Math(_) | Sync(_)) && indirect,
            "an indirect operand",
        ),
    ];
    match broken.into_iter().find(|&(broken, _)| broken) {
        Some((_, modifier)) => Err(DecodeError::Unsupported { opcode, modifier }),
        None => Ok(()),
    }
}
