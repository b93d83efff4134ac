//! Compute batches: each walker with its payload, the state that it runs under, and the commands
//! around it.

use std::collections::{BTreeMap, BTreeSet};

use super::commands;
use super::facts::Facts;
use crate::lab::trace::{Command, Event, Record, Source, commands as executed};

/// Commands whose settings last until the next of their kind.
fn is_state(command: &Command) -> bool {
    let name = command.name.as_str();
    name != "STATE_PREFETCH" && (name.contains("STATE") || name == "PIPELINE_SELECT")
}

/// Notes each walker under the next of `names`, unless that is `None`.
pub fn note(facts: &mut Facts, records: &[Record], names: &[Option<&str>]) {
    let pages = Pages::of(records);
    let mut state: BTreeMap<(u32, &str), &Command> = BTreeMap::new();
    let mut names = names.iter();
    for (index, record) in records.iter().enumerate() {
        let Some(command) = record.command() else {
            continue;
        };
        if is_state(command) {
            state.insert((command.context, &command.name), command);
        }
        if !command.is_walker() {
            continue;
        }
        let Some(launch) = names.next().unwrap_or(&Some("unexpected")) else {
            continue;
        };
        let subject = |what: &str| format!("launch {launch} {what}");
        let (walker, inline) = command.dwords.split_at(commands::walker_dwords(command));
        facts.note_all(subject("walker"), &commands::walker(command), walker);
        for ((_, name), setting) in state
            .iter()
            .filter(|((context, _), _)| *context == command.context)
        {
            facts.note_all(subject(name), commands::layout_of(name), &setting.dwords);
        }
        let indirect = records[index + 1..]
            .iter()
            .take_while(|record| !record.command().is_some_and(Command::is_walker))
            .find_map(|record| match record {
                Record::Engine(Event::Payload { dwords }) => Some(dwords.as_slice()),
                _ => None,
            });
        pages.note_payload(facts, &subject("inline"), inline);
        pages.note_payload(facts, &subject("indirect"), indirect.unwrap_or_default());
    }
}

/// Notes each form of command in the batches of the contexts that a client's work ran in.
pub fn note_vocabulary(facts: &mut Facts, records: &[Record]) {
    // Only direct submission waits on a semaphore in a batch, so that tells those contexts apart.
    let waits =
        |command: &&Command| command.source == Source::Batch && command.name == "MI_SEMAPHORE_WAIT";
    let contexts: BTreeSet<u32> = executed(records)
        .filter(waits)
        .map(|command| command.context)
        .collect();
    for command in executed(records) {
        let is_compared = command.is_walker() || is_state(command);
        if command.source == Source::Batch && contexts.contains(&command.context) && !is_compared {
            facts.note(
                format!(
                    "batch {} {} {}",
                    command.engine,
                    command.name,
                    commands::describe(command)
                ),
                "",
                "used",
            );
        }
    }
}

/// The 2 MiB regions in which an engine translated an address.
struct Pages(BTreeSet<u64>);

impl Pages {
    const ADDRESS_BITS: u64 = (1 << 48) - 1;

    fn of(records: &[Record]) -> Self {
        let regions = records.iter().filter_map(|record| match record {
            Record::Engine(Event::Translation {
                global: false,
                address,
                ..
            }) => Some(Self::region(*address)),
            _ => None,
        });
        Self(regions.collect())
    }

    fn region(address: u64) -> u64 {
        (address & Self::ADDRESS_BITS) >> 21
    }

    /// A payload does not say where its pointers are, so a pointer is a qword that leads somewhere.
    fn note_payload(&self, facts: &mut Facts, subject: &str, dwords: &[u32]) {
        facts.note_all(subject, &[], &[]);
        for (offset, pair) in (0..).step_by(8).zip(dwords.chunks(2)) {
            let qword = pair
                .iter()
                .rev()
                .fold(0, |high, &low| high << 32 | u64::from(low));
            if qword >> 32 != 0 && self.0.contains(&Self::region(qword)) {
                facts.note(subject, format!("byte {offset}"), "address");
            } else if qword != 0 {
                facts.note(subject, format!("byte {offset}"), format!("{qword:#x}"));
            }
        }
    }
}
