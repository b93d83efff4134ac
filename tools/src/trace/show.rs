//! Prints records, as text or as JSON lines.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;
use tilewright_trace::{Line, Record, Words};

use crate::report::Format;

/// The kinds of record that can be picked out.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Reads,
    Writes,
    Guc,
    Commands,
    Tables,
    Times,
    Failures,
}

impl Kind {
    pub fn of(record: &Record) -> Option<Self> {
        Some(match record {
            Record::Read(_) => Self::Reads,
            Record::Write(_) => Self::Writes,
            Record::Guc { .. } => Self::Guc,
            Record::Commands { .. } => Self::Commands,
            Record::AddressSpace { .. } | Record::PageTable { .. } => Self::Tables,
            Record::Timed { .. } => Self::Times,
            Record::Failure { .. } => Self::Failures,
            _ => return None,
        })
    }
}

pub fn trace(path: &Path, only: &[Kind], format: Format) -> Result<()> {
    Printer::run(format, |printer| {
        super::read(path, |line| {
            let wanted =
                only.is_empty() || Kind::of(&line.record).is_some_and(|kind| only.contains(&kind));
            if wanted {
                Ok(printer.line(&line)?)
            } else {
                Ok(())
            }
        })
    })
}

/// Streams to standard output, since a trace may be far larger than memory.
pub struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    format: Format,
}

impl Printer {
    pub fn run(format: Format, print: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut printer = Self {
            out: BufWriter::new(io::stdout().lock()),
            format,
        };
        let printed = print(&mut printer)
            .and_then(|()| printer.out.flush().context("cannot write the report"));
        // A reader such as `head` has seen all that it wants.
        let closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        match printed {
            Err(error) if error.downcast_ref().is_some_and(closed) => Ok(()),
            printed => printed,
        }
    }

    pub fn line(&mut self, line: &Line) -> io::Result<()> {
        if self.format == Format::Json {
            return writeln!(self.out, "{}", serde_json::to_string(line)?);
        }
        let out = &mut self.out;
        write!(out, "{:12.6} ", line.nanoseconds as f64 / 1e9)?;
        match &line.record {
            Record::Read(access) | Record::Write(access) => {
                let verb = if matches!(line.record, Record::Read(_)) {
                    "read "
                } else {
                    "write"
                };
                let (card, tile, offset, value) =
                    (&access.card, access.tile, access.offset, access.value);
                writeln!(
                    out,
                    "{card}/{tile} {verb} {offset:#08x} {value:#010x} {}",
                    access.name
                )
            }
            Record::Guc {
                card,
                tile,
                sent,
                words,
            } => {
                write!(
                    out,
                    "{card}/{tile} {} GuC",
                    if *sent { "to" } else { "from" }
                )?;
                words
                    .iter()
                    .try_for_each(|word| write!(out, " {word:#x}"))?;
                writeln!(out)
            }
            Record::Commands {
                what,
                engine,
                address,
                words,
            } => {
                let what = match what {
                    Words::Ring => "ring",
                    Words::Batch => "batch",
                    Words::Recording => "recording",
                    Words::Context => "context image",
                };
                writeln!(out, "{engine} {what}")?;
                self.commands(*address, words)
            }
            Record::AddressSpace {
                card,
                tile,
                root,
                levels,
            } => {
                writeln!(
                    out,
                    "{card}/{tile} address space of {levels} levels at {root:#x}"
                )
            }
            Record::PageTable {
                card,
                table,
                first,
                count,
                entry,
                step,
            } => {
                writeln!(
                    out,
                    "{card} table {table:#x}: {count} from entry {first} = {entry:#x} + {step:#x} each"
                )
            }
            Record::Timed {
                device,
                list,
                start,
                end,
                ..
            } => {
                writeln!(out, "{device} list {list:#x}: {start} to {end} ns")
            }
            Record::Failure { text } => writeln!(out, "FAILURE: {text}"),
            Record::Note { text } => writeln!(out, "note: {text}"),
            _ => writeln!(out, "a record of a later version"),
        }
    }

    /// Disassembles `words`, which an engine finds at `address`.
    pub fn commands(&mut self, address: u64, words: &[u32]) -> io::Result<()> {
        for command in tilewright_ring::decode(words) {
            let address = address.wrapping_add(4 * command.index as u64);
            match self.format {
                Format::Text => writeln!(self.out, "    {address:012x}  {command}")?,
                Format::Json => {
                    let (name, fields) = (command.name(), command.fields());
                    let line = json!({
                        "version": 1, "address": address, "name": name, "fields": fields,
                        "words": command.words, "cut_short": command.is_cut_short,
                    });
                    writeln!(self.out, "{line}")?;
                }
            }
        }
        Ok(())
    }
}
