//! Running `tests/lab/ze-speed.c` or `cl-speed.c` on a driver.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tilewright_corpus::Family;

use super::profile::Counts;
use super::rows::Row;
use crate::debian::{self, Package, Root, Suite};
use crate::lab::software;
use crate::process::Running;
use crate::workspace;

const DEADLINE: Duration = Duration::from_secs(900);
const TIMED_ROUNDS: u32 = 15;
const FIRST_BURSTS: usize = 5;
/// A parked ring is not warm, and a list behind a closed gate is not hung.
const NEVER_STOP_A_RING: [(&str, &str); 2] = [
    ("TILEWRIGHT_PARK_DELAY", "off"),
    ("TILEWRIGHT_WATCHDOG", "off"),
];

/// The API whose calls are measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    LevelZero,
    OpenCl,
}

/// A card that both drivers run on.
#[derive(Clone, Copy, PartialEq)]
pub struct Card {
    pub name: &'static str,
    model: &'static str,
    family: Family,
    tiles: u32,
}

pub const CARDS: [Card; 3] = [
    Card::B580,
    Card::new("a770", "model:a770", Family::DG2, 1),
    // Valgrind has no room for all of its VRAM.
    Card::new("max1550", "model:max1550+vram=8GiB", Family::PVC, 2),
];

impl Card {
    pub const B580: Self = Self::new("b580", "model:b580", Family::BMG, 1);

    const fn new(name: &'static str, model: &'static str, family: Family, tiles: u32) -> Self {
        Self {
            name,
            model,
            family,
            tiles,
        }
    }
}

/// One of the program's operations, and how many of them a round appends.
#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub operation: &'static str,
    pub count: u32,
}

/// What a run without callgrind finds for one operation.
#[derive(Clone, Copy)]
pub struct Timing {
    /// The calling thread's processor time.
    pub nanoseconds: f64,
    pub wall_nanoseconds: f64,
    pub page_faults: f64,
    /// The share of operations that made a system call.
    pub system_callers: f64,
}

impl Timing {
    fn read(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix("result ")?.split(' ');
        let mut next = || words.next()?.parse().ok();
        Some(Self {
            nanoseconds: next()?,
            wall_nanoseconds: next()?,
            page_faults: next()?,
            system_callers: next()?,
        })
    }
}

/// Unpacks Valgrind, one of whose headers the programs include.
pub fn valgrind() -> Result<Root> {
    debian::install(Suite::SID, &[Package::new("valgrind", "3.19")])
}

fn cases(rows: &[&Row]) -> Vec<Case> {
    rows.iter().map(|row| row.case).collect()
}

/// The program on one driver. Its files go into a folder of its own under `target/speed/CARD`.
pub struct Client {
    /// The dynamic loader, its options and the program.
    command: Command,
    modules: Vec<PathBuf>,
    card: Card,
    folder: PathBuf,
    valgrind: Root,
    _daemon: Option<Running>,
}

impl Client {
    /// Intel's runtime, with its default settings, on the stand-in for xe.
    pub fn intel(api: Api, card: Card) -> Result<Self> {
        Self::new("intel", card, || {
            let mut command = match api {
                Api::LevelZero => software::intel_runtime_on_recorder("ze-speed", card.tiles),
                Api::OpenCl => software::intel_opencl_on_recorder("cl-speed", card.tiles),
            }?;
            for (name, _) in software::INTEL_SETTINGS {
                command.env_remove(name);
            }
            command
                .env("CARD", card.name)
                // This only keeps compiled kernels out of the user's home.
                .env("NEO_CACHE_PERSISTENT", "0")
                .env_remove("ZE_FLAT_DEVICE_HIERARCHY")
                .env_remove("TRACE");
            Ok(command)
        })
    }

    /// Our library, with the model in its own process.
    pub fn in_process(library: &Path, api: Api, card: Card) -> Result<Self> {
        Self::tilewright("tilewright", library, api, card, card.model)
    }

    /// Our library, as a client of a daemon that owns the model.
    pub fn of_daemon(library: &Path, api: Api, card: Card) -> Result<Self> {
        let mut client = Self::tilewright("daemon", library, api, card, "daemon:socket")?;
        if client.folder.join("socket").exists() {
            fs::remove_file(client.folder.join("socket"))?;
        }
        let mut daemon = Running::start(
            Command::new(workspace::build("tilewright", "tilewright")?)
                .args(["serve", "--socket", "socket"])
                .env("TILEWRIGHT_DEVICE", card.model)
                .envs(NEVER_STOP_A_RING)
                .current_dir(&client.folder)
                .stdout(File::create(client.folder.join("daemon.out"))?)
                .stderr(File::create(client.folder.join("daemon.log"))?),
        )?;
        let deadline = Instant::now() + DEADLINE;
        while !client.folder.join("socket").exists() {
            ensure!(
                daemon.wait(Duration::ZERO)?.is_none() && Instant::now() < deadline,
                "the daemon did not start:\n{}",
                fs::read_to_string(client.folder.join("daemon.log"))?
            );
            sleep(Duration::from_millis(20));
        }
        client._daemon = Some(daemon);
        Ok(client)
    }

    fn tilewright(name: &str, library: &Path, api: Api, card: Card, device: &str) -> Result<Self> {
        Self::new(name, card, || {
            let mut command = match api {
                Api::LevelZero => software::client_on_driver("ze-speed", library),
                Api::OpenCl => software::opencl_client_on_driver("cl-speed", library),
            }?;
            command
                .env("TILEWRIGHT_DEVICE", device)
                .envs(NEVER_STOP_A_RING);
            Ok(command)
        })
    }

    fn new(name: &str, card: Card, compile: impl FnOnce() -> Result<Command>) -> Result<Self> {
        let valgrind = valgrind()?;
        let folder = workspace::target().join("speed").join(card.name).join(name);
        fs::create_dir_all(&folder)?;
        fs::create_dir_all(workspace::target().join("lab"))?;
        let family = card.family.name;
        let module = |name| workspace::root().join(format!("{name}.{family}.zebin"));
        Ok(Self {
            command: compile()?,
            modules: ["tests/lab/speed/plain", "tools/kernels/shapes"]
                .map(module)
                .into(),
            card,
            folder,
            valgrind,
            _daemon: None,
        })
    }

    /// The same driver under another program, which needs `libraries` too, and takes no modules.
    pub fn running(
        mut self,
        program: &Path,
        libraries: &Path,
        variables: &[(&str, &Path)],
    ) -> Result<Self> {
        let mut command = self.with_variables(self.alone());
        let options = self
            .command
            .get_args()
            .take(self.command.get_args().len() - 1);
        // The loader takes the last path that it is given.
        let path = env::join_paths([&self.valgrind.libraries(), libraries])?;
        command
            .args(options)
            .arg("--library-path")
            .arg(path)
            .arg(program)
            .envs(variables.iter().copied());
        self.command = command;
        self.modules.clear();
        Ok(self)
    }

    /// What one operation of each row takes of the calling thread, counted by callgrind.
    pub fn counts(&self, rows: &[&Row]) -> Result<Vec<Counts>> {
        let mut callgrind = self.valgrind.command("usr/bin/valgrind.bin");
        callgrind
            .env("VALGRIND_LIB", self.valgrind.join("usr/libexec/valgrind"))
            .args([
                "--quiet",
                "--tool=callgrind",
                "--callgrind-out-file=dump",
                "--vgdb=no",
                "--fair-sched=yes",
            ])
            // Calls are counted even where instructions are not, so other threads' must stay apart.
            .arg("--separate-threads=yes")
            .args(["--instr-atstart=no", "--collect-atstart=no"])
            .args(["--compress-strings=no", "--compress-pos=no"])
            // A release build has no line numbers, so costs are kept by instruction.
            .args(["--dump-instr=yes", "--dump-line=no"])
            .arg(self.command.get_program());
        self.run(callgrind, &[], &cases(rows), 1)?;
        let read = |(row, number): (&&Row, u32)| {
            fs::rename(
                self.folder.join(format!("dump.{number}-01")),
                self.profile_path(row),
            )?;
            Counts::read(&self.profile(row)?, row.case.count)
        };
        rows.iter().zip(1..).map(read).collect()
    }

    fn profile_path(&self, row: &Row) -> PathBuf {
        self.folder.join(format!("{}.callgrind", row.key))
    }

    /// The dump that [`Self::counts`] left for a row.
    pub fn profile(&self, row: &Row) -> Result<String> {
        Ok(fs::read_to_string(self.profile_path(row))?)
    }

    /// Times each row, once it is warm.
    pub fn times(&self, rows: &[&Row]) -> Result<Vec<Timing>> {
        self.run(self.alone(), &[], &cases(rows), TIMED_ROUNDS)
    }

    /// Times the first round of a new process, where no buffer is left from an earlier one. The
    /// clients take turns, so that a change in the machine's load meets both.
    pub fn first_bursts(clients: [&Self; 2], case: Case) -> Result<[Timing; 2]> {
        let mut all = [Vec::new(), Vec::new()];
        for _ in 0..FIRST_BURSTS {
            for (client, times) in clients.iter().zip(&mut all) {
                times.extend(client.run(client.alone(), &[], &[case], 0)?);
            }
        }
        Ok(all.map(|mut times| {
            times.sort_by(|a, b| a.nanoseconds.total_cmp(&b.nanoseconds));
            let walls = times.iter().map(|timing| timing.wall_nanoseconds);
            Timing {
                // Other processes can only add to it.
                wall_nanoseconds: walls.fold(f64::INFINITY, f64::min),
                ..times[FIRST_BURSTS / 2]
            }
        }))
    }

    /// Runs one round of a case with these variables, and returns the model's trace of it.
    pub fn trace(&self, case: Case, variables: &[(&str, &str)]) -> Result<String> {
        let device = format!("{}+trace=trace", self.card.model);
        // Intel's runtime ignores debug settings without the last.
        let tracing = [
            ("TRACE", "trace"),
            ("TILEWRIGHT_DEVICE", &device),
            ("NEOReadDebugKeys", "1"),
        ];
        self.run(self.alone(), &[&tracing, variables].concat(), &[case], 1)?;
        Ok(fs::read_to_string(self.folder.join("trace"))?)
    }

    fn alone(&self) -> Command {
        Command::new(self.command.get_program())
    }

    fn with_variables(&self, mut command: Command) -> Command {
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// `start` ends with the dynamic loader's path.
    fn run(
        &self,
        start: Command,
        variables: &[(&str, &str)],
        cases: &[Case],
        rounds: u32,
    ) -> Result<Vec<Timing>> {
        let mut start = self.with_variables(start);
        let request = |case: &Case| format!("{}:{}:{rounds}", case.operation, case.count);
        let log = File::create(self.folder.join("log"))?;
        start
            .args(self.command.get_args())
            .args(&self.modules)
            .args(cases.iter().map(request))
            .envs(variables.iter().copied())
            .current_dir(&self.folder)
            .stdout(log.try_clone()?)
            .stderr(log);
        let status = Running::start(&mut start)?.wait(DEADLINE)?;
        let log = fs::read_to_string(self.folder.join("log"))?;
        let status = status.with_context(|| {
            format!("{start:?} did not end in {DEADLINE:?}; did an append wait?\n{log}")
        })?;
        let times: Vec<_> = log.lines().filter_map(Timing::read).collect();
        ensure!(
            status.success() && times.len() == cases.len(),
            "{start:?} failed ({status}):\n{log}"
        );
        Ok(times)
    }
}
