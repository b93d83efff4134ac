//! A ring that an engine runs: direct submission.
//!
//! The engine runs one endless batch. Each *section* of it ends by writing its value to the ring's
//! counter and then waiting for the next value on the doorbell. To submit is to write a section
//! and *release* it, by storing its value to the doorbell.

use std::ptr::NonNull;
use std::sync::Arc;

use tilewright_protocol::{EngineInfo, Priority, QueueId, QueueRequest};
use tilewright_ring::{Batch, Doorbell, Encoder, EngineClass, GpuAddress, PostSync, next_value};

use super::backlog::Backlog;
use super::command_buffer::{CommandBuffer, Storage};
use super::overlap::Offer;
use super::shadow::ShadowBuffer;
use crate::device::Member;
use crate::error::{Error, Result};
use crate::status::WaitPolicy;
use crate::sync::Counter;
use crate::vm::{Allocation, Place, RingRegistration, Space};

const PAGE: u64 = 4096;
/// The room for one [gate](Encoder::pass_gate).
const GATE: u64 = 64;
/// Where a word lies that nothing reads, after the gates.
const SPARE_WORD: u64 = PAGE + 2 * GATE;
const FENCE_AND_GATES: u64 = SPARE_WORD + Batch::OVERFETCH_BYTES as u64;

/// Where a list's commands and payloads lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RingPlacement {
    /// The host writes cached memory, and the GPU reads it across PCIe.
    #[default]
    SystemMemory,
    /// The host writes across PCIe, uncached, and the GPU reads its own memory. Each append also
    /// writes a register. A client of the daemon cannot have this.
    Vram,
}

/// Where and how a ring runs.
#[derive(Clone, Copy)]
pub(crate) struct RingOptions {
    pub tile: u32,
    pub engine: EngineInfo,
    pub priority: Priority,
    /// The value that its counter starts at.
    pub counter_start: u64,
    pub placement: RingPlacement,
}

/// Dropping it does not wait: the engine finishes the released work, and is then stopped.
pub(crate) struct Ring {
    pub commands: CommandBuffer,
    pub counter: Arc<Counter>,
    /// Whether the append under way has taken effect in part, and so cannot be taken back.
    pub is_append_partial: bool,
    pub(super) offer: Option<Offer>,
    doorbell: NonNull<Doorbell>,
    /// The words that the GPU polls: the doorbell's, or their copies in VRAM.
    semaphores: GpuAddress,
    /// The open section's words, which change only with the epoch.
    words: EpochWords,
    card: usize,
    queue: QueueId,
    registration: RingRegistration,
    /// The page that memory fences write to, and then the gates.
    fence: Allocation,
}

/// The words that commands name in one epoch of a ring's values.
#[derive(Clone, Copy)]
struct EpochWords {
    semaphore: GpuAddress,
    counter: GpuAddress,
}

impl EpochWords {
    fn of(value: u64, semaphores: GpuAddress, counter: &Counter) -> Self {
        Self {
            semaphore: semaphores + Doorbell::semaphore_offset(value),
            counter: counter.address(value),
        }
    }
}

// SAFETY: `doorbell` points to atomics, which `registration` keeps mapped.
unsafe impl Send for Ring {}
// SAFETY: as above.
unsafe impl Sync for Ring {}

impl Ring {
    pub fn start(space: &Arc<Space>, member: &Member, options: RingOptions) -> Result<Self> {
        let (card, start) = (member.vram.card, options.counter_start);
        let registration = RingRegistration::new(space)?;
        registration.doorbell().begin_at(start);
        let counter = Counter::of_ring(&registration, &member.device);

        let fence = Allocation::new(space, Place::Signalling, FENCE_AND_GATES, PAGE)?;
        let gates = [PAGE, PAGE + GATE].map(|offset| fence.address() + offset);
        let shadow = (options.placement == RingPlacement::Vram)
            .then(|| ShadowBuffer::new(space, member.vram.of_tile(options.tile)))
            .transpose()?;
        let polled = shadow.as_ref().map(|shadow| &shadow.semaphores);
        let semaphores = polled.unwrap_or(registration.page()).address();
        let encoder = Encoder::new(member.device.generation(), options.engine.class);
        let backlog = Backlog::new(counter.clone());
        let mut commands = CommandBuffer::for_ring(&registration, encoder, backlog, gates, shadow)?;

        let request = QueueRequest {
            tile: options.tile,
            engine: options.engine,
            priority: options.priority,
            start: commands.cursor().address(),
            doorbell: registration.page().name_on(card),
            gates: Some(gates),
        };
        let engines = member.device.engines(options.tile, EngineClass::Compute);
        let (heap, engines) = (space.heap_base(), engines.count() as u32);
        commands.emit(|encoder, batch| encoder.prologue(batch, heap, fence.address(), engines))?;
        let words = EpochWords::of(next_value(start), semaphores, &counter);
        await_section(&mut commands, words.semaphore, next_value(start));
        commands.released = start;
        send_shadow(&mut commands, start)?;
        Ok(Self {
            queue: registration.start(card, request)?,
            doorbell: registration.doorbell().into(),
            is_append_partial: false,
            offer: None,
            commands,
            counter,
            semaphores,
            words,
            card,
            registration,
            fence,
        })
    }

    #[inline]
    fn doorbell(&self) -> &Doorbell {
        // SAFETY: `registration` keeps the page mapped.
        unsafe { self.doorbell.as_ref() }
    }

    #[inline]
    pub fn backlog(&mut self) -> &mut Backlog {
        &mut self.commands.backlog
    }

    /// The value of the open section.
    #[inline]
    pub fn section(&self) -> u64 {
        self.commands.section
    }

    /// The value of the last section that was released.
    #[inline(always)]
    pub fn released(&self) -> u64 {
        self.commands.released
    }

    /// The word of the counter that takes the open section's value.
    #[inline(always)]
    pub fn counter_word(&self) -> GpuAddress {
        self.words.counter
    }

    /// The post-sync with which a kernel ends the open section.
    #[inline]
    pub fn post_sync(&self) -> PostSync {
        PostSync::Value(self.counter_word(), self.section())
    }

    /// One with which a kernel only releases its writes.
    #[inline]
    pub fn spare_post_sync(&self) -> PostSync {
        PostSync::Value(self.fence.address() + SPARE_WORD, 0)
    }

    /// Writes the open section's value, unless its kernel `has_signalled`.
    #[inline(always)]
    pub fn signal_unless(&mut self, has_signalled: bool) -> Result<()> {
        let value = self.section();
        match has_signalled {
            true => Ok(()),
            false => self.commands.signal(self.counter_word(), value),
        }
    }

    /// Lets the engine run the open section, which writes its value. Returns that value.
    #[inline(always)]
    pub fn release(&mut self) -> Result<u64> {
        let value = self.section();
        let mut next = value + 1;
        if next as u32 == 0 {
            std::hint::cold_path();
            next = next_value(value);
            self.doorbell().open_epoch(next);
            self.words = EpochWords::of(next, self.semaphores, &self.counter);
        }
        await_section(&mut self.commands, self.words.semaphore, next);
        self.commands.released = value;
        send_shadow(&mut self.commands, value).map_err(|error| self.lose(error))?;
        let is_parked = self.doorbell().release(value);
        if is_parked || !self.commands.held.is_empty() {
            self.finish_release(is_parked)?;
        }
        Ok(value)
    }

    /// Ends the open section after all its work, unless its kernel `has_signalled`, and releases it
    /// as one part of an append.
    pub fn release_part(&mut self, has_signalled: bool) -> Result<u64> {
        self.signal_unless(has_signalled)?;
        self.is_append_partial = true;
        self.release()
    }

    #[inline(never)]
    fn finish_release(&mut self, is_parked: bool) -> Result<()> {
        let woken = if is_parked { self.wake() } else { Ok(()) };
        self.commands.held.clear();
        woken
    }

    #[cold]
    fn wake(&self) -> Result<()> {
        let health = &self.commands.space().health;
        let woken = health.request(self.card, |card| card.wake_queue(self.queue));
        woken.map_err(|error| self.lose(error))
    }

    /// Loses the context, since a section that others count on will not run.
    #[cold]
    pub fn lose(&self, cause: Error) -> Error {
        let health = &self.commands.space().health;
        health.lose(format_args!(
            "an append could be submitted only in part: {cause}"
        ));
        // The caller may take any failure of a lost context as leave to free its memory.
        let _ = health.check();
        cause
    }

    /// Waits on the host until section `value` is done. Returns false when the time is up.
    pub fn host_wait(&self, value: u64, policy: WaitPolicy) -> Result<bool> {
        let health = &self.commands.space().health;
        health.wait(policy, || Ok(self.counter.slots().has_reached(value)))
    }
}

impl AsMut<CommandBuffer> for Ring {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut CommandBuffer {
        &mut self.commands
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if let Storage::Ring { chunks, .. } = &self.commands.storage {
            let semaphores = self.commands.shadow.as_ref().map(|it| &it.semaphores);
            for memory in chunks.iter().chain(semaphores).chain([&self.fence]) {
                self.registration.make_resident(memory);
            }
        }
    }
}

/// Ends the commands so far with a wait for the release of `value`, and opens that section.
#[inline(always)]
fn await_section(commands: &mut CommandBuffer, word: GpuAddress, value: u64) {
    let encoder = commands.encoder();
    // SAFETY: every section has commands, and the room for each was reserved along with this.
    let batch = unsafe { (commands.cursor()).assume_room(Encoder::AWAIT_SECTION_DWORDS) };
    encoder.await_section(batch, word, value as u32);
    commands.section = value;
    commands.commit_section();
}

/// For a ring in VRAM, sends what is written and releases `value` there.
#[inline(always)]
fn send_shadow(commands: &mut CommandBuffer, value: u64) -> Result<()> {
    if commands.shadow.is_none() {
        return Ok(());
    }
    std::hint::cold_path();
    let cursors = commands.cursors();
    (commands.shadow.as_mut()).map_or(Ok(()), |shadow| shadow.send(cursors, value))
}
