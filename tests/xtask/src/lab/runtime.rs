//! Intel's Level Zero driver running the test kernels.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::cases::{Batch, Launch};
use super::guest::{Guest, Machine};
use super::report::Report;
use super::software;
use super::trace::{self, Record, Source};
use crate::process::Running;
use crate::workspace;

const DEADLINE: Duration = Duration::from_secs(300);

/// Runs each batch on xe on the model, checks the results, and returns the model's whole record.
pub fn on_xe(
    card: &str,
    batches: &[Batch],
    folder: &Path,
    report: &mut Report,
) -> Result<Vec<Record>> {
    let mut image = software::xe()?;
    software::add_intel_runtime(&mut image)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        image.add_file(
            &format!("/tmp/{}", entry.file_name().display()),
            entry.path(),
        );
    }
    let machine = Machine {
        iommu_bits: None,
        ..Machine::with(&format!("{card}+trace=trace"))
    };
    let mut guest = Guest::boot(&format!("runtime-{card}"), &machine, &image)?;
    guest.run("load_xe", DEADLINE)?.clean()?;
    let settings = software::INTEL_SETTINGS
        .map(|(name, value)| format!("{name}={value}"))
        .join(" ");
    for Batch { source, launches } in batches {
        guest
            .run(
                &format!("{settings} ze-run <<END\n{}END", lines(launches)),
                DEADLINE,
            )?
            .clean()?;
        let mut verdict = Ok(());
        for launch in launches {
            verdict = verdict.and(launch.check(&guest.fetch(&launch.outputs)?));
        }
        report.record(
            format!(
                "{card}: Intel's runtime gets {} cases of {source} right",
                launches.len()
            ),
            verdict,
        );
    }
    guest.finish()?;
    let records = last_record(card)?;
    report.record(
        format!("{card}: Intel's runtime submitted directly"),
        check_direct_submission(&records, batches),
    );
    Ok(records)
}

/// What the model recorded during the last [`on_xe`].
pub fn last_record(card: &str) -> Result<Vec<Record>> {
    trace::read(&workspace::target().join(format!("lab/runtime-{card}/trace")))
}

/// Records the commands of each batch with no kernel driver and no card, so with no results.
pub fn on_recorder(batches: &[Batch], folder: &Path) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for Batch { launches, .. } in batches {
        fs::write(folder.join("launches"), lines(launches))?;
        let log = File::create(folder.join("log"))?;
        let status = Running::start(
            software::intel_runtime_on_recorder()?
                .current_dir(folder)
                .env("TRACE", "trace")
                .stdin(File::open(folder.join("launches"))?)
                .stdout(log.try_clone()?)
                .stderr(log),
        )?
        .wait(DEADLINE)?;
        ensure!(
            status.is_some_and(|status| status.success()),
            "Intel's runtime failed:\n{}",
            fs::read_to_string(folder.join("log"))?
        );
        records.extend(trace::read(&folder.join("trace"))?);
    }
    Ok(records)
}

fn lines(launches: &[Launch]) -> String {
    launches
        .iter()
        .map(|launch| launch.words.join(" ") + "\n")
        .collect()
}

/// With direct submission the kernel starts one batch for a process, and that runs all its launches.
fn check_direct_submission(records: &[Record], batches: &[Batch]) -> Result<()> {
    let engine = trace::commands(records)
        .find(|command| command.is_walker())
        .context("no walker ran")?
        .engine;
    let commands: Vec<_> = trace::commands(records)
        .filter(|command| command.engine == engine)
        .collect();
    let walkers: Vec<usize> = commands
        .split(|command| command.source == Source::Ring)
        .map(|job| job.iter().filter(|command| command.is_walker()).count())
        .filter(|&count| count > 0)
        .collect();
    let launches: Vec<usize> = batches.iter().map(|batch| batch.launches.len()).collect();
    ensure!(
        walkers == launches,
        "the kernel's jobs ran {walkers:?} walkers, for {launches:?} launches"
    );
    Ok(())
}
