//! How a list is made, and how one append is ordered.

use tilewright_protocol::Priority;
use tilewright_ring::EngineClass;

use crate::api::Event;
use crate::submit::RingPlacement;

/// The choices for a [`List`](crate::List) or a [`Recorder`](crate::Recorder).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListOptions {
    pub(super) class: EngineClass,
    pub(super) engine: u32,
    pub(super) in_order: bool,
    pub(super) priority: Priority,
    pub(super) counter_start: u64,
    pub(super) ring_placement: RingPlacement,
    has_own_ring: bool,
    has_copy_offload: bool,
}

impl ListOptions {
    /// In order, on the first compute engine. It launches kernels, and copies with kernels.
    pub const fn compute() -> Self {
        Self {
            class: EngineClass::Compute,
            engine: 0,
            in_order: true,
            priority: Priority::Normal,
            counter_start: 0,
            ring_placement: RingPlacement::SystemMemory,
            has_own_ring: false,
            has_copy_offload: false,
        }
    }

    /// In order, on the first copy engine.
    pub const fn copy() -> Self {
        Self {
            class: EngineClass::Copy,
            ..Self::compute()
        }
    }

    /// Chooses among the device's [engines of the class](crate::Device::engine_count). A recording
    /// runs on any of them.
    pub const fn engine(mut self, index: u32) -> Self {
        self.engine = index;
        self
    }

    /// Orders work only by events and barriers, so that kernels may run together. Such a list
    /// signals no counter-based event.
    pub const fn out_of_order(mut self) -> Self {
        self.in_order = false;
        self
    }

    /// Sets the list's standing among those that share its engine.
    pub const fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Gives the list a ring that it shares with no other. Its work then takes turns with theirs,
    /// so that neither waits for the end of the other's long kernels. Each turn costs a switch of
    /// context.
    pub const fn own_ring(mut self) -> Self {
        self.has_own_ring = true;
        self
    }

    /// Lets an in-order compute list hand large copies to or from host memory to a copy engine,
    /// which leaves the Xe cores to other lists. An A770's lists ignore this.
    pub const fn copy_offload(mut self) -> Self {
        self.has_copy_offload = true;
        self
    }

    pub(super) fn offloads_copies(&self) -> bool {
        self.has_copy_offload && self.in_order
    }

    pub(super) fn shares_ring(&self) -> bool {
        !self.has_own_ring && self.counter_start == 0
    }

    /// Sets where the list's ring lies. A recording lies in VRAM either way, if there is room.
    pub const fn ring_placement(mut self, placement: RingPlacement) -> Self {
        self.ring_placement = placement;
        self
    }

    /// Starts the counter at `value`, below 2^62, instead of zero: to try a rollover, say. The
    /// list then has its [own ring](Self::own_ring).
    pub const fn counter_start(mut self, value: u64) -> Self {
        self.counter_start = value;
        self
    }
}

impl Default for ListOptions {
    fn default() -> Self {
        Self::compute()
    }
}

/// What one append waits for, and what it signals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Order<'a> {
    pub(super) after: &'a [&'a Event],
    pub(super) signal: Option<&'a Event>,
    /// Whether the signal is a profiling tag: any list may place one, and it has no start.
    pub(super) is_tag: bool,
    /// Whether the work is a copy to pageable memory, which write-back orders after earlier ones.
    pub(super) is_download: bool,
}

impl<'a> Order<'a> {
    /// No waits and no signal: only the list's own order.
    pub const NONE: Self = Self::new(&[], None);

    /// Starts after `events`, and signals `signal` when done.
    #[inline]
    pub const fn new(events: &'a [&'a Event], signal: Option<&'a Event>) -> Self {
        Self {
            after: events,
            signal,
            is_tag: false,
            is_download: false,
        }
    }

    /// Starts after `events`.
    #[inline]
    pub const fn after(events: &'a [&'a Event]) -> Self {
        Self::new(events, None)
    }

    /// Signals `event` when done.
    #[inline]
    pub const fn signal(event: &'a Event) -> Self {
        Self::new(&[], Some(event))
    }

    /// Its waits, and its signal: for the first and the last of several appends.
    #[inline]
    pub(crate) const fn split(self) -> (Self, Self) {
        (Self::after(self.after), Self::new(&[], self.signal))
    }

    /// Also signals `event` when done.
    #[inline]
    pub const fn then_signal(self, event: &'a Event) -> Self {
        Self::new(self.after, Some(event))
    }
}
