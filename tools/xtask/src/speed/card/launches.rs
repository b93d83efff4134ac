//! The launches of `tests/lab/ze-card.c` in the model's trace, and what a round of them cost.

use std::collections::BTreeMap;
use std::io::BufRead;

use anyhow::{Context, Result};
use serde::Deserialize;

/// The execution mask of the program's measured launches, and where a walker has it.
const TWO_ITEMS: u32 = 0b11;
const MASK_DWORD: usize = 5;
/// A gap between two launches is a pause if it is this many times the round's median.
const PAUSE_FACTOR: f64 = 10.0;

#[derive(Deserialize)]
struct Walker {
    dwords: Vec<u32>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Engine {
    class: String,
    instance: u8,
}

/// The model's clock and an engine's counters, as that engine fetched a walker.
#[derive(Deserialize)]
pub struct Launch {
    engine: Engine,
    pub now: f64,
    pub busy_nanoseconds: f64,
    pub context_switches: f64,
    pub stalls: f64,
    pub fences: f64,
    pub pcie_reads: f64,
    pub payload_reads: f64,
    pub overlapped_walkers: f64,
}

/// The measured launches, in the order in which they were fetched.
pub fn read(trace: impl BufRead) -> Result<Vec<Launch>> {
    let mut launches = Vec::new();
    let mut is_measured = false;
    for line in trace.lines() {
        let line = line?;
        // The process may have ended in the middle of a line.
        if !line.ends_with('}') {
            continue;
        }
        let parsed = if line.contains(r#""name":"COMPUTE_WALKER""#) {
            serde_json::from_str(&line).map(|Walker { dwords }| {
                is_measured = dwords.get(MASK_DWORD) == Some(&TWO_ITEMS);
            })
        } else if is_measured && line.contains(r#""event":"totals""#) {
            serde_json::from_str(&line).map(|launch| launches.push(launch))
        } else {
            Ok(())
        };
        // Such a line may also end at an inner brace.
        if !parsed.as_ref().is_err_and(serde_json::Error::is_eof) {
            parsed.with_context(|| format!("cannot read this line of the trace: {line}"))?;
        }
    }
    Ok(launches)
}

/// One round of a shape, from the fetch of its first launch to that of its last.
pub struct Round {
    pub launches: Vec<Launch>,
    /// The reading that serves as its clock.
    pub clock: fn(&Launch) -> f64,
    /// The CPU's stores to the card for a launch, where the driver tells them.
    pub stores: Option<f64>,
}

impl Round {
    /// How far a counter rose, over all the engines that took part.
    pub fn total(&self, counter: fn(&Launch) -> f64) -> f64 {
        let mut ends = BTreeMap::new();
        for launch in &self.launches {
            let value = counter(launch);
            ends.entry(&launch.engine).or_insert((value, value)).1 = value;
        }
        ends.values().map(|(first, last)| last - first).sum()
    }

    pub fn per_launch(&self, counter: fn(&Launch) -> f64) -> f64 {
        self.total(counter) / self.gaps().len() as f64
    }

    /// The time from each launch to the next.
    fn gaps(&self) -> Vec<f64> {
        let gap = |pair: &[Launch]| (self.clock)(&pair[1]) - (self.clock)(&pair[0]);
        self.launches.windows(2).map(gap).collect()
    }

    pub fn microseconds_per_launch(&self) -> f64 {
        let gaps = self.gaps();
        gaps.iter().sum::<f64>() / gaps.len() as f64 / 1000.0
    }

    pub fn pauses(&self) -> f64 {
        let gaps = self.gaps();
        let limit = PAUSE_FACTOR * median(gaps.clone());
        gaps.iter().filter(|&&gap| gap > limit).count() as f64
    }
}

/// # Panics
///
/// If there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The trace of a walker, at which every counter of its engine stands at `count`.
    fn walker(mask: u32, instance: u8, now: u32, count: u32) -> String {
        let dwords = [0, 0, 0, 0, 0, mask];
        let command = json!({"event": "command", "name": "COMPUTE_WALKER", "dwords": dwords});
        let totals = json!({
            "event": "totals", "engine": {"class": "Compute", "instance": instance}, "now": now,
            "busy_nanoseconds": count, "context_switches": count, "stalls": count, "fences": count,
            "pcie_reads": count, "payload_reads": count, "overlapped_walkers": count,
        });
        format!("{command}\n{totals}\n")
    }

    fn round(trace: &[String]) -> Round {
        Round {
            launches: read(trace.concat().as_bytes()).unwrap(),
            clock: |launch| launch.now,
            stores: None,
        }
    }

    #[test]
    fn a_round_sums_its_engines_and_leaves_out_other_walkers() {
        let round = round(&[
            walker(1, 0, 0, 0),
            walker(TWO_ITEMS, 0, 1000, 100),
            walker(TWO_ITEMS, 1, 2000, 7),
            walker(TWO_ITEMS, 0, 3000, 104),
            walker(TWO_ITEMS, 1, 7000, 9),
            walker(0xffff, 0, 9000, 500),
        ]);
        assert_eq!(round.total(|launch| launch.stalls), 6.0);
        assert_eq!(round.per_launch(|launch| launch.stalls), 2.0);
        assert_eq!(round.microseconds_per_launch(), 2.0);
    }

    #[test]
    fn only_a_gap_far_above_the_median_is_a_pause() {
        let times = [0, 10, 20, 110, 120, 230, 240];
        assert_eq!(
            round(&times.map(|now| walker(TWO_ITEMS, 0, now, 0))).pauses(),
            1.0
        );
    }

    #[test]
    fn a_trace_may_end_anywhere_but_may_not_lack_a_counter() {
        let whole = walker(TWO_ITEMS, 0, 0, 0);
        for end in 0..whole.len() - 1 {
            assert!(read(&whole.as_bytes()[..end]).unwrap().is_empty());
        }
        assert!(read(whole.replace("fences", "gates").as_bytes()).is_err());
    }
}
