//! The checks of copies and fills. Each gives a [`Transfer`], for a queue or a command buffer.

use opencl_sys::*;
use tilewright_runtime::Operand;
use tilewright_runtime::platform::{self, Bytes, Layout, MemoryObject, Transfer};

use super::Memory;
use crate::abi::{Handle, InArray};
use crate::context::Context;
use crate::status::{Result, require};

/// The size of the widest type, `long16`.
const MAX_PATTERN: usize = 128;

/// One side of a rectangle's copy, as the calls give it.
#[derive(Clone, Copy)]
pub struct Rectangle<'call> {
    origin: InArray<'call, usize>,
    pitches: [usize; 2],
}

impl<'call> Rectangle<'call> {
    pub fn new(origin: InArray<'call, usize>, row_pitch: usize, slice_pitch: usize) -> Self {
        let pitches = [row_pitch, slice_pitch];
        Self { origin, pitches }
    }

    /// # Safety
    ///
    /// Unless they are null, its origin and `region` must have three numbers each.
    pub(super) unsafe fn layout(self, region: InArray<usize>) -> Result<Layout> {
        require!(
            !self.origin.is_null() && !region.is_null(),
            CL_INVALID_VALUE,
            "a rectangle's origin or region is null"
        );
        // SAFETY: the caller's promise.
        let [origin, region] =
            [self.origin, region].map(|it| unsafe { it.as_ptr().cast::<[usize; 3]>().read() });
        Ok(Layout::new(origin, region, self.pitches)?)
    }
}

/// The bytes that a box takes in `buffer`.
pub(super) fn box_in(buffer: &MemoryObject, layout: Layout) -> Result<(Bytes, Layout)> {
    Ok((buffer.bytes(layout.start, layout.size)?, layout))
}

fn without_overlap(transfer: Transfer) -> Result<Transfer> {
    require!(
        !transfer.overlaps(),
        CL_MEM_COPY_OVERLAP,
        "a copy's source and target overlap"
    );
    Ok(transfer)
}

/// As `clEnqueueCopyBuffer`. Each side has its offset.
pub fn copy_buffer(
    context: &Context,
    (from, from_offset): (Handle<Memory>, usize),
    (to, to_offset): (Handle<Memory>, usize),
    size: usize,
) -> Result<Transfer> {
    let (from, to) = (
        from.get()?.buffer_in(context)?,
        to.get()?.buffer_in(context)?,
    );
    let (from, to) = (from.bytes(from_offset, size)?, to.bytes(to_offset, size)?);
    without_overlap(Transfer::copy(to, from))
}

/// As `clEnqueueCopyBufferRect`.
///
/// # Safety
///
/// Unless they are null, the origins and `region` must have three numbers each.
pub unsafe fn copy_rectangle(
    context: &Context,
    (from, source): (Handle<Memory>, Rectangle),
    (to, target): (Handle<Memory>, Rectangle),
    region: InArray<usize>,
) -> Result<Transfer> {
    let (from, to) = (
        from.get()?.buffer_in(context)?,
        to.get()?.buffer_in(context)?,
    );
    // SAFETY: the caller's promise.
    let (source, target) = unsafe { (source.layout(region)?, target.layout(region)?) };
    require!(
        from != to || source.pitches == target.pitches,
        CL_INVALID_VALUE,
        "a copy within one buffer needs equal pitches, not {:?} and {:?}",
        source.pitches,
        target.pitches
    );
    let (from, to) = (box_in(from, source)?, box_in(to, target)?);
    let copy = Transfer::copy_rectangle(to, from);
    require!(
        !copy.overlaps(),
        CL_MEM_COPY_OVERLAP,
        "a copy's source and target overlap, with row and slice pitches of {:?} and {:?}",
        source.pitches,
        target.pitches
    );
    Ok(copy)
}

/// `start` is the offset or the address of `to`.
///
/// # Safety
///
/// Unless it is null, `pattern` must have `pattern_size` bytes.
unsafe fn fill(
    (to, start, size): (Bytes, usize, usize),
    pattern: *const u8,
    pattern_size: usize,
) -> Result<Transfer> {
    require!(
        pattern_size.is_power_of_two() && pattern_size <= MAX_PATTERN,
        CL_INVALID_VALUE,
        "a pattern's size is a power of two up to {MAX_PATTERN}, not {pattern_size}"
    );
    require!(
        start.is_multiple_of(pattern_size) && size.is_multiple_of(pattern_size),
        CL_INVALID_VALUE,
        "a fill's start and size must be multiples of its pattern's {pattern_size} bytes"
    );
    require!(!pattern.is_null(), CL_INVALID_VALUE, "the pattern is null");
    let bytes = &mut [0; MAX_PATTERN][..pattern_size];
    // SAFETY: the caller's promise.
    unsafe { Bytes::on_host(pattern, pattern_size) }?.read(0, bytes)?;
    Ok(Transfer::fill(to, bytes))
}

/// As `clEnqueueFillBuffer`.
///
/// # Safety
///
/// Unless it is null, `pattern` must have `pattern_size` bytes.
pub unsafe fn fill_buffer(
    context: &Context,
    buffer: Handle<Memory>,
    (pattern, pattern_size): (*const u8, usize),
    offset: usize,
    size: usize,
) -> Result<Transfer> {
    let to = buffer.get()?.buffer_in(context)?.bytes(offset, size)?;
    // SAFETY: the caller's promise.
    unsafe { fill((to, offset, size), pattern, pattern_size) }
}

/// Finds the bytes at a pointer: [`Bytes::on_host`] for a command that is enqueued now, and
/// `Platform::operand` for one that is recorded.
type Find = unsafe fn(*const u8, usize) -> platform::Result<Operand>;

/// As `clEnqueueSVMMemcpy`.
///
/// # Safety
///
/// Each side that lies in no allocation must have `size` bytes whenever the copy runs.
pub unsafe fn copy_pointers(
    find: Find,
    to: *mut u8,
    from: *const u8,
    size: usize,
) -> Result<Transfer> {
    // SAFETY: the caller's promise.
    let (to, from) = unsafe { (find(to, size)?, find(from, size)?) };
    without_overlap(Transfer::copy(to.into(), from.into()))
}

/// As `clEnqueueSVMMemFill`.
///
/// # Safety
///
/// As for [`copy_pointers`] and [`fill_buffer`].
pub unsafe fn fill_pointer(
    find: Find,
    to: *mut u8,
    (pattern, pattern_size): (*const u8, usize),
    size: usize,
) -> Result<Transfer> {
    // SAFETY: the caller's promise.
    unsafe {
        let bytes = find(to, size)?.into();
        fill((bytes, to.addr(), size), pattern, pattern_size)
    }
}
