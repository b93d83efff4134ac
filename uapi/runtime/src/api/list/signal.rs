//! The commands that wait for and signal events with words of their own.

use tilewright_ring::{GpuAddress, PostSync};

use crate::api::event::EventKind;
use crate::api::{Event, EventFlags};
use crate::error::Result;
use crate::submit::CommandBuffer;
use crate::sync::{Flag, Stamp};

/// Holds later work until such an event is complete. Returns false, and writes nothing, for a
/// counter-based one.
#[inline]
pub(super) fn wait_on_word(commands: &mut CommandBuffer, event: &Event) -> Result<bool> {
    let (memory, word, target) = match event.kind() {
        EventKind::CounterBased => return Ok(false),
        EventKind::Resettable(flag) => (&flag.memory, flag.address(), Flag::SET),
        EventKind::Aggregated { word, .. } => (&word.memory, word.address, word.target),
    };
    commands.uses(memory);
    commands.wait(word, target).map(|()| true)
}

/// The address of a flag that the commands written next set.
#[inline]
fn use_flag(commands: &mut CommandBuffer, flag: &Flag) -> GpuAddress {
    commands.uses(&flag.memory);
    flag.address()
}

/// An event's flag, if setting that is all of its signal.
#[inline(always)]
pub(super) fn flag_of(event: &Event) -> Option<&Flag> {
    let needs_more = (event.flags()).intersects(EventFlags::TIMED | EventFlags::INTERRUPT);
    match event.kind() {
        EventKind::Resettable(flag) if !needs_more => Some(flag),
        _ => None,
    }
}

/// The post-sync with which a kernel sets `flag`.
#[inline(always)]
pub(super) fn set_flag(commands: &mut CommandBuffer, flag: &Flag) -> PostSync {
    PostSync::Value(use_flag(commands, flag), Flag::SET)
}

/// Signals an event's own word, if it has one, after all earlier work.
#[inline]
pub(super) fn signal_word(commands: &mut CommandBuffer, event: &Event) -> Result<()> {
    if !matches!(event.kind(), EventKind::CounterBased) {
        commands.after_all(|encoder, batch| encoder.release(batch))?;
    }
    write_word(commands, event)
}

/// Signals an event's own word, if it has one, without waiting for earlier work.
#[inline(never)]
fn write_word(commands: &mut CommandBuffer, event: &Event) -> Result<()> {
    match event.kind() {
        EventKind::CounterBased => Ok(()),
        EventKind::Resettable(flag) => {
            let word = use_flag(commands, flag);
            commands.emit(|encoder, batch| encoder.store(batch, word, Flag::SET))
        }
        EventKind::Aggregated {
            word, increment, ..
        } => {
            commands.uses(&word.memory);
            commands.emit(|encoder, batch| encoder.atomic_add(batch, word.address, *increment))
        }
    }
}

#[inline]
pub(super) fn interrupt_if_wanted(commands: &mut CommandBuffer, event: &Event) -> Result<()> {
    match event.flags().contains(EventFlags::INTERRUPT) {
        true => commands.emit(|encoder, batch| encoder.interrupt(batch)),
        false => Ok(()),
    }
}

/// Ends `stamp`, signals `event`'s word, and writes `value` to a counter's `word`, all after the work
/// so far and with one stall. That work is only a kernel that releases its own writes if it
/// `has_post_sync`.
#[inline(always)]
pub(super) fn signal_in_full(
    commands: &mut CommandBuffer,
    event: &Event,
    stamp: Option<&Stamp>,
    (word, value): (GpuAddress, u64),
    has_post_sync: bool,
) -> Result<()> {
    match has_post_sync {
        true => commands.barrier(),
        false => commands.after_all(|encoder, batch| encoder.release(batch)),
    }?;
    if let Some(stamp) = stamp {
        commands.stamp(stamp.end_address(), true)?;
    }
    if !matches!(event.kind(), EventKind::CounterBased) {
        write_word(commands, event)?;
    }
    commands.emit(|encoder, batch| encoder.store(batch, word, value))?;
    interrupt_if_wanted(commands, event)
}
