//! Our driver beside xe and Intel's runtime, from the model's records of both.

mod commands;
mod contexts;
mod facts;
mod guc;
mod launches;
mod layout;
mod registers;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::facts::Facts;
use super::cases::Launch;
use super::list::List;
use super::report::Report;
use super::trace::{self, Record};
use crate::process::output;
use crate::workspace;

/// What our driver is to run.
pub struct Ours<'a> {
    /// The launches that Intel's runtime ran, in its order.
    pub launches: &'a [Launch<'a>],
    /// The folder of their inputs.
    pub folder: &'a Path,
    /// The GuC file that xe loaded. Without xe there is no bring-up to compare with.
    pub firmware: Option<&'a Path>,
}

impl Ours<'_> {
    /// Boots the model and runs one launch on it.
    fn record(&self, program: &Path, card: &str, launch: &Launch) -> Result<Vec<Record>> {
        let name = format!("{}.trace", launch.name);
        output(
            Command::new(program)
                .current_dir(self.folder)
                .args(["run", "--device", &format!("model:{card}+trace={name}")])
                .args(
                    self.firmware
                        .iter()
                        .flat_map(|file| [Path::new("--firmware"), file]),
                )
                .args(&launch.words),
        )?;
        let outputs = launch
            .outputs
            .iter()
            .map(|file| fs::read(self.folder.join(file)));
        launch.check(&outputs.collect::<Result<Vec<_>, _>>()?.concat())?;
        trace::read(&self.folder.join(name))
    }
}

/// Compares both sides, and holds each difference against `tests/lab/CARD/differences.txt`.
pub fn run(card: &str, theirs: &[Record], ours: &Ours, report: &mut Report) -> Result<()> {
    let program = workspace::build("tilewright", "tilewright")?;
    let compared = |launch: &&Launch| launch.fits_the_command();
    let names: Vec<Option<&str>> = ours
        .launches
        .iter()
        .map(|launch| compared(&launch).then_some(&*launch.name))
        .collect();
    let mut their_batches = Facts::default();
    launches::note(&mut their_batches, theirs, &names);
    launches::note_vocabulary(&mut their_batches, theirs);

    let their_bring_up = bring_up(theirs);
    let keep = |what: &str, text: String| {
        fs::write(
            workspace::target().join(format!("lab/{card}-{what}.txt")),
            text,
        )
    };
    keep("theirs", format!("{their_bring_up}{their_batches}"))?;

    let mut our_bring_up = None;
    let mut our_batches = Facts::default();
    for launch in ours.launches.iter().filter(compared) {
        let records = ours.record(&program, card, launch)?;
        our_bring_up.get_or_insert_with(|| bring_up(&records));
        launches::note(&mut our_batches, &records, &[Some(&launch.name)]);
        launches::note_vocabulary(&mut our_batches, &records);
    }

    let mut list = List::load(&format!("{card}/differences.txt"))?;
    let mut explained = String::new();
    let our_bring_up = our_bring_up.context("nothing was launched")?;
    keep("ours", format!("{our_bring_up}{our_batches}"))?;
    let bring_ups = ours
        .firmware
        .map(|_| ("bring-up against xe's", their_bring_up, our_bring_up));
    for (what, theirs, ours) in
        bring_ups
            .into_iter()
            .chain([("batches against Intel's", their_batches, our_batches)])
    {
        let (same, mut differences) = Facts::compare(&theirs, &ours);
        let name = format!(
            "{card}: our {what}: {same} fields agree, {} differ",
            differences.len()
        );
        differences.retain(|difference| {
            let reason = list.excuse(difference);
            explained.extend(reason.map(|reason| format!("{difference}\n    {reason}\n")));
            reason.is_none()
        });
        report.record(name, check_none_new(card, &differences));
    }
    keep("differences", explained)?;
    report.record(
        format!("{card}: no listed difference is stale"),
        list.check_none_stale(),
    );
    Ok(())
}

fn check_none_new(card: &str, differences: &[String]) -> Result<()> {
    ensure!(
        differences.is_empty(),
        "fix these (theirs -> ours), or give their reasons in tests/lab/{card}/differences.txt:\n{}",
        differences.join("\n")
    );
    Ok(())
}

/// All that was done from reset to the first kernel.
fn bring_up(records: &[Record]) -> Facts {
    let first_kernel = records
        .iter()
        .position(|record| record.command().is_some_and(trace::Command::is_walker));
    let records = &records[..first_kernel.unwrap_or(records.len())];
    let mut facts = Facts::default();
    registers::note(&mut facts, records);
    registers::note_order(&mut facts, records);
    guc::note(&mut facts, records);
    contexts::note(&mut facts, records);
    contexts::note_page_tables(&mut facts, records);
    facts
}
