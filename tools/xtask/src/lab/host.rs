//! Runs client programs on this machine, with the model in their process or behind a daemon.

use std::fmt;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::process::Running;
use crate::workspace;

/// Where a program runs.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    models: &'a str,
    has_daemon: bool,
    watchdog: Option<&'a str>,
}

impl<'a> Place<'a> {
    /// In process, on models such as `b580` or `b580,max1550+tiles=4`.
    pub const fn of(models: &'a str) -> Self {
        Self {
            models,
            has_daemon: false,
            watchdog: None,
        }
    }

    /// The same models, which a daemon serves.
    pub const fn behind_daemon(self) -> Self {
        Self {
            has_daemon: true,
            ..self
        }
    }

    /// Reads `[daemon:]MODELS[/watchdog=TIME]`.
    pub fn parse(text: &'a str) -> Self {
        let behind_daemon = text.strip_prefix("daemon:");
        let text = behind_daemon.unwrap_or(text);
        let (models, watchdog) = text.split_once("/watchdog=").unzip();
        Self {
            models: models.unwrap_or(text),
            has_daemon: behind_daemon.is_some(),
            watchdog,
        }
    }

    /// As `TILEWRIGHT_DEVICE` names them.
    fn devices(&self) -> String {
        format!("model:{}", self.models.replace(',', ",model:"))
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = if self.has_daemon {
            "daemon"
        } else {
            "in process"
        };
        write!(f, "{}, {way}", self.models)
    }
}

/// A lab's folder, and what it needs to run programs there.
pub struct Host {
    /// Each program's working folder.
    pub folder: PathBuf,
    /// Our command.
    pub tilewright: PathBuf,
    limit: Duration,
}

impl Host {
    /// Empties the folder of the lab called `name`. A program may run for `seconds`.
    pub fn new(name: &str, seconds: u64) -> Result<Self> {
        let folder = workspace::target().join("lab").join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        Ok(Self {
            folder,
            tilewright: workspace::build("tilewright", "tilewright")?,
            limit: Duration::from_secs(seconds),
        })
    }

    /// Runs one of our programs. It must end well, and print `passed` last.
    pub fn passes(&self, command: &mut Command, place: Place) -> Result<()> {
        let printed = self.run(command, place)?;
        ensure!(printed.ends_with("passed\n"), "{printed}");
        Ok(())
    }

    /// Runs a program, which must end well, and returns all that it printed. If the place has a
    /// daemon, each program gets a new one.
    pub fn run(&self, command: &mut Command, place: Place) -> Result<String> {
        let devices = place.devices();
        let watchdog = place.watchdog.map(|limit| ("TILEWRIGHT_WATCHDOG", limit));
        if !place.has_daemon {
            return self.run_on(command.envs(watchdog), &devices);
        }
        // A socket's path is short, so both sides name it from the folder.
        let socket = self.folder.join("socket");
        if socket.exists() {
            fs::remove_file(&socket)?;
        }
        let mut serve = Command::new(&self.tilewright);
        serve
            .args(["serve", "--socket", "socket", "--device", &devices])
            .envs(watchdog);
        serve.current_dir(&self.folder).stdout(Stdio::null());
        let mut daemon = Running::start(serve.stderr(File::create(self.folder.join("daemon"))?))?;
        let start = Instant::now();
        while !socket.exists() {
            ensure!(
                daemon.wait(Duration::from_millis(10))?.is_none() && start.elapsed() < self.limit,
                "the daemon did not start:\n{}",
                fs::read_to_string(self.folder.join("daemon"))?
            );
        }
        let printed = self.run_on(command, "daemon:socket")?;
        ensure!(
            daemon.wait(Duration::ZERO)?.is_none(),
            "the daemon ended:\n{}",
            fs::read_to_string(self.folder.join("daemon"))?
        );
        Ok(printed)
    }

    fn run_on(&self, command: &mut Command, devices: &str) -> Result<String> {
        let (path, limit) = (self.folder.join("output"), self.limit);
        let log = File::create(&path)?;
        command.env("TILEWRIGHT_DEVICE", devices);
        let status = Running::start(command.stdout(log.try_clone()?).stderr(log))?.wait(limit)?;
        let printed = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
        let status = status.with_context(|| format!("it did not end in {limit:?}:\n{printed}"))?;
        ensure!(status.success(), "{status}:\n{printed}");
        Ok(printed)
    }
}
