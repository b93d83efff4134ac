//! Room for one engine's commands and payloads, in chained chunks.

use std::ptr::NonNull;
use std::sync::Arc;

use tilewright_ring::{Batch, Encoder, GpuAddress};
use tilewright_trace::{Record, Words};

use super::backlog::Backlog;
use super::chunks::{Contents, Extent, RingChunks};
use super::ordering::EngineState;
use super::recorded::{Call, Recorded};
use super::shadow::ShadowBuffer;
use crate::device::Vram;
use crate::error::{Result, likely};
use crate::vm::{Allocation, ListBit, Mark, Place, Reach, RingLog, RingRegistration, Space};

/// Always left free, so that ending a section or a chunk cannot fail.
const RESERVED_DWORDS: usize =
    Encoder::SIGNAL_AFTER_POST_SYNC_DWORDS + Encoder::AWAIT_SECTION_DWORDS + Encoder::JUMP_DWORDS;

/// Where the commands of a ring or a recording go.
pub(crate) struct CommandBuffer {
    batch: Batch<'static>,
    encoder: Encoder,
    /// The unused part of the current payload chunk.
    payload_next: u64,
    payload_end: u64,
    /// The first byte of the current command chunk.
    chunk_start: GpuAddress,
    /// Where the open section, or a recording's open step, began. Nothing after it is final.
    committed: GpuAddress,
    /// The values of a ring's open section, and of the one before.
    pub(super) section: u64,
    pub(super) released: u64,
    /// The space's heap epoch when this ring last invalidated its caches.
    heap_epoch: u64,
    pub(super) engine: EngineState,
    mark: Mark,
    /// Nothing reads a recording's.
    log: Arc<RingLog>,
    /// What the open section needs, and nothing else may be holding.
    pub(super) held: Vec<Allocation>,
    space: Arc<Space>,
    pub(super) storage: Storage,
    pub(super) backlog: Backlog,
    /// For a ring in VRAM.
    pub(super) shadow: Option<Box<ShadowBuffer>>,
}

pub(super) enum Storage {
    Ring {
        chunks: RingChunks,
        /// The ways back into the ring with preemption off, and with it on.
        gates: [GpuAddress; 2],
    },
    Recorded(Recorded),
}

impl CommandBuffer {
    /// One that a running queue executes, section by section.
    pub(super) fn for_ring(
        ring: &RingRegistration,
        encoder: Encoder,
        backlog: Backlog,
        gates: [GpuAddress; 2],
        shadow: Option<Box<ShadowBuffer>>,
    ) -> Result<Self> {
        let storage = Storage::Ring {
            chunks: RingChunks::new(shadow.as_ref().map_or(Place::Commands, |it| it.place)),
            gates,
        };
        let commands = Self {
            mark: Mark {
                ring: ring.bit,
                list: ListBit::default(),
            },
            log: ring.log.clone(),
            backlog,
            shadow,
            ..Self::empty(ring.page().space(), encoder, storage)
        };
        commands.with_first_chunk()
    }

    /// One of second-level batches, for the rings of `vram`'s tile to call. If it `is_serial`, each
    /// piece of work starts after the last has ended.
    pub fn for_recording(
        space: &Arc<Space>,
        vram: Vram,
        encoder: Encoder,
        is_serial: bool,
    ) -> Result<Self> {
        Self::recorded_in(Recorded::new(vram), space, encoder, is_serial)
    }

    pub(super) fn recorded_in(
        recorded: Recorded,
        space: &Arc<Space>,
        encoder: Encoder,
        is_serial: bool,
    ) -> Result<Self> {
        let commands = Self {
            engine: EngineState::of_recording(encoder, is_serial),
            ..Self::empty(space, encoder, Storage::Recorded(recorded))
        };
        commands.with_first_chunk()
    }

    fn empty(space: &Arc<Space>, encoder: Encoder, storage: Storage) -> Self {
        Self {
            batch: Batch::new(&mut [], GpuAddress(0)),
            encoder,
            payload_next: 0,
            payload_end: 0,
            chunk_start: GpuAddress(0),
            committed: GpuAddress(0),
            section: 0,
            released: 0,
            heap_epoch: space.heap_epoch(),
            engine: EngineState::of_ring(),
            mark: Mark::default(),
            log: Arc::default(),
            held: Vec::new(),
            space: space.clone(),
            storage,
            backlog: Backlog::default(),
            shadow: None,
        }
    }

    fn with_first_chunk(mut self) -> Result<Self> {
        let chunk = self.new_chunk(Contents::Commands, 0)?;
        self.note_move(Contents::Commands, chunk.0.0);
        self.enter_chunk(chunk);
        if let Storage::Recorded(recorded) = &mut self.storage {
            recorded.calls.push(Call::Batch(chunk.0));
        }
        self.commit();
        Ok(self)
    }

    #[inline]
    pub fn encoder(&self) -> Encoder {
        self.encoder
    }

    #[inline]
    pub fn space(&self) -> &Arc<Space> {
        &self.space
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        matches!(self.storage, Storage::Recorded(_))
    }

    /// What it marks memory with.
    #[inline(always)]
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// Gives the sections from the open one on to `list`.
    #[inline]
    pub fn change_list(&mut self, list: ListBit) {
        self.log.change_list(self.mark.list, list, self.released);
        self.mark.list = list;
    }

    /// Keeps `memory` for the commands written next. The caller holds it until they are released.
    #[inline]
    pub fn uses(&mut self, memory: &Allocation) {
        match &mut self.storage {
            Storage::Ring { .. } => memory.mark_used_by(self.mark),
            Storage::Recorded(recorded) => recorded.keep(memory),
        }
    }

    /// [`Self::uses`], for memory that the caller cannot hold for so long.
    #[inline(always)]
    pub fn holds(&mut self, memory: Allocation) {
        self.uses(&memory);
        if !self.is_recording() {
            self.held.push(memory);
        }
    }

    /// Notes, for deferred frees, what the open section's launch may touch without naming it.
    #[inline(always)]
    pub fn log_launch(&self, reach: Reach) {
        self.log.note(reach, self.section, self.space.allocations());
    }

    /// Has each execution of a recording [log](Self::log_launch) a launch of this `reach`.
    pub fn record_reach(&mut self, reach: Reach) {
        if let Storage::Recorded(recorded) = &mut self.storage {
            recorded.reach = recorded.reach.max(reach);
        }
    }

    /// A cursor with room for `dwords`, at most 1024.
    #[inline(always)]
    pub fn reserve(&mut self, dwords: usize) -> Result<&mut Batch<'static>> {
        // One new chunk is enough. As a loop, this lets the compiler drop the cursor's own checks.
        while !self.batch.has_room(dwords + RESERVED_DWORDS) {
            self.chain()?;
        }
        Ok(&mut self.batch)
    }

    /// Whether `dwords` of commands and `bytes` of payloads fit, with no stale code cached.
    #[inline(always)]
    pub fn is_ready_for(&self, dwords: usize, bytes: usize) -> bool {
        likely(self.heap_epoch == self.space.heap_epoch())
            && likely(self.has_room_for_payloads(bytes))
            && likely(self.batch.has_room(dwords + RESERVED_DWORDS))
    }

    /// The cursor, for what is known to fit. A section's end always does.
    #[inline]
    pub fn cursor(&mut self) -> &mut Batch<'static> {
        &mut self.batch
    }

    /// Writes one operation of the encoder.
    #[inline(always)]
    pub fn emit(&mut self, operation: impl FnOnce(Encoder, &mut Batch<'static>)) -> Result<()> {
        operation(self.encoder, self.reserve(Encoder::MAX_DWORDS)?);
        Ok(())
    }

    /// Host memory in the heap that stays until the commands written next have run. `bytes` is a
    /// multiple of the payload alignment, and not zero.
    ///
    /// # Safety
    ///
    /// There must be room for `bytes`, as after [`Self::reserve_payloads`].
    #[inline(always)]
    pub unsafe fn take_payload(&mut self, bytes: usize) -> NonNull<u8> {
        debug_assert!(self.has_room_for_payloads(bytes));
        let address = GpuAddress(self.payload_next);
        self.payload_next += bytes as u64;
        // SAFETY: the address lies in a chunk.
        unsafe { pointer(address) }
    }

    #[inline(always)]
    fn has_room_for_payloads(&self, bytes: usize) -> bool {
        self.payload_next + bytes as u64 <= self.payload_end
    }

    /// A [payload](Self::take_payload) that starts with `bytes`. This may write a barrier.
    pub fn payload_from(&mut self, bytes: &[u8], alignment: usize) -> Result<GpuAddress> {
        let size = bytes.len().next_multiple_of(alignment);
        self.reserve_payloads(size)?;
        let address = GpuAddress(self.payload_next);
        // SAFETY: the room was just made, and is at least as long as the bytes.
        unsafe {
            (self.take_payload(size))
                .copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len())
        };
        Ok(address)
    }

    /// Makes sure that the next `bytes` of payloads, at most 256 KiB, come with no barrier.
    #[inline]
    pub fn reserve_payloads(&mut self, bytes: usize) -> Result<()> {
        match self.has_room_for_payloads(bytes) {
            true => Ok(()),
            false => self.next_payload_chunk(bytes as u64),
        }
    }

    /// Lets the scheduler take the engine away between commands, or forbids that. While it is
    /// forbidden, nothing may wait for another queue.
    pub fn set_preemptible(&mut self, is_preemptible: bool) -> Result<()> {
        self.reserve(Encoder::MAX_DWORDS)?;
        match &mut self.storage {
            Storage::Ring { gates, .. } => {
                let gate = gates[usize::from(is_preemptible)];
                self.encoder.pass_gate(&mut self.batch, gate);
            }
            Storage::Recorded(recorded) => {
                self.encoder.end(&mut self.batch);
                let next = Call::Batch(self.batch.address());
                recorded
                    .calls
                    .extend([Call::SetPreemptible(is_preemptible), next]);
            }
        }
        Ok(())
    }

    /// Drops what the engine has cached of code and state, if [`Space::heaps_changed`] was called.
    /// For a recording, the ring that executes it does so.
    #[inline]
    pub fn refresh_caches(&mut self) -> Result<()> {
        match self.heap_epoch == self.space.heap_epoch() {
            true => Ok(()),
            false => self.invalidate_caches(),
        }
    }

    #[cold]
    fn invalidate_caches(&mut self) -> Result<()> {
        let epoch = self.space.heap_epoch();
        if !self.is_recording() {
            self.emit(|encoder, batch| encoder.invalidate_caches(batch))?;
        }
        self.heap_epoch = epoch;
        Ok(())
    }

    #[cold]
    fn next_payload_chunk(&mut self, bytes: u64) -> Result<()> {
        // The engine may still cache what an earlier user left in the next chunk.
        self.invalidate_caches()?;
        self.note_move(Contents::Payloads, 0);
        (self.payload_next, self.payload_end) = (0, 0);
        let (start, size) = self.new_chunk(Contents::Payloads, bytes)?;
        assert!(bytes <= size, "a payload is larger than a chunk");
        self.note_move(Contents::Payloads, start.0);
        (self.payload_next, self.payload_end) = (start.0, start.0 + size);
        Ok(())
    }

    #[cold]
    fn chain(&mut self) -> Result<()> {
        let chunk = self.new_chunk(Contents::Commands, 0)?;
        self.leave(chunk.0);
        self.trace();
        self.note_move(Contents::Commands, chunk.0.0);
        self.enter_chunk(chunk);
        Ok(())
    }

    fn new_chunk(&mut self, contents: Contents, needed: u64) -> Result<Extent> {
        match &mut self.storage {
            Storage::Ring { chunks, .. } => {
                let backlog = &mut self.backlog;
                let chunk = chunks.next(&self.space, contents, needed, self.section, backlog)?;
                chunk.mark_used_by(self.mark);
                Ok(RingChunks::extent(chunk))
            }
            Storage::Recorded(recorded) => recorded.next(&self.space, contents, needed),
        }
    }

    /// Where the next command goes, and the next payload.
    pub fn cursors(&self) -> [u64; 2] {
        [self.batch.address().0, self.payload_next]
    }

    fn note_move(&mut self, contents: Contents, to: u64) {
        let from = self.cursors()[contents as usize];
        if let Some(shadow) = &mut self.shadow {
            shadow.written.moved(contents as usize, from, to);
        } else if let Storage::Recorded(recorded) = &mut self.storage {
            recorded.written.moved(contents as usize, from, to);
        }
    }

    /// Ends the commands at the cursor, so that the engine goes on at `next`.
    fn leave(&mut self, next: GpuAddress) {
        match self.storage {
            Storage::Ring { .. } => self.encoder.jump(&mut self.batch, next),
            Storage::Recorded(_) => self.encoder.jump_in_call(&mut self.batch, next),
        }
    }

    fn enter_chunk(&mut self, (start, size): Extent) {
        self.chunk_start = start;
        self.point_at(start, start + size);
    }

    fn point_at(&mut self, start: GpuAddress, end: GpuAddress) {
        let dwords = (end.0 - start.0) as usize / 4;
        // SAFETY: the range lies in one of this buffer's chunks, which outlive the cursor and
        // which nothing else on the CPU uses.
        self.batch = unsafe { Batch::from_raw(pointer(start).cast(), dwords, start) };
    }

    /// Makes a ring's commands so far final.
    #[inline]
    pub(super) fn commit_section(&mut self) {
        self.trace();
        self.committed = self.batch.address();
    }

    /// Makes the commands so far final.
    pub fn commit(&mut self) {
        self.commit_section();
        if let Storage::Recorded(recorded) = &mut self.storage {
            recorded.committed_calls = recorded.calls.len();
        }
    }

    /// Takes back the commands since the last commit.
    #[cold]
    pub fn roll_back(&mut self) {
        let end = self.batch.address() + 4 * self.batch.remaining() as u64;
        if let Storage::Recorded(recorded) = &mut self.storage {
            recorded.calls.truncate(recorded.committed_calls);
        }
        if (self.chunk_start..end).contains(&self.committed) {
            self.point_at(self.committed, end);
        } else {
            let start = self.chunk_start;
            self.point_at(
                self.committed,
                self.committed + 4 * Encoder::JUMP_DWORDS as u64,
            );
            self.leave(start);
            self.enter_chunk((start, end.0 - start.0));
            self.commit();
        }
        // An invalidation may be among what was taken back.
        self.heap_epoch = u64::MAX;
        self.held.clear();
    }

    /// Ends a recording's open batch, so that the ring can do something before the next. Returns
    /// how many calls there are before that.
    pub fn split(&mut self) -> Result<usize> {
        self.reserve(1)?;
        let Storage::Recorded(recorded) = &mut self.storage else {
            return Ok(0);
        };
        if recorded.calls.last() != Some(&Call::Batch(self.batch.address())) {
            self.encoder.end(&mut self.batch);
            recorded.calls.push(Call::Batch(self.batch.address()));
        }
        Ok(recorded.calls.len() - 1)
    }

    /// Ends a recording.
    pub fn into_recorded(mut self) -> Recorded {
        self.encoder.end(&mut self.batch);
        self.trace();
        self.note_move(Contents::Commands, 0);
        self.note_move(Contents::Payloads, 0);
        match self.storage {
            Storage::Recorded(recorded) => recorded,
            Storage::Ring { .. } => Recorded::default(),
        }
    }

    /// Traces this chunk's commands that are not final yet.
    #[inline(always)]
    fn trace(&self) {
        if tilewright_trace::is_on() {
            self.trace_commands();
        }
    }

    #[cold]
    fn trace_commands(&self) {
        let end = self.batch.address();
        let start = match (self.chunk_start..=end).contains(&self.committed) {
            true => self.committed,
            false => self.chunk_start,
        };
        if start == end {
            return;
        }
        let count = (end.0 - start.0) as usize / 4;
        // SAFETY: these are words that the cursor has passed, in its chunk.
        let words = unsafe { NonNull::slice_from_raw_parts(pointer(start).cast(), count).as_ref() };
        tilewright_trace::record(|| Record::Commands {
            what: match self.is_recording() {
                true => Words::Recording,
                false => Words::Batch,
            },
            engine: self.encoder.class().to_string(),
            address: start.0,
            words: words.to_vec(),
        });
    }
}

impl AsMut<Self> for CommandBuffer {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

/// # Safety
///
/// `address` must lie in a mapping, and so not be zero.
#[inline]
unsafe fn pointer(address: GpuAddress) -> NonNull<u8> {
    // SAFETY: the caller's promise.
    unsafe { NonNull::new_unchecked(std::ptr::with_exposed_provenance_mut(address.0 as usize)) }
}
