//! Small allocations out of large chunks, since a VFIO container holds only 65,535 mappings.
//!
//! A range of VRAM that is freed while an importer maps it is *withheld* from reuse. Each large
//! page that then holds no allocation is discarded, so that only the importer goes on paying for it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::chunk::Chunk;
use super::pages::Pages;
use super::place::Place;
use super::ranges::FreeRanges;
use crate::error::Result;

/// Chunks double in size up to this.
const LARGEST_SHARED_CHUNK: u64 = 64 << 20;

/// The state of a range that comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Freed {
    /// It still holds the zeros that it was handed out with.
    Zeroed,
    Written,
    /// It was exported, so an importer may still map it.
    Exported,
}

struct PooledChunk {
    chunk: Chunk,
    /// Empty unless the chunk can be exported.
    pages: Pages,
}

/// The chunks of one [`Place`]. Each is a region, named by its first address.
#[derive(Default)]
pub(super) struct Pool {
    chunks: BTreeMap<u64, PooledChunk>,
    free: FreeRanges,
    /// One empty chunk is kept, so that allocating and freeing by turns stays cheap.
    spare: Option<u64>,
    /// The end of each withheld range, and its chunk, by its start.
    withheld: BTreeMap<u64, (u64, u64)>,
}

impl Pool {
    /// Takes a range from the chunks at hand. Returns its start and its chunk's.
    #[inline]
    pub fn take(&mut self, size: u64, alignment: u64) -> Option<(u64, u64)> {
        let (start, chunk) = match self.free.take(size, alignment) {
            Some(found) => found,
            None => {
                self.reclaim_withheld();
                self.free.take(size, alignment)?
            }
        };
        self.spare.take_if(|spare| *spare == chunk);
        self.pooled(chunk).pages.allocate(&(start..start + size));
        Some((start, chunk))
    }

    /// Clears what earlier allocations left in `range`, which is whole pages and was just taken.
    /// After an error the range is free again.
    pub fn zero(&mut self, range: Range<u64>, chunk: u64) -> Result<()> {
        let pooled = self.pooled(chunk);
        let Some(dirty) = pooled.pages.take_dirty(&range) else {
            return Ok(());
        };
        let cleared = pooled.chunk.clear(dirty);
        cleared.inspect_err(|_| drop(self.give(range, chunk, Freed::Written)))
    }

    /// The chunk that starts at `start`.
    pub fn chunk(&self, start: u64) -> &Chunk {
        &self.chunks[&start].chunk
    }

    #[inline]
    fn pooled(&mut self, start: u64) -> &mut PooledChunk {
        self.chunks.get_mut(&start).expect("a chunk's start")
    }

    /// The size for a new chunk, if the first has `first` bytes.
    pub fn next_chunk_size(&self, first: u64) -> u64 {
        (first << self.chunks.len().min(16)).min(LARGEST_SHARED_CHUNK)
    }

    /// Adds a chunk whose first `taken` bytes are in use.
    pub fn add(&mut self, chunk: Chunk, taken: u64, is_exportable: bool) {
        let Range { start, end } = chunk.range();
        self.free.give(start + taken..end, start);
        let mut pages = match is_exportable {
            true => Pages::new(start..end),
            false => Pages::default(),
        };
        pages.allocate(&(start..start + taken));
        self.chunks.insert(start, PooledChunk { chunk, pages });
    }

    /// Takes a range back. Returns a chunk that is no longer wanted.
    #[inline]
    pub fn give(&mut self, range: Range<u64>, chunk: u64, freed: Freed) -> Option<Chunk> {
        let pooled = self.pooled(chunk);
        let has_emptied_page = pooled.pages.free(&range, freed != Freed::Zeroed);
        let (whole, is_unused) = (pooled.chunk.range(), pooled.pages.are_unused());
        if freed == Freed::Exported && pooled.chunk.revoke(range.clone()) {
            self.withheld.insert(range.start, (range.end, chunk));
        } else if self.free.give(range.clone(), chunk) == whole {
            return self.spare.replace(chunk).and_then(|old| self.remove(old));
        }
        if has_emptied_page && is_unused {
            return self.remove(chunk);
        }
        if has_emptied_page && !self.withheld.is_empty() {
            self.discard_unused(&range, chunk);
        }
        None
    }

    /// The chunk that holds an allocated `address`.
    pub fn chunk_at(&self, address: u64) -> Option<&Chunk> {
        let (_, pooled) = self.chunks.range(..=address).next_back()?;
        Some(&pooled.chunk)
    }

    pub fn give_up_spare(&mut self) -> Option<Chunk> {
        let spare = self.spare.take()?;
        self.remove(spare)
    }

    #[cold]
    fn remove(&mut self, chunk: u64) -> Option<Chunk> {
        self.forget(self.chunks.get(&chunk)?.chunk.range(), chunk);
        self.chunks.remove(&chunk).map(|pooled| pooled.chunk)
    }

    /// Discards the large pages of `range` that hold no allocation, but some withheld bytes.
    #[cold]
    fn discard_unused(&mut self, range: &Range<u64>, chunk: u64) {
        for page in self.chunks[&chunk].pages.unused(range).collect::<Vec<_>>() {
            if self.withheld_in(&page).next().is_some() {
                self.chunk(chunk).discard(page.clone());
                self.forget(page, chunk);
            }
        }
    }

    /// Never hands out `range` again.
    fn forget(&mut self, range: Range<u64>, chunk: u64) {
        self.free.cut(range.clone());
        self.pooled(chunk).pages.discard(&range);
        let pages = &self.chunks[&chunk].pages;
        let is_gone = |withheld: &Range<u64>| pages.parts(withheld).next().is_none();
        for gone in self.withheld_in(&range).filter(is_gone).collect::<Vec<_>>() {
            self.withheld.remove(&gone.start);
        }
    }

    /// The withheld ranges that have any byte of `range`.
    fn withheld_in(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let earlier = self.withheld.range(..range.end).rev();
        (earlier.map(|(&start, &(end, _))| start..end)).take_while(|it| it.end > range.start)
    }

    /// Frees the withheld ranges whose importers have let go.
    #[cold]
    fn reclaim_withheld(&mut self) {
        self.withheld.retain(|&start, &mut (end, chunk)| {
            let pooled = &self.chunks[&chunk];
            let is_imported = pooled.chunk.revoke(start..end);
            if !is_imported {
                for part in pooled.pages.parts(&(start..end)) {
                    self.free.give(part, chunk);
                }
            }
            is_imported
        });
    }
}

/// A context's pools. There are so few that a search is quicker than a hash.
#[derive(Default)]
pub(super) struct Pools(Vec<(Place, Pool)>);

impl Pools {
    /// That of `place`, which starts out empty.
    #[inline(always)]
    pub fn of(&mut self, place: Place) -> &mut Pool {
        let mut index = 0;
        while self.0.get(index).is_some_and(|(its, _)| *its != place) {
            index += 1;
        }
        if index == self.0.len() {
            index = self.add(place);
        }
        &mut self.0[index].1
    }

    #[cold]
    fn add(&mut self, place: Place) -> usize {
        // The program's own memory comes and goes most often, so it is found first.
        let is_programs = matches!(place, Place::Host | Place::Device(_));
        let index = if is_programs { 0 } else { self.0.len() };
        self.0.insert(index, (place, Pool::default()));
        index
    }

    pub fn give_up_spares(&mut self) {
        for (_, pool) in &mut self.0 {
            pool.give_up_spare();
        }
    }
}
