//! Installs Tilewright in both ways, outside the checkout, and runs what was installed.

use std::env;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::deb::{self, HEADERS, INCLUDE, LIBRARY_FOLDER, VENDORS};
use super::{LIBRARY, Profile, cargo};
use crate::debian::{self, Package, Suite};
use crate::lab::opencl::clinfo;
use crate::process::output;
use crate::workspace;

pub fn run(profile: Profile) -> Result<()> {
    installed_package(profile)?;
    installed_by_cargo(profile)
}

/// dpkg installs into a folder of its own, which needs no root and leaves the system alone.
fn installed_package(profile: Profile) -> Result<()> {
    let package = deb::build(profile)?;
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().join("root");
    fs::create_dir_all(root.join("var/lib/dpkg"))?;
    output(
        Command::new("dpkg")
            .arg(format!("--root={}", root.display()))
            .args([
                "--log=/dev/null",
                "--force-depends,not-root,bad-path",
                "--install",
            ])
            .arg(&package),
    )?;
    let command = root.join("usr/bin/tilewright");
    demo(&command, scratch.path())?;
    println!("the package's command passes the demo");

    // The benchmarks are a Level Zero program that checks its results.
    let sid = debian::install(Suite::SID, &[Package::new("libze1", "1.32")])?;
    let mut client = sid.loader();
    client
        .arg(&command)
        .args(["bench", "--level-zero", "--quick", "--json"])
        .current_dir(&scratch);
    client.env(
        "ZE_ENABLE_ALT_DRIVERS",
        root.join(LIBRARY_FOLDER).join(LIBRARY),
    );
    let report: Value =
        serde_json::from_str(&output(client.env("TILEWRIGHT_DEVICE", "model:b580"))?)?;
    ensure!(
        report["simulated"] == true,
        "Level Zero's first GPU is not the model: {}",
        report["device"]
    );
    println!("the package's library runs a Level Zero program through the stock loader");
    opencl(&root)
}

/// OpenCL's loader must find the driver through the installed `.icd` file alone.
fn opencl(root: &Path) -> Result<()> {
    let sid = debian::install(Suite::SID, &[clinfo::PACKAGE])?;
    let libraries = env::join_paths([sid.libraries(), root.join(LIBRARY_FOLDER)])?;
    let clinfo = || {
        let mut command = Command::new(sid.loader().get_program());
        command
            .arg("--library-path")
            .arg(&libraries)
            .arg(sid.join(clinfo::PROGRAM))
            .env("OCL_ICD_VENDORS", root.join(VENDORS));
        command
    };
    let listed = output(
        clinfo()
            .arg("--list")
            .env("TILEWRIGHT_DEVICE", "model:b580"),
    )?;
    ensure!(
        listed.contains("Device #0: Intel Arc B580 (software model)"),
        "clinfo listed {listed}"
    );
    clinfo::lists_no_device(&mut clinfo())?;
    println!("OpenCL's loader finds the package's driver, which is quiet without a card");

    for folder in HEADERS {
        for header in fs::read_dir(workspace::root().join(folder))? {
            let installed = root.join(INCLUDE).join(header?.file_name());
            ensure!(
                installed.exists(),
                "the package lacks {}",
                installed.display()
            );
        }
    }
    Ok(())
}

/// This installs the last commit, and not the files as they are now.
fn installed_by_cargo(profile: Profile) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let url = format!("file://{}", workspace::root().display());
    let mut install = cargo();
    install.current_dir(&scratch).args([
        "install",
        "--locked",
        profile.flag(),
        "--git",
        &url,
        "tilewright",
        "--root",
        ".",
    ]);
    output(install.arg("--target-dir").arg(workspace::target()))?;
    demo(&scratch.path().join("bin/tilewright"), scratch.path())?;
    println!("the command that `cargo install` makes passes the demo");
    Ok(())
}

fn demo(command: &Path, folder: &Path) -> Result<()> {
    let printed = output(Command::new(command).current_dir(folder).args([
        "demo",
        "--device",
        "model:b580",
        "--json",
    ]))?;
    ensure!(
        serde_json::from_str::<Value>(&printed)?["passed"] == true,
        "the demo printed {printed}"
    );
    Ok(())
}
