//! Reads the register accesses of Intel GPUs from the kernel's mmiotrace.
//!
//! The format is that of Linux `kernel/trace/trace_mmiotrace.c`.

use std::io::{BufRead, Read};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use tilewright_trace::{Access, Line, Record};

const MAX_LINE_BYTES: u64 = 4096;
/// Each tile has this much of BAR0, and its registers are the first part.
const TILE_BYTES: u64 = 16 << 20;
const REGISTER_BYTES: u64 = 4 << 20;

pub fn is_one(start: &[u8]) -> bool {
    start.starts_with(b"VERSION 2007")
}

struct Card {
    name: String,
    registers: Range<u64>,
}

pub fn lines(mut input: impl BufRead) -> impl Iterator<Item = Result<Line>> {
    let (mut cards, mut text, mut number) = (Vec::new(), Vec::new(), 0_u64);
    let mut next = move || loop {
        text.clear();
        number += 1;
        let length = (&mut input)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut text)?;
        if !text.ends_with(b"\n") {
            ensure!(
                (length as u64) < MAX_LINE_BYTES,
                "line {number} of the mmiotrace is too long"
            );
            ensure!(
                !cards.is_empty(),
                "the mmiotrace lists no Intel GPU; record from its start"
            );
            return Ok(None);
        }
        let line = parse(&String::from_utf8_lossy(&text), &mut cards);
        if let Some(line) =
            line.with_context(|| format!("line {number} of the mmiotrace is damaged"))?
        {
            return Ok(Some(line));
        }
    };
    std::iter::from_fn(move || next().transpose())
}

/// Nothing for a damaged line, and nothing inside for one that is of no interest.
fn parse(text: &str, cards: &mut Vec<Card>) -> Option<Option<Line>> {
    let fields: Vec<_> = text.split_whitespace().collect();
    let hex =
        |index: usize| u64::from_str_radix(fields.get(index)?.trim_start_matches("0x"), 16).ok();
    let line = |time: usize, record| {
        let seconds: f64 = fields.get(time)?.parse().ok()?;
        Some(Some(Line {
            nanoseconds: (seconds * 1e6).round() as u64 % (1 << 50) * 1000,
            record,
        }))
    };
    match fields.first().copied() {
        // The slot, the IDs, the interrupt, and then seven starts and seven sizes.
        Some("PCIDEV") => {
            let (slot, ids, start, size) = (hex(1)?, hex(2)?, hex(4)? & !0xf, hex(11)?);
            if ids >> 16 == 0x8086 && size >= TILE_BYTES {
                let name = format!("{:02x}:{:02x}.{}", slot >> 8, slot >> 3 & 0x1f, slot & 7);
                cards.push(Card {
                    name,
                    registers: start..start.checked_add(size)?,
                });
            }
            Some(None)
        }
        Some(kind @ ("R" | "W")) => {
            let (address, value) = (hex(4)?, hex(5)?);
            let Some(card) = cards.iter().find(|card| card.registers.contains(&address)) else {
                return Some(None);
            };
            let offset = address - card.registers.start;
            if offset % TILE_BYTES >= REGISTER_BYTES {
                return Some(None);
            }
            let access = Access {
                card: card.name.clone(),
                tile: (offset / TILE_BYTES) as u32,
                offset: (offset % TILE_BYTES) as u32,
                name: String::new(),
                value: value as u32,
            };
            line(
                2,
                if kind == "R" {
                    Record::Read(access)
                } else {
                    Record::Write(access)
                },
            )
        }
        Some("MARK") => line(
            1,
            Record::Note {
                text: fields.get(2..)?.join(" "),
            },
        ),
        Some("VERSION" | "MAP" | "UNMAP" | "UNKNOWN" | "LSPCI") | None => Some(None),
        Some(_) => None,
    }
}
