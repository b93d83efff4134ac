//! An address space of separate allocations.

use std::collections::BTreeMap;
use std::ptr::NonNull;

use tilewright_model_eu::{Access, Fault, Memory, PAGE_BYTES, Page};

const PAGE: usize = PAGE_BYTES as usize;

/// Allocations by address, with an unmapped page after each.
pub struct Ram {
    regions: BTreeMap<u64, memmap2::MmapMut>,
    next: u64,
}

impl Ram {
    /// Above 4 GiB, so that a truncated pointer faults. Every heap starts here.
    pub const BASE: u64 = 0x7654_0000_0000;

    pub fn new() -> Self {
        Self {
            regions: BTreeMap::new(),
            next: Self::BASE + PAGE_BYTES,
        }
    }

    /// The address of new zeros.
    pub fn reserve(&mut self, bytes: usize) -> u64 {
        let (address, bytes) = (self.next, bytes.max(1).next_multiple_of(PAGE));
        self.regions
            .insert(address, memmap2::MmapMut::map_anon(bytes).unwrap());
        self.next += (bytes + PAGE) as u64;
        address
    }

    /// The address of a new copy of `contents`.
    pub fn add(&mut self, contents: &[u8]) -> u64 {
        let address = self.reserve(contents.len());
        self.bytes(address, contents.len())
            .copy_from_slice(contents);
        address
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> &mut [u8] {
        self.get(address, length).unwrap()
    }

    fn get(&mut self, address: u64, length: usize) -> Option<&mut [u8]> {
        let (start, region) = self.regions.range_mut(..=address).next_back()?;
        region
            .get_mut((address - start) as usize..)?
            .get_mut(..length)
    }
}

// SAFETY: pages are mapped for as long as `self` lives, and a run borrows it exclusively.
unsafe impl Memory for Ram {
    fn translate(&mut self, address: u64, _: Access) -> Result<Page, Fault> {
        self.get(address, PAGE)
            .map(|page| Page::Host(NonNull::from(page).cast()))
            .ok_or(Fault)
    }
}
