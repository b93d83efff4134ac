//! Stores of whole 64-byte lines to a BAR.
//!
//! `vfio-pci` maps BARs uncached, so the CPU combines no stores, and each crosses PCIe by itself.

use std::arch::x86_64::{__cpuid_count, __m128i, _mm_sfence};
use std::sync::OnceLock;

/// The bytes of a line, and its alignment in VRAM.
pub const LINE_BYTES: usize = 64;

/// One line's data, which needs no alignment.
pub type Line = [u8; LINE_BYTES];

/// How the CPU stores a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LineStore {
    /// At once, with `MOVDIR64B`: Tiger Lake, Sapphire Rapids, Zen 5 and later.
    Direct,
    /// In four stores of 16 bytes, which every x86-64 has.
    Quarters,
}

impl LineStore {
    /// The best that this CPU has.
    pub fn detect() -> Self {
        // Linux arch/x86/include/asm/cpufeatures.h, `X86_FEATURE_MOVDIR64B`.
        const LEAF: u32 = 7;
        const MOVDIR64B: u32 = 1 << 28;
        static BEST: OnceLock<LineStore> = OnceLock::new();
        *BEST.get_or_init(|| {
            let has_leaf = __cpuid_count(0, 0).eax >= LEAF;
            match has_leaf && __cpuid_count(LEAF, 0).ecx & MOVDIR64B != 0 {
                true => Self::Direct,
                false => Self::Quarters,
            }
        })
    }

    /// Stores `lines` at `to`, ahead of any later store.
    ///
    /// # Safety
    ///
    /// `to` must be aligned to a line and valid for that many, and the CPU must have this store.
    pub unsafe fn store(self, to: *mut Line, lines: &[Line]) {
        for (index, line) in lines.iter().enumerate() {
            // SAFETY: the caller's promise. Neither way needs the source to be aligned.
            unsafe {
                let (to, from) = (to.add(index), line.as_ptr());
                match self {
                    Self::Direct => std::arch::asm!(
                        "movdir64b {to}, [{from}]",
                        to = in(reg) to,
                        from = in(reg) from,
                        options(nostack, preserves_flags),
                    ),
                    Self::Quarters => (0..4).for_each(|part| {
                        let value = from.cast::<__m128i>().add(part).read_unaligned();
                        to.cast::<__m128i>().add(part).write_volatile(value);
                    }),
                }
            }
        }
        if self == Self::Direct {
            // Direct stores are unordered, even on uncached memory (Linux arch/x86/include/asm/io.h,
            // `iosubmit_cmds512`).
            // SAFETY: every x86-64 has SSE.
            unsafe { _mm_sfence() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_store_that_the_cpu_has_writes_its_lines_and_no_others() {
        #[repr(align(64))]
        struct Memory([Line; 5]);

        let source: Vec<u8> = (1..=3 * LINE_BYTES as u8 + 1).collect();
        let (lines, _) = source[1..].as_chunks();
        for store in [LineStore::Quarters, LineStore::detect()] {
            let mut memory = Memory([[0; _]; _]);
            // SAFETY: three aligned lines lie there, and the CPU has both stores.
            unsafe { store.store(memory.0[1..].as_mut_ptr(), lines) };
            assert_eq!(memory.0[1..4], *lines, "{store:?}");
            assert_eq!([memory.0[0], memory.0[4]], [[0; _]; _], "{store:?}");
        }
    }

    #[test]
    fn the_direct_store_is_chosen_where_linux_lists_it() {
        let flags = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let is_listed = flags.split_whitespace().any(|flag| flag == "movdir64b");
        assert_eq!(LineStore::detect() == LineStore::Direct, is_listed);
    }
}
