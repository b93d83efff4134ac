//! The properties of events.

use crate::error::{Result, ensure};

bitflags::bitflags! {
    /// The properties of an event. Bits 0 to 6 are those of `ze_event_counter_based_flag_t`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct EventFlags: u32 {
        /// A [`List`](crate::List) may signal it. Assumed unless `RECORDED` is set.
        const IMMEDIATE = 1 << 0;
        /// A [`Recording`](crate::Recording) may signal it.
        const RECORDED = 1 << 1;
        /// The host may observe it. Every event allows that, with or without this.
        const HOST_VISIBLE = 1 << 2;
        /// It may be shared with another process.
        const IPC = 1 << 3;
        /// Its signals are timed; see [`Event::timing`](crate::Event::timing).
        const DEVICE_TIMESTAMP = 1 << 4;
        /// Its signals are timed, and [`Event::nanoseconds`](crate::Event::nanoseconds) gives them
        /// on the host's clock.
        const HOST_TIMESTAMP = 1 << 5;
        /// It orders work outside a graph. Every event can, with or without this.
        const GRAPH_EXTERNAL = 1 << 6;
        /// Its signals raise an interrupt, which wakes a sleeping host wait at once.
        const INTERRUPT = 1 << 16;
        /// Host waits on it spin, and never sleep.
        const SPIN = 1 << 17;
    }
}

impl EventFlags {
    pub(crate) const TIMED: Self = Self::DEVICE_TIMESTAMP.union(Self::HOST_TIMESTAMP);
    pub(crate) const ANY_LIST: Self = Self::IMMEDIATE.union(Self::RECORDED);

    #[inline]
    pub(super) fn checked(self) -> Result<Self> {
        let unknown = self.bits() & !Self::all().bits();
        ensure!(
            unknown == 0,
            InvalidArgument,
            "event flags {unknown:#x} have no meaning"
        );
        ensure!(
            !self.contains(Self::TIMED),
            InvalidArgument,
            "an event has DEVICE_TIMESTAMP or HOST_TIMESTAMP, not both"
        );
        ensure!(
            !(self.intersects(Self::TIMED) && self.contains(Self::IPC)),
            InvalidArgument,
            "an event with timestamps cannot have IPC"
        );
        Ok(match self.intersects(Self::ANY_LIST) {
            true => self,
            false => self | Self::IMMEDIATE,
        })
    }
}
