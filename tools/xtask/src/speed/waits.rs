//! How late a host wait ends and what it costs, by `tests/lab/ze-wait.c`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::client::Card;
use super::verdict;
use crate::lab::software;
use crate::process::Running;
use crate::workspace;

const PROGRAM: &str = "ze-wait";
const DEADLINE: Duration = Duration::from_secs(120);
/// The lengths of the waits in microseconds, and how many there are of each.
const WAITS: [(u64, usize); 6] = [
    (20, 200),
    (100, 200),
    (1_000, 200),
    (10_000, 100),
    (100_000, 20),
    (2_000_000, 3),
];
/// A wait may end late by this share of its length, or by so many microseconds.
const LATE_SHARE: f64 = 0.02;
const LATE_MICROSECONDS: f64 = 2.0;
/// The share of a core that the longest wait must stay under.
const BUSY_SHARE: f64 = 0.05;

struct Sample {
    length: u64,
    late_microseconds: f64,
    busy_share: f64,
}

impl Sample {
    fn read(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix("wait ")?.split(' ');
        Some(Self {
            length: words.next()?.parse().ok()?,
            late_microseconds: words.next()?.parse::<f64>().ok()? / 1000.0,
            busy_share: words.next()?.parse().ok()?,
        })
    }
}

fn measure(mut command: Command, folder: &Path) -> Result<Vec<Sample>> {
    fs::create_dir_all(folder)?;
    let log = File::create(folder.join("log"))?;
    command
        .args(WAITS.map(|(length, samples)| format!("{length}:{samples}")))
        .current_dir(folder)
        .stdout(log.try_clone()?)
        .stderr(log);
    let status = Running::start(&mut command)?.wait(DEADLINE)?;
    let log = fs::read_to_string(folder.join("log"))?;
    let status =
        status.with_context(|| format!("{command:?} did not end in {DEADLINE:?}:\n{log}"))?;
    let samples: Vec<_> = log.lines().filter_map(Sample::read).collect();
    ensure!(
        status.success() && samples.len() == WAITS.iter().map(|it| it.1).sum::<usize>(),
        "{command:?} failed ({status}):\n{log}"
    );
    Ok(samples)
}

/// The figure that `percent` of the waits of this length do not exceed.
fn percentile(samples: &[Sample], length: u64, figure: fn(&Sample) -> f64, percent: usize) -> f64 {
    let of_length = samples.iter().filter(|sample| sample.length == length);
    let mut figures: Vec<f64> = of_length.map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() * percent).div_ceil(100) - 1]
}

/// Runs the waits on our `library` and on Intel's runtime, each at its default settings, and prints
/// the table.
pub fn compare(library: &Path) -> Result<()> {
    let name = Card::B580.name;
    eprintln!("{name}: timing host waits");
    let folder = workspace::target().join("speed/waits");
    fs::create_dir_all(workspace::target().join("lab"))?;
    let mut ours = software::client_on_driver(PROGRAM, library)?;
    ours.env("TILEWRIGHT_DEVICE", format!("model:{name}"));
    let ours = measure(ours, &folder.join("tilewright"))?;
    let mut intel = software::intel_runtime_on_recorder(PROGRAM, 1)?;
    // It ignores its debug settings without this.
    intel.env("CARD", name).env_remove("NEOReadDebugKeys");
    let intel = measure(intel, &folder.join("intel"))?;

    println!("\n| A host wait | `{name}` | Intel's | Target |");
    println!("|---|--:|--:|---|");
    for (length, _) in WAITS {
        let late =
            |samples, percent| percentile(samples, length, |it| it.late_microseconds, percent);
        let cell = |samples| format!("{:.1} ({:.1})", late(samples, 50), late(samples, 90));
        let limit = (LATE_SHARE * length as f64).max(LATE_MICROSECONDS);
        println!(
            "| {:?}: µs late, median (90th percentile) | {} | {} | at most {limit}: {} |",
            Duration::from_micros(length),
            cell(&ours),
            cell(&intel),
            verdict(late(&ours, 90) <= limit)
        );
    }
    let [.., (longest, _)] = WAITS;
    let busy = |samples| percentile(samples, longest, |it| it.busy_share, 50);
    println!(
        "| {:?}: share of a core | {:.1}% | {:.1}% | under {}%: {} |",
        Duration::from_micros(longest),
        100.0 * busy(&ours),
        100.0 * busy(&intel),
        100.0 * BUSY_SHARE,
        verdict(busy(&ours) < BUSY_SHARE)
    );
    Ok(())
}
