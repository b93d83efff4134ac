//! Random dependency graphs over lists, engines, replays and event reuse, against a reference.
//!
//! Each node copies every node's count of runs into a history of its own, and then raises its own
//! count. So the histories show what had finished when a node started. Gates that the host opens
//! one by one show that nothing runs early, and that nothing waits for more than it must.

use std::time::Instant;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use tilewright_runtime::{Append, Buffer, Event, EventFlags, List, ListOptions, Order, Recording};
use tilewright_tests::*;

const NODES: u64 = 32;
/// The most runs of a node. Its count is that many bytes, into which ones are shifted.
const RUNS: u64 = 4;
const COUNTS: u64 = NODES * RUNS;
const HISTORY: u64 = RUNS * COUNTS;
const EVENTS: usize = 4;
const GATES: usize = 3;

#[derive(Clone)]
struct Node {
    id: u64,
    waits: Vec<usize>,
    signal: Option<usize>,
}

/// One run of a node, as the reference sees it.
struct Run {
    node: u64,
    /// 1 for its node's first run.
    ordinal: u64,
    after: Vec<usize>,
    gates: Vec<usize>,
}

struct Replay {
    recording: Recording,
    class: usize,
    nodes: Vec<Node>,
    last_run: Option<usize>,
    executions: u64,
}

struct Memory {
    counts: Buffer,
    histories: Buffer,
    /// Room for each node to shift its history and its count through.
    spare_histories: Buffer,
    spare_counts: Buffer,
}

impl Memory {
    fn append(
        &self,
        list: &mut dyn Append,
        node: &Node,
        events: &[Event],
        repeats: bool,
    ) -> Outcome {
        let part = |buffer, size: u64| Buffer::slice(buffer, node.id * size..(node.id + 1) * size);
        let (count, history) = (part(&self.counts, RUNS)?, part(&self.histories, HISTORY)?);
        let waits: Vec<_> = node.waits.iter().map(|&event| &events[event]).collect();
        let signal = Order::new(&[], node.signal.map(|event| &events[event]));
        if !repeats {
            list.copy(
                history.slice(..COUNTS)?,
                self.counts.all(),
                Order::after(&waits),
            )?;
            return Ok(list.fill(count.slice(..1)?, &[1], signal)?);
        }
        let (spare, spare_count) = (
            part(&self.spare_histories, HISTORY)?,
            part(&self.spare_counts, RUNS)?,
        );
        list.copy(
            spare.slice(..COUNTS)?,
            self.counts.all(),
            Order::after(&waits),
        )?;
        list.copy(
            spare.slice(COUNTS..)?,
            history.slice(..HISTORY - COUNTS)?,
            Order::NONE,
        )?;
        list.copy(history, spare, Order::NONE)?;
        list.copy(
            spare_count.slice(1..)?,
            count.slice(..RUNS - 1)?,
            Order::NONE,
        )?;
        Ok(list.copy(count, spare_count, signal)?)
    }
}

fn runs_in(counts: &[u8], node: u64) -> u64 {
    let count = &counts[(node * RUNS) as usize..][..RUNS as usize];
    count.iter().map(|&byte| u64::from(byte)).sum()
}

#[derive(Default)]
struct Reference {
    runs: Vec<Run>,
    points: [Option<usize>; EVENTS],
}

impl Reference {
    fn add(
        &mut self,
        node: &Node,
        ordinal: u64,
        before: [Option<usize>; 2],
        gates: Vec<usize>,
    ) -> usize {
        let awaited = node.waits.iter().map(|&event| self.points[event]);
        let after = awaited.chain(before).flatten().collect();
        self.runs.push(Run {
            node: node.id,
            ordinal,
            after,
            gates,
        });
        if let Some(event) = node.signal {
            self.points[event] = Some(self.runs.len() - 1);
        }
        self.runs.len() - 1
    }

    fn finished(&self, open: &[usize]) -> Vec<bool> {
        let mut finished = Vec::new();
        for run in &self.runs {
            let is_free = run.gates.iter().all(|gate| open.contains(gate));
            finished.push(is_free && run.after.iter().all(|&earlier| finished[earlier]));
        }
        finished
    }
}

fn check_graph(rig: &Rig, lists: &mut [List], memory: &Memory, seed: u64) -> Outcome {
    let mut random = SmallRng::seed_from_u64(seed);
    memory.counts.all().write(&[0_u8; COUNTS as usize])?;
    let flags = [
        EventFlags::empty(),
        EventFlags::empty(),
        EventFlags::DEVICE_TIMESTAMP,
        EventFlags::INTERRUPT,
    ];
    let event = |flags| {
        rig.context
            .event_with(flags | EventFlags::IMMEDIATE | EventFlags::RECORDED)
    };
    let events = flags
        .into_iter()
        .map(event)
        .collect::<Result<Vec<_>, _>>()?;
    let gates = (0..GATES).map(|_| rig.context.resettable_event(EventFlags::empty()));
    let gates = gates.collect::<Result<Vec<_>, _>>()?;

    let mut ids = 0..NODES;
    let mut new_node = |random: &mut SmallRng| Node {
        id: ids.next().expect("few enough nodes"),
        waits: (0..random.random_range(0..3))
            .map(|_| random.random_range(0..EVENTS))
            .collect(),
        signal: random
            .random_bool(0.8)
            .then(|| random.random_range(0..EVENTS)),
    };
    let mut replays = Vec::new();
    for _ in 0..2 {
        let class = random.random_range(0..2);
        let start = *[0, (1 << 32) - 12]
            .choose(&mut random)
            .expect("two choices");
        let mut recorder = rig.recorder(CLASSES[class].counter_start(start))?;
        let nodes: Vec<_> = (0..random.random_range(1..3))
            .map(|_| new_node(&mut random))
            .collect();
        nodes
            .iter()
            .try_for_each(|node| memory.append(&mut recorder, node, &events, true))?;
        let recording = recorder.finish()?;
        replays.push(Replay {
            recording,
            class,
            nodes,
            last_run: None,
            executions: 0,
        });
    }

    let mut reference = Reference::default();
    let mut last_runs = vec![None; lists.len()];
    for _ in 0..random.random_range(4..16) {
        let index = random.random_range(0..lists.len());
        let (list, last_run) = (&mut lists[index], &mut last_runs[index]);
        let mut gate = Vec::from_iter(
            random
                .random_bool(0.25)
                .then(|| random.random_range(0..GATES)),
        );
        gate.iter()
            .try_for_each(|&gate| list.wait(&[&gates[gate]]))?;
        let replay = &mut replays[random.random_range(0..2)];
        if replay.class == index % 2 && replay.executions < RUNS && random.random_bool(0.7) {
            list.execute(&replay.recording, Order::NONE)?;
            replay.executions += 1;
            for node in &replay.nodes {
                let gate = std::mem::take(&mut gate);
                *last_run = Some(reference.add(
                    node,
                    replay.executions,
                    [*last_run, replay.last_run],
                    gate,
                ));
                replay.last_run = *last_run;
            }
        } else {
            let node = new_node(&mut random);
            memory.append(list, &node, &events, false)?;
            *last_run = Some(reference.add(&node, 1, [*last_run, None], gate));
        }
    }
    drop(replays);

    let mut opening: Vec<_> = (0..GATES).collect();
    opening.shuffle(&mut random);
    for opened in 0..=GATES {
        opening[..opened]
            .iter()
            .try_for_each(|&gate| gates[gate].host_signal())?;
        check_progress(
            &reference,
            &reference.finished(&opening[..opened]),
            memory,
            &events,
        )?;
    }
    lists.iter().for_each(assert_finishes);

    let (counts, histories) = (
        memory.counts.all().to_vec()?,
        memory.histories.all().to_vec::<u8>()?,
    );
    for run in &reference.runs {
        let age = runs_in(&counts, run.node) - run.ordinal;
        let seen = &histories[(run.node * HISTORY + age * COUNTS) as usize..];
        for earlier in run.after.iter().map(|&earlier| &reference.runs[earlier]) {
            assert!(
                runs_in(seen, earlier.node) >= earlier.ordinal,
                "node {} started early",
                run.node
            );
        }
    }
    Ok(())
}

/// Waits until just the `finished` runs have happened.
fn check_progress(
    reference: &Reference,
    finished: &[bool],
    memory: &Memory,
    events: &[Event],
) -> Outcome {
    let start = Instant::now();
    loop {
        let counts = memory.counts.all().to_vec()?;
        let has_run = |run: &Run| runs_in(&counts, run.node) >= run.ordinal;
        let mut runs = reference.runs.iter().zip(finished);
        assert!(
            runs.clone().all(|(run, &due)| due || !has_run(run)),
            "a node passed a closed gate"
        );
        if runs.all(|(run, &due)| !due || has_run(run)) {
            break;
        }
        memory.counts.context().status()?;
        assert!(
            start.elapsed() < PATIENCE,
            "a node waits for more than it must"
        );
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    for (event, point) in events.iter().zip(reference.points) {
        match point.is_none_or(|run| finished[run]) {
            true => assert_completes(event),
            false => assert!(!event.is_complete()?),
        }
    }
    Ok(())
}

const CLASSES: [ListOptions; 2] = [ListOptions::compute(), ListOptions::copy()];

/// 200 graphs in all, or as many as `TILEWRIGHT_TEST_GRAPHS` says.
#[test]
fn random_graphs_run_in_the_order_of_a_plain_reference() -> Outcome {
    let graphs =
        std::env::var("TILEWRIGHT_TEST_GRAPHS").map_or(Ok(200), |count| count.parse::<u64>())?;
    let cards: Vec<_> = cards().collect();
    for (index, card) in cards.iter().enumerate() {
        let rig = Rig::new(&format!("{card}+seed={}", graphs + index as u64))?;
        let near_rollover =
            |index: usize| CLASSES[index % 2].counter_start((1 << 32) - 100 * index as u64);
        let mut lists = (0..4)
            .map(|index| rig.list(near_rollover(index)))
            .collect::<Outcome<Vec<_>>>()?;
        let memory = Memory {
            counts: rig.context.host_buffer(COUNTS)?,
            histories: rig.context.host_buffer(NODES * HISTORY)?,
            spare_histories: rig.context.host_buffer(NODES * HISTORY)?,
            spare_counts: rig.context.host_buffer(COUNTS)?,
        };
        memory.spare_counts.all().write(&[1_u8; COUNTS as usize])?;
        for seed in (index as u64..graphs).step_by(cards.len()) {
            println!("graph {seed} on {card}");
            check_graph(&rig, &mut lists, &memory, seed)?;
        }
    }
    Ok(())
}
