//! What work costs the host: `cargo bench -p tilewright-tests --bench host_cost [-- NAME...]`.
//!
//! Counts that must be zero fail the run. Times are only reported.

mod instructions;
mod operations;
mod overlap;
mod probes;
mod threads;

use std::time::Duration;

use tilewright_runtime::{Append, EventFlags, List, ListOptions, Order, Result};
use tilewright_tests::{Outcome, Rig, run};

use operations::Run;

type Benchmark = fn() -> Outcome;

const BENCHMARKS: [(&str, Benchmark); 7] = [
    ("warm", warm),
    ("locks", overlap::report),
    ("instructions", instructions::report),
    ("threads", threads::report),
    ("replay", replay),
    ("memory", memory),
    ("waiting", waiting),
];

fn main() -> Outcome {
    if std::env::args().any(|argument| argument == instructions::UNDER_CALLGRIND) {
        return instructions::run_under_callgrind();
    }
    let known = BENCHMARKS.map(|(name, _)| name.to_owned());
    let asked: Vec<_> = std::env::args()
        .skip(1)
        .filter(|name| !name.starts_with('-'))
        .collect();
    for name in if asked.is_empty() { &known[..] } else { &asked } {
        let found = BENCHMARKS.iter().find(|(known, _)| known == name);
        let (_, benchmark) = found.ok_or(format!("no benchmark {name}; there are {known:?}"))?;
        benchmark()?;
    }
    Ok(())
}

/// A card whose owner parks no ring, so that no append has to wake one.
fn quiet_rig() -> Outcome<Rig> {
    Rig::with("b580", |options, _| {
        (options.card.park_delay, options.card.watchdog) = (None, None)
    })
}

/// Makes `list` ready for `count` unfinished appends. A paused GuC answers nothing, so all that
/// needs it must happen here.
fn warm_up(
    rig: &Rig,
    list: &mut List,
    count: u32,
    mut append: impl FnMut(&mut List) -> Result<()>,
) -> Outcome {
    let gate = rig.block(list)?;
    (0..2 * count).try_for_each(|_| append(list))?;
    gate.host_signal()?;
    drop(gate);
    Ok(list.synchronize()?)
}

/// Appends with the card paused, and then lets it finish. Returns the thread's nanoseconds for each.
fn time_paused(
    rig: &Rig,
    list: &mut List,
    count: u32,
    mut append: impl FnMut(&mut List) -> Result<()>,
) -> Outcome<f64> {
    rig.model().pause();
    let start = probes::thread_time()?;
    (0..count).try_for_each(|_| append(list))?;
    let elapsed = probes::thread_time()? - start;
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
    let rig = quiet_rig()?;
    probes::watch_system_calls()?;
    let registers = tilewright_control::model::Plugged::register_accesses_of_thread;
    println!(
        "{:34}   runs  system calls  registers  allocations      ns",
        "operation"
    );
    let measure = |name: &str, list: &mut List, operation: &mut Run, is_warm: bool| {
        let count = if is_warm { 10_000 } else { 3 };
        warm_up(&rig, list, count, &mut *operation)?;
        let nanoseconds = median((0..3).map(|_| match is_warm {
            true => time_paused(&rig, list, count, &mut *operation),
            false => Ok(f64::NAN),
        }))?;

        let registers_before = registers();
        let (allocations_before, mut system_calls) = (probes::allocations(), 0);
        for _ in 0..count {
            let (result, made_one) = probes::makes_system_call(|| operation(list));
            result?;
            system_calls += u64::from(made_one);
        }
        let allocations = probes::allocations() - allocations_before;
        list.synchronize()?;
        let registers = registers() - registers_before;
        println!(
            "{name:34} {count:>6} {system_calls:>13} {registers:>10} {allocations:>12} {nanoseconds:>7.0}"
        );
        Outcome::Ok([system_calls, registers, allocations])
    };
    operations::each(&rig, |name, list, operation| {
        match measure(name, list, operation, true)? {
            [0, 0, 0] => Ok(()),
            _ => Err(format!("a warm {name} must cost none of these").into()),
        }
    })?;

    let allocate = &mut |_: &mut List| {
        rig.context
            .clocks(&rig.device)
            .and(rig.context.host_buffer(9 << 20))
            .map(drop)
    };
    match measure(
        "control: allocate, read a clock",
        &mut rig.copy_list()?,
        allocate,
        false,
    )?
    .contains(&0)
    {
        true => Err("a probe is blind: it missed the control".into()),
        false => Ok(()),
    }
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
        warm_up(&rig, &mut list, 50, execute)?;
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
    warm_up(&rig, &mut list, ROUND, |list| {
        list.signal(&rig.context.event())
    })?;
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

/// The processor time that a wait on two seconds of GPU work takes, in the waiter and the card's
/// owner together. With `TILEWRIGHT_TEST_DAEMON=1` that owner is a daemon.
fn waiting() -> Outcome {
    const WORK: Duration = Duration::from_secs(2);
    let rig = Rig::new("b580")?;
    let (flag, mut list) = (rig.zeros(1)?, rig.compute_list()?);
    let kernel = rig.probe("await_flag", &flag)?;
    for (name, flags) in [
        ("backs off", EventFlags::empty()),
        ("sleeps on an interrupt", EventFlags::INTERRUPT),
        ("spins", EventFlags::SPIN),
    ] {
        let event = rig.context.event_with(flags)?;
        flag.all().write(&0_u32)?;
        run(&mut list, &kernel, Order::signal(&event))?;
        let before = probes::processor_time_outside_the_model()?;
        if event.wait_timeout(WORK)? {
            return Err("the kernel ended early".into());
        }
        let used = probes::processor_time_outside_the_model()? - before;
        flag.all().write(&1_u32)?;
        event.wait()?;
        println!(
            "a wait that {name}: {:.1}% of a core",
            100.0 * used.div_duration_f64(WORK)
        );
    }
    Ok(())
}
