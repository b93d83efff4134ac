//! The Debian package.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{LIBRARY, Profile, SHIPPED, cargo, licences, maintainer};
use crate::process::output;
use crate::workspace;

pub const LIBRARY_FOLDER: &str = "usr/lib/x86_64-linux-gnu";
const DOCUMENTS: &str = "usr/share/doc/tilewright";
const CONFIGURATION: &str = "etc/tilewright.toml";
/// Where OpenCL's loader looks for drivers.
pub const VENDORS: &str = "etc/OpenCL/vendors";

/// Files and folders of the repository, and where they are installed.
const COPIED: &[(&str, &str)] = &[
    ("README.md", "usr/share/doc/tilewright/README.md"),
    ("CHANGELOG.md", "usr/share/doc/tilewright/CHANGELOG.md"),
    ("docs", "usr/share/doc/tilewright/docs"),
    (
        "tools/daemon/tilewright.service",
        "usr/lib/systemd/system/tilewright.service",
    ),
    ("tools/daemon/tilewright.toml", CONFIGURATION),
];

/// Where the files of [`HEADERS`] are installed.
pub const INCLUDE: &str = "usr/include/tilewright";
pub const HEADERS: [&str; 3] = [
    "uapi/level-zero/include",
    "uapi/opencl/include",
    "uapi/runtime/include",
];

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/tilewright"),
    (
        "fish",
        "usr/share/fish/vendor_completions.d/tilewright.fish",
    ),
    ("zsh", "usr/share/zsh/vendor-completions/_tilewright"),
];

/// dpkg keeps the sums of configuration files itself.
const MD5SUMS: &str = "find usr -type f -print0 | sort -z | xargs -0 md5sum";

/// Builds the package under `target/debian`, and returns its path.
pub fn build(profile: Profile) -> Result<PathBuf> {
    output(
        cargo()
            .args(["build", profile.flag()])
            .args(SHIPPED.map(|package| format!("--package={package}"))),
    )?;
    let scratch = tempfile::tempdir()?;
    let tree = Tree(scratch.path().join("debian/tilewright"));
    let built = profile.folder();

    let command = tree.copy(&built.join("tilewright"), "usr/bin/tilewright")?;
    let library = tree.copy(&built.join(LIBRARY), &format!("{LIBRARY_FOLDER}/{LIBRARY}"))?;
    output(
        Command::new("strip")
            .args(["--strip-unneeded", "--remove-section=.comment"])
            .args([&command, &library]),
    )?;
    for (from, to) in COPIED {
        tree.copy(&workspace::root().join(from), to)?;
    }
    for folder in HEADERS {
        tree.copy(&workspace::root().join(folder), INCLUDE)?;
    }
    // The dynamic linker finds the folder.
    let icd = format!("{VENDORS}/tilewright.icd");
    tree.write(&icd, &format!("{LIBRARY}\n"))?;
    tree.add_manual(&command)?;
    tree.write(&format!("{DOCUMENTS}/copyright"), &copyright()?)?;
    tree.write(
        "usr/share/lintian/overrides/tilewright",
        include_str!("lintian-overrides"),
    )?;
    let maintainer = maintainer::find()?;
    tree.add_changelog(&maintainer)?;
    let (sums, kibibytes) = (
        tree.shell(MD5SUMS)?,
        tree.shell("du -sk --apparent-size . | cut -f1")?,
    );

    // The tool insists on a source package around it.
    fs::write(
        scratch.path().join("debian/control"),
        "Source: tilewright\n",
    )?;
    let needs = output(
        Command::new("dpkg-shlibdeps")
            .current_dir(&scratch)
            .arg("-O")
            .args([&command, &library]),
    )
    .context("building the package needs Debian's dpkg-dev")?;
    let control = include_str!("control")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@MAINTAINER@", &maintainer)
        .replace("@SIZE@", kibibytes.trim())
        .replace(
            "@DEPENDS@",
            needs.trim().trim_start_matches("shlibs:Depends="),
        );
    tree.write("DEBIAN/control", &control)?;
    tree.write("DEBIAN/conffiles", &format!("/{icd}\n/{CONFIGURATION}\n"))?;
    tree.write("DEBIAN/md5sums", &sums)?;
    tree.write("DEBIAN/prerm", include_str!("prerm"))?;
    set_modes(&tree.0, &[command, tree.0.join("DEBIAN/prerm")])?;

    let folder = workspace::target().join("debian");
    fs::create_dir_all(&folder)?;
    let package = folder.join(format!(
        "tilewright_{}_amd64.deb",
        env!("CARGO_PKG_VERSION")
    ));
    output(
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "--build"])
            .args([&tree.0, &package]),
    )?;
    Ok(package)
}

fn copyright() -> Result<String> {
    let mit = fs::read_to_string(workspace::root().join("LICENSE-MIT"))?;
    Ok(format!(
        "Tilewright may be used under the Apache License 2.0, which is in\n\
         /usr/share/common-licenses/Apache-2.0, or under the MIT licence:\n\n{mit}\n{}",
        licences::notices()?
    ))
}

/// The same modes whatever the builder's umask is.
fn set_modes(path: &Path, programs: &[PathBuf]) -> Result<()> {
    let mode = if path.is_dir() || programs.iter().any(|program| program == path) {
        0o755
    } else {
        0o644
    };
    fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| set_modes(&entry?.path(), programs))?;
    }
    Ok(())
}

/// The package's files, as they will be installed.
struct Tree(PathBuf);

impl Tree {
    fn place(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.join(name);
        fs::create_dir_all(path.with_file_name(""))?;
        Ok(path)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.place(name)?, text)?)
    }

    fn copy(&self, from: &Path, to: &str) -> Result<PathBuf> {
        let path = self.place(to)?;
        if from.is_dir() {
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                self.copy(
                    &entry.path(),
                    &format!("{to}/{}", entry.file_name().display()),
                )?;
            }
        } else {
            fs::copy(from, &path).with_context(|| format!("cannot copy {}", from.display()))?;
        }
        Ok(path)
    }

    /// What a script prints when it runs at the top of the tree.
    fn shell(&self, script: &str) -> Result<String> {
        output(
            Command::new("sh")
                .current_dir(&self.0)
                .args(["-ec", script]),
        )
    }

    /// Debian's policy asks for one, though the history is in the repository.
    fn add_changelog(&self, maintainer: &str) -> Result<()> {
        let (version, date) = (env!("CARGO_PKG_VERSION"), self.shell("date -R")?);
        let entry = format!(
            "tilewright ({version}) unstable; urgency=medium\n\n  * Version {version}.\n\n -- {maintainer}  {date}"
        );
        self.write(&format!("{DOCUMENTS}/changelog"), &entry)?;
        self.shell(&format!("gzip -9 --no-name {DOCUMENTS}/changelog"))
            .map(drop)
    }

    fn add_manual(&self, command: &Path) -> Result<()> {
        let pages = self.0.join("usr/share/man/man1");
        output(Command::new(command).arg("man-pages").arg(&pages))?;
        output(
            Command::new("gzip")
                .args(["-9", "--no-name", "--recursive"])
                .arg(&pages),
        )?;
        for (shell, file) in COMPLETIONS {
            self.write(
                file,
                &output(Command::new(command).args(["completions", shell]))?,
            )?;
        }
        Ok(())
    }
}
