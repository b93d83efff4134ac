//! A whole SYCL submission on both drivers, and the Level Zero calls that it makes.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::client::{Api, Card, Case, Client, valgrind};
use super::profile::{level_zero_calls, total};
use super::rows::{Row, Target};
use crate::process::output;
use crate::{intel, workspace};

const fn row(key: &'static str, operation: &'static str, name: &'static str) -> Row {
    Row {
        key,
        name,
        case: Case {
            operation,
            count: 300,
        },
        target: Target::Beat,
    }
}

const ROWS: [Row; 2] = [
    row("sycl-in-order", "in-order", "In-order queue"),
    row(
        "sycl-default",
        "default",
        "Default queue, with a dependency",
    ),
];

/// `tests/lab/speed/sycl.cpp`, compiled.
pub struct Program {
    path: PathBuf,
    libraries: PathBuf,
}

impl Program {
    /// Compiles it with conda-forge's DPC++ in `prefix`.
    pub fn compile(prefix: &Path) -> Result<Self> {
        ensure!(
            prefix.join("bin/icpx").exists(),
            "{} holds no DPC++; `cargo xtask lab clients` installs it in target/dpcpp",
            prefix.display()
        );
        let prefix = std::path::absolute(prefix)?;
        std::fs::create_dir_all(workspace::target().join("lab"))?;
        let path = workspace::target().join("lab/sycl-speed");
        output(
            Command::new("micromamba")
                .args(["run", "--prefix"])
                .arg(&prefix)
                .args(["icpx", "-fsycl", "-O2", "-idirafter"])
                .arg(valgrind()?.join("usr/include"))
                .arg(workspace::root().join("tests/lab/speed/sycl.cpp"))
                .arg("-o")
                .arg(&path),
        )
        .context("cannot compile the SYCL program")?;
        Ok(Self {
            path,
            libraries: prefix.join("lib"),
        })
    }

    /// Prints a card's table.
    pub fn compare(&self, library: &Path, card: Card) -> Result<()> {
        let ocloc = intel::tools()?.ocloc;
        let cache = workspace::target().join("speed/cache");
        let variables = [
            ("ONEAPI_DEVICE_SELECTOR", Path::new("level_zero:*")),
            ("TILEWRIGHT_OCLOC", &ocloc),
            ("TILEWRIGHT_CACHE", &cache),
        ];
        let rows = ROWS.each_ref();
        let mut lines = Vec::new();
        let clients = [
            (
                "Tilewright",
                Client::in_process(library, Api::LevelZero, card)?,
            ),
            ("Intel", Client::intel(Api::LevelZero, card)?),
        ];
        for (driver, client) in clients {
            eprintln!("{}: SYCL on {driver}", card.name);
            let client = client.running(&self.path, &self.libraries, &variables)?;
            let (counts, times) = (client.counts(&rows)?, client.times(&rows)?);
            for ((row, counts), timing) in rows.iter().zip(counts).zip(times) {
                let dump = client.profile(row)?;
                let calls = level_zero_calls(&dump)?;
                let each = |total: f64| total / f64::from(row.case.count);
                let beneath: f64 = calls.values().map(|calls| calls.instructions).sum();
                // `counts` leaves out the model, which is beneath those calls too.
                let inside = counts.instructions - each(total(&dump)? - beneath);
                let listed: Vec<_> = (calls.iter())
                    .map(|(name, calls)| format!("{:.2} `{name}`", each(calls.count)))
                    .filter(|call| !call.starts_with("0.00"))
                    .collect();
                lines.push(format!(
                    "| {} | {driver} | {:.0} | {inside:.0} | {:.0} | {} |",
                    row.name,
                    counts.instructions,
                    timing.nanoseconds,
                    listed.join(", ").replace(".00 ", " ")
                ));
            }
        }
        println!(
            "\n| {}, one SYCL submission | Driver | Instructions | In Level Zero | ns | Calls |",
            card.name
        );
        println!("|---|---|--:|--:|--:|---|\n{}", lines.join("\n"));
        Ok(())
    }
}
