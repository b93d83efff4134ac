//! A best-fit allocator of address ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// How many free ranges stay out of the trees.
const RECENT: usize = 4;

/// A free range, or none if its length is zero.
#[derive(Clone, Copy, Default)]
struct Free {
    length: u64,
    start: u64,
    region: u64,
}

impl Free {
    fn end(&self) -> u64 {
        self.start + self.length
    }
}

/// Free ranges. Each lies in a *region*, and ranges of different regions never merge.
///
/// A change to a tree costs several searches, and the range that changed last is the likeliest to
/// change next. So a range goes into the trees only when newer ones push it out of `recent`.
#[derive(Default)]
pub(super) struct FreeRanges {
    recent: [Free; RECENT],
    /// Which of them is pushed out next.
    turn: usize,
    /// Start to end and region.
    by_start: BTreeMap<u64, (u64, u64)>,
    /// Length and start.
    by_length: BTreeSet<(u64, u64)>,
    /// The greatest length in the trees, which saves most searches for large ranges.
    longest: u64,
}

impl FreeRanges {
    /// Takes `size` bytes at a multiple of `alignment`, a power of two. Returns their start and
    /// region.
    pub fn take(&mut self, size: u64, alignment: u64) -> Option<(u64, u64)> {
        let aligned = |start: u64| (start + alignment - 1) & !(alignment - 1);
        let fits = |&(length, start): &(u64, u64)| aligned(start) + size <= start + length;
        // The second choice fits at any alignment, so the search never walks the tree.
        let mut best = (self.smallest_in_trees(size))
            .and_then(|it| match fits(&it) {
                true => Some(it),
                false => self.smallest_in_trees(size + alignment - 1),
            })
            .unwrap_or((u64::MAX, 0));
        let mut best_recent = None;
        for (index, free) in self.recent.iter().enumerate() {
            let it = (free.length, free.start);
            if free.length >= size && it < best && fits(&it) {
                (best, best_recent) = (it, Some(index));
            }
        }
        let free = match best_recent {
            Some(index) => std::mem::take(&mut self.recent[index]),
            None if best.0 == u64::MAX => return None,
            None => self.remove_from_trees(best.1),
        };
        let taken = aligned(free.start);
        self.insert(free.start..taken, free.region);
        self.insert(taken + size..free.end(), free.region);
        Some((taken, free.region))
    }

    /// Makes `range` free. Returns the free range that it is now a part of.
    pub fn give(&mut self, range: Range<u64>, region: u64) -> Range<u64> {
        let mut merged = range.clone();
        for free in &mut self.recent {
            if free.length == 0 || free.region != region {
                continue;
            } else if free.end() == range.start {
                merged.start = std::mem::take(free).start;
            } else if free.start == range.end {
                merged.end = std::mem::take(free).end();
            }
        }
        if merged.start == range.start
            && self.longest > 0
            && let Some((&start, &before)) = self.by_start.range(..range.start).next_back()
            && before == (range.start, region)
        {
            merged.start = self.remove_from_trees(start).start;
        }
        if merged.end == range.end
            && matches!(self.by_start.get(&range.end), Some(&(_, after)) if after == region)
        {
            merged.end = self.remove_from_trees(range.end).end();
        }
        self.insert(merged.clone(), region);
        merged
    }

    /// Forgets whatever is free within `range`.
    pub fn cut(&mut self, range: Range<u64>) {
        for free in std::mem::take(&mut self.recent) {
            self.insert_in_trees(free);
        }
        while let Some((&start, &(end, region))) = self.by_start.range(..range.end).next_back()
            && end > range.start
        {
            self.remove_from_trees(start);
            self.insert(start..range.start, region);
            self.insert(range.end..end, region);
        }
    }

    /// The length and start of the smallest that has `length` bytes.
    #[inline]
    fn smallest_in_trees(&self, length: u64) -> Option<(u64, u64)> {
        let found = (length <= self.longest).then(|| self.by_length.range((length, 0)..).next());
        found.flatten().copied()
    }

    #[inline]
    fn insert(&mut self, range: Range<u64>, region: u64) {
        if range.is_empty() {
            return;
        }
        let unused = self.recent.iter().position(|free| free.length == 0);
        let index = unused.unwrap_or_else(|| self.push_out());
        self.recent[index] = Free {
            length: range.end - range.start,
            start: range.start,
            region,
        };
    }

    /// Returns the index in `recent` that it has vacated.
    #[inline(never)]
    fn push_out(&mut self) -> usize {
        self.turn = (self.turn + 1) % RECENT;
        self.insert_in_trees(self.recent[self.turn]);
        self.turn
    }

    fn insert_in_trees(&mut self, free: Free) {
        if free.length > 0 {
            self.by_start.insert(free.start, (free.end(), free.region));
            self.by_length.insert((free.length, free.start));
            self.longest = self.longest.max(free.length);
        }
    }

    fn remove_from_trees(&mut self, start: u64) -> Free {
        let (end, region) = self.by_start.remove(&start).expect("a free range's start");
        let length = end - start;
        self.by_length.remove(&(length, start));
        if length == self.longest {
            self.longest = self.by_length.last().map_or(0, |&(length, _)| length);
        }
        Free {
            length,
            start,
            region,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn ranges_never_overlap_and_merge_back_within_their_region() {
        const REGION: u64 = 1 << 20;
        let mut random = SmallRng::seed_from_u64(1);
        let mut free = FreeRanges::default();
        free.give(0..REGION, 0);
        free.give(REGION..2 * REGION, 1);
        let mut held: Vec<(Range<u64>, u64)> = Vec::new();
        for _ in 0..4000 {
            let (size, alignment) = (
                random.random_range(1..9000),
                1 << random.random_range(0..13),
            );
            if random.random_bool(0.4) && !held.is_empty() {
                let (range, region) = held.swap_remove(random.random_range(0..held.len()));
                free.give(range, region);
            } else if let Some((start, region)) = free.take(size, alignment) {
                let end = start + size;
                assert_eq!(start % alignment, 0);
                assert_eq!((start / REGION, (end - 1) / REGION), (region, region));
                assert!(held.iter().all(|(r, _)| r.end <= start || end <= r.start));
                held.push((start..end, region));
            }
        }
        for (range, region) in held {
            free.give(range, region);
        }
        assert_eq!(free.take(REGION + 1, 1), None);
        assert_eq!(free.take(REGION, 1), Some((0, 0)));
        assert_eq!(free.take(REGION, 1), Some((REGION, 1)));
    }
}
