//! Level Zero and SYCL programs on our driver, through the stock loader and its validation layer.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::report::Report;
use crate::debian::{self, Package, Root, Suite};
use crate::process::{Running, output};
use crate::{intel, workspace};

const LOADER: &[Package] = &[
    Package::new("libze1", "1.32"),
    Package::new("libze-dev", "1.32"),
];
const DPCPP: &str = "dpcpp_linux-64=2025.3.2";
const CARDS: [&str; 2] = ["b580", "max1550"];
const SYCL_CASES: [&str; 6] = [
    "usm",
    "buffers",
    "in-order",
    "out-of-order",
    "profiling-tag",
    "root-group",
];
const LIMIT: Duration = Duration::from_secs(300);

/// Which programs to run.
#[derive(clap::Args)]
pub struct Options {
    /// Leave out the SYCL programs, whose compiler needs micromamba and 3.4 GB
    #[arg(long)]
    c_only: bool,
    /// Run only the checks whose names contain this
    filter: Option<String>,
}

struct Lab<'a> {
    options: &'a Options,
    loader: Root,
    driver: PathBuf,
    ocloc: PathBuf,
    folder: PathBuf,
    report: Report,
}

fn source(name: &str) -> PathBuf {
    workspace::root().join("tests/lab/clients").join(name)
}

impl Lab<'_> {
    /// `program` on the loader's C library, with more libraries from `libraries`.
    fn command(&self, program: &Path, libraries: Option<&Path>) -> Result<Command> {
        let folders = [self.loader.libraries()]
            .into_iter()
            .chain(libraries.map(Path::to_owned));
        let mut command = Command::new(self.loader.loader().get_program());
        command
            .arg("--library-path")
            .arg(env::join_paths(folders)?)
            .arg(program)
            .current_dir(&self.folder)
            .env("ZE_ENABLE_ALT_DRIVERS", &self.driver)
            .env("ZE_ENABLE_VALIDATION_LAYER", "1")
            .env("ZE_ENABLE_PARAMETER_VALIDATION", "1")
            .env("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE")
            .env_remove("ZE_AFFINITY_MASK")
            .env("ONEAPI_DEVICE_SELECTOR", "level_zero:*")
            .env("TILEWRIGHT_OCLOC", &self.ocloc)
            .env("TILEWRIGHT_CACHE", self.folder.join("cache"));
        Ok(command)
    }

    fn check(&mut self, mut command: Command, language: &str, card: &str, case: &str) {
        let name = format!("{card}: {language} {case}");
        if self
            .options
            .filter
            .as_ref()
            .is_some_and(|filter| !name.contains(filter))
        {
            return;
        }
        let path = self.folder.join("output");
        let mut run = || {
            let log = File::create(&path)?;
            command
                .arg(case)
                .env("TILEWRIGHT_DEVICE", format!("model:{card}"));
            let status =
                Running::start(command.stdout(log.try_clone()?).stderr(log))?.wait(LIMIT)?;
            let printed = fs::read_to_string(&path)?;
            match status {
                None => bail!("it did not end in {LIMIT:?}:\n{printed}"),
                Some(status) => ensure!(
                    status.success() && printed.ends_with("passed\n"),
                    "{status}:\n{printed}"
                ),
            }
            Ok(())
        };
        self.report.record(name, run());
    }

    fn run_c(&mut self) -> Result<()> {
        let pipes = workspace::root().join("uapi/runtime/include");
        output(
            Command::new(&self.ocloc)
                .args([
                    "compile",
                    "-q",
                    "-spv_only",
                    "-output_no_suffix",
                    "-device",
                    "bmg",
                    "-options",
                ])
                .arg(format!("-cl-std=CL3.0 -I \"{}\"", pipes.display()))
                .arg("-file")
                .arg(source("kernels.cl"))
                .current_dir(&self.folder),
        )?;
        let program = self.folder.join("features");
        output(
            Command::new("cc")
                .args(["-Wall", "-Wextra", "-Werror", "-idirafter"])
                .args([self.loader.join("usr/include"), source("features.c")])
                .arg(self.loader.libraries().join("libze_loader.so.1"))
                .args(["-Wl,--allow-shlib-undefined", "-o"])
                .arg(&program),
        )?;
        let cases = output(&mut self.command(&program, None)?)?;
        for card in CARDS {
            for case in cases.lines() {
                self.check(self.command(&program, None)?, "C", card, case);
            }
        }
        Ok(())
    }

    fn run_sycl(&mut self) -> Result<()> {
        let prefix = dpcpp()?;
        let program = self.folder.join("sycl");
        output(
            Command::new("micromamba")
                .args(["run", "--prefix"])
                .arg(&prefix)
                .args(["icpx", "-fsycl", "-O1", "-o"])
                .args([&program, &source("sycl.cpp")]),
        )?;
        let on_each = CARDS
            .iter()
            .flat_map(|&card| SYCL_CASES.map(|case| (card, case)));
        for (card, case) in on_each.chain([("max1550", "sub-devices")]) {
            self.check(
                self.command(&program, Some(&prefix.join("lib")))?,
                "SYCL",
                card,
                case,
            );
        }
        Ok(())
    }
}

/// Installs DPC++ from conda-forge, in `TILEWRIGHT_DPCPP` or else under `target/`.
fn dpcpp() -> Result<PathBuf> {
    let prefix =
        env::var_os("TILEWRIGHT_DPCPP").map_or(workspace::target().join("dpcpp"), PathBuf::from);
    if !prefix.join("bin/icpx").exists() {
        println!("Installing {DPCPP} in {}", prefix.display());
        output(
            Command::new("micromamba")
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--channel",
                    "conda-forge",
                    DPCPP,
                    "--prefix",
                ])
                .arg(&prefix),
        )
        .context("the SYCL programs need micromamba; install it, or pass --c-only")?;
    }
    Ok(prefix)
}

/// Runs the programs.
pub fn run(options: &Options) -> Result<()> {
    let folder = workspace::target().join("lab/clients");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let mut lab = Lab {
        options,
        loader: debian::install(Suite::SID, LOADER)?,
        driver: workspace::build_library("tilewright-level-zero")?
            .with_file_name("libze_tilewright.so"),
        ocloc: intel::tools()?.ocloc,
        folder,
        report: Report::new(),
    };
    lab.run_c()?;
    if !options.c_only {
        lab.run_sycl()?;
    }
    lab.report.conclude()
}
