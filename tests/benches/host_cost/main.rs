//! What work costs the host: `cargo bench -p tilewright-tests --bench host_cost [-- NAME...]`.
//!
//! Counts that must be zero fail the run. Times are only reported.

mod probes;

use std::time::Instant;

use tilewright_runtime::{Append, List, ListOptions, Order, Result};
use tilewright_tests::{Outcome, Rig, run};

type Benchmark = fn() -> Outcome;

fn main() -> Outcome {
    let all: [(&str, Benchmark); 3] = [("warm", warm), ("replay", replay), ("memory", memory)];
    let names: Vec<_> = std::env::args()
        .skip(1)
        .filter(|name| !name.starts_with('-'))
        .collect();
    if let Some(unknown) = names
        .iter()
        .find(|&name| all.iter().all(|(known, _)| known != name))
    {
        return Err(format!("no benchmark {unknown}; there are warm, replay and memory").into());
    }
    let chosen = all
        .iter()
        .filter(|(name, _)| names.is_empty() || names.iter().any(|n| n == name));
    chosen
        .into_iter()
        .try_for_each(|(_, benchmark)| benchmark())
}

/// A card whose owner leaves it alone, so that each register access is the measured thread's.
fn quiet_rig() -> Outcome<Rig> {
    Rig::with("b580", |options, _| {
        (options.card.park_delay, options.card.watchdog) = (None, None)
    })
}

/// Appends with the card paused, and then lets it finish. Returns the nanoseconds for each.
fn time_paused(
    rig: &Rig,
    list: &mut List,
    count: u32,
    mut append: impl FnMut(&mut List) -> Result<()>,
) -> Outcome<f64> {
    rig.model().pause();
    let start = Instant::now();
    (0..count).try_for_each(|_| append(list))?;
    let elapsed = start.elapsed();
    rig.model().resume();
    list.synchronize()?;
    Ok(elapsed.as_nanos() as f64 / f64::from(count))
}

fn median(samples: impl Iterator<Item = Outcome<f64>>) -> Outcome<f64> {
    let mut samples = samples.collect::<Outcome<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    Ok(samples[samples.len() / 2])
}

/// System calls, register accesses and heap allocations of warm operations, with the card running.
fn warm() -> Outcome {
    const COUNT: u32 = 10_000;
    let rig = quiet_rig()?;
    let (counts, target) = (rig.zeros(16)?, rig.zeros(16)?);
    let kernel = rig.probe("increment", &counts)?;
    let (event, other, tag) = (rig.context.event(), rig.context.event(), rig.context.tag());
    rig.copy_list()?.signal(&other)?;
    probes::watch_system_calls()?;

    type Operation<'a> = &'a dyn Fn(&mut List) -> Result<()>;
    let cold = |_: &mut List| {
        rig.context
            .clocks(&rig.device)
            .and(rig.context.host_buffer(9 << 20))
            .map(drop)
    };
    let operations: [(&str, ListOptions, Operation); 6] = [
        (
            "launch with a signal event",
            ListOptions::compute(),
            &|list| run(list, &kernel, Order::signal(&event)),
        ),
        ("profiling tag", ListOptions::compute(), &|list| {
            list.tag(&tag, &[])
        }),
        (
            "wait on another list's event",
            ListOptions::compute(),
            &|list| list.wait(&[&other]),
        ),
        ("64-byte copy", ListOptions::copy(), &|list| {
            list.copy(target.all(), counts.all(), Order::signal(&event))
        }),
        ("event query", ListOptions::copy(), &|_| {
            event.is_complete().map(drop)
        }),
        (
            "(control: allocate, read a clock)",
            ListOptions::copy(),
            &cold,
        ),
    ];
    println!(
        "{:34} {:>6} {:>13} {:>10} {:>12} {:>6}",
        "operation", "runs", "system calls", "registers", "allocations", "ns"
    );
    for (name, options, operation) in operations {
        let is_control = name.starts_with('(');
        let count = if is_control { 3 } else { COUNT };
        let mut list = rig.list(options)?;
        // The ring grows to hold all that is unfinished, once.
        time_paused(&rig, &mut list, 2 * count, operation)?;
        let nanoseconds = median((0..3).map(|_| time_paused(&rig, &mut list, count, operation)))?;

        let registers = || {
            let counters = rig.model().counters();
            counters.register_reads + counters.register_writes
        };
        let registers_before = registers();
        let (allocations_before, mut system_calls) = (probes::allocations(), 0);
        for _ in 0..count {
            let (result, made_one) = probes::makes_system_call(|| operation(&mut list));
            result?;
            system_calls += u64::from(made_one);
        }
        let allocations = probes::allocations() - allocations_before;
        list.synchronize()?;
        let registers = registers() - registers_before;
        println!(
            "{name:34} {count:>6} {system_calls:>13} {registers:>10} {allocations:>12} {nanoseconds:>6.0}"
        );
        // The control shows that each probe can see what it looks for.
        if [system_calls, registers, allocations].map(|count| count > 0) != [is_control; 3] {
            return Err(format!("unexpected counts for {name}").into());
        }
    }
    Ok(())
}

/// The host's time for one execution, by the length of the recording.
fn replay() -> Outcome {
    let rig = quiet_rig()?;
    let counts = rig.zeros(1)?;
    let kernel = rig.probe("increment", &counts)?;
    let mut list = rig.compute_list()?;
    let mut first = None;
    for length in [10, 100, 1000] {
        let mut recorder = rig.recorder(ListOptions::compute())?;
        let events: Vec<_> = (0..length).map(|_| rig.context.event()).collect();
        events
            .iter()
            .try_for_each(|event| run(&mut recorder, &kernel, Order::signal(event)))?;
        let recording = recorder.finish()?;
        let execute = |list: &mut List| list.execute(&recording, Order::NONE);
        let nanoseconds = median((0..7).map(|_| time_paused(&rig, &mut list, 100, execute)))?;
        let ratio = nanoseconds / *first.get_or_insert(nanoseconds);
        println!(
            "replay of {length:>4} kernels, each with an event: {nanoseconds:.0} ns, {ratio:.2} times the first"
        );
    }
    Ok(())
}

/// Resident memory while ten million events are made, signalled and dropped.
fn memory() -> Outcome {
    const ROUND: u32 = 10_000;
    let rig = quiet_rig()?;
    let mut list = rig.copy_list()?;
    for round in 1..=1000 {
        time_paused(&rig, &mut list, ROUND, |list| {
            list.signal(&rig.context.event())
        })?;
        if [10, 100, 500, 1000].contains(&round) {
            println!(
                "after {:>8} signalled events: {} KiB resident",
                round * ROUND,
                probes::resident_kib()?
            );
        }
    }
    Ok(())
}
