//! Whether a SPIR-V module lets the compiler fuse a multiplication and an addition.
//!
//! Only a kernel can forbid that, and Intel's compiler then applies it to the kernel's whole module
//! (KhronosGroup/SPIRV-LLVM-Translator `transFPContractMetadata`). The numbers are from
//! KhronosGroup/SPIRV-Headers `spirv.h`.

use super::spirv::{HEADER_WORDS, Spirv};
use crate::program::zebin::PLACEHOLDER_PREFIX;

/// The header's word that is above every ID.
const BOUND: usize = 3;
const OP_EXTENSION: u32 = 10;
const OP_EXT_INST_IMPORT: u32 = 11;
const OP_MEMORY_MODEL: u32 = 14;
const OP_ENTRY_POINT: u32 = 15;
const OP_EXECUTION_MODE: u32 = 16;
const OP_CAPABILITY: u32 = 17;
const OP_TYPE_VOID: u32 = 19;
const OP_TYPE_FUNCTION: u32 = 33;
const OP_FUNCTION: u32 = 54;
const OP_FUNCTION_END: u32 = 56;
const OP_LABEL: u32 = 248;
const OP_RETURN: u32 = 253;
const MODEL_KERNEL: u32 = 6;
const MODE_CONTRACTION_OFF: u32 = 31;
/// What comes before the execution modes.
const PREAMBLE: [u32; 5] = [
    OP_CAPABILITY,
    OP_EXTENSION,
    OP_EXT_INST_IMPORT,
    OP_MEMORY_MODEL,
    OP_ENTRY_POINT,
];

fn instruction(opcode: u32, operands: &[u32]) -> Vec<u32> {
    [&[(operands.len() as u32 + 1) << 16 | opcode], operands].concat()
}

impl Spirv {
    /// Each instruction's first word's index, its opcode and its operands.
    fn instructions(&self) -> impl Iterator<Item = (usize, u32, &[u32])> {
        let mut next = HEADER_WORDS;
        std::iter::from_fn(move || {
            let (at, first) = (next, *self.words.get(next)?);
            next += (first >> 16) as usize;
            Some((at, first & 0xffff, self.words.get(at + 1..next)?))
        })
    }

    pub(super) fn forbids_contraction(&self) -> bool {
        (self.instructions())
            .any(|it| matches!(it, (_, OP_EXECUTION_MODE, [_, MODE_CONTRACTION_OFF])))
    }

    /// Its words, changed so that they forbid it. If it has no kernel it gets an empty one, which
    /// loading ignores, with `unique` in its name.
    pub(super) fn without_contraction(&self, unique: &str) -> Vec<u32> {
        let mut words = self.words.clone();
        if self.forbids_contraction() {
            return words;
        }
        let start_of = |is_it: fn(u32) -> bool| {
            let found = self.instructions().find(|it| is_it(it.1));
            found.map_or(self.words.len(), |it| it.0)
        };
        let modes = start_of(|opcode| !PREAMBLE.contains(&opcode));
        let entry = self.instructions().find_map(|it| match it {
            (_, OP_ENTRY_POINT, &[_, function, ..]) => Some(function),
            _ => None,
        });
        let mut added = Vec::new();
        let kernel = entry.unwrap_or_else(|| {
            let kernel = self.add_empty_function(&mut words, start_of(|it| it == OP_FUNCTION));
            let mut name = format!("{PLACEHOLDER_PREFIX}{unique}\0").into_bytes();
            name.resize(name.len().next_multiple_of(4), 0);
            let name = name.as_chunks().0.iter().copied().map(u32::from_le_bytes);
            let operands = Vec::from_iter([MODEL_KERNEL, kernel].into_iter().chain(name));
            added = instruction(OP_ENTRY_POINT, &operands);
            kernel
        });
        added.extend(instruction(
            OP_EXECUTION_MODE,
            &[kernel, MODE_CONTRACTION_OFF],
        ));
        words.splice(modes..modes, added);
        words
    }

    /// Adds it to a copy of its `words`, whose functions start at `functions`. Returns its ID.
    fn add_empty_function(&self, words: &mut Vec<u32>, functions: usize) -> u32 {
        let [void, signature, function, label, bound] =
            [0, 1, 2, 3, 4].map(|offset| words[BOUND].wrapping_add(offset));
        words[BOUND] = bound;
        // A type may be declared only once.
        let mut types = Vec::new();
        let mut declare = |opcode: u32, id: u32, operands: &[u32]| {
            let mut all = self.instructions().filter(|it| it.1 == opcode);
            let found = all.find_map(|it| it.2.split_first().filter(|it| it.1 == operands));
            found.map(|it| *it.0).unwrap_or_else(|| {
                types.extend(instruction(opcode, &[&[id], operands].concat()));
                id
            })
        };
        let void = declare(OP_TYPE_VOID, void, &[]);
        let signature = declare(OP_TYPE_FUNCTION, signature, &[void]);
        words.splice(functions..functions, types);
        words.extend(instruction(OP_FUNCTION, &[void, function, 0, signature]));
        words.extend(instruction(OP_LABEL, &[label]));
        words.extend(instruction(OP_RETURN, &[]));
        words.extend(instruction(OP_FUNCTION_END, &[]));
        function
    }
}
