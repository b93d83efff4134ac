//! `tilewright decode`: disassembles commands, and follows addresses through page tables.

mod live;
mod walk;

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tilewright_trace::{Line, Record};

pub use live::Snapshot;

use crate::inspect::socket::Attached;
use crate::number;
use crate::report::{Format, Size};
use crate::trace::{self, Kind, Printer};

/// The largest file of words. A trace may be of any size.
const MAX_BYTES: u64 = 256 << 20;
/// A context image starts with a status page.
const STATUS_PAGE_WORDS: usize = 1024;

#[derive(clap::Args)]
pub struct Decode {
    /// A trace; or a batch, ring or context image, as raw bytes or as hexadecimal words
    #[arg(required_unless_present = "attach")]
    file: Option<PathBuf>,
    /// Show the engines of the card that another process holds instead, through the socket of
    /// `selftest --hold` or `serve --inspect`
    #[arg(long, value_name = "SOCKET", conflicts_with_all = ["file", "base", "context"])]
    attach: Option<PathBuf>,
    /// Which of that process's cards
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "file")]
    card: usize,
    /// Which tile of it
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "file")]
    tile: usize,
    /// Where the engine finds the first word
    #[arg(long, value_name = "ADDRESS", default_value = "0", value_parser = address)]
    base: u64,
    /// The words are a whole context image: skip its status page
    #[arg(long)]
    context: bool,
    /// Follow this GPU address through the page tables instead
    #[arg(long, value_name = "ADDRESS", value_parser = address, conflicts_with_all = ["base", "context"])]
    walk: Option<u64>,
}

/// Addresses are hexadecimal, as every report prints them, with or without `0x`.
fn address(text: &str) -> Result<u64, String> {
    let digits = text.trim().to_ascii_lowercase();
    let value = number::integer(&format!("0x{}", digits.trim_start_matches("0x")));
    value
        .map(|value| value as u64)
        .map_err(|_| format!("`{text}` is not a hexadecimal address"))
}

impl Decode {
    pub fn run(self, format: Format) -> Result<()> {
        if let Some(socket) = &self.attach {
            let mut tile = Attached::connect(socket, self.card, self.tile)?;
            let engines = live::Engines::of(&mut tile)?;
            return match self.walk {
                Some(address) => {
                    format.print(&walk::live(&mut tile, self.tile, &engines, address)?)
                }
                None => format.print(&engines),
            };
        }
        let path = self.file.as_deref().context("name a file to decode")?;
        if let Some(address) = self.walk {
            return format.print(&walk::through(path, address)?);
        }
        let failed = || format!("cannot read {}", path.display());
        let mut input = trace::open(path)?;
        if input.fill_buf().with_context(failed)?.starts_with(b"{\"") {
            return Printer::run(format, |printer| {
                trace::read_from(input, path, |line| {
                    Ok(show_commands(printer, &line, format)?)
                })
            });
        }
        let mut bytes = Vec::new();
        input
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)
            .with_context(failed)?;
        let words = words(&bytes, path)?;
        let skipped = if self.context { STATUS_PAGE_WORDS } else { 0 };
        ensure!(
            words.len() > skipped,
            "{} is too short to hold any command",
            path.display()
        );
        let start = self.base.wrapping_add(4 * skipped as u64);
        Printer::run(format, |printer| {
            Ok(printer.commands(start, &words[skipped..])?)
        })
    }
}

fn show_commands(printer: &mut Printer, line: &Line, format: Format) -> std::io::Result<()> {
    match (&line.record, Kind::of(&line.record)) {
        (Record::Commands { address, words, .. }, _) if format == Format::Json => {
            printer.commands(*address, words)
        }
        (_, Some(Kind::Commands | Kind::Failures)) => printer.line(line),
        _ => Ok(()),
    }
}

/// Commands always hold bytes that text does not, so the two cannot be confused.
fn words(bytes: &[u8], path: &Path) -> Result<Vec<u32>> {
    let name = path.display();
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{name} is longer than the limit of {}",
        Size(MAX_BYTES)
    );
    let is_text = |text: &&str| text.chars().all(|c| c.is_whitespace() || !c.is_control());
    let Some(text) = str::from_utf8(bytes).ok().filter(is_text) else {
        let (words, rest) = bytes.as_chunks();
        ensure!(
            !bytes.starts_with(b"\x7fELF"),
            "{name} is an ELF file, not commands; iga64 disassembles kernels"
        );
        ensure!(
            rest.is_empty(),
            "{name} has {} bytes, which is not a whole number of words",
            bytes.len()
        );
        return Ok(words.iter().copied().map(u32::from_le_bytes).collect());
    };
    let mut words = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        // A comment may follow, and a label or an address may come first.
        let line = line
            .split('#')
            .next()
            .and_then(|line| line.rsplit(':').next())
            .unwrap_or_default();
        for word in line.split([' ', '\t', ',']).filter(|word| !word.is_empty()) {
            let Ok(Ok(word)) = address(word).map(u32::try_from) else {
                bail!(
                    "{name}, line {number}: `{:.40}` is not a hexadecimal word of 32 bits",
                    word
                );
            };
            words.push(word);
        }
    }
    Ok(words)
}
