//! Where a box of bytes lies in linear memory.

use crate::platform::error::{Cause, Result, require};

/// A box of `[width, height, depth]` whose rows lie in ascending order and share no byte. Nothing
/// about it overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The offset of its first byte.
    pub start: usize,
    /// The bytes from there to the end of its last row.
    pub size: usize,
    /// From one row to the next, and from one slice to the next.
    pub pitches: [usize; 2],
    extent: [usize; 3],
}

impl Layout {
    /// A box whose first byte is at `origin`. A pitch of zero means no gaps.
    pub fn new(origin: [usize; 3], extent: [usize; 3], pitches: [usize; 2]) -> Result<Self> {
        let [width, height, depth] = extent;
        require!(
            !extent.contains(&0),
            Cause::INVALID_ARGUMENT,
            "a region of {extent:?} is empty"
        );
        let too_large = || {
            let why = format_args!("a region of {extent:?} at {origin:?} ends beyond any memory");
            Cause::OutOfBounds.because(why)
        };
        let or = |pitch, packed| if pitch == 0 { packed } else { pitch };
        let row = or(pitches[0], width);
        require!(
            row >= width,
            Cause::INVALID_ARGUMENT,
            "a row pitch of {row} is less than the region's width, {width}"
        );
        let packed = row.checked_mul(height).ok_or_else(too_large)?;
        let slice = or(pitches[1], packed);
        require!(
            slice >= packed && slice.is_multiple_of(row),
            Cause::INVALID_ARGUMENT,
            "a slice pitch of {slice} is not {height} or more whole rows of {row} bytes"
        );
        let offset = |[x, y, z]: [usize; 3]| {
            let rows = y.checked_mul(row)?.checked_add(z.checked_mul(slice)?)?;
            rows.checked_add(x)
        };
        let range = offset(origin).zip(offset([width, height - 1, depth - 1]));
        let range = range.filter(|&(start, size)| start.checked_add(size).is_some());
        let (start, size) = range.ok_or_else(too_large)?;
        Ok(Self {
            start,
            size,
            pitches: [row, slice],
            extent,
        })
    }

    /// Whether it has no gaps.
    pub(super) fn is_packed(&self) -> bool {
        self.size == self.extent.iter().product::<usize>()
    }

    /// Cuts it into boxes of at most so many rows. Each has its first row and slice, and its extent.
    pub(super) fn parts(&self, most_rows: usize) -> impl Iterator<Item = ([usize; 2], [usize; 3])> {
        let [width, height, depth] = self.extent;
        let (rows, slices) = (height.min(most_rows), (most_rows / height).max(1));
        (0..depth).step_by(slices).flat_map(move |z| {
            let part = move |y| ([y, z], [width, rows.min(height - y), slices.min(depth - z)]);
            (0..height).step_by(rows).map(part)
        })
    }

    /// Whether it shares a byte with a box like it that starts `distance` bytes later.
    pub(super) fn overlaps_at(&self, distance: u64) -> bool {
        let [width, height, depth] = self.extent.map(|it| it as u64);
        let [row, slice] = self.pitches.map(|it| it as u64);
        // Only the two nearest multiples of a pitch can leave less than that pitch.
        let remainders = |distance: u64, pitch: u64, count: u64| {
            let (below, rest) = (distance / pitch, distance % pitch);
            let nearest = [(below, rest), (below + 1, pitch - rest)].into_iter();
            nearest.filter_map(move |(steps, rest)| (steps < count).then_some(rest))
        };
        let in_slices = remainders(distance, slice, depth);
        (in_slices.flat_map(|it| remainders(it, row, height))).any(|it| it < width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_have_each_row_once() {
        let layout = Layout::new([0; 3], [2, 5, 7], [0; 2]).unwrap();
        for most_rows in 1..40 {
            let mut rows = Vec::new();
            for ([y, z], [width, height, depth]) in layout.parts(most_rows) {
                assert!(width == 2 && height * depth <= most_rows);
                rows.extend((0..height * depth).map(|it| y + it % height + (z + it / height) * 5));
            }
            assert_eq!(rows, Vec::from_iter(0..35));
        }
    }

    #[test]
    fn boxes_overlap_exactly_when_they_share_a_byte() {
        for shape in 0..3 * 3 * 3 * 3 * 3 {
            let [width, height, depth, row_gap, slice_gap] =
                [1, 3, 9, 27, 81].map(|it| shape / it % 3);
            let extent = [width + 1, height + 1, depth + 1];
            let row = extent[0] + row_gap * 2;
            let slice = (extent[1] + slice_gap * 2) * row;
            let layout = Layout::new([0; 3], extent, [row, slice]).unwrap();
            let has = |at: usize| {
                at % row < extent[0] && at % slice / row < extent[1] && at / slice < extent[2]
            };
            for distance in 0..layout.size + 2 {
                let shares = (0..layout.size).any(|at| has(at) && has(at + distance));
                let found = layout.overlaps_at(distance as u64);
                assert_eq!(found, shares, "{layout:?} at {distance}");
            }
        }
    }
}
