//! Privileged memory that the CPU reads and writes, and the card sees through a GGTT.

use std::ops::Range;
use std::sync::Arc;

use crate::address::{Extent, GgttAddress};
use crate::dma::DmaMapping;
use crate::error::Result;
use crate::ggtt::Ggtt;
use crate::vram::VisibleVram;

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In the CPU-visible part of the tile's VRAM. After writing, call [`crate::Mmio::publish`].
    Vram,
    /// In pinned host memory.
    System,
}

/// The memory behind a buffer.
pub(crate) enum Backing {
    Vram(VisibleVram),
    System(DmaMapping),
}

impl Backing {
    pub fn extent(&self) -> Extent {
        match self {
            Self::Vram(memory) => memory.extent(),
            Self::System(mapping) => mapping.extent(),
        }
    }
}

/// Memory in a tile's GGTT, at addresses that GuC can use. Dropping it unmaps it, invalidates the
/// card's translations and only then frees it.
///
/// An access outside the buffer is a bug in the driver, and panics.
pub struct GgttBuffer {
    ggtt: Arc<Ggtt>,
    range: Range<u64>,
    /// Present until the drop hands it to the GGTT.
    backing: Option<Backing>,
}

impl GgttBuffer {
    pub(crate) fn new(ggtt: &Arc<Ggtt>, backing: Backing, align: u64) -> Result<Self> {
        let extent = backing.extent();
        let range = ggtt.reserve(extent.size, align)?;
        let buffer = Self {
            ggtt: Arc::clone(ggtt),
            range,
            backing: Some(backing),
        };
        ggtt.insert(buffer.range.start, extent)?;
        Ok(buffer)
    }

    /// Where the card sees the first byte.
    pub fn address(&self) -> GgttAddress {
        GgttAddress::new(self.range.start as u32)
    }

    /// The size in bytes, rounded up to whole pages.
    pub fn size(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    /// The memory itself, for mapping it in a PPGTT as well.
    pub fn extent(&self) -> Extent {
        self.backing().extent()
    }

    /// Copies bytes out.
    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        match self.backing() {
            Backing::Vram(memory) => memory.read(offset, data)?,
            Backing::System(mapping) => mapping.memory().read(offset, data),
        }
        Ok(())
    }

    /// Copies bytes in.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        match self.backing() {
            Backing::Vram(memory) => memory.write(offset, data)?,
            Backing::System(mapping) => mapping.memory().write(offset, data),
        }
        Ok(())
    }

    /// Reads one word in a single access.
    pub fn read_u32(&self, offset: usize) -> Result<u32> {
        let mut word = [0; 4];
        self.read(offset, &mut word)?;
        Ok(u32::from_le_bytes(word))
    }

    /// Writes one word in a single access.
    pub fn write_u32(&self, offset: usize, value: u32) -> Result<()> {
        self.write(offset, &value.to_le_bytes())
    }

    /// Writes consecutive words.
    pub fn write_u32s(&self, offset: usize, values: &[u32]) -> Result<()> {
        let bytes: Vec<u8> = values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect();
        self.write(offset, &bytes)
    }

    /// Sets `length` bytes to `byte`.
    pub fn fill(&self, offset: usize, length: usize, byte: u8) -> Result<()> {
        match self.backing() {
            Backing::Vram(memory) => memory.fill(offset, length, byte),
            Backing::System(_) => self.write(offset, &vec![byte; length]),
        }
    }

    fn backing(&self) -> &Backing {
        self.backing
            .as_ref()
            .expect("only the drop takes the backing")
    }
}

impl Drop for GgttBuffer {
    fn drop(&mut self) {
        if let Some(backing) = self.backing.take() {
            self.ggtt.remove(self.range.clone(), backing);
        }
    }
}
