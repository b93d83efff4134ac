//! Copies and fills of memory objects and of memory that is named by pointer.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::mapping::{is_mapped_for_writing, overlap};
use super::{Access, Layout, MemoryObject};
use crate::platform::error::Result;
use crate::platform::process::Platform;
use crate::{Append, Device, List, Operand, Order};

/// The most rows that one append copies.
const MOST_ROWS: usize = 1 << 24;

/// A range that a [`Transfer`] reads or writes. It keeps any object or allocation alive.
#[derive(Clone)]
pub struct Bytes(Place);

#[derive(Clone)]
enum Place {
    /// The range is within the object's storage.
    Object(MemoryObject, Range<u64>),
    Memory(Operand),
}

impl From<Operand> for Bytes {
    fn from(operand: Operand) -> Self {
        Self(Place::Memory(operand))
    }
}

impl MemoryObject {
    /// Its `size` bytes from `offset` on.
    pub fn bytes(&self, offset: usize, size: usize) -> Result<Bytes> {
        Ok(self.stored_bytes(self.part(offset, size)?))
    }

    pub(super) fn stored_bytes(&self, range: Range<u64>) -> Bytes {
        Bytes(Place::Object(self.clone(), range))
    }
}

impl Bytes {
    /// [`Platform::operand`], but shared virtual memory that is mapped for writing is the host's
    /// copy of it.
    ///
    /// # Safety
    ///
    /// As for [`Operand::ordinary`], unless `pointer` lies in an allocation that is not so mapped.
    pub unsafe fn on_host(pointer: *const u8, size: usize) -> Result<Operand> {
        // SAFETY: the caller's promise.
        unsafe {
            match is_mapped_for_writing(pointer, size) {
                true => Ok(Operand::ordinary(pointer, size)),
                false => Platform::operand(pointer, size),
            }
        }
    }

    pub(super) fn size(&self) -> u64 {
        match &self.0 {
            Place::Object(_, range) => range.end - range.start,
            Place::Memory(operand) => operand.size(),
        }
    }

    /// How far apart their starts are, if both are objects' with the same storage or both are not.
    fn distance(&self, other: &Self) -> Option<u64> {
        match (&self.0, &other.0) {
            (Place::Object(one, here), Place::Object(other, there)) => {
                let is_same = Arc::ptr_eq(&one.0.storage, &other.0.storage);
                is_same.then(|| here.start.abs_diff(there.start))
            }
            (Place::Memory(one), Place::Memory(other)) => {
                Some(one.address().abs_diff(other.address()))
            }
            _ => None,
        }
    }

    fn migrates(&self) -> bool {
        matches!(&self.0, Place::Object(object, _) if object.0.storage.migrates())
    }

    fn make_current(&self, list: &mut List, access: Access) -> Result<()> {
        match &self.0 {
            Place::Object(it, range) => it.0.storage.make_current(list, range.clone(), access),
            Place::Memory(_) => Ok(()),
        }
    }

    fn operand(&self, device: &Device) -> Result<Operand> {
        Ok(match &self.0 {
            Place::Object(it, range) => it.0.storage.buffer(device)?.slice(range.clone())?.into(),
            Place::Memory(operand) => operand.clone(),
        })
    }
}

/// A copy or a fill that has been checked, and can be appended any number of times.
#[derive(Clone)]
pub struct Transfer {
    to: Bytes,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Bytes(Bytes),
    /// With the layouts of the target and of the source.
    Rectangle(Bytes, [Layout; 2]),
    Pattern(SmallVec<[u8; 16]>),
}

impl Transfer {
    /// A copy between ranges of one size.
    pub fn copy(to: Bytes, from: Bytes) -> Self {
        let source = Source::Bytes(from);
        Self { to, source }
    }

    /// A copy between boxes of one extent. Each side is the bytes from its box's first to its last.
    pub fn copy_rectangle((to, there): (Bytes, Layout), (from, here): (Bytes, Layout)) -> Self {
        match there.is_packed() && here.is_packed() {
            true => Self::copy(to, from),
            false => Self::rectangle(to, from, [there, here]),
        }
    }

    pub(super) fn rectangle(to: Bytes, from: Bytes, layouts: [Layout; 2]) -> Self {
        let source = Source::Rectangle(from, layouts);
        Self { to, source }
    }

    /// Repeats `pattern`, which is not empty.
    pub fn fill(to: Bytes, pattern: &[u8]) -> Self {
        let source = Source::Pattern(pattern.into());
        Self { to, source }
    }

    fn source(&self) -> Option<&Bytes> {
        match &self.source {
            Source::Bytes(from) | Source::Rectangle(from, _) => Some(from),
            Source::Pattern(_) => None,
        }
    }

    /// Whether it reads a byte that it writes. Boxes with different pitches count as doing so if
    /// they interleave.
    pub fn overlaps(&self) -> bool {
        let Some((from, distance)) =
            (self.source()).and_then(|it| Some((it, it.distance(&self.to)?)))
        else {
            return false;
        };
        match (&self.source, &self.to.0, &from.0) {
            (Source::Rectangle(_, [to, from]), ..) if to.pitches == from.pitches => {
                to.overlaps_at(distance)
            }
            (_, Place::Object(_, to), Place::Object(_, from)) => overlap(to, from),
            _ => distance < from.size(),
        }
    }

    /// Whether [`Self::prepare`] may have anything to do.
    pub fn migrates(&self) -> bool {
        self.to.migrates() || self.source().is_some_and(Bytes::migrates)
    }

    /// [Brings](MemoryObject::make_current) its memory to the device of `list`.
    pub fn prepare(&self, list: &mut List) -> Result<()> {
        if let Some(from) = self.source() {
            from.make_current(list, Access::Read)?;
        }
        let access = match &self.source {
            // The gaps keep their contents.
            Source::Rectangle(_, [to, _]) if !to.is_packed() => Access::ReadWrite,
            _ => Access::Overwrite,
        };
        self.to.make_current(list, access)
    }

    /// Appends it. Each time that it runs, it must have been [prepared](Self::prepare).
    pub fn append(&self, on: &mut impl Append, order: Order<'_>) -> Result<()> {
        let to = self.to.operand(on.device())?;
        match &self.source {
            _ if to.size() == 0 => on.barrier(order)?,
            Source::Pattern(pattern) => on.fill_any(to, pattern, order)?,
            Source::Bytes(from) => match from.operand(on.device())? {
                // A buffer that lies in the program's allocation is read into that.
                from if from.address() == to.address() => on.barrier(order)?,
                from => on.copy_any(to, from, order)?,
            },
            Source::Rectangle(from, layouts) => {
                let sides = [to, from.operand(on.device())?];
                copy_boxes(on, &sides, layouts, order)?;
            }
        }
        Ok(())
    }

    /// [Prepares](Self::prepare) and [appends](Self::append) it, after the order's events.
    pub fn submit(&self, list: &mut List, order: Order<'_>) -> Result<()> {
        if !self.migrates() {
            return self.append(list, order);
        }
        let (waits, signal) = order.split();
        list.barrier(waits)?;
        self.prepare(list)?;
        self.append(list, signal)
    }
}

/// Copies the second box to the first, in as few appends as [`MOST_ROWS`] allows.
fn copy_boxes(
    on: &mut impl Append,
    sides: &[Operand; 2],
    layouts: &[Layout; 2],
    order: Order<'_>,
) -> crate::Result<()> {
    let (waits, signal) = order.split();
    let mut parts = layouts[0].parts(MOST_ROWS).enumerate().peekable();
    while let Some((index, ([y, z], extent))) = parts.next() {
        let [to, from] = [0, 1].map(|side| {
            let [row, slice] = layouts[side].pitches.map(|it| it as u64);
            (sides[side].clone()).rows(y as u64 * row + z as u64 * slice, row, slice)
        });
        let order = match (index == 0, parts.peek().is_none()) {
            (true, true) => order,
            (true, false) => waits,
            (false, true) => signal,
            (false, false) => Order::NONE,
        };
        on.copy_region_any(&to, &from, extent.map(|it| it as u64), order)?;
    }
    Ok(())
}
