//! What is measured, and the target of each row.

use super::client::{Api, Case};

/// What a row should reach.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// Intel's instructions are at least this many times ours.
    Fewer(u32),
    /// The same for a shape of launch, whose first burst is timed too.
    Launch(u32),
    /// Fewer instructions and less time than Intel's, for a call that may need the heap or the card's owner.
    Beat,
    /// Our instructions are within 2% of those of the row with this key.
    SameAs(&'static str),
}

/// Intel's time for a launch should be at least this many times ours, warm and in a first burst.
pub const FASTER: u32 = 5;

pub struct Row {
    /// For `--only`, the baseline and the profile's file.
    pub key: &'static str,
    pub name: &'static str,
    pub case: Case,
    pub target: Target,
}

const fn row(key: &'static str, target: Target, name: &'static str) -> Row {
    let case = Case {
        operation: key,
        count: 2000,
    };
    Row {
        key,
        name,
        case,
        target,
    }
}

const fn call(key: &'static str, count: u32, name: &'static str) -> Row {
    let mut row = row(key, Target::Beat, name);
    row.case.count = count;
    row
}

const SHAPE: Target = Target::Launch(15);
const APPEND: Target = Target::Fewer(5);

/// They run in this order in one process, so the crowd of allocations comes last.
#[rustfmt::skip]
const LEVEL_ZERO_ROWS: &[Row] = &[
    row("launch", Target::Launch(30), "Launch, nothing changing"),
    row("changing", SHAPE, "Launch, kernel and 4 arguments changing"),
    row("table", SHAPE, "Launch, constant table, 1 argument changing"),
    row("timed", SHAPE, "The same with timestamps"),
    row("grid", SHAPE, "Launch, 4 arguments, group size and grid changing"),
    row("pool", SHAPE, "The same with a pool event"),
    row("pool-chain", SHAPE, "The same out of order, waiting for the last"),
    row("arguments-4", SHAPE, "Launch with 4 arguments in the call"),
    row("arguments-11", SHAPE, "Launch with 11 arguments and local memory"),
    row("arguments", SHAPE, "Those two by turns"),
    row("four-lists", SHAPE, "The same over four lists, waiting for the last"),
    row("heap-tag", APPEND, "Profiling tag, into the heap"),
    row("host-tag", APPEND, "Profiling tag, into a host allocation"),
    row("wait", APPEND, "Wait on another list's event"),
    row("compute-copy", APPEND, "64-byte copy, compute list"),
    row("blit", APPEND, "64-byte copy, copy list"),
    call("from-heap", 50, "64-byte copy from the heap"),
    call("to-heap", 50, "64-byte copy to the heap"),
    call("event-wait", 50, "Host's wait for a finished event"),
    call("event-query", 50, "Query of a finished event"),
    call("list-wait", 50, "Host's wait for a finished list"),
    call("event-rewait", 2000, "Host's wait for that event again"),
    call("list-rewait", 2000, "Host's wait for that list again"),
    call("suggest", 2000, "Suggestion of a group size"),
    call("pointer", 2000, "Query of a pointer's allocation"),
    call("event-reset", 200, "Reset of a pool event"),
    call("event", 200, "Make and destroy a counter-based event"),
    call("pool-event", 200, "Make and destroy a pool event"),
    call("kernel", 200, "Make and destroy a kernel"),
    call("list", 20, "Make and destroy an immediate list"),
    call("device-memory", 100, "Allocate and free 64 KiB, device"),
    call("large-memory", 20, "Allocate and free 8 MiB, device"),
    call("host-memory", 100, "Allocate and free 60 KiB, host"),
    call("shared-memory", 100, "Allocate and free 60 KiB, shared"),
    Row {
        case: Case { operation: "launch", count: 20_000 },
        ..row("long", Target::SameAs("launch"), "Launch, 10 times as many")
    },
    row("crowded", Target::SameAs("changing"), "Launch, changing, 100,000 live allocations"),
    row("crowded-blit", Target::SameAs("blit"), "Copy on a copy list, 100,000 live allocations"),
    row("crowded-tag", Target::SameAs("heap-tag"), "Tag into the heap, 100,000 live allocations"),
];

const OPENCL: Target = Target::Launch(12);

#[rustfmt::skip]
const OPENCL_ROWS: &[Row] = &[
    row("cl-launch", OPENCL, "OpenCL launch, nothing changing"),
    row("cl-event", OPENCL, "The same with an event, and its release"),
    row("cl-changing", OPENCL, "That with kernel, 1 argument, group size and grid changing"),
    row("cl-arguments", OPENCL, "That with 4 arguments changing, and a constant table"),
];

pub const ROWS: [(Api, &[Row]); 2] = [
    (Api::LevelZero, LEVEL_ZERO_ROWS),
    (Api::OpenCl, OPENCL_ROWS),
];

impl Row {
    pub fn is_launch(&self) -> bool {
        matches!(self.target, Target::Launch(_))
    }

    /// Whether it shows how a cost scales, which is slow to measure and the same on every card.
    pub fn is_about_scale(&self) -> bool {
        matches!(self.target, Target::SameAs(_))
    }
}
