//! What is known of the rings that may use an allocation.
//!
//! A command that names an allocation marks it with its ring and its list. A kernel can also reach
//! memory that its launch does not name, so each ring logs its last such launch.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::error::likely;

/// Some of a context's rings, one bit each. Beyond 64 rings bits are shared, which only makes a
/// free wait for more than it needs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RingSet(pub u64);

/// One of a context's lists. Beyond 64 lists bits are shared, with the same effect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ListBit(u64);

impl ListBit {
    pub const COUNT: usize = u64::BITS as usize;

    pub const fn new(index: usize) -> Self {
        Self(1 << index)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.trailing_zeros() as usize % Self::COUNT
    }
}

impl Default for ListBit {
    fn default() -> Self {
        Self::new(0)
    }
}

/// Whose commands are being written. A recording's have no ring.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub ring: RingSet,
    pub list: ListBit,
}

/// The rings and the lists that have used something.
#[derive(Default)]
pub(crate) struct Marks {
    rings: AtomicU64,
    lists: AtomicU64,
}

impl Marks {
    #[inline(always)]
    pub fn has(&self, mark: Mark) -> bool {
        likely(self.rings.load(Ordering::Relaxed) & mark.ring.0 != 0)
            && likely(self.lists.load(Ordering::Relaxed) & mark.list.0 != 0)
    }

    #[inline]
    pub fn add(&self, mark: Mark) {
        if likely(self.has(mark)) {
            return;
        }
        if mark.ring != RingSet::default() {
            self.rings.fetch_or(mark.ring.0, Ordering::Relaxed);
            self.lists.fetch_or(mark.list.0, Ordering::Relaxed);
        }
    }

    /// Forgets those that `other` does not have.
    #[inline]
    pub fn keep_only(&mut self, other: &Self) {
        *self.rings.get_mut() &= other.rings.load(Ordering::Relaxed);
        *self.lists.get_mut() &= other.lists.load(Ordering::Relaxed);
    }
}

/// A copy of something has not been used yet.
impl Clone for Marks {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Which allocations a launch may touch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// Only those that it names.
    #[default]
    Named,
    /// Any that exists at the launch, since an argument may be a raw pointer.
    Existing,
    /// Even later ones, since the kernel follows pointers that it finds in memory.
    Any,
}

/// What a free must know of one ring's sections. Only the thread that appends writes it.
#[repr(align(64))]
pub(crate) struct RingLog {
    /// The last launch of each [`Reach`].
    launches: [LoggedLaunch; 3],
    /// For each list, its last section: all ones for the one that appended last.
    list_ends: [AtomicU64; ListBit::COUNT],
}

impl Default for RingLog {
    fn default() -> Self {
        let is_first = |index| index == ListBit::default().index();
        Self {
            launches: Default::default(),
            list_ends: std::array::from_fn(|it| if is_first(it) { u64::MAX } else { 0 }.into()),
        }
    }
}

#[derive(Default)]
struct LoggedLaunch {
    section: AtomicU64,
    /// How many allocations the context had made by then.
    allocations: AtomicU64,
}

impl RingLog {
    #[inline(always)]
    pub fn note(&self, reach: Reach, section: u64, allocations: u64) {
        let entry = &self.launches[reach as usize];
        entry.section.store(section, Ordering::Relaxed);
        entry.allocations.store(allocations, Ordering::Relaxed);
    }

    /// Notes that the sections after `released` are those of list `to`.
    #[inline]
    pub fn change_list(&self, from: ListBit, to: ListBit, released: u64) {
        self.list_ends[to.index()].store(u64::MAX, Ordering::Relaxed);
        self.list_ends[from.index()].store(released, Ordering::Relaxed);
    }

    /// No section after this one of `ring` uses the allocation.
    #[inline]
    pub(super) fn last_use(&self, ring: RingSet, usage: &Snapshot) -> u64 {
        let last_naming = match (usage.rings & ring.0, usage.lists) {
            (0, _) => 0,
            (_, None) => u64::MAX,
            (_, Some(mut lists)) => {
                let mut last = 0;
                while lists != 0 {
                    last = last.max(self.list_ends[ListBit(lists).index()].load(Ordering::Relaxed));
                    lists &= lists - 1;
                }
                last
            }
        };
        let last_reaching = |reach: Reach| {
            let entry = &self.launches[reach as usize];
            let allocations = entry.allocations.load(Ordering::Relaxed);
            match allocations >= usage.reached_from[reach as usize] {
                true => entry.section.load(Ordering::Relaxed),
                false => 0,
            }
        };
        last_naming.max(last_reaching(Reach::Existing).max(last_reaching(Reach::Any)))
    }
}

/// The marks on one allocation. They are read after its last owner has dropped it, which orders
/// all the relaxed writes before.
#[derive(Default)]
pub(super) struct Usage {
    /// How many allocations the context had made before this one.
    pub serial: u64,
    /// Who has named it.
    pub marks: Marks,
    /// What belongs to a ring is marked only once, whichever lists then use it.
    pub is_marked_by_each_list: AtomicBool,
    /// The ring that runs in it, and needs it until that ring is stopped; or zero.
    pub resident_ring: AtomicU64,
    /// Whether the program knows its address, and so may give that to a kernel.
    pub is_exposed: AtomicBool,
    /// Whether the program has said that no work uses it any more.
    pub is_presumed_idle: AtomicBool,
}

/// A [`Usage`], read once for all the rings.
pub(super) struct Snapshot {
    rings: u64,
    /// None unless each list has marked it.
    lists: Option<u64>,
    pub resident_ring: u64,
    /// For each [`Reach`], how many allocations a launch must follow to reach it through a pointer.
    reached_from: [u64; 3],
}

impl Usage {
    #[inline]
    pub fn snapshot(&self) -> Snapshot {
        const NEVER: u64 = u64::MAX;
        let is_set = |flag: &AtomicBool| flag.load(Ordering::Relaxed);
        let lists = self.marks.lists.load(Ordering::Relaxed);
        Snapshot {
            rings: self.marks.rings.load(Ordering::Relaxed),
            lists: is_set(&self.is_marked_by_each_list).then_some(lists),
            resident_ring: self.resident_ring.load(Ordering::Relaxed),
            reached_from: match (is_set(&self.is_exposed), is_set(&self.is_presumed_idle)) {
                (false, _) => [NEVER; 3],
                (true, true) => [NEVER, self.serial + 1, self.serial + 1],
                (true, false) => [NEVER, self.serial + 1, 0],
            },
        }
    }

    /// Whether no ring has ever had a way to it.
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.marks.rings.load(Ordering::Relaxed) | self.resident_ring.load(Ordering::Relaxed) == 0
            && !self.is_exposed.load(Ordering::Relaxed)
    }
}
