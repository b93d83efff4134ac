//! Printing reports.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// Raised when a field of any JSON report changes meaning or goes away.
pub const JSON_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    report: &'a T,
}

impl Format {
    pub fn render(self, report: &(impl Serialize + Display)) -> Result<String> {
        Ok(match self {
            Self::Text => report.to_string(),
            Self::Json => {
                serde_json::to_string_pretty(&Versioned {
                    version: JSON_VERSION,
                    report,
                })? + "\n"
            }
        })
    }

    pub fn print(self, report: &(impl Serialize + Display)) -> Result<()> {
        let text = self.render(report)?;
        match io::stdout().write_all(text.as_bytes()) {
            // A reader such as `head` has seen all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the report"),
        }
    }
}

/// A size in the largest binary unit that it reaches.
pub struct Size(pub u64);

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let (unit, name) = (
            1 << (10 * power),
            ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize],
        );
        let decimals = if self.0.is_multiple_of(unit) { 0 } else { 2 };
        write!(f, "{:.decimals$} {name}", self.0 as f64 / unit as f64)
    }
}
