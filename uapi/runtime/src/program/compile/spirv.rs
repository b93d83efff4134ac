//! SPIR-V, as far as specialisation needs to read it (KhronosGroup/SPIRV-Headers `spirv.h`).

use std::collections::HashMap;

use zerocopy::IntoBytes;

use crate::error::{ErrorKind, Result, ensure};

const MAGIC: u32 = 0x0723_0203;
pub(super) const HEADER_WORDS: usize = 5;
const OP_TYPE_INT: u32 = 21;
const OP_TYPE_FLOAT: u32 = 22;
const OP_SPEC_CONSTANT_TRUE: u32 = 48;
const OP_SPEC_CONSTANT_FALSE: u32 = 49;
const OP_SPEC_CONSTANT: u32 = 50;
const OP_DECORATE: u32 = 71;
const DECORATION_SPEC_ID: u32 = 1;

/// A SPIR-V module, whose specialisation constants can be set before it is compiled.
#[derive(Clone, Debug)]
pub struct Spirv {
    pub(super) words: Vec<u32>,
    constants: Vec<Constant>,
}

#[derive(Clone, Copy, Debug)]
struct Constant {
    id: u32,
    /// Where its instruction starts.
    at: usize,
    /// None for a boolean.
    bytes: Option<usize>,
}

impl Spirv {
    /// Whether `file` starts as SPIR-V does.
    pub fn is_in(file: &[u8]) -> bool {
        file.starts_with(&MAGIC.to_le_bytes())
    }

    /// Reads the module in `file`.
    pub fn new(file: &[u8]) -> Result<Self> {
        let (words, rest) = file.as_chunks();
        ensure!(
            Self::is_in(file) && words.len() >= HEADER_WORDS && rest.is_empty(),
            BuildFailed,
            "the module is not SPIR-V, which is whole words that start with {MAGIC:#010x}"
        );
        let words: Vec<_> = words.iter().copied().map(u32::from_le_bytes).collect();
        let (mut ids, mut widths, mut constants) = (HashMap::new(), HashMap::new(), Vec::new());
        let mut at = HEADER_WORDS;
        while let Some(first) = words.get(at) {
            let length = (first >> 16) as usize;
            let operands = words.get(at + 1..at + length).ok_or_else(|| {
                ErrorKind::BuildFailed.because(format_args!(
                    "the SPIR-V is truncated or damaged at word {at}"
                ))
            })?;
            match (first & 0xffff, operands) {
                (OP_DECORATE, &[target, DECORATION_SPEC_ID, id]) => _ = ids.insert(target, id),
                (OP_TYPE_INT | OP_TYPE_FLOAT, &[name, bits, ..]) => {
                    _ = widths.insert(name, bits as usize / 8)
                }
                (OP_SPEC_CONSTANT_TRUE | OP_SPEC_CONSTANT_FALSE, [_, name]) => {
                    constants.extend(ids.get(name).map(|&id| Constant {
                        id,
                        at,
                        bytes: None,
                    }));
                }
                (OP_SPEC_CONSTANT, [kind, name, value @ ..]) => {
                    let bytes = widths
                        .get(kind)
                        .copied()
                        .filter(|&bytes| bytes.div_ceil(4) == value.len());
                    constants.extend(
                        ids.get(name)
                            .filter(|_| bytes.is_some())
                            .map(|&id| Constant { id, at, bytes }),
                    );
                }
                _ => {}
            }
            at += length;
        }
        Ok(Self { words, constants })
    }

    /// The size in bytes of the specialisation constant `id`. A boolean has one.
    pub fn constant_size(&self, id: u32) -> Option<usize> {
        let found = self.constants.iter().find(|constant| constant.id == id);
        found.map(|constant| constant.bytes.unwrap_or(1))
    }

    /// Gives the specialisation constant `id` a value of its size.
    pub fn set_constant(&mut self, id: u32, value: &[u8]) -> Result<()> {
        let size = self.constant_size(id).ok_or_else(|| {
            ErrorKind::BuildFailed.because(format_args!(
                "the module has no specialisation constant {id}"
            ))
        })?;
        let mut alike = self.constants.iter().filter(|constant| constant.id == id);
        ensure!(
            alike
                .clone()
                .all(|constant| constant.bytes.unwrap_or(1) == value.len()),
            InvalidArgument,
            "specialisation constant {id} takes {size} bytes, not {}",
            value.len()
        );
        for &Constant { at, bytes, .. } in &mut alike {
            match bytes {
                None if value[0] == 0 => self.words[at] = 3 << 16 | OP_SPEC_CONSTANT_FALSE,
                None => self.words[at] = 3 << 16 | OP_SPEC_CONSTANT_TRUE,
                Some(bytes) => {
                    let literal = &mut self.words[at + 3..][..bytes.div_ceil(4)];
                    literal.fill(0);
                    literal.as_mut_bytes()[..bytes].copy_from_slice(value);
                }
            }
        }
        Ok(())
    }

    /// The module's file, with the constants' present values.
    pub fn as_bytes(&self) -> &[u8] {
        self.words.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Constant 7 is a 64-bit integer, and constant 8 a boolean.
    fn module(integer: [u32; 2], boolean: u32) -> Vec<u32> {
        let instructions: [&[u32]; 6] = [
            &[MAGIC, 0x1_0000, 0, 9, 0],
            &[4 << 16 | OP_DECORATE, 2, DECORATION_SPEC_ID, 7],
            &[4 << 16 | OP_DECORATE, 4, DECORATION_SPEC_ID, 8],
            &[4 << 16 | OP_TYPE_INT, 1, 64, 0],
            &[5 << 16 | OP_SPEC_CONSTANT, 1, 2, integer[0], integer[1]],
            &[3 << 16 | boolean, 3, 4],
        ];
        instructions.concat()
    }

    #[test]
    fn constants_replace_the_defaults() {
        let mut spirv = Spirv::new(module([1, 1], OP_SPEC_CONSTANT_FALSE).as_bytes()).unwrap();
        assert_eq!(
            [7, 8, 9].map(|id| spirv.constant_size(id)),
            [Some(8), Some(1), None]
        );
        spirv.set_constant(7, 0x5_0000_0006_u64.as_bytes()).unwrap();
        spirv.set_constant(8, &[1]).unwrap();
        assert_eq!(spirv.words, module([6, 5], OP_SPEC_CONSTANT_TRUE));
        assert!(spirv.set_constant(7, &[1]).is_err());
        assert!(spirv.set_constant(9, &[1]).is_err());
    }

    #[test]
    fn damage_is_an_error() {
        let mut words = module([1, 1], OP_SPEC_CONSTANT_TRUE);
        assert!(Spirv::new(words[..words.len() - 1].as_bytes()).is_err());
        assert!(Spirv::new(b"kernel void nothing() {}").is_err());
        words[HEADER_WORDS] = OP_DECORATE;
        assert!(Spirv::new(words.as_bytes()).is_err());
    }
}
