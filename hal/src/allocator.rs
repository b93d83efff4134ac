//! Hands out ranges of an address space: VRAM, the GGTT, or the IOMMU's.

use std::collections::BTreeMap;
use std::ops::Range;

/// The free ranges of an address space. Neighbours are always merged.
#[derive(Debug, Default)]
pub(crate) struct RangeAllocator {
    /// The end of each free range, by its start.
    free: BTreeMap<u64, u64>,
}

impl RangeAllocator {
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut allocator = Self::default();
        ranges
            .into_iter()
            .for_each(|range| allocator.release(range));
        allocator
    }

    /// The free parts of `window`, lowest first.
    pub fn free_within(&self, window: Range<u64>) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.free
            .range(..window.end)
            .map(move |(&start, &end)| start.max(window.start)..end.min(window.end))
            .filter(|range| !range.is_empty())
    }

    pub fn available_within(&self, window: Range<u64>) -> u64 {
        self.free_within(window)
            .map(|range| range.end - range.start)
            .sum()
    }

    /// Takes the lowest aligned range of `size` bytes in `window`.
    pub fn take_lowest(&mut self, size: u64, align: u64, window: Range<u64>) -> Option<Range<u64>> {
        let range = self.free_within(window).find_map(|free| {
            let start = free.start.checked_next_multiple_of(align)?;
            let end = start.checked_add(size)?;
            (end <= free.end).then_some(start..end)
        })?;
        self.take(range.clone());
        Some(range)
    }

    /// Takes the highest aligned range of `size` bytes in `window`.
    pub fn take_highest(
        &mut self,
        size: u64,
        align: u64,
        window: Range<u64>,
    ) -> Option<Range<u64>> {
        let range = self.free_within(window).rev().find_map(|free| {
            let start = free.end.checked_sub(size)? / align * align;
            (start >= free.start).then_some(start..start + size)
        })?;
        self.take(range.clone());
        Some(range)
    }

    /// Takes a range that is wholly free.
    pub fn take(&mut self, range: Range<u64>) {
        let (&start, &end) = self
            .free
            .range(..=range.start)
            .next_back()
            .expect("the range is free");
        assert!(range.end <= end, "the range is free");
        self.free.remove(&start);
        if start < range.start {
            self.free.insert(start, range.start);
        }
        if range.end < end {
            self.free.insert(range.end, end);
        }
    }

    pub fn release(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        if let Some((&start, &end)) = self.free.range(..range.end).next_back() {
            assert!(end <= range.start, "the range was released twice");
            if end == range.start {
                range.start = start;
            }
        }
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        self.free.insert(range.start, end);
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn ranges_are_aligned_disjoint_and_merge_again() {
        let mut random = SmallRng::seed_from_u64(1);
        let mut allocator = RangeAllocator::new([16..4000, 5000..9000]);
        let mut taken: Vec<Range<u64>> = Vec::new();
        let mut refusals = 0;
        for _ in 0..3000 {
            if random.random_bool(0.4) && !taken.is_empty() {
                allocator.release(taken.swap_remove(random.random_range(0..taken.len())));
                continue;
            }
            let (size, align) = (random.random_range(1..300), 1 << random.random_range(0..8));
            let window = random.random_range(0..3000)..random.random_range(3000..10_000);
            let found = match random.random() {
                true => allocator.take_lowest(size, align, window.clone()),
                false => allocator.take_highest(size, align, window.clone()),
            };
            let Some(range) = found else {
                refusals += 1;
                continue;
            };
            assert_eq!((range.start % align, range.end - range.start), (0, size));
            assert!(window.start <= range.start && range.end <= window.end);
            assert!(
                taken
                    .iter()
                    .all(|other| other.end <= range.start || range.end <= other.start)
            );
            taken.push(range);
        }
        assert!(refusals > 0, "the space never filled up");
        taken.into_iter().for_each(|range| allocator.release(range));
        assert_eq!(
            allocator.free_within(0..u64::MAX).collect::<Vec<_>>(),
            [16..4000, 5000..9000]
        );
    }

    #[test]
    fn absurd_sizes_are_refused() {
        let mut allocator = RangeAllocator::new(std::iter::once(4096..1 << 40));
        assert_eq!(allocator.take_lowest(u64::MAX, 4096, 0..u64::MAX), None);
        assert_eq!(allocator.take_highest(u64::MAX, 4096, 0..u64::MAX), None);
    }
}
