//! Tags and timed events in the Trace Event Format, which Perfetto opens.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use tilewright_trace::Record;

/// Each list's starts and ends, in order. The host may have read one many times.
type Lists = BTreeMap<u64, BTreeSet<(u64, u64)>>;

#[derive(Serialize)]
pub struct Exported {
    lists: usize,
    marks: usize,
}

impl fmt::Display for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lists, marks } = self;
        writeln!(
            f,
            "wrote {marks} tags and timed events of {lists} lists; open the file in Perfetto"
        )
    }
}

pub fn export(path: &Path, output: &Path) -> Result<Exported> {
    let mut devices = BTreeMap::<String, Lists>::new();
    super::read(path, |line| {
        if let Record::Timed {
            device,
            simulated,
            list,
            start,
            end,
        } = line.record
        {
            let name = if simulated {
                device + ", simulated time"
            } else {
                device
            };
            devices
                .entry(name)
                .or_default()
                .entry(list)
                .or_default()
                .insert((start, end.max(start)));
        }
        Ok(())
    })?;
    ensure!(
        !devices.is_empty(),
        "{} has no times; the program must place tags, and read them",
        path.display()
    );
    let mut events = Vec::new();
    for (process, (name, lists)) in (1..).zip(&devices) {
        describe_device(&mut events, process, name, lists);
    }
    let timeline = json!({ "displayTimeUnit": "ns", "traceEvents": events });
    std::fs::write(output, timeline.to_string())
        .with_context(|| format!("cannot write {}", output.display()))?;
    let lists = devices.values().flat_map(Lists::values);
    Ok(Exported {
        lists: lists.clone().count(),
        marks: lists.map(BTreeSet::len).sum(),
    })
}

fn describe_device(events: &mut Vec<Value>, process: u32, name: &str, lists: &Lists) {
    // Each device has a clock of its own, so each starts at zero.
    let origin = lists
        .values()
        .flatten()
        .map(|&(start, _)| start)
        .min()
        .unwrap_or(0);
    let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1e3;
    events.push(
        json!({ "ph": "M", "pid": process, "name": "process_name", "args": { "name": name } }),
    );
    for (thread, times) in (1..).zip(lists.values()) {
        let track = json!({ "name": format!("list {thread}") });
        events.push(json!({ "ph": "M", "pid": process, "tid": thread, "name": "thread_name", "args": track }));
        let mut span = |name: &str, start: u64, end: u64| {
            let (at, length) = (microseconds(start - origin), microseconds(end - start));
            events.push(json!({ "ph": "X", "pid": process, "tid": thread, "name": name, "ts": at, "dur": length }));
        };
        let mut last_tag = None;
        for &(start, end) in times {
            span(if start == end { "tag" } else { "timed work" }, start, end);
            if start == end
                && let Some(last) = last_tag.replace(end)
            {
                span("between tags", last, end);
            }
        }
    }
}
