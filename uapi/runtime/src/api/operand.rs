//! Operands: bytes in any buffer, or in pageable memory.

use tilewright_ring::GpuAddress;

use super::buffer::{Buffer, Span};
use crate::error::Result;
use crate::transfer::{self, Bytes, Memory};

/// Bytes in a buffer of any card or context, or in pageable memory. It keeps its buffer alive.
///
/// [`Append::copy_any`](crate::Append::copy_any) and its kin take these.
#[derive(Clone, Debug)]
pub struct Operand {
    /// For pageable memory, its provenance is exposed.
    address: GpuAddress,
    size: u64,
    /// None for pageable memory.
    buffer: Option<Buffer>,
}

impl From<Span<'_>> for Operand {
    #[inline]
    fn from(span: Span<'_>) -> Self {
        Self {
            address: span.address(),
            size: span.size(),
            buffer: Some(span.buffer().clone()),
        }
    }
}

impl From<&Buffer> for Operand {
    #[inline]
    fn from(buffer: &Buffer) -> Self {
        buffer.all().into()
    }
}

impl Operand {
    /// `size` bytes of pageable memory, such as the heap or read-only data.
    ///
    /// # Safety
    ///
    /// Work that is given the operand touches the bytes when its turn comes, in each execution.
    /// Until a query, wait or read has told that it is done, or the context has reported its own loss
    /// or is gone, they
    /// must be readable; if the work writes them, also writable and otherwise unused. The same holds
    /// during [`Self::read`] and [`Self::write`].
    #[inline]
    pub unsafe fn ordinary(start: *const u8, size: usize) -> Self {
        Self {
            address: GpuAddress(start.expose_provenance() as u64),
            size: size as u64,
            buffer: None,
        }
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The address of its first byte.
    pub(crate) fn address(&self) -> u64 {
        self.address.0
    }

    /// Its rows, for [`Append::copy_region_any`](crate::Append::copy_region_any). They start at
    /// byte `start`, and lie `row_pitch` bytes apart, in slices `slice_pitch` bytes apart.
    pub fn rows(self, start: u64, row_pitch: u64, slice_pitch: u64) -> OperandRows {
        OperandRows {
            operand: self,
            start,
            row_pitch,
            slice_pitch,
        }
    }

    /// Copies `bytes` into it now, from byte `offset` on. This waits for no list.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match self.span(offset, bytes.len())? {
            Some(span) => span.write(bytes),
            None => self.bytes().write(None, offset, bytes),
        }
    }

    /// Fills `bytes` from it now, from byte `offset` on. This waits for no list.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match self.span(offset, bytes.len())? {
            Some(span) => span.read(bytes),
            None => self.bytes().read(None, offset, bytes),
        }
    }

    /// Its `size` bytes from `offset` on, unless it is pageable memory.
    fn span(&self, offset: u64, size: usize) -> Result<Option<Span<'_>>> {
        let address = self.bytes().part(offset, size as u64)?.address();
        let within = |buffer: &Buffer| address.0 - buffer.all().address().0;
        let span = |buffer| Buffer::slice(buffer, within(buffer)..within(buffer) + size as u64);
        self.buffer.as_ref().map(span).transpose()
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> Bytes<&Memory> {
        let memory = self.buffer.as_ref().map(Buffer::memory);
        // SAFETY: the range came from a span of the buffer, or the caller of `ordinary` vouched
        // for it.
        unsafe { Bytes::new(self.address, self.size, memory) }
    }
}

/// [Rows of bytes](Operand::rows) within an [`Operand`].
#[derive(Clone, Debug)]
pub struct OperandRows {
    operand: Operand,
    start: u64,
    row_pitch: u64,
    slice_pitch: u64,
}

impl OperandRows {
    pub(super) fn rows(&self) -> transfer::Rows<&Memory> {
        transfer::Rows {
            bytes: self.operand.bytes().after(self.start),
            row_pitch: self.row_pitch,
            slice_pitch: self.slice_pitch,
        }
    }
}
