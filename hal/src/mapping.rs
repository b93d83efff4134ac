//! A shared mapping that something else may change at any time: a BAR, or memory under DMA.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::BorrowedFd;

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::fork::Process;
use crate::lines::{LINE_BYTES, Line, LineStore};

/// Mapped memory, reached only by volatile accesses. A forked child does not inherit it.
#[derive(Debug)]
pub(crate) struct Mapping {
    map: ManuallyDrop<MmapRaw>,
    owner: Process,
}

impl Mapping {
    pub fn new(file: BorrowedFd, offset: u64, size: usize) -> io::Result<Self> {
        let map = MmapOptions::new().offset(offset).len(size).map_raw(&file)?;
        // A child must neither keep the card open nor be able to write to it.
        map.advise(Advice::DontFork)?;
        Ok(Self {
            map: ManuallyDrop::new(map),
            owner: Process::current(),
        })
    }

    /// Huge pages spare the IOMMU most of its walks. The system is free to refuse.
    ///
    /// The rest after the last whole one gets none: Linux may give a file of any size a huge page
    /// (`shmem_is_huge` in mm/shmem.c), and pinning keeps that from being split.
    pub fn prefer_huge_pages(&self) {
        const HUGE_PAGE: usize = 2 << 20;
        let rest = self.size() % HUGE_PAGE;
        let whole = self.size() - rest;
        let _ = self.map.advise_range(Advice::HugePage, 0, whole);
        let _ = self.map.advise_range(Advice::NoHugePage, whole, rest);
    }

    /// Has the system allocate the pages, as far as it will.
    pub fn populate(&self) {
        /// Other threads can map and unmap between steps.
        const STEP: usize = 4 << 20;
        let _ = (0..self.size()).step_by(STEP).try_for_each(|offset| {
            let length = STEP.min(self.size() - offset);
            self.map.advise_range(Advice::PopulateWrite, offset, length)
        });
    }

    pub fn size(&self) -> usize {
        self.map.len()
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    /// Reads with the widest aligned accesses that fit.
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        for (at, width) in self.accesses(offset, data.len()) {
            let word = &mut data[at..at + width];
            // SAFETY: `accesses` yields only aligned words inside the mapping.
            unsafe {
                let source = self.as_ptr().add(offset + at);
                match width {
                    8 => word.copy_from_slice(&source.cast::<u64>().read_volatile().to_ne_bytes()),
                    4 => word.copy_from_slice(&source.cast::<u32>().read_volatile().to_ne_bytes()),
                    _ => word[0] = source.read_volatile(),
                }
            }
        }
    }

    /// Writes with the widest aligned accesses that fit.
    pub fn write(&self, offset: usize, data: &[u8]) {
        for (at, width) in self.accesses(offset, data.len()) {
            // SAFETY: `accesses` yields only aligned words inside the mapping, and each also lies
            // inside `data`, which is read without regard to alignment.
            unsafe {
                let (source, target) = (data.as_ptr().add(at), self.as_ptr().add(offset + at));
                match width {
                    8 => target
                        .cast::<u64>()
                        .write_volatile(source.cast::<u64>().read_unaligned()),
                    4 => target
                        .cast::<u32>()
                        .write_volatile(source.cast::<u32>().read_unaligned()),
                    _ => target.write_volatile(source.read()),
                }
            }
        }
    }

    /// Writes whole lines, ahead of any later store.
    pub fn write_lines(&self, offset: usize, lines: &[Line]) {
        assert!(
            offset.is_multiple_of(LINE_BYTES)
                && offset <= self.size()
                && size_of_val(lines) <= self.size() - offset,
            "lines outside the mapping, or not aligned"
        );
        // SAFETY: the lines lie in the mapping, which starts a page, and the CPU has that store.
        unsafe { LineStore::detect().store(self.as_ptr().add(offset).cast(), lines) }
    }

    /// Splits `length` bytes at `offset` into aligned words: where each starts, and its width.
    fn accesses(&self, offset: usize, length: usize) -> impl Iterator<Item = (usize, usize)> {
        assert!(
            offset <= self.size() && length <= self.size() - offset,
            "access outside the mapping"
        );
        let mut done = 0;
        std::iter::from_fn(move || {
            let (at, left) = (done, length - done);
            let width = match (offset + at) % 8 {
                0 if left >= 8 => 8,
                0 | 4 if left >= 4 => 4,
                _ if left >= 1 => 1,
                _ => return None,
            };
            done += width;
            Some((at, width))
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a forked child these addresses are free, or by now belong to something else.
        if self.owner.is_current() {
            // SAFETY: this is the last use of the field.
            unsafe { ManuallyDrop::drop(&mut self.map) }
        }
    }
}
