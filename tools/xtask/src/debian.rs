//! Packages of other Debian suites, unpacked beside the build and never installed on the system.
//!
//! Each suite has a private apt state and one root that its packages are unpacked into. The mirror
//! and the proxy settings are the system's own. No maintainer script runs, and root is not needed.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::process::output;
use crate::workspace;

/// Moves the cache from `target/debian`, so that several checkouts can share one.
const CACHE_VARIABLE: &str = "TILEWRIGHT_DEBIAN_CACHE";
/// Names the mirror on a system whose apt configuration has none of Debian's.
const MIRROR_VARIABLE: &str = "TILEWRIGHT_DEBIAN_MIRROR";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A set of packages that work together, and the archive's suites that it draws on.
#[derive(Clone, Copy)]
pub struct Suite {
    name: &'static str,
    bases: &'static [&'static str],
}

impl Suite {
    /// Debian unstable.
    pub const SID: Self = Self {
        name: "sid",
        bases: &[],
    };
    /// Debian 12.
    pub const BOOKWORM: Self = Self {
        name: "bookworm",
        bases: &[],
    };
    /// Debian 13 with its backports, which have the newest kernel, QEMU and firmware.
    pub const BACKPORTS: Self = Self {
        name: "trixie-backports",
        bases: &["trixie"],
    };
}

/// A package, and the oldest version of it that will do. Suites move, so no version is exact.
#[derive(Clone, Copy)]
pub struct Package {
    name: &'static str,
    minimum: &'static str,
    parts: Parts,
}

/// What is unpacked for a package.
#[derive(Clone, Copy, PartialEq)]
enum Parts {
    WithDependencies,
    /// The image and modules of the kernel that a metapackage stands for, without the tools that
    /// would install them.
    Kernel,
}

impl Package {
    /// The package with everything that it depends on.
    pub const fn new(name: &'static str, minimum: &'static str) -> Self {
        Self {
            name,
            minimum,
            parts: Parts::WithDependencies,
        }
    }

    /// The suite's current kernel.
    pub const fn kernel(minimum: &'static str) -> Self {
        Self {
            name: "linux-image-amd64",
            minimum,
            parts: Parts::Kernel,
        }
    }
}

/// The unpacked files of one suite.
pub struct Root {
    path: PathBuf,
}

impl Root {
    /// Where a file of a package is, given its path without the leading slash.
    pub fn join(&self, file: impl AsRef<Path>) -> PathBuf {
        self.path.join(file)
    }

    /// The folder of shared libraries.
    pub fn libraries(&self) -> PathBuf {
        self.join("usr/lib/x86_64-linux-gnu")
    }

    /// This root's dynamic loader, set to search this root's libraries.
    pub fn loader(&self) -> Command {
        let mut command = Command::new(self.libraries().join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(self.libraries());
        command
    }

    /// A command that runs one of this root's programs on this root's C library, which is newer
    /// than the system's.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.loader();
        command.arg(self.join(program));
        command
    }

    /// Writes a script that does what [`Root::command`] does, for callers that want one path.
    pub fn wrapper(&self, name: &str, program: impl AsRef<Path>) -> Result<PathBuf> {
        use std::os::unix::fs::PermissionsExt;

        let command = self.command(program);
        let words: Vec<String> = std::iter::once(command.get_program())
            .chain(command.get_args())
            .map(|word| crate::process::quote(&word.to_string_lossy()))
            .collect();
        let script = format!("#!/bin/sh\nexec {} \"$@\"\n", words.join(" "));
        let path = self.join("wrappers").join(name);
        // Rewriting a script that another process is starting would fail that process.
        if !fs::read_to_string(&path).is_ok_and(|old| old == script) {
            fs::create_dir_all(self.join("wrappers"))?;
            fs::write(&path, script)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        }
        Ok(path)
    }
}

/// Unpacks whichever of `packages` the cache lacks, and returns the suite's root.
pub fn install(suite: Suite, packages: &[Package]) -> Result<Root> {
    let apt = Apt::open(suite)?;
    let missing: Vec<Package> = packages.iter().copied().filter(|p| !apt.has(p)).collect();
    if !missing.is_empty() {
        let names: Vec<&str> = missing.iter().map(|package| package.name).collect();
        eprintln!("Unpacking from Debian {}: {}", suite.name, names.join(", "));
        apt.fetch(&missing).with_context(|| {
            format!(
                "cannot fetch {} from Debian {}",
                names.join(", "),
                suite.name
            )
        })?;
    }
    Ok(apt.root())
}

/// Unpacks the upstream source of a package that [`install`] has unpacked, and returns its folder.
/// Debian leaves most packages' tests there.
pub fn source(suite: Suite, package: Package) -> Result<PathBuf> {
    let apt = Apt::open(suite)?;
    let version = fs::read_to_string(apt.folder.join("versions").join(package.name))?;
    let folder = apt.folder.join("sources");
    let unpacked = folder.join(format!("{}_{version}", package.name));
    if unpacked.exists() {
        return Ok(unpacked);
    }
    eprintln!("Unpacking the source of {}", package.name);
    fs::create_dir_all(&folder)?;
    let scratch = tempfile::tempdir_in(&folder)?;
    apt.update(&["deb", "deb-src"])?;
    output(apt.tool("apt-get").current_dir(&scratch).args([
        "source",
        "--download-only",
        "--tar-only",
        package.name,
    ]))?;
    let is_upstream = |name: &str| name.contains(".orig.tar.") && !name.ends_with(".asc");
    let archive = fs::read_dir(&scratch)?
        .filter_map(|entry| Some(entry.ok()?.file_name()))
        .find(|name| is_upstream(&name.to_string_lossy()))
        .with_context(|| format!("{} has no upstream archive", package.name))?;
    let tree = scratch.path().join("tree");
    fs::create_dir(&tree)?;
    output(
        Command::new("tar")
            .current_dir(&tree)
            .args([
                "--extract",
                "--no-same-owner",
                "--strip-components=1",
                "--file",
            ])
            .arg(scratch.path().join(archive)),
    )?;
    fs::rename(tree, &unpacked)?;
    Ok(unpacked)
}

/// One suite's private apt state, locked against other processes while this value lives.
struct Apt {
    suite: Suite,
    folder: PathBuf,
    _lock: File,
}

impl Apt {
    fn open(suite: Suite) -> Result<Self> {
        let cache = match tilewright_text::variable(CACHE_VARIABLE) {
            Some(folder) => path::absolute(folder)?,
            None => workspace::target().join("debian"),
        };
        let folder = cache.join(suite.name);
        for part in [
            "lists/partial",
            "archives/partial",
            "empty",
            "versions",
            "unpacked",
            "root",
        ] {
            fs::create_dir_all(folder.join(part))
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        // Wrappers hold this path, and must outlive a checkout that only links to the cache.
        let folder = fs::canonicalize(folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        Ok(Self {
            suite,
            folder,
            _lock: lock,
        })
    }

    fn root(&self) -> Root {
        Root {
            path: self.folder.join("root"),
        }
    }

    fn has(&self, package: &Package) -> bool {
        fs::read_to_string(self.folder.join("versions").join(package.name))
            .is_ok_and(|version| is_at_least(&version, package.minimum))
    }

    fn fetch(&self, packages: &[Package]) -> Result<()> {
        self.update(&["deb"])?;
        let mut versions = Vec::new();
        for package in packages {
            let version = self.field(package.name, "Version")?;
            ensure!(
                is_at_least(&version, package.minimum),
                "the mirror has {} {version}, and {} or later is needed",
                package.name,
                package.minimum
            );
            versions.push(version);
        }
        let (kernels, others): (Vec<Package>, Vec<Package>) = packages
            .iter()
            .partition(|package| package.parts == Parts::Kernel);
        output(
            self.tool("apt-get")
                .args([
                    "install",
                    "--yes",
                    "--download-only",
                    "--no-install-recommends",
                ])
                .args(others.iter().map(|package| package.name)),
        )?;
        for kernel in kernels {
            let depends = self.field(kernel.name, "Depends")?;
            let release = depends
                .split([' ', ','])
                .find_map(|word| word.strip_prefix("linux-image-"))
                .with_context(|| format!("{} names no kernel: {depends}", kernel.name))?;
            let parts = ["base", "binary", "modules"].map(|part| format!("linux-{part}-{release}"));
            output(self.tool("apt-get").arg("download").args(parts))?;
        }
        self.unpack_new_archives()?;
        for (package, version) in packages.iter().zip(versions) {
            fs::write(self.folder.join("versions").join(package.name), version)?;
        }
        Ok(())
    }

    /// Fetches the suite's indexes of these kinds.
    fn update(&self, kinds: &[&str]) -> Result<()> {
        self.configure(kinds)?;
        output(self.tool("apt-get").args(["update", "--error-on=any"])).map(drop)
    }

    fn configure(&self, kinds: &[&str]) -> Result<()> {
        let archive = format!("[arch=amd64 signed-by={KEYRING}] {}", mirror()?);
        let sources: String = std::iter::once(&self.suite.name)
            .chain(self.suite.bases)
            .flat_map(|suite| kinds.iter().map(move |kind| (kind, suite)))
            .map(|(kind, suite)| format!("{kind} {archive} {suite} main non-free-firmware\n"))
            .collect();
        fs::write(self.folder.join("sources.list"), sources)?;
        fs::write(self.folder.join("status"), "")?;
        let folder = self.folder.display();
        let user = output(Command::new("id").arg("-un"))?;
        // The system's hooks and extra indexes serve the system's own state, not this one.
        let settings = format!(
            r#"#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::DEP-11-icons;
#clear Acquire::IndexTargets::deb::DEP-11-icons-small;
Acquire::Languages "none";
Acquire::Retries "3";
APT::Sandbox::User "{user}";
Dir::Etc::SourceList "{folder}/sources.list";
Dir::Etc::SourceParts "{folder}/empty";
Dir::Etc::Preferences "{folder}/status";
Dir::Etc::PreferencesParts "{folder}/empty";
Dir::State "{folder}";
Dir::State::Lists "{folder}/lists";
Dir::State::status "{folder}/status";
Dir::Cache "{folder}";
Dir::Cache::Archives "{folder}/archives";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Cache::srcpkgcache "srcpkgcache.bin";
"#,
            user = user.trim()
        );
        Ok(fs::write(self.folder.join("apt.conf"), settings)?)
    }

    fn tool(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env("LC_ALL", "C")
            .current_dir(self.folder.join("archives"))
            .arg("--config-file")
            .arg(self.folder.join("apt.conf"))
            .args(["--target-release", self.suite.name]);
        command
    }

    /// One field of the version of a package that apt would choose.
    fn field(&self, package: &str, field: &str) -> Result<String> {
        let record = output(
            self.tool("apt-cache")
                .args(["show", "--no-all-versions", package]),
        )?;
        record
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(": "))
            .map(str::to_owned)
            .with_context(|| format!("{package} has no {field} field"))
    }

    fn unpack_new_archives(&self) -> Result<()> {
        for entry in fs::read_dir(self.folder.join("archives"))? {
            let entry = entry?;
            let marker = self.folder.join("unpacked").join(entry.file_name());
            if entry.path().extension().is_some_and(|end| end == "deb") && !marker.exists() {
                output(
                    Command::new("dpkg-deb")
                        .arg("-x")
                        .arg(entry.path())
                        .arg(self.root().path),
                )?;
                fs::write(marker, "")?;
            }
        }
        Ok(())
    }
}

fn is_at_least(version: &str, minimum: &str) -> bool {
    output(Command::new("dpkg").args(["--compare-versions", version, "ge", minimum])).is_ok()
}

/// The address of Debian's main archive, as the system's apt knows it.
fn mirror() -> Result<String> {
    if let Some(mirror) = tilewright_text::variable(MIRROR_VARIABLE) {
        return Ok(mirror.display().to_string());
    }
    let sources = output(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
    ]))
    .context("this task unpacks Debian packages, and needs apt and dpkg")?;
    match main_archive(&sources) {
        Some(mirror) => Ok(mirror.to_owned()),
        None => bail!("apt's sources name no Debian mirror; set {MIRROR_VARIABLE} to one"),
    }
}

/// Mirrors keep the main archive in a folder named `debian`; cloud images name a list of mirrors.
fn main_archive(sources: &str) -> Option<&str> {
    sources
        .lines()
        .map(|address| address.trim_end_matches('/'))
        .find(|address| address.ends_with("/debian") || address.ends_with("/debian.list"))
}

#[cfg(test)]
mod tests {
    use super::main_archive;

    #[test]
    fn the_security_archive_and_other_repositories_are_not_the_mirror() {
        let sources =
            "https://a.example/apt/\nhttp://b.example/debian-security/\nhttp://b.example/debian/\n";
        assert_eq!(main_archive(sources), Some("http://b.example/debian"));
        assert_eq!(main_archive("https://a.example/apt/\n"), None);
    }
}
