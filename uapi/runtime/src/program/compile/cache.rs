//! Compiled modules on disk. The cache only saves time, so every failure here is a miss.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

use tilewright_fork::reserve_stdio;

use super::Compiled;

/// Its name holds the format's version. An entry is the SHA-256 of the rest, the length of the log
/// in 8 bytes, the log, and the zebin.
const FOLDER: &str = "modules-v1";
/// Beyond this, the entries that were used longest ago go.
const MAX_BYTES: u64 = 1 << 30;
/// Trimming looks at every entry, so it is done once in about this many written bytes.
const TRIM_INTERVAL: usize = 1 << 24;

pub(super) struct Entry(PathBuf);

pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    let mut hash = hmac_sha256::Hash::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize()
}

/// `TILEWRIGHT_CACHE`, which `off` turns off, or else the user's cache folder.
pub(super) fn folder() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    match tilewright_text::variable("TILEWRIGHT_CACHE") {
        Some(off) if off.eq_ignore_ascii_case("off") => None,
        Some(folder) => Some(folder.into()),
        None => Some(
            variable("XDG_CACHE_HOME")
                .or(variable("HOME").map(|home| home.join(".cache")))?
                .join("tilewright"),
        ),
    }
}

impl Entry {
    pub fn new(cache: &Path, key: [u8; 32]) -> Self {
        let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        Self(cache.join(FOLDER).join(name))
    }

    pub fn read(&self) -> Option<Compiled> {
        let _stdio = reserve_stdio();
        let file = fs::read(&self.0).ok()?;
        let (_, rest) = file
            .split_first_chunk::<32>()
            .filter(|(sum, rest)| **sum == digest([*rest]))?;
        let (length, rest) = rest.split_first_chunk()?;
        let (log, zebin) = rest.split_at_checked(usize::from_le_bytes(*length))?;
        // A cache that cannot be written is still worth reading.
        let _ = fs::File::open(&self.0).and_then(|file| file.set_modified(SystemTime::now()));
        Some(Compiled {
            zebin: zebin.to_vec(),
            log: String::from_utf8_lossy(log).into_owned(),
        })
    }

    pub fn write(&self, Compiled { zebin, log }: &Compiled) -> io::Result<()> {
        let folder = self.0.parent().expect("an entry lies in a folder");
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let contents = [&log.len().to_le_bytes(), log.as_bytes(), zebin].concat();
        let _stdio = reserve_stdio();
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        let sum = digest([&contents[..]]);
        file.write_all(&sum)?;
        file.write_all(&contents)?;
        file.persist(&self.0)?;
        match is_time_to_trim(sum, contents.len()) {
            true => trim(folder, MAX_BYTES),
            false => Ok(()),
        }
    }
}

/// Processes share no count of bytes, so an entry's checksum serves as a random number.
fn is_time_to_trim([a, b, c, d, ..]: [u8; 32], written: usize) -> bool {
    u32::from_le_bytes([a, b, c, d]) as usize % TRIM_INTERVAL < written
}

fn trim(folder: &Path, mut room: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter_map(describe)
        .collect();
    entries.sort();
    for (_, size, path) in entries.into_iter().rev() {
        match room.checked_sub(size) {
            Some(left) => room = left,
            None => fs::remove_file(path)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_is_as_frequent_as_entries_are_large() {
        let trims = |written| {
            let sums = (0..1000_u32).map(|it| digest([&it.to_le_bytes()[..]]));
            sums.filter(|&sum| is_time_to_trim(sum, written)).count()
        };
        assert!((70..130).contains(&trims(TRIM_INTERVAL / 10)));
        assert_eq!(trims(TRIM_INTERVAL), 1000);
    }

    #[test]
    fn entries_come_back_unless_damaged_or_trimmed() {
        let cache = tempfile::tempdir().unwrap();
        let [old, new] = [1, 2].map(|key| Entry::new(cache.path(), [key; 32]));
        let compiled = Compiled {
            zebin: vec![7; 100],
            log: "a warning".into(),
        };
        assert_eq!(old.read(), None);
        old.write(&compiled).unwrap();
        new.write(&compiled).unwrap();
        assert_eq!(old.read(), Some(compiled));

        fs::File::open(&old.0)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        trim(&cache.path().join(FOLDER), 200).unwrap();
        assert!(old.read().is_none() && new.read().is_some());

        let mut bytes = fs::read(&new.0).unwrap();
        bytes[60] ^= 1;
        fs::write(&new.0, bytes).unwrap();
        assert_eq!(new.read(), None);
    }
}
