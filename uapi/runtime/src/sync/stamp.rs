//! Storage for timestamps. Each signal gets fresh storage, so reuse never shows an old stamp.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use tilewright_fork::sync::Mutex;
use tilewright_ring::{GpuAddress, StampSlot};

use super::wraps::Extended;
use crate::device::{Device, Member, Timestamp, coarse_host_time};
use crate::error::Result;
use crate::vm::{Allocation, Place, Space};

/// When some work began and ended. For a profiling tag the two are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// When all that it waited for was done.
    pub start: Timestamp,
    /// When it was done.
    pub end: Timestamp,
}

impl Timing {
    /// The time from start to end.
    pub fn duration(&self) -> std::time::Duration {
        let nanoseconds = self
            .end
            .nanoseconds()
            .saturating_sub(self.start.nanoseconds());
        std::time::Duration::from_nanos(nanoseconds)
    }
}

/// A page of stamps, which one ring writes.
pub(crate) struct StampPage {
    pub memory: Allocation,
    member: Member,
    /// Tells its list from others in a trace.
    list: u64,
    /// The words given out so far. Only the ring's owner changes it.
    taken: AtomicUsize,
    /// Used only if the clock wraps.
    extended: Mutex<Extended>,
}

impl StampPage {
    pub const BYTES: u64 = 4096;
    const WORDS: usize = (Self::BYTES / Stamp::WORD_STRIDE) as usize;

    /// Makes every word unwritten and free. The GPU must be done with the page.
    pub fn reset(&self) {
        let mut extended = self.extended.lock();
        self.words().iter().for_each(StampSlot::clear);
        self.taken.store(0, Ordering::Release);
        extended.reset(coarse_host_time());
    }

    /// Two fresh words, unless the page is full. A stamp that `has_start` uses both.
    #[inline(always)]
    pub fn take(self: &Arc<Self>, has_start: bool) -> Option<Stamp> {
        let first = self.taken.load(Ordering::Relaxed);
        (first < Self::WORDS).then(|| {
            self.taken.store(first + 2, Ordering::Relaxed);
            Stamp {
                page: self.clone(),
                end: self.address(first + 1).0 | u64::from(has_start),
            }
        })
    }

    #[inline]
    fn index_of(&self, word: GpuAddress) -> usize {
        ((word.0 - self.address(0).0) / Stamp::WORD_STRIDE) as usize
    }

    #[inline]
    fn address(&self, index: usize) -> GpuAddress {
        self.memory.address() + index as u64 * Stamp::WORD_STRIDE
    }

    fn words(&self) -> &[StampSlot; Self::WORDS] {
        // SAFETY: they are all of `memory`, which is aligned, and which the host only accesses
        // atomically.
        unsafe { &*std::ptr::with_exposed_provenance(self.address(0).0 as usize) }
    }

    fn scan(&self, extended: &mut Extended) {
        let now = coarse_host_time();
        let load = |index: usize| self.words()[index].read();
        let words = self.taken.load(Ordering::Acquire);
        extended.scan(words, load, self.member.device.clock(), now);
    }

    /// The moment in a word, unless the GPU has not written it.
    fn read(&self, index: usize) -> Option<Timestamp> {
        let (clock, raw) = (self.member.device.clock(), self.words()[index].read()?);
        if !clock.wraps() {
            return Some(clock.timestamp(raw));
        }
        let mut extended = self.extended.lock();
        if extended.ticks(index).is_none() {
            self.scan(&mut extended);
        }
        extended.ticks(index).map(|ticks| clock.timestamp(ticks))
    }

    /// Whether the GPU has ended every stamp in it.
    pub fn is_finished(&self) -> bool {
        let (stamps, _) = self.words().as_chunks();
        stamps.iter().all(|[_, end]| end.read().is_some())
    }
}

/// The words that one signal's work writes. Their page is not used again while this lives.
#[derive(Clone)]
pub(crate) struct Stamp {
    page: Arc<StampPage>,
    /// The address of its end, plus one if it has a start in the word before. A tag has none.
    end: u64,
}

impl Stamp {
    /// A post-sync's address is a multiple of 16 too (intel/compute-runtime `command_encoder.h`).
    pub const WORD_STRIDE: u64 = size_of::<StampSlot>() as u64;

    #[inline]
    pub fn start_address(&self) -> GpuAddress {
        GpuAddress(self.end_address().0 - (self.end & 1) * Self::WORD_STRIDE)
    }

    #[inline]
    pub fn end_address(&self) -> GpuAddress {
        GpuAddress(self.end & !1)
    }

    pub fn device(&self) -> &Device {
        &self.page.member.device
    }

    /// Tells the list that writes it from others.
    pub(super) fn list(&self) -> u64 {
        self.page.list
    }

    /// None until the GPU has written it.
    pub fn read(&self) -> Option<Timing> {
        let end = self.page.read(self.page.index_of(self.end_address()))?;
        let start = self.page.read(self.page.index_of(self.start_address()))?;
        let timing = Timing { start, end };
        tilewright_trace::record(|| tilewright_trace::Record::Timed {
            device: self.device().to_string(),
            simulated: self.device().card().simulated,
            list: self.page.list,
            start: timing.start.nanoseconds(),
            end: timing.end.nanoseconds(),
        });
        Some(timing)
    }
}

/// Makes a context's pages of stamps, and [scans](super::wraps) those whose clocks wrap.
#[derive(Default)]
pub(crate) struct WrapTracker {
    /// Each with the first word that was pending at the last scan, if any.
    pages: Mutex<Vec<(Weak<StampPage>, Option<usize>)>>,
}

impl WrapTracker {
    /// An empty page for a list of `member`, which traces call `list`.
    pub fn new_page(
        &self,
        space: &Arc<Space>,
        member: &Member,
        list: u64,
    ) -> Result<Arc<StampPage>> {
        let (bytes, alignment) = (StampPage::BYTES, Stamp::WORD_STRIDE);
        let page = Arc::new(StampPage {
            memory: Allocation::new(space, Place::Signalling, bytes, alignment)?,
            member: member.clone(),
            list,
            taken: AtomicUsize::new(0),
            extended: Mutex::default(),
        });
        page.reset();
        if member.device.clock().wraps() {
            self.pages.lock().push((Arc::downgrade(&page), None));
        }
        Ok(page)
    }

    /// Call this much more often than a clock wraps.
    pub fn scan(&self, space: &Space) -> Result<()> {
        let mut to_read: Vec<Member> = Vec::new();
        self.pages.lock().retain_mut(|(page, pending_at)| {
            let Some(page) = page.upgrade() else {
                return false;
            };
            let mut extended = page.extended.lock();
            page.scan(&mut extended);
            let written = 2 * extended.first_pending();
            let pending = (written < page.taken.load(Ordering::Relaxed)).then_some(written);
            let is_stalled = std::mem::replace(pending_at, pending) == pending && pending.is_some();
            // While work is held up, the device's clock is read rather than worked out.
            if (is_stalled || page.member.device.clock().needs_reading())
                && !to_read.iter().any(|member| member.bit == page.member.bit)
            {
                to_read.push(page.member.clone());
            }
            true
        });
        (to_read.iter()).try_for_each(|member| space.read_clocks(member).map(drop))
    }
}
