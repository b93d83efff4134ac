//! The commands that order an engine's work: waits, barriers, signals and timestamps.

use tilewright_ring::{Batch, Compare, Encoder, EngineClass, GpuAddress};

use super::command_buffer::CommandBuffer;
use super::recorded::{Call, Recorded};
use crate::error::Result;
use crate::sync::{Awaited, Counter};
use crate::vm::{Allocation, Place, Reach};

/// Which kernels may still be running when the engine reaches the next command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Running {
    Nothing,
    /// None, but only later kernels are sure to see what the last ones wrote.
    Ordered,
    /// Kernels that flush their writes as they end.
    Flushing,
    /// Kernels that do not.
    Unflushed,
    /// The same, but later kernels may start beside them.
    Overlapping,
}

/// What the commands so far leave the engine doing.
pub(super) struct EngineState {
    pub running: Running,
    /// What a kernel with no post-sync leaves, and one with.
    after_kernels: [Running; 2],
    /// Whether a blit may have run since the last dummy one, on an engine that needs those.
    pub needs_dummy_blit: bool,
    dummy_target: Option<Allocation>,
}

impl EngineState {
    pub fn of_ring() -> Self {
        Self {
            running: Running::Nothing,
            after_kernels: [Running::Unflushed, Running::Flushing],
            needs_dummy_blit: false,
            dummy_target: None,
        }
    }

    pub fn of_recording(encoder: Encoder, is_serial: bool) -> Self {
        Self {
            after_kernels: match is_serial {
                true => Self::of_ring().after_kernels,
                false => [Running::Overlapping; 2],
            },
            // A recording cannot know what runs before it.
            needs_dummy_blit: encoder.needs_dummy_blit(),
            ..Self::of_ring()
        }
    }
}

impl CommandBuffer {
    /// Whether kernels with no barrier between them may overlap.
    pub fn allows_overlap(&self) -> bool {
        self.engine.after_kernels[0] == Running::Overlapping
    }

    /// Whether the commands so far leave no kernel running.
    #[inline(always)]
    pub(super) fn is_drained(&self) -> bool {
        self.engine.running == Running::Nothing
    }

    /// Call this before writing kernels. In serial work, it orders them after earlier ones. Its
    /// commands must be known to fit.
    #[inline(always)]
    pub fn order_kernels(&mut self) {
        let encoder = self.encoder();
        match self.engine.running {
            Running::Flushing => encoder.order(self.cursor()),
            Running::Unflushed => encoder.barrier(self.cursor()),
            _ => {}
        }
    }

    /// Call this after writing kernels, which flush their writes if they have a post-sync.
    #[inline(always)]
    pub fn after_kernels(&mut self, has_post_sync: bool) {
        self.engine.running = self.engine.after_kernels[usize::from(has_post_sync)];
    }

    /// Call this after writing a command that waits for all earlier work, and flushes its writes.
    #[inline(always)]
    pub fn after_stall(&mut self) {
        self.engine.running = Running::Nothing;
    }

    /// Holds later work until the low half of `word` is at least that of `target`.
    #[inline(always)]
    pub fn wait(&mut self, word: GpuAddress, target: u64) -> Result<()> {
        self.reserve(Encoder::MAX_DWORDS)?;
        if self.is_recording() {
            self.end_kernels();
            return self.record_wait(word, target as u32);
        }
        // SAFETY: the room was just made.
        unsafe { self.wait_in_ring(word, target) };
        Ok(())
    }

    /// [`Self::wait`] in a ring.
    ///
    /// # Safety
    ///
    /// There must be room for [`Encoder::MAX_DWORDS`].
    #[inline(always)]
    pub unsafe fn wait_in_ring(&mut self, word: GpuAddress, target: u64) {
        self.note_wait();
        self.end_kernels();
        let encoder = self.encoder();
        // SAFETY: the caller's promise, less a barrier.
        let batch =
            unsafe { (self.cursor()).assume_room(Encoder::MAX_DWORDS - Encoder::ORDER_DWORDS) };
        encoder.wait(batch, word, Compare::AtLeast, target as u32);
    }

    /// On a contended engine, the scheduler gives a ring that waits no turns. So no kernel may be
    /// left half done at a wait. In serial work, the same barrier would otherwise follow the wait.
    #[inline(always)]
    fn end_kernels(&mut self) {
        let encoder = self.encoder();
        match self.engine.running {
            Running::Nothing | Running::Ordered => {}
            Running::Flushing => {
                encoder.order(self.cursor());
                self.engine.running = Running::Ordered;
            }
            Running::Unflushed | Running::Overlapping => {
                encoder.barrier(self.cursor());
                self.after_stall();
            }
        }
    }

    #[inline]
    pub fn wait_on(&mut self, awaited: Awaited) -> Result<()> {
        self.holds(awaited.memory);
        self.wait(awaited.word, awaited.target)
    }

    /// Holds later work until `counter`, which the caller keeps, has reached `value`.
    #[inline]
    pub fn wait_for(&mut self, counter: &Counter, value: u64) -> Result<()> {
        self.uses(&counter.memory);
        let word = counter.word_to_await(value);
        word.map_or(Ok(()), |word| self.wait(word, value))
    }

    #[inline]
    fn note_wait(&mut self) {
        self.backlog.last_wait = self.section;
    }

    /// Writes an operation that starts by waiting for all earlier work and flushing its writes.
    #[inline(always)]
    pub fn after_all(
        &mut self,
        operation: impl FnOnce(Encoder, &mut Batch<'static>),
    ) -> Result<()> {
        self.emit(operation)?;
        self.after_stall();
        Ok(())
    }

    /// Makes later commands start after all earlier work.
    #[inline(always)]
    pub fn barrier(&mut self) -> Result<()> {
        match self.engine.running {
            Running::Nothing => Ok(()),
            _ => self.after_all(|encoder, batch| encoder.barrier(batch)),
        }
    }

    /// Writes `value` once all earlier work is done, and visible everywhere.
    #[inline(always)]
    pub fn signal(&mut self, word: GpuAddress, value: u64) -> Result<()> {
        self.after_all(
            #[inline(always)]
            |encoder, batch| encoder.signal(batch, word, value),
        )
    }

    /// [`Self::signal`] right after a kernel whose post-sync has released all that was written. It
    /// must end the section, which it always has room for.
    #[inline(always)]
    pub fn signal_after_post_sync(&mut self, word: GpuAddress, value: u64) {
        let (encoder, is_drained) = (self.encoder(), self.is_drained());
        // SAFETY: the room for the kernel was reserved along with this.
        let batch = unsafe {
            self.cursor()
                .assume_room(Encoder::SIGNAL_AFTER_POST_SYNC_DWORDS)
        };
        if is_drained {
            return encoder.store(batch, word, value);
        }
        encoder.signal_after_post_sync(batch, word, value);
        self.after_stall();
    }

    /// [`Self::timestamp`] to a [`StampSlot`](tilewright_ring::StampSlot), which takes no stall
    /// right after another. If it `is_last`, the host sees it before what is written next.
    #[inline(always)]
    pub fn stamp(&mut self, slot: GpuAddress, is_last: bool) -> Result<()> {
        if self.encoder().class() != EngineClass::Compute {
            return self.timestamp(slot);
        }
        self.barrier()?;
        self.emit(
            #[inline(always)]
            |encoder, batch| {
                encoder.stamp(batch, slot);
                if is_last {
                    encoder.finish_stamp(batch, slot);
                }
            },
        )
    }

    /// Writes the time when all earlier work is done.
    #[inline]
    pub fn timestamp(&mut self, word: GpuAddress) -> Result<()> {
        if self.engine.needs_dummy_blit {
            self.dummy_blit()?;
        }
        self.emit(|encoder, batch| encoder.timestamp(batch, word))
    }

    #[inline(never)]
    fn dummy_blit(&mut self) -> Result<()> {
        let address = match &self.engine.dummy_target {
            Some(target) => target.address(),
            None => {
                let bytes = Encoder::DUMMY_BLIT_BYTES;
                let target = Allocation::new(self.space(), Place::Host, bytes, 4096)?;
                self.uses(&target);
                self.engine.dummy_target.insert(target).address()
            }
        };
        self.emit(|encoder, batch| encoder.dummy_blit(batch, address))?;
        self.engine.needs_dummy_blit = false;
        Ok(())
    }

    /// Has a ring run some `calls` of a recording, whose patches have this `reach`.
    pub fn call(
        &mut self,
        recorded: &Recorded,
        calls: std::ops::Range<usize>,
        reach: Reach,
    ) -> Result<()> {
        recorded.mark_executed_by(self.mark());
        self.log_launch(recorded.reach.max(reach));
        // Recorded batches may have waits of their own.
        self.note_wait();
        for &call in &recorded.calls[calls] {
            match call {
                Call::Batch(address) => self.emit(|encoder, batch| encoder.call(batch, address)),
                Call::SetPreemptible(is_preemptible) => self.set_preemptible(is_preemptible),
            }?;
        }
        Ok(())
    }

    /// Call this when commands from elsewhere have run, or this buffer's own were taken back.
    pub fn forget_engine_state(&mut self) {
        let encoder = self.encoder();
        self.engine.needs_dummy_blit = encoder.needs_dummy_blit();
        if encoder.class() == EngineClass::Compute {
            self.after_kernels(false);
        }
    }
}
