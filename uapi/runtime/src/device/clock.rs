//! GPU timestamps as nanoseconds, across the counter's wraps (`docs/profiling-tags.md`, P8).

use nix::time::ClockId;
use tilewright_fork::sync::Mutex;
use tilewright_protocol::{CardInfo, ClockSample};

use super::limits::Abilities;

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// One moment on a device's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    ticks: u64,
    frequency: u64,
}

impl Timestamp {
    /// The moment `ticks` after the start of a clock that ticks `frequency` times a second.
    pub fn from_ticks(ticks: u64, frequency: std::num::NonZeroU64) -> Self {
        let frequency = frequency.get();
        Self { ticks, frequency }
    }

    /// The clock's ticks, extended to 64 bits so that they never wrap.
    pub fn ticks(self) -> u64 {
        self.ticks
    }

    /// The ticks as nanoseconds, by the exact ratio and rounded down.
    pub fn nanoseconds(self) -> u64 {
        let scaled = u128::from(self.ticks) * u128::from(NANOSECONDS_PER_SECOND);
        (scaled / u128::from(self.frequency)) as u64
    }
}

/// A device's clock and the host's at one moment, which converts between the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockPair {
    /// The device's clock.
    pub device: Timestamp,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub host_nanoseconds: u64,
    /// How far `CLOCK_MONOTONIC_RAW` was ahead of that.
    raw_lead: i64,
}

impl ClockPair {
    /// `moment` on `CLOCK_MONOTONIC`. The two clocks drift, so use a pair taken near it.
    pub fn to_host_nanoseconds(&self, moment: Timestamp) -> u64 {
        let later_by = moment.nanoseconds().wrapping_sub(self.device.nanoseconds());
        self.host_nanoseconds.saturating_add_signed(later_by as i64)
    }

    /// The same on `CLOCK_MONOTONIC_RAW`, which NTP does not adjust.
    pub fn to_raw_host_nanoseconds(&self, moment: Timestamp) -> u64 {
        let adjusted = self.to_host_nanoseconds(moment);
        adjusted.saturating_add_signed(self.raw_lead)
    }

    /// `CLOCK_MONOTONIC_RAW` now, in nanoseconds.
    pub fn raw_host_now() -> u64 {
        host_time(ClockId::CLOCK_MONOTONIC_RAW)
    }
}

/// `CLOCK_MONOTONIC` to a few milliseconds, read without a system call.
#[inline]
pub(crate) fn coarse_host_time() -> u64 {
    host_time(ClockId::CLOCK_MONOTONIC_COARSE)
}

#[inline]
fn host_time(clock: ClockId) -> u64 {
    let now = clock.now();
    now.map_or(0, |now| std::time::Duration::from(now).as_nanos() as u64)
}

/// How far `CLOCK_MONOTONIC_RAW` is ahead of `CLOCK_MONOTONIC`.
fn raw_lead() -> i64 {
    let lead = |_| {
        let adjusted = host_time(ClockId::CLOCK_MONOTONIC);
        host_time(ClockId::CLOCK_MONOTONIC_RAW).wrapping_sub(adjusted) as i64
    };
    // An interruption between the two reads only makes it look larger.
    (0..3).map(lead).min().unwrap_or(0)
}

/// One tile's timestamp counter.
pub(crate) struct Clock {
    frequency: u64,
    /// The bits that the hardware keeps.
    mask: u64,
    anchor: Mutex<Option<ClockPair>>,
}

impl Clock {
    pub fn new(card: &CardInfo) -> Self {
        let bits = Abilities::of(card.generation).timestamp_bits;
        Self::with(card.timestamp_frequency, bits)
    }

    pub fn with(frequency: u64, bits: u32) -> Self {
        Self {
            frequency: frequency.max(1),
            mask: u64::MAX >> (u64::BITS - bits),
            anchor: Mutex::new(None),
        }
    }

    pub fn bits(&self) -> u32 {
        self.mask.count_ones()
    }

    /// Whether it wraps within a program's life.
    pub fn wraps(&self) -> bool {
        self.mask != u64::MAX
    }

    pub fn timestamp(&self, ticks: u64) -> Timestamp {
        let frequency = self.frequency;
        Timestamp { ticks, frequency }
    }

    /// Takes in a fresh reading of both clocks.
    pub fn observe(&self, sample: ClockSample) -> ClockPair {
        let pair = ClockPair {
            device: self.extend(sample.ticks, sample.host_nanoseconds),
            host_nanoseconds: sample.host_nanoseconds,
            raw_lead: raw_lead(),
        };
        *self.anchor.lock() = Some(pair);
        pair
    }

    pub fn last_reading(&self) -> Option<ClockPair> {
        *self.anchor.lock()
    }

    /// Whether the last reading is so old that drift could hide a wrap.
    pub fn needs_reading(&self) -> bool {
        const TRUSTED_FOR: u64 = 600 * NANOSECONDS_PER_SECOND;
        let anchor = self.last_reading();
        anchor.is_none_or(|anchor| coarse_host_time() > anchor.host_nanoseconds + TRUSTED_FOR)
    }

    /// The moment that shows as `raw`, and lies soon after the host's time `not_before`.
    ///
    /// A quarter of a wrap is slack for drift, so "soon" is 45 minutes for 36 bits at 19.2 MHz.
    pub fn extend(&self, raw: u64, not_before: u64) -> Timestamp {
        let earliest = match *self.anchor.lock() {
            Some(anchor) if self.wraps() => {
                let elapsed = i128::from(not_before) - i128::from(anchor.host_nanoseconds);
                let ticks =
                    elapsed * i128::from(self.frequency) / i128::from(NANOSECONDS_PER_SECOND);
                let expected = anchor.device.ticks.saturating_add_signed(ticks as i64);
                expected.saturating_sub(self.mask / 4)
            }
            _ => 0,
        };
        self.timestamp(earliest + (raw.wrapping_sub(earliest) & self.mask))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FREQUENCY: u64 = 19_200_000;
    const WRAP: u64 = 1 << 36;

    #[test]
    fn p8_ticks_convert_by_the_exact_ratio() {
        let at = |ticks| Timestamp::from_ticks(ticks, FREQUENCY.try_into().unwrap());
        assert_eq!(at(192_000_000).nanoseconds(), 10 * NANOSECONDS_PER_SECOND);
        let year = 365 * 86_400;
        assert_eq!(
            at(year * FREQUENCY).nanoseconds(),
            year * NANOSECONDS_PER_SECOND
        );
    }

    #[test]
    fn p8_ticks_extend_across_any_number_of_wraps() {
        let clock = Clock::with(FREQUENCY, 36);
        let start = WRAP - FREQUENCY / 100;
        clock.observe(ClockSample {
            ticks: start,
            host_nanoseconds: 5,
        });
        for seconds in [0, 1, 3_000, 3_600, 86_400] {
            for delay in [0, FREQUENCY / 25, 2_400 * FREQUENCY] {
                let ticks = start + seconds * FREQUENCY + delay;
                let appended = 5 + seconds * NANOSECONDS_PER_SECOND;
                assert_eq!(clock.extend(ticks % WRAP, appended).ticks(), ticks);
            }
        }
    }
}
