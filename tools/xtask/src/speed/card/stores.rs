//! The CPU's stores to a ring in VRAM, from our driver's own trace.

use std::io::BufRead;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::launches::median;

const LINE_BYTES: u32 = 64;

#[derive(Deserialize)]
struct Record {
    kind: Option<String>,
    bytes: Option<u32>,
}

/// The median over all appends, on a CPU that stores a line at once. Each append has its lines, a
/// register and, last, its semaphore.
pub fn per_append(trace: impl BufRead) -> Result<f64> {
    let (mut appends, mut stores) = (Vec::new(), 0);
    for line in trace.lines() {
        // The process may have ended in the middle of a line.
        let Ok(Record { kind, bytes }) = serde_json::from_str(&line?) else {
            continue;
        };
        match (kind.as_deref(), bytes) {
            (Some("write"), _) => stores += 1,
            (Some("ring-write"), Some(bytes @ LINE_BYTES..)) => stores += bytes / LINE_BYTES,
            (Some("ring-write"), _) => appends.push(f64::from(std::mem::take(&mut stores) + 1)),
            _ => {}
        }
    }
    ensure!(!appends.is_empty(), "the driver wrote no ring in VRAM");
    Ok(median(appends))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_append_has_its_lines_its_register_and_its_semaphore() {
        let trace = r#"{"format":"tilewright-trace","version":1}
            {"kind":"ring-write","bytes":256}
            {"kind":"read"}
            {"kind":"ring-write","bytes":64}
            {"kind":"write"}
            {"kind":"ring-write","bytes":4}
            {"kind":"ring-wr"#;
        assert_eq!(super::per_append(trace.as_bytes()).unwrap(), 7.0);
        assert!(super::per_append(&b""[..]).is_err());
    }
}
