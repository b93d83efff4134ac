//! `tilewright trace`: records runs, and reads what was recorded.

mod compare;
mod mmiotrace;
mod show;
mod timeline;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tilewright_trace::{FILE_VARIABLE, Line, Reader, SYNC_VARIABLE};

pub use show::{Kind, Printer};

use crate::cards::Cards;
use crate::report::Format;

#[derive(clap::Subcommand)]
pub enum Trace {
    /// Run a program that uses Tilewright, and record its register accesses, GuC messages and batches
    Record {
        /// The trace to write; an older trace there is replaced
        file: PathBuf,
        /// Put each record on disk before going on, to survive a crash of the machine
        #[arg(long)]
        sync: bool,
        /// The program and its arguments, such as `tilewright demo`
        #[arg(last = true, required = true)]
        program: Vec<OsString>,
    },
    /// Print a trace, or a kernel's mmiotrace
    Show {
        /// The trace
        file: PathBuf,
        /// Print only these kinds of record
        #[arg(long, value_delimiter = ',', ignore_case = true, value_name = "KINDS")]
        only: Vec<Kind>,
    },
    /// Say how two traces differ; either may be a kernel's mmiotrace
    Compare {
        /// One trace
        first: PathBuf,
        /// The other
        second: PathBuf,
    },
    /// Write a trace's tags and timed events as a timeline that Perfetto opens
    Timeline {
        /// The trace
        file: PathBuf,
        /// The JSON file to write
        output: PathBuf,
    },
}

impl Trace {
    pub fn run(self, cards: &Cards, format: Format) -> Result<()> {
        match self {
            Self::Record {
                file,
                sync,
                program,
            } => record(&file, sync, &program, cards),
            Self::Show { file, only } => show::trace(&file, &only, format),
            Self::Compare { first, second } => format.print(&compare::traces(&first, &second)?),
            Self::Timeline { file, output } => format.print(&timeline::export(&file, &output)?),
        }
    }
}

/// Becomes the program, so that its status and its signals are the command's.
fn record(file: &Path, sync: bool, program: &[OsString], cards: &Cards) -> Result<()> {
    if file.is_file() && open(file).is_ok_and(|input| Reader::new(input).is_ok()) {
        std::fs::remove_file(file).with_context(|| format!("cannot replace {}", file.display()))?;
    }
    tilewright_trace::start(file, sync)
        .with_context(|| format!("cannot write {}", file.display()))?;
    let mut command = Command::new(&program[0]);
    if let Some(devices) = cards.options()?.devices {
        command.env("TILEWRIGHT_DEVICE", devices);
    }
    let error = command
        .args(&program[1..])
        .env(FILE_VARIABLE, std::path::absolute(file)?)
        .env(SYNC_VARIABLE, if sync { "1" } else { "0" })
        .exec();
    Err(error).with_context(|| format!("cannot run {}", program[0].display()))
}

pub fn open(path: &Path) -> Result<BufReader<File>> {
    Ok(BufReader::new(
        File::open(path).with_context(|| cannot_read(path))?,
    ))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Calls `visit` with each line of a trace or an mmiotrace, which is never held whole.
pub fn read(path: &Path, visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
    read_from(open(path)?, path, visit)
}

pub fn read_from(
    mut input: impl BufRead,
    path: &Path,
    mut visit: impl FnMut(Line) -> Result<()>,
) -> Result<()> {
    let failed = || cannot_read(path);
    if mmiotrace::is_one(input.fill_buf().with_context(failed)?) {
        return mmiotrace::lines(input).try_for_each(|line| visit(line.with_context(failed)?));
    }
    Reader::new(input)
        .with_context(failed)?
        .try_for_each(|line| visit(line.with_context(failed)?))
}
