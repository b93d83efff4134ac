//! What the card tells an observer: violations, and the trace (`docs/model.md` gives its format).

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use tilewright_model_engine::TraceEvent;

use crate::{Config, Error, Violation};

const TRACE_VERSION: u32 = 1;
const MAX_VIOLATIONS: usize = 1000;

pub(crate) type Listener = Box<dyn Fn(&Violation) + Send>;

/// One line of the trace.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(crate) enum Record<'a> {
    Reset { scope: &'a str },
    Write { offset: u32, value: u32 },
    GucBoot { params: &'a [u32] },
    GucMemory { what: &'a str, words: &'a [u32] },
    GucMessage { via: &'a str, words: &'a [u32] },
    GucReply { words: &'a [u32] },
    Engine(TraceEvent),
    Violation(&'a Violation),
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    record: Record<'a>,
    tile: u8,
}

struct Trace {
    path: PathBuf,
    file: BufWriter<File>,
    failure: Option<io::Error>,
}

pub(crate) struct Report {
    violations: Vec<Violation>,
    violated: Arc<AtomicBool>,
    listener: Option<Listener>,
    trace: Option<Trace>,
}

impl Report {
    pub fn new(config: &Config, violated: Arc<AtomicBool>) -> Result<Self, Error> {
        let open = |path: &PathBuf| {
            let start = || {
                let mut file = BufWriter::new(File::create(path)?);
                writeln!(
                    file,
                    r#"{{"version":{TRACE_VERSION},"card":"{}"}}"#,
                    config.name()
                )?;
                Ok(file)
            };
            let path = path.clone();
            match start() {
                Ok(file) => Ok(Trace {
                    path,
                    file,
                    failure: None,
                }),
                Err(source) => Err(Error::Trace { path, source }),
            }
        };
        Ok(Self {
            violations: Vec::new(),
            violated,
            listener: None,
            trace: config.trace.as_ref().map(open).transpose()?,
        })
    }

    pub fn violation(&mut self, tile: u8, violation: Violation) {
        if self.violations.len() == MAX_VIOLATIONS || self.violations.contains(&violation) {
            return;
        }
        self.record(tile, Record::Violation(&violation));
        if let Some(listener) = &self.listener {
            listener(&violation);
        }
        self.violations.push(violation);
        self.violated.store(true, Ordering::Release);
    }

    pub fn violations(&self) -> Vec<Violation> {
        self.violations.clone()
    }

    pub fn take_violations(&mut self) -> Vec<Violation> {
        self.violated.store(false, Ordering::Release);
        std::mem::take(&mut self.violations)
    }

    pub fn listen(&mut self, listener: Listener) {
        self.listener = Some(listener);
    }

    pub fn is_tracing(&self) -> bool {
        self.trace.is_some()
    }

    pub fn record(&mut self, tile: u8, record: Record) {
        if let Some(trace) = &mut self.trace
            && trace.failure.is_none()
        {
            let written = serde_json::to_writer(&mut trace.file, &Line { record, tile });
            let ended = written
                .map_err(io::Error::from)
                .and_then(|()| trace.file.write_all(b"\n"));
            trace.failure = ended.err();
        }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let Some(trace) = &mut self.trace else {
            return Ok(());
        };
        let result = trace.failure.take().map_or_else(|| trace.file.flush(), Err);
        result.map_err(|source| Error::Trace {
            path: trace.path.clone(),
            source,
        })
    }
}
