//! The software scoreboard field (IGC visa/iga/IGALibrary/api/iga_types_swsb.cpp).

use crate::bits::reserved;
use crate::{DecodeError, Isa, Opcode, Pipe, Swsb, TokenUse};

pub(crate) fn decode(isa: Isa, opcode: Opcode, bits: u32) -> Result<Swsb, DecodeError> {
    match isa {
        Isa::XeHpg => three_pipes(opcode, bits),
        Isa::XeHpc | Isa::Xe2 => four_pipes(opcode, bits),
    }
    .ok_or(reserved("the scoreboard field", bits))
}

fn distance(pipe: Pipe, bits: u32) -> Swsb {
    let count = bits as u8 & 7;
    Swsb {
        distance: (count != 0).then_some((pipe, count)),
        token: None,
    }
}

fn token(usage: TokenUse, id: u8) -> Swsb {
    Swsb {
        distance: None,
        token: Some((usage, id)),
    }
}

fn three_pipes(opcode: Opcode, bits: u32) -> Option<Swsb> {
    let id = bits as u8 & 0xf;
    Some(match bits {
        0x00..=0x07 => distance(Pipe::Inferred, bits),
        0x08..=0x0f => distance(Pipe::All, bits),
        0x10..=0x17 => distance(Pipe::Float, bits),
        0x18..=0x1f => distance(Pipe::Integer, bits),
        0x20..=0x2f => token(TokenUse::Destination, id),
        0x30..=0x3f => token(TokenUse::Source, id),
        0x40..=0x4f => token(TokenUse::Set, id),
        0x50..=0x57 => distance(Pipe::Long, bits),
        0x90.. => {
            let (pipe, usage) = match opcode {
                Opcode::Send(_) | Opcode::Sendc(_) => (Pipe::All, TokenUse::Set),
                Opcode::Math(_) | Opcode::Dpas(_) | Opcode::Dpasw(_) => {
                    (Pipe::Inferred, TokenUse::Set)
                }
                _ => (Pipe::Inferred, TokenUse::Destination),
            };
            Swsb {
                token: Some((usage, id)),
                ..distance(pipe, bits >> 4)
            }
        }
        _ => return None,
    })
}

fn four_pipes(opcode: Opcode, bits: u32) -> Option<Swsb> {
    use {Pipe::*, TokenUse::*};
    let id = bits as u8 & 0x1f;
    Some(match bits {
        0x00..=0x2f => distance(
            [Inferred, All, Float, Integer, Long, Math][bits as usize >> 3],
            bits,
        ),
        0x80..=0x9f => token(Destination, id),
        0xa0..=0xbf => token(Source, id),
        0xc0..=0xdf => token(Set, id),
        // `{NoAccSBSet}` waits for nothing.
        0xf0 => Swsb::default(),
        0x100.. if bits >> 5 & 7 != 0 => {
            let meanings = match opcode {
                Opcode::Send(_) | Opcode::Sendc(_) => [(All, Set), (Float, Set), (Integer, Set)],
                Opcode::Dpas(_) => [(Inferred, Set), (Inferred, Source), (Inferred, Destination)],
                _ => [
                    (Inferred, Destination),
                    (Inferred, Source),
                    (All, Destination),
                ],
            };
            let (pipe, usage) = meanings[(bits as usize >> 8) - 1];
            Swsb {
                token: Some((usage, id)),
                ..distance(pipe, bits >> 5)
            }
        }
        _ => return None,
    })
}
