//! Suggesting a group size. SYCL asks for one before each launch over a plain range.

use super::KernelState;

/// No suggestion has more work-items.
const ENOUGH: u32 = 256;

/// The inverse modulo 2^32 of each odd number below [`ENOUGH`]. A product with it is the quotient
/// of any multiple of that number, and costs far less than a division.
static INVERSES: [u32; ENOUGH as usize / 2] = {
    let (mut inverses, mut index) = ([0; _], 0);
    while index < inverses.len() {
        let odd = 2 * index as u32 + 1;
        // Each step of Newton's method doubles the number of bits that are right.
        let mut inverse = odd;
        while odd.wrapping_mul(inverse) != 1 {
            inverse = inverse.wrapping_mul(2_u32.wrapping_sub(odd.wrapping_mul(inverse)));
        }
        inverses[index] = inverse;
        index += 1;
    }
    inverses
};

impl KernelState {
    /// A legal group size that divides `global_size`, and fills whole sub-groups if one can.
    #[inline]
    pub fn suggest_group_size(&self, global_size: [u32; 3]) -> [u32; 3] {
        let layout = self.layout();
        (layout.required_group_size)
            .unwrap_or_else(|| suggest(global_size, layout.simd, self.max_group_size()))
    }
}

/// `lanes` is a power of two, and no more than `most`.
#[inline]
fn suggest([x, y, z]: [u32; 3], lanes: u32, most: u32) -> [u32; 3] {
    let room = most.min(ENOUGH);
    let shift = match lanes.trailing_zeros() {
        shift if x != 0 && shift <= x.trailing_zeros() => shift,
        _ => 0,
    };
    let x = largest_divisor(x >> shift, room >> shift) << shift;
    let [y, z] = match y | z {
        0 | 1 => [1, 1],
        _ => outer_sides(y, z, room / x),
    };
    [x, y, z]
}

#[inline(never)]
fn outer_sides(y: u32, z: u32, room: u32) -> [u32; 2] {
    let y = largest_divisor(y, room);
    [y, largest_divisor(z, room / y)]
}

/// The largest divisor of `items` up to `room`, which is 1 to [`ENOUGH`]. One if there are no items.
#[inline]
fn largest_divisor(items: u32, room: u32) -> u32 {
    if items <= room {
        return items.max(1);
    }
    // Each divisor is one of the odd part's, doubled at most so many times.
    let twos = items.trailing_zeros();
    let odd = items >> twos;
    let doubled = |divisor: u32| {
        let shift = room.ilog2() - divisor.ilog2();
        divisor << twos.min(shift - u32::from(divisor << shift > room))
    };
    let (mut best, mut divisor) = (1, 1);
    for inverse in &INVERSES[..room.div_ceil(2) as usize] {
        // Divisors come in pairs, and the larger of each has been tried.
        if divisor * divisor > odd {
            break;
        }
        let quotient = odd.wrapping_mul(*inverse);
        if quotient.checked_mul(divisor).is_some() {
            best = best.max(doubled(divisor));
            if quotient <= room {
                best = best.max(doubled(quotient));
            }
            if best == room {
                break;
            }
        }
        divisor += 2;
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_search(global_size: [u32; 3], mut lanes: u32, most: u32) -> [u32; 3] {
        let mut room = most.min(ENOUGH);
        global_size.map(|items| {
            let divisors = (1..=room.min(items)).filter(|&size| items.is_multiple_of(size));
            let size = divisors.max_by_key(|&size| (size.is_multiple_of(lanes), size));
            (room, lanes) = (room / size.unwrap_or(1), 1);
            size.unwrap_or(1)
        })
    }

    #[test]
    fn it_agrees_with_a_search() {
        let large = [251 * 251, 255 << 24, 253 * 65_537, 1 << 31, u32::MAX];
        for items in (0..1500).chain(large) {
            for (lanes, most) in [(1, 64), (8, 200), (16, 1024), (32, 512)] {
                for global_size in [[items, 1, 1], [items % 7, items, 90]] {
                    let wanted = by_search(global_size, lanes, most);
                    assert_eq!(suggest(global_size, lanes, most), wanted, "{global_size:?}");
                }
            }
        }
    }
}
