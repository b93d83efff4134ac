//! References that do not keep a memory object alive.
//!
//! A kernel takes one each time that a buffer becomes its argument. So they are not counted: each
//! object has an entry, whose memory is never freed, only given to a later object.

use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering};

use tilewright_fork::sync::Mutex;

use super::{MemoryObject, Object};

static VACANT: Mutex<Vec<&'static Entry>> = Mutex::new(Vec::new());
static RELEASES: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct Entry {
    /// Rises as each of its objects ends.
    generation: AtomicU64,
    object: Mutex<Weak<Object>>,
}

/// Finds a [`MemoryObject`] for as long as something else holds it.
#[derive(Clone, Copy)]
pub struct WeakMemoryObject {
    entry: &'static Entry,
    generation: u64,
}

impl WeakMemoryObject {
    /// The object must call [`Self::end`] when it is dropped.
    pub(super) fn new(object: Weak<Object>) -> Self {
        let vacant = VACANT.lock().pop();
        let entry = vacant.unwrap_or_else(|| Box::leak(Box::default()));
        *entry.object.lock() = object;
        let generation = entry.generation.load(Ordering::Relaxed);
        Self { entry, generation }
    }

    pub(super) fn end(self) {
        self.entry.generation.fetch_add(1, Ordering::Relaxed);
        *self.entry.object.lock() = Weak::new();
        RELEASES.fetch_add(1, Ordering::Release);
        VACANT.lock().push(self.entry);
    }

    /// How many objects of the process have ended. While that stays the same, all that were alive
    /// still are.
    #[inline(always)]
    pub fn releases() -> u64 {
        RELEASES.load(Ordering::Acquire)
    }

    /// Whether the object is still there.
    pub fn is_alive(self) -> bool {
        self.entry.generation.load(Ordering::Relaxed) == self.generation
    }

    /// The object, unless it is gone.
    pub fn upgrade(self) -> Option<MemoryObject> {
        let object = self.entry.object.lock();
        self.is_alive().then(|| object.upgrade())?.map(MemoryObject)
    }
}
