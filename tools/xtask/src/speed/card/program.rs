//! Running `tests/lab/ze-card.c` on a driver and a card.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::launches::{self, Launch, Round};
use super::stores;
use crate::lab::software;
use crate::process::Running;
use crate::workspace;

const PROGRAM: &str = "ze-card";
const DEADLINE: Duration = Duration::from_secs(600);
/// The median of three also passes over a first round that had things to set up.
const ROUNDS: u32 = 3;

/// One of the program's shapes, and the launches in a round of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape(pub &'static str, pub usize);

/// A card of the model.
pub struct Card {
    pub name: &'static str,
    /// The family of its kernels.
    pub family: &'static str,
    /// What each launch of a backlog read across PCIe in the first release, payload included.
    pub first_release_reads: f64,
}

/// The rounds of each shape that a driver offers on a card, or none if waiting lists held it up.
pub type Rounds = HashMap<Shape, Vec<Round>>;

/// One list, for which our driver is told to put its rings in VRAM. Intel's does so by default.
pub const VRAM_RING: Shape = Shape("vram-ring", 200);

/// Our driver, with no setting changed but for [`VRAM_RING`].
pub fn on_tilewright(library: &Path, card: &Card, shapes: &[Shape]) -> Result<Rounds> {
    let command = || -> Result<Command> {
        let mut command = software::client_on_driver(PROGRAM, library)?;
        let model = format!("model:{}+trace=trace", card.name);
        (command.env("TILEWRIGHT_DEVICE", model)).env_remove("TILEWRIGHT_RINGS");
        Ok(command)
    };
    let (in_vram, usual): (Vec<_>, Vec<_>) = shapes.iter().partition(|&&it| it == VRAM_RING);
    let mut rounds = run(command()?, "tilewright", card, &usual, |launch| launch.now)?;

    let (mut command, trace) = (command()?, tempfile::NamedTempFile::new()?);
    (command.env("TILEWRIGHT_RINGS", "vram")).env("TILEWRIGHT_TRACE", trace.path());
    let mut others = run(command, "tilewright-vram", card, &in_vram, |it| it.now)?;
    let stores = stores::per_append(BufReader::new(trace))?;
    (others.values_mut().flatten()).for_each(|round| round.stores = Some(stores));
    rounds.extend(others);
    Ok(rounds)
}

/// Intel's runtime, with no setting changed. The stand-in's clock is the real one, so the time
/// that the engine was busy serves instead.
pub fn on_intel(card: &Card, shapes: &[Shape]) -> Result<Rounds> {
    let mut command = software::intel_runtime_on_recorder(PROGRAM, 1)?;
    command.env("CARD", card.name);
    // It ignores its debug settings without this.
    command.env_remove("NEOReadDebugKeys");
    run(command, "intel", card, shapes, |launch| {
        launch.busy_nanoseconds
    })
}

fn run(
    mut command: Command,
    driver: &str,
    card: &Card,
    shapes: &[Shape],
    clock: fn(&Launch) -> f64,
) -> Result<Rounds> {
    let folder = workspace::target().join(format!("speed/card/{driver}-{}", card.name));
    fs::create_dir_all(&folder)?;
    let log = File::create(folder.join("log"))?;
    let request = |Shape(name, launches): &Shape| format!("{name}:{launches}:{ROUNDS}");
    command
        .arg(workspace::root().join(format!("tests/lab/{PROGRAM}.{}.zebin", card.family)))
        .args(shapes.iter().map(request))
        .env("ZE_FLAT_DEVICE_HIERARCHY", "FLAT")
        .current_dir(&folder)
        .stdout(log.try_clone()?)
        .stderr(log);
    let status = Running::start(&mut command)?.wait(DEADLINE)?;
    let log = fs::read_to_string(folder.join("log"))?;
    let status =
        status.with_context(|| format!("{command:?} did not end in {DEADLINE:?}:\n{log}"))?;
    ensure!(status.success(), "{command:?} failed ({status}):\n{log}");

    let trace = folder.join("trace");
    let launches = launches::read(BufReader::new(File::open(&trace)?))?;
    deal(&log, launches, shapes, clock).with_context(|| format!("in {}", trace.display()))
}

/// Deals the trace's launches out to the rounds that the program has printed.
fn deal(
    log: &str,
    launches: Vec<Launch>,
    shapes: &[Shape],
    clock: fn(&Launch) -> f64,
) -> Result<Rounds> {
    let mut launches = launches.into_iter();
    let mut rounds = Rounds::new();
    for line in log.lines() {
        let Some((outcome @ ("round" | "held"), rest)) = line.split_once(' ') else {
            continue;
        };
        let is_named = |Shape(name, count): &&Shape| rest == format!("{name} {count}");
        let shape = shapes.iter().find(is_named);
        let shape = *shape.with_context(|| format!("nobody asked for {rest}"))?;
        let launches: Vec<Launch> = launches.by_ref().take(shape.1).collect();
        ensure!(launches.len() == shape.1, "launches of {rest} are missing");
        let of_shape = rounds.entry(shape).or_default();
        match outcome {
            "round" => of_shape.push(Round {
                launches,
                clock,
                stores: None,
            }),
            _ => of_shape.clear(),
        }
    }
    ensure!(
        launches.len() == 0,
        "{} launches belong to no round",
        launches.len()
    );
    let absent = log.lines().filter(|line| line.starts_with("absent "));
    ensure!(
        rounds.len() + absent.count() == shapes.len(),
        "a shape has no round"
    );
    Ok(rounds)
}
