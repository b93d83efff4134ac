//! The temporary folder that the compiler runs in.

use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;
use tilewright_fork::reserve_stdio;

use super::options::HEADERS_FOLDER;
use super::{Header, failed};
use crate::error::{ErrorKind, Result};

/// The compiler runs this far down, so that `#include "../a.h"` does not find a file that another
/// user has left among the temporary ones. A header's name can climb as far.
const LEVELS: &str = "1/2/3/4/5/6/7/8";

pub(super) struct Folder {
    root: TempDir,
    pub path: PathBuf,
}

impl Folder {
    pub fn new() -> Result<Self> {
        let root = tempfile::Builder::new().prefix("tilewright-").tempdir();
        let root = root.map_err(failed)?;
        let path = root.path().join(LEVELS);
        fs::create_dir_all(&path).map_err(failed)?;
        Ok(Self { root, path })
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let _stdio = reserve_stdio();
        fs::read(self.path.join(name)).map_err(failed)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let _stdio = reserve_stdio();
        fs::write(self.path.join(name), bytes).map_err(failed)
    }

    pub fn link(&self, name: &str, to: &Path) -> Result<()> {
        std::path::absolute(Path::new(".").join(to))
            .and_then(|to| symlink(to, self.path.join(name)))
            .map_err(failed)
    }

    /// Makes `headers` files under [`HEADERS_FOLDER`]. Of two with one name, the first counts.
    ///
    /// They get a tree of their own, which has no links, so no name leads out of it.
    pub fn write_headers(&self, headers: &[Header]) -> Result<()> {
        let top = self.root.path().join("headers");
        let start = top.join(LEVELS);
        fs::create_dir_all(&start).map_err(failed)?;
        for Header { name, text } in headers {
            write_header(&top, start.clone(), name, text).map_err(|error| {
                ErrorKind::BuildFailed.because(format_args!(
                    "cannot give the compiler the header {name:?}: {error}"
                ))
            })?;
        }
        self.link(HEADERS_FOLDER, &start)
    }
}

fn write_header(top: &Path, mut path: PathBuf, name: &str, text: &[u8]) -> io::Result<()> {
    let mut parts = Path::new(name).components();
    let Some(Component::Normal(file)) = parts.next_back() else {
        return Err(io::Error::other("that is not the name of a file"));
    };
    for part in parts {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path != top => _ = path.pop(),
            Component::ParentDir => return Err(io::Error::other("it has too many `..`")),
            Component::Normal(folder) => {
                path.push(folder);
                fs::create_dir_all(&path)?;
            }
            _ => return Err(io::Error::other("its name must be a relative path")),
        }
    }
    path.push(file);
    let _stdio = reserve_stdio();
    match path.is_file() {
        true => Ok(()),
        false => fs::write(path, text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(folder: &Folder, names: &[&str]) -> Result<()> {
        let header = |(name, text): (&&str, &'static [u8])| Header {
            name: name.to_string(),
            text,
        };
        let texts = [b"1", b"2", b"3", b"4"].map(|it| &it[..]);
        folder.write_headers(&Vec::from_iter(names.iter().zip(texts).map(header)))
    }

    #[test]
    fn headers_are_found_by_their_names_and_the_first_of_two_counts() {
        let folder = Folder::new().unwrap();
        let names = ["my dir/a.h", "../b.h", "x/../c.h", "./my dir/a.h"];
        write(&folder, &names).unwrap();
        let read = |name| folder.read(&format!("{HEADERS_FOLDER}/{name}")).unwrap();
        assert_eq!(names.map(read), [b"1", b"2", b"3", b"1"]);
    }

    #[test]
    fn no_name_leads_out_of_the_folder() {
        let outside = tempfile::tempdir().unwrap();
        let absolute = format!("{}/a.h", outside.path().display());
        let climbing = "../".repeat(40) + &absolute;
        for name in [&absolute, &climbing, "", "..", "a/.."] {
            let error = write(&Folder::new().unwrap(), &[name]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BuildFailed, "{name}");
        }
        let folder = Folder::new().unwrap();
        folder.link("link", outside.path()).unwrap();
        write(&folder, &["link/a.h", "../8/link/b.h"]).unwrap();
        let through_the_link = format!("{}{LEVELS}/link/a.h", "../".repeat(9));
        assert!(write(&folder, &[&through_the_link]).is_err());
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
