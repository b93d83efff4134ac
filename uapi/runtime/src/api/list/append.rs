//! The appends that lists and recorders share.

use std::sync::Arc;

use zerocopy::IntoBytes;

use super::options::Order;
use super::region::Rows;
use super::sink::Sink;
use super::timings;
use crate::api::event::EventKind;
use crate::api::{Context, Event, Kernel, Operand, OperandRows, ReservationSet, Span, Tag};
use crate::device::Device;
use crate::encode::{Command, MAX_PATTERN};
use crate::error::{ErrorKind, Result, ensure};
use crate::sync::Timing;
use crate::transfer::{HostOperation, PageableGuard};

/// What can be appended both to a [`List`](super::List) and to a [`Recorder`](super::Recorder).
///
/// An append's event, and its timestamps, cover all of its work.
///
/// An append that fails with a misuse appends nothing, and leaves the list usable. One that runs
/// out of memory after a part of it has taken effect loses the context.
pub trait Append {
    #[doc(hidden)]
    fn sink(&mut self) -> Sink<'_>;

    /// The context that the list belongs to.
    fn context(&self) -> &Context;

    /// The device that its work runs on.
    fn device(&self) -> &Device;

    /// Checks that the list can wait for and signal the order's events, and appends nothing.
    fn check(&mut self, order: Order<'_>) -> Result<()> {
        self.sink().identity().check_order(order)
    }

    /// Launches `groups` work-groups of `kernel`, with its present arguments and group size.
    ///
    /// # Safety
    ///
    /// A kernel is code that Rust cannot check. It must touch only memory that it was given, and
    /// must not race with other work or with references that the host holds.
    #[inline]
    unsafe fn launch(&mut self, kernel: &Kernel, groups: [u32; 3], order: Order<'_>) -> Result<()> {
        self.sink().launch(kernel, &groups, order)
    }

    /// [`Self::launch`], compiled into its caller: for a C API's entry point.
    ///
    /// # Safety
    ///
    /// As for [`Self::launch`].
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn launch_inline(
        &mut self,
        kernel: &Kernel,
        groups: &[u32; 3],
        order: Order<'_>,
    ) -> Result<()> {
        self.sink().launch_inline(kernel, groups, order)
    }

    /// Launches a root group: all its work-groups are resident together on one tile, so that they
    /// can meet at a barrier.
    ///
    /// # Safety
    ///
    /// As for [`Self::launch`].
    unsafe fn launch_cooperative(
        &mut self,
        kernel: &Kernel,
        groups: [u32; 3],
        order: Order<'_>,
    ) -> Result<()> {
        self.sink().launch_cooperative(kernel, groups, order)
    }

    /// Launches `kernel` on one tile, after all earlier work. Its group counts are the three `u32`
    /// at the start of `groups`, which are read when the launch's turn comes.
    ///
    /// # Safety
    ///
    /// As for [`Self::launch`], with whatever counts are there then. The work-items along each axis
    /// must number less than 2^32.
    unsafe fn launch_indirect(
        &mut self,
        kernel: &Kernel,
        groups: impl Into<Operand>,
        order: Order<'_>,
    ) -> Result<()>
    where
        Self: Sized,
    {
        (self.sink()).launch_indirect(&[kernel], None, groups.into().bytes(), order)
    }

    /// As [`Self::launch_indirect`] for the first of `kernels`, one after another. The `u32` at the
    /// start of `count` says how many, and `groups` has three counts for each of `kernels`.
    ///
    /// # Safety
    ///
    /// As for [`Self::launch_indirect`]. The kernels must not change `count` or `groups`.
    unsafe fn launch_several_indirect(
        &mut self,
        kernels: &[&Kernel],
        count: impl Into<Operand>,
        groups: impl Into<Operand>,
        order: Order<'_>,
    ) -> Result<()>
    where
        Self: Sized,
    {
        let (count, groups) = (count.into(), groups.into());
        (self.sink()).launch_indirect(kernels, Some(count.bytes()), groups.bytes(), order)
    }

    /// Runs a reservation set on one tile, after all earlier work and before all later work.
    ///
    /// # Safety
    ///
    /// As for [`Self::launch`], for each of its kernels.
    unsafe fn launch_set(&mut self, set: &ReservationSet, order: Order<'_>) -> Result<()> {
        let sink = self.sink();
        let identity = sink.identity();
        set.0.check_launch(&identity.space, &identity.member)?;
        sink.append(&Command::LaunchSet(&set.0), order)
    }

    /// Copies between spans of equal size, at any alignment. They must not overlap.
    #[inline]
    fn copy(&mut self, to: Span<'_>, from: Span<'_>, order: Order<'_>) -> Result<()> {
        (self.sink().reaching([to, from])?).copy(to.bytes(), from.bytes(), order)
    }

    /// Copies a box of `[width, height, depth]`, where the width is in bytes.
    fn copy_region(
        &mut self,
        to: Rows<'_>,
        from: Rows<'_>,
        extent: [u64; 3],
        order: Order<'_>,
    ) -> Result<()> {
        let sink = self.sink().reaching([to.span, from.span])?;
        sink.copy_region(&to.rows(), &from.rows(), extent, order)
    }

    /// Repeats `pattern` over a span of any size and alignment. The last copy may be cut short.
    fn fill(&mut self, to: Span<'_>, pattern: &[u8], order: Order<'_>) -> Result<()> {
        ensure!(
            (1..=MAX_PATTERN).contains(&pattern.len()),
            InvalidArgument,
            "a fill's pattern has 1 to {MAX_PATTERN} bytes, not {}",
            pattern.len()
        );
        (self.sink().reaching([to])?).fill(to.bytes(), pattern, order)
    }

    /// As [`Self::copy`], between any memory. What the list's engine cannot reach (pageable memory,
    /// another card, another context) goes through a thread of the list's, in the list's order. If
    /// that thread's part fails, the context is lost.
    #[inline]
    fn copy_any(
        &mut self,
        to: impl Into<Operand>,
        from: impl Into<Operand>,
        order: Order<'_>,
    ) -> Result<()>
    where
        Self: Sized,
    {
        (self.sink()).copy(to.into().bytes(), from.into().bytes(), order)
    }

    /// As [`Self::copy_region`], between [any memory](Self::copy_any).
    fn copy_region_any(
        &mut self,
        to: &OperandRows,
        from: &OperandRows,
        extent: [u64; 3],
        order: Order<'_>,
    ) -> Result<()>
    where
        Self: Sized,
    {
        (self.sink()).copy_region(&to.rows(), &from.rows(), extent, order)
    }

    /// As [`Self::fill`], over [any memory](Self::copy_any) and with a pattern of any length.
    fn fill_any(&mut self, to: impl Into<Operand>, pattern: &[u8], order: Order<'_>) -> Result<()>
    where
        Self: Sized,
    {
        self.sink().fill(to.into().bytes(), pattern, order)
    }

    /// As [`Self::write_timestamp`], to eight bytes of [any memory](Self::copy_any) at any
    /// alignment.
    ///
    /// The GPU does not wait for a write to pageable memory. The host does that before a query, wait
    /// or read of this context tells that this or any later work is done, and before later copies
    /// and tasks for the host. With no such call the bytes arrive within a few milliseconds.
    #[inline]
    fn write_timestamp_any(&mut self, to: impl Into<Operand>, order: Order<'_>) -> Result<()>
    where
        Self: Sized,
    {
        let to = to.into();
        ensure!(
            to.size() == 8,
            InvalidArgument,
            "a timestamp has 8 bytes, not {}",
            to.size()
        );
        self.sink().write_timestamp(to.bytes(), order)
    }

    /// Calls `task` on a thread of the list's, after all earlier work and before all later work.
    /// If it panics, the context is lost. The thread has all signals blocked, but for faults.
    fn host_task(&mut self, task: Arc<dyn Fn() + Send + Sync>, order: Order<'_>) -> Result<()> {
        let operation = HostOperation::Callback(Arc::new(move |_| {
            task();
            Ok(())
        }));
        self.sink().append(&Command::Host(&operation, &[]), order)
    }

    /// Calls `report` as a [host task](Self::host_task), with the index, timing and device of each
    /// of `events` that a list has signalled. The order must make sure that they are complete.
    ///
    /// For a counter-based event it reads the signal that a wait appended now would wait for. For
    /// others it reads the last that has run.
    fn report_timings(
        &mut self,
        events: &[&Event],
        report: impl Fn(usize, Timing, &Device) + Send + Sync + 'static,
        order: Order<'_>,
    ) -> Result<()>
    where
        Self: Sized,
    {
        let report = move |_: &PageableGuard, index, timing, device: &Device| {
            report(index, timing, device);
            Ok(())
        };
        timings::append(
            self.sink(),
            events,
            report,
            HostOperation::Callback,
            &[],
            order,
        )
    }

    /// As [`Self::report_timings`], but writes each event's timing to its operand, in
    /// [any memory](Self::copy_any). That is the start and the end, as 64-bit words of ticks that
    /// are as wide as the card has them. An operand of 32 bytes gets the pair twice.
    fn write_timings(&mut self, targets: &[(&Event, Operand)], order: Order<'_>) -> Result<()>
    where
        Self: Sized,
    {
        ensure!(
            (targets.iter()).all(|(_, to)| matches!(to.size(), 16 | 32)),
            InvalidArgument,
            "an event's timing is written to 16 or 32 bytes"
        );
        let uses: Vec<_> = targets.iter().map(|(_, to)| to.bytes()).collect();
        let owned = targets
            .iter()
            .map(|(event, to)| (*event, to.bytes().owned()));
        let (events, targets): (Vec<_>, Vec<_>) = owned.unzip();
        let write = move |guard: &PageableGuard, index: usize, timing: Timing, device: &Device| {
            let mask = u64::MAX >> (u64::BITS - device.timestamp_bits());
            let pair = [timing.start, timing.end].map(|moment| moment.ticks() & mask);
            targets[index].fill(guard, pair.as_bytes())
        };
        timings::append(
            self.sink(),
            &events,
            write,
            HostOperation::Call,
            &uses,
            order,
        )
    }

    /// Holds all later work until all earlier work, and the order's events, are done.
    fn barrier(&mut self, order: Order<'_>) -> Result<()> {
        self.sink().append(&Command::Barrier, order)
    }

    /// Holds later work until `events` are complete.
    #[inline]
    fn wait(&mut self, events: &[&Event]) -> Result<()> {
        self.sink().wait(Order::after(events))
    }

    /// Signals `event` when all earlier work is done.
    fn signal(&mut self, event: &Event) -> Result<()> {
        self.barrier(Order::signal(event))
    }

    /// Clears a resettable event when all earlier work is done.
    fn reset(&mut self, event: &Event) -> Result<()> {
        let sink = self.sink();
        sink.identity().check_event(event)?;
        let EventKind::Resettable(flag) = event.kind() else {
            return Err(ErrorKind::InvalidArgument.because("a counter-based event cannot be reset"));
        };
        sink.append(&Command::Reset(flag), Order::NONE)
    }

    /// Places a profiling tag, after `events` and all earlier work. Later work waits for it.
    fn tag(&mut self, tag: &Tag, events: &[&Event]) -> Result<()> {
        let order = Order {
            is_tag: true,
            ..Order::new(events, Some(tag.event()))
        };
        // The timestamp waits for all earlier work.
        self.sink().wait(order)
    }

    /// Writes `value` to the aligned 64-bit word at the start of `to`, after all earlier work.
    fn write_word(&mut self, to: Span<'_>, value: u64, order: Order<'_>) -> Result<()> {
        to.expect_word()?;
        (self.sink().reaching([to])?).append(&Command::WriteWord(to.bytes(), value), order)
    }

    /// Writes the device's clock, in ticks and as wide as the card has it, to the aligned 64-bit
    /// word at the start of `to`, after all earlier work.
    fn write_timestamp(&mut self, to: Span<'_>, order: Order<'_>) -> Result<()> {
        to.expect_word()?;
        (self.sink().reaching([to])?).write_timestamp(to.slice(..8)?.bytes(), order)
    }
}
