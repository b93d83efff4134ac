//! Copies and fills. An engine does those that it can reach, and the list's thread the rest.

use tilewright_runtime::{self as rt, Append};

use crate::abi::{Chain, Handle, In};
use crate::context::Context;
use crate::device::Device;
use crate::driver::Driver;
use crate::event::{Event, Ordering};
use crate::list::{List, append, task};
use crate::memory::not_null;
use crate::status::{Code, Result, call, known, require};
use crate::sys::*;

/// The most that the host holds at once of a copy that goes through it.
const STAGED_BYTES: usize = 4 << 20;

/// Bytes that the caller named by a pointer.
#[derive(Clone)]
pub struct Memory {
    address: usize,
    size: usize,
    /// None for ordinary memory, which the caller keeps valid until the work is done.
    buffer: Option<rt::Buffer>,
}

impl Memory {
    #[inline]
    pub fn find(pointer: *const u8, size: usize) -> Result<Self> {
        not_null(pointer)?;
        let buffer = Driver::get()?
            .allocations
            .with(pointer, |found| found.buffer.clone());
        let room = match &buffer {
            Some(buffer) => buffer.as_ptr().addr() + buffer.size() as usize - pointer.addr(),
            None => (isize::MAX as usize).saturating_sub(pointer.addr()),
        };
        require!(
            size <= room,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "{size} bytes at {pointer:p} go past the end of the allocation, which is {room} bytes on"
        );
        require!(
            buffer.is_some() || size == 0 || !rt::is_device_pointer(pointer),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{pointer:p} is device memory, but lies in no live allocation"
        );
        Ok(Self {
            address: pointer.expose_provenance(),
            size,
            buffer,
        })
    }

    pub fn of(span: rt::Span) -> Self {
        Self {
            address: span.as_ptr().expose_provenance(),
            size: span.size() as usize,
            buffer: Some(span.buffer().clone()),
        }
    }

    fn pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    fn span(&self) -> Option<rt::Span<'_>> {
        let buffer = self.buffer.as_ref()?;
        let start = (self.address - buffer.as_ptr().addr()) as u64;
        buffer.slice(start..start + self.size as u64).ok()
    }

    /// Its span, if `list`'s engine can reach it.
    pub fn span_for(&self, list: &List) -> Option<rt::Span<'_>> {
        self.span().filter(|span| {
            let buffer = span.buffer();
            *buffer.context() == list.context
                && buffer
                    .device()
                    .is_none_or(|home| list.device.shares_card_with(home))
        })
    }

    pub fn in_vram(&self) -> Option<rt::Span<'_>> {
        self.span().filter(|span| span.buffer().device().is_some())
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> rt::Result<()> {
        assert!(offset + bytes.len() <= self.size);
        if let Some(span) = self.in_vram() {
            return span
                .slice(offset as u64..(offset + bytes.len()) as u64)?
                .write(bytes);
        }
        // SAFETY: the bytes lie within memory that the caller gave to this work.
        unsafe {
            self.pointer()
                .add(offset)
                .copy_from(bytes.as_ptr(), bytes.len())
        };
        Ok(())
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> rt::Result<()> {
        assert!(offset + bytes.len() <= self.size);
        if let Some(span) = self.in_vram() {
            return span
                .slice(offset as u64..(offset + bytes.len()) as u64)?
                .read(bytes);
        }
        // SAFETY: as in `write`.
        unsafe {
            self.pointer()
                .add(offset)
                .copy_to(bytes.as_mut_ptr(), bytes.len())
        };
        Ok(())
    }

    /// Fills it from `from` now, on this thread.
    pub fn copy_now(&self, from: &Self) -> rt::Result<()> {
        self.copy_part(0, from, 0, self.size)
    }

    fn copy_part(
        &self,
        offset: usize,
        from: &Self,
        from_offset: usize,
        size: usize,
    ) -> rt::Result<()> {
        let mut staged = vec![0; size.min(STAGED_BYTES)];
        (0..size).step_by(STAGED_BYTES).try_for_each(|done| {
            let piece = &mut staged[..STAGED_BYTES.min(size - done)];
            from.read(from_offset + done, piece)?;
            self.write(offset + done, piece)
        })
    }
}

fn copy(list: &List, to: *mut u8, from: *const u8, size: usize, order: Ordering) -> Result {
    let (target, source) = (Memory::find(to, size)?, Memory::find(from, size)?);
    let order = order.whole();
    if size == 0 || to.cast_const() == from {
        return append!(list, |on| on.barrier(order));
    }
    require!(
        to.addr().abs_diff(from.addr()) >= size,
        ZE_RESULT_ERROR_OVERLAPPING_REGIONS,
        "a copy's source and target overlap"
    );
    // The host copies its own memory at once, which is better than through a staging buffer.
    let through_engine =
        |near: rt::Span, far: &Memory| near.buffer().device().is_some() && far.in_vram().is_none();
    match (target.span_for(list), source.span_for(list)) {
        (Some(to), Some(from)) => append!(list, |on| on.copy(to, from, order)),
        (Some(to), None) if through_engine(to, &source) => {
            // SAFETY: the specification has the caller keep its memory until the copy is done.
            append!(list, |on| unsafe { on.copy_from_host(to, from, order) })
        }
        (None, Some(from)) if through_engine(from, &target) => {
            // SAFETY: as above.
            append!(list, |on| unsafe { on.copy_to_host(to, from, order) })
        }
        _ => {
            let work = task(move || target.copy_now(&source));
            append!(list, |on| on.host_task(work, order))
        }
    }
}

pub extern "C" fn zeCommandListAppendMemoryCopy(
    list: Handle<List>,
    to: *mut u8,
    from: *const u8,
    size: usize,
    signal: Handle<Event>,
    wait_count: u32,
    waits: In<Handle<Event>>,
) -> Code {
    call(|| {
        copy(
            list.get()?,
            to,
            from,
            size,
            Ordering::new(signal, wait_count, waits)?,
        )
    })
}

pub extern "C" fn zeCommandListAppendMemoryCopyWithParameters(
    list: Handle<List>,
    to: *mut u8,
    from: *const u8,
    size: usize,
    extensions: Chain,
    signal: Handle<Event>,
    wait_count: u32,
    waits: In<Handle<Event>>,
) -> Code {
    call(|| {
        extensions.allow_only(&[])?;
        copy(
            list.get()?,
            to,
            from,
            size,
            Ordering::new(signal, wait_count, waits)?,
        )
    })
}

pub extern "C" fn zeCommandListAppendMemoryCopyFromContext(
    list: Handle<List>,
    to: *mut u8,
    context: Handle<Context>,
    from: *const u8,
    size: usize,
    signal: Handle<Event>,
    wait_count: u32,
    waits: In<Handle<Event>>,
) -> Code {
    call(|| {
        let (list, _) = (list.get()?, context.get()?);
        copy(
            list,
            to,
            from,
            size,
            Ordering::new(signal, wait_count, waits)?,
        )
    })
}

fn fill(
    list: &List,
    to: *mut u8,
    pattern: In<u8>,
    pattern_size: usize,
    size: usize,
    order: Ordering,
) -> Result {
    let (target, first) = (Memory::find(to, size)?, pattern.get()?);
    require!(
        pattern_size > 0,
        ZE_RESULT_ERROR_INVALID_SIZE,
        "a fill's pattern is empty"
    );
    let mut fetched = Vec::new();
    let pattern = if rt::is_device_pointer(first) {
        let source = Memory::find(first, pattern_size)?;
        fetched.resize(pattern_size, 0);
        source.read(0, &mut fetched)?;
        &fetched
    } else {
        pattern.array(pattern_size)?
    };
    let order = order.whole();
    if let Some(span) = target
        .span_for(list)
        .filter(|_| pattern_size <= rt::MAX_PATTERN)
    {
        return append!(list, |on| on.fill(span, pattern, order));
    }
    let pattern = pattern.to_vec();
    let work = task(move || {
        let piece = pattern.repeat(size.clamp(1, STAGED_BYTES).div_ceil(pattern.len()));
        let mut offsets = (0..size).step_by(piece.len());
        offsets
            .try_for_each(|offset| target.write(offset, &piece[..piece.len().min(size - offset)]))
    });
    append!(list, |on| on.host_task(work, order))
}

pub extern "C" fn zeCommandListAppendMemoryFill(
    list: Handle<List>,
    to: *mut u8,
    pattern: In<u8>,
    pattern_size: usize,
    size: usize,
    signal: Handle<Event>,
    wait_count: u32,
    waits: In<Handle<Event>>,
) -> Code {
    call(|| {
        fill(
            list.get()?,
            to,
            pattern,
            pattern_size,
            size,
            Ordering::new(signal, wait_count, waits)?,
        )
    })
}

pub extern "C" fn zeCommandListAppendMemoryFillWithParameters(
    list: Handle<List>,
    to: *mut u8,
    pattern: In<u8>,
    pattern_size: usize,
    size: usize,
    extensions: Chain,
    signal: Handle<Event>,
    wait_count: u32,
    waits: In<Handle<Event>>,
) -> Code {
    call(|| {
        extensions.allow_only(&[])?;
        fill(
            list.get()?,
            to,
            pattern,
            pattern_size,
            size,
            Ordering::new(signal, wait_count, waits)?,
        )
    })
}

/// One side of a region copy, from its first byte to its last.
#[derive(Clone)]
struct Region {
    memory: Memory,
    row_pitch: usize,
    slice_pitch: usize,
}

/// A region's width in bytes, its height and its depth. A depth of zero means two dimensions.
fn extent(region: &ze_copy_region_t) -> [usize; 3] {
    [region.width, region.height, region.depth.max(1)].map(|side| side as usize)
}

impl Region {
    fn find(
        base: *const u8,
        region: &ze_copy_region_t,
        row_pitch: u32,
        slice_pitch: u32,
    ) -> Result<Self> {
        not_null(base)?;
        let slice_pitch = if region.depth == 0 { 0 } else { slice_pitch };
        let offset = |[x, y, z]: [u32; 3]| {
            let rows = y as usize * row_pitch as usize + x as usize;
            rows.saturating_add(z as usize * slice_pitch as usize)
        };
        let start = offset([region.originX, region.originY, region.originZ]);
        let size = match extent(region).contains(&0) {
            true => 0,
            false => offset([
                region.width,
                region.height - 1,
                region.depth.saturating_sub(1),
            ]),
        };
        // Measured from the base, so that the region cannot stray into another allocation.
        let whole = Memory::find(base, start.saturating_add(size))?;
        Ok(Self {
            memory: Memory {
                address: whole.address + start,
                size,
                ..whole
            },
            row_pitch: row_pitch as usize,
            slice_pitch: slice_pitch as usize,
        })
    }

    fn rows_for(&self, list: &List) -> Option<rt::Rows<'_>> {
        let span = self.memory.span_for(list)?;
        Some(rt::Rows::new(
            span,
            self.row_pitch as u64,
            self.slice_pitch as u64,
        ))
    }

    /// The part from a slice's row on.
    fn onwards(&self, [row, slice]: [usize; 2]) -> Self {
        let mut rest = self.clone();
        let skipped = row * self.row_pitch + slice * self.slice_pitch;
        rest.memory.address += skipped;
        rest.memory.size -= skipped;
        rest
    }

    /// Copies a box with the engine if it reaches both sides, and else with the list's thread.
    fn append(&self, list: &List, from: &Self, extent: [usize; 3], order: rt::Order) -> Result {
        if let (Some(to), Some(from)) = (self.rows_for(list), from.rows_for(list)) {
            let extent = extent.map(|side| side as u64);
            return append!(list, |on| on.copy_region(to, from, extent, order));
        }
        let (to, from, [width, height, depth]) = (self.clone(), from.clone(), extent);
        let work = task(move || {
            (0..height * depth).try_for_each(|row| {
                let start = |of: &Self| row % height * of.row_pitch + row / height * of.slice_pitch;
                to.memory
                    .copy_part(start(&to), &from.memory, start(&from), width)
            })
        });
        append!(list, |on| on.host_task(work, order))
    }
}

fn copy_region(
    list: &List,
    to: &Region,
    from: &Region,
    extent: [usize; 3],
    order: Ordering,
) -> Result {
    let [width, height, depth] = extent;
    if extent.contains(&0) {
        return append!(list, |on| on.barrier(order.whole()));
    }
    let is_direct = to.rows_for(list).is_some() && from.rows_for(list).is_some();
    if is_direct || to.memory.in_vram().or(from.memory.in_vram()).is_none() {
        return to.append(list, from, extent, order.whole());
    }
    // The host would need a round trip for each row of VRAM, so rows are packed in a host buffer.
    append!(list, |on| on.check(order.whole()))?;
    let rows = (STAGED_BYTES / width).clamp(1, height);
    let slices = if rows == height {
        (STAGED_BYTES / (width * rows)).clamp(1, depth)
    } else {
        1
    };
    let buffer = list.context.host_buffer((width * rows * slices) as u64)?;
    let packed = Region {
        memory: Memory::of(buffer.all()),
        row_pitch: width,
        slice_pitch: width * rows,
    };
    for slice in (0..depth).step_by(slices) {
        for row in (0..height).step_by(rows) {
            let part = [width, rows.min(height - row), slices.min(depth - slice)];
            let is_last = row + rows >= height && slice + slices >= depth;
            packed.append(
                list,
                &from.onwards([row, slice]),
                part,
                order.part(row + slice == 0, false),
            )?;
            to.onwards([row, slice])
                .append(list, &packed, part, order.part(false, is_last))?;
        }
    }
    Ok(())
}

pub extern "C" fn zeCommandListAppendMemoryCopyRegion(
    list: Handle<List>,
    to: *mut u8,
    to_region: In<ze_copy_region_t>,
    to_row_pitch: u32,
    to_slice_pitch: u32,
    from: *const u8,
    from_region: In<ze_copy_region_t>,
    from_row_pitch: u32,
    from_slice_pitch: u32,
    signal: Handle<Event>,
    wait_count: u32,
    waits: In<Handle<Event>>,
) -> Code {
    call(|| {
        let (list, order) = (list.get()?, Ordering::new(signal, wait_count, waits)?);
        let (to_region, from_region) = (to_region.get()?, from_region.get()?);
        require!(
            extent(to_region) == extent(from_region),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the regions differ in size: {:?} and {:?}",
            extent(to_region),
            extent(from_region)
        );
        let to = Region::find(to, to_region, to_row_pitch, to_slice_pitch)?;
        let from = Region::find(from, from_region, from_row_pitch, from_slice_pitch)?;
        copy_region(list, &to, &from, extent(to_region), order)
    })
}

/// A hint, and shared memory never moves.
pub extern "C" fn zeCommandListAppendMemoryPrefetch(
    list: Handle<List>,
    pointer: *const u8,
    _size: usize,
) -> Code {
    call(|| list.get().and_then(|_| not_null(pointer)))
}

/// A hint, like a prefetch.
pub extern "C" fn zeCommandListAppendMemAdvise(
    list: Handle<List>,
    device: Handle<Device>,
    pointer: *const u8,
    _size: usize,
    advice: u32,
) -> Code {
    call(|| {
        let _ = (list.get()?, device.get()?, not_null(pointer)?);
        known(
            "the advice",
            advice,
            ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION,
        )
    })
}
