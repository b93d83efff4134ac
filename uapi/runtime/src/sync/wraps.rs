//! Finds which wrap of a narrow clock each word of a page of timestamps lies in.
//!
//! A 36-bit clock wraps in an hour, and work may wait longer than that. But a word that was still
//! unwritten at one scan is written after it. So with a scan every few minutes, each word is known
//! to within much less than a wrap.

use crate::device::Clock;

/// The stamps of one page. Each is two words: a start, which a tag leaves unwritten, and an end.
///
/// They end in any order, since an execution's stamp lies around those of its recording.
#[derive(Default)]
pub(super) struct Extended {
    /// The 64-bit ticks of each word that a scan has found written.
    ticks: Vec<Option<u64>>,
    /// All stamps before this one have ended.
    first_pending: usize,
    /// The host's time before the last scan.
    scanned_at: u64,
}

impl Extended {
    /// Starts again, for a page that is all unwritten at the host's time `now`.
    pub fn reset(&mut self, now: u64) {
        self.ticks.clear();
        (self.first_pending, self.scanned_at) = (0, now);
    }

    pub fn ticks(&self, word: usize) -> Option<u64> {
        *self.ticks.get(word)?
    }

    /// How many stamps come before the first that has not ended.
    pub fn first_pending(&self) -> usize {
        self.first_pending
    }

    /// Extends those of so many `words` that were written since the last scan, at the host's time
    /// `now`.
    pub fn scan(
        &mut self,
        words: usize,
        load: impl Fn(usize) -> Option<u64>,
        clock: &Clock,
        now: u64,
    ) {
        let since = std::mem::replace(&mut self.scanned_at, now);
        self.ticks.resize(words, None);
        // Backwards, so that a stamp whose end is found also has its start.
        for (index, ticks) in (self
            .ticks
            .iter_mut()
            .enumerate()
            .skip(2 * self.first_pending))
        .rev()
        {
            if ticks.is_none()
                && let Some(raw) = load(index)
            {
                *ticks = Some(clock.extend(raw, since).ticks());
            }
        }
        while self.ticks(2 * self.first_pending + 1).is_some() {
            self.first_pending += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use tilewright_protocol::ClockSample;

    use super::*;

    #[test]
    fn p8_a_word_that_is_written_hours_late_and_read_days_later_is_in_the_right_wrap() {
        const FREQUENCY: u64 = 19_200_000;
        let (ticks, host) = (
            |minute: u64| minute * 60 * FREQUENCY,
            |it: u64| it * 60_000_000_000,
        );
        let clock = Clock::with(FREQUENCY, 36);
        clock.observe(ClockSample {
            ticks: 0,
            host_nanoseconds: 0,
        });
        // The minute at which each word is written. The first stamp lies around the second, a tag.
        let minutes = [Some(1), Some(500), None, Some(61), Some(501), Some(640)];
        let mut extended = Extended::default();
        for now in (0..5_000).step_by(10) {
            let load = |word: usize| match minutes[word] {
                Some(minute) if minute <= now => Some(ticks(minute) % (1 << 36)),
                _ => None,
            };
            extended.scan(minutes.len(), load, &clock, host(now));
        }
        for (word, minute) in minutes.into_iter().enumerate() {
            assert_eq!(extended.ticks(word), minute.map(ticks));
        }
    }
}
