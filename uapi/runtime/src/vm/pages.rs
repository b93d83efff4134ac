//! What a pool of VRAM knows of each page of one chunk.

use std::ops::Range;

use tilewright_protocol::Mapping;

const PAGE: u64 = Mapping::DEVICE_PAGE;
const LARGE_PAGE: u64 = Mapping::DEVICE_ALIGNMENT;

#[derive(Clone, Copy, Default)]
struct LargePage {
    allocated_bytes: u64,
    /// One bit for each of its pages that may hold a freed allocation's bytes.
    dirty: u32,
    is_discarded: bool,
}

/// The large pages of a chunk. The default has none, and ignores all ranges.
#[derive(Default)]
pub(super) struct Pages {
    start: u64,
    all: Box<[LargePage]>,
    allocated_bytes: u64,
}

impl Pages {
    /// For a chunk of zeroed memory.
    pub fn new(chunk: Range<u64>) -> Self {
        let count = (chunk.end - chunk.start) / LARGE_PAGE;
        Self {
            start: chunk.start,
            all: vec![LargePage::default(); count as usize].into(),
            allocated_bytes: 0,
        }
    }

    pub fn discard(&mut self, range: &Range<u64>) {
        self.update(range, |page, _| page.is_discarded = true);
    }

    #[inline]
    pub fn allocate(&mut self, range: &Range<u64>) {
        self.allocated_bytes += range.end - range.start;
        self.update(range, |page, part| {
            page.allocated_bytes += part.end - part.start;
        });
    }

    /// Returns whether a large page has lost its last allocation.
    #[inline]
    pub fn free(&mut self, range: &Range<u64>, is_dirty: bool) -> bool {
        self.allocated_bytes -= range.end - range.start;
        let mut has_emptied = false;
        self.update(range, |page, part| {
            page.allocated_bytes -= part.end - part.start;
            page.dirty |= if is_dirty { bits(&part) } else { 0 };
            has_emptied |= page.allocated_bytes == 0;
        });
        has_emptied
    }

    /// Whether the chunk holds no allocation.
    pub fn are_unused(&self) -> bool {
        self.allocated_bytes == 0
    }

    /// Counts `range`, which is whole pages, as zeroed. Returns the part that must be cleared for that.
    pub fn take_dirty(&mut self, range: &Range<u64>) -> Option<Range<u64>> {
        let mut found: Option<Range<u64>> = None;
        self.update(range, |page, part| {
            let (dirty, base) = (page.dirty & bits(&part), large_page_of(part.start));
            page.dirty &= !dirty;
            if dirty != 0 {
                let start = base + u64::from(dirty.trailing_zeros()) * PAGE;
                let end = base + LARGE_PAGE - u64::from(dirty.leading_zeros()) * PAGE;
                found = Some(found.take().map_or(start, |earlier| earlier.start)..end);
            }
        });
        found
    }

    /// The parts of `range` that are not discarded.
    pub fn parts(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.touched_by(range).map(|(start, _)| clip(range, start))
    }

    /// The large pages that `range` touches and that hold no allocation.
    pub fn unused(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let unused = (self.touched_by(range)).filter(|(_, page)| page.allocated_bytes == 0);
        unused.map(|(start, _)| start..start + LARGE_PAGE)
    }

    /// Those that are not discarded, each with its address.
    fn touched_by(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, &LargePage)> {
        let starts = (large_page_of(range.start)..range.end).step_by(LARGE_PAGE as usize);
        let pages = starts.zip(self.all.iter().skip(self.index_of(range.start)));
        pages.filter(|(_, page)| !page.is_discarded)
    }

    /// Gives `change` each large page that `range` touches, with its part of the range.
    #[inline]
    fn update(&mut self, range: &Range<u64>, mut change: impl FnMut(&mut LargePage, Range<u64>)) {
        let indices = self.index_of(range.start)..=self.index_of(range.end - 1);
        let mut start = range.start;
        for page in self.all.get_mut(indices).unwrap_or_default() {
            let end = range.end.min(large_page_of(start) + LARGE_PAGE);
            change(page, start..end);
            start = end;
        }
    }

    fn index_of(&self, address: u64) -> usize {
        ((address - self.start) / LARGE_PAGE) as usize
    }
}

fn large_page_of(address: u64) -> u64 {
    address - address % LARGE_PAGE
}

fn clip(range: &Range<u64>, large_page: u64) -> Range<u64> {
    range.start.max(large_page)..range.end.min(large_page + LARGE_PAGE)
}

/// The pages that `part` of one large page touches.
fn bits(part: &Range<u64>) -> u32 {
    const { assert!(LARGE_PAGE / PAGE == u32::BITS as u64) };
    let [first, last] = [part.start, part.end - 1].map(|address| address % LARGE_PAGE / PAGE);
    u32::MAX << first & u32::MAX >> (31 - last)
}
