//! Freed allocations that a held command may still use.
//!
//! A deferred free covers the work that is submitted. A launch that is held on the host is not, and
//! may follow any pointer. So what is freed meanwhile stays until that launch is submitted.

use std::sync::{Arc, OnceLock};

use tilewright_fork::sync::Mutex;

/// One context's. Clones name the same.
pub(super) struct KeptFrees<T>(Arc<Mutex<Keeper<T>>>);

/// Keeps all that is freed from the time when it was [taken](KeptFrees::keeper).
pub(super) struct Keeper<T>(Option<Arc<Next<T>>>);

/// The next thing to be freed, and a keeper of those after it.
type Next<T> = OnceLock<(T, Keeper<T>)>;

impl<T> KeptFrees<T> {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Keeper(Some(Arc::default())))))
    }

    pub fn keeper(&self) -> Keeper<T> {
        Keeper(self.0.lock().0.clone())
    }

    /// Drops `freed` once the keepers that there are now are gone.
    pub fn free(&self, freed: T) {
        let mut latest = self.0.lock();
        if let Some(next) = latest.0.take_if(|it| Arc::strong_count(it) > 1) {
            latest.0 = Some(Arc::default());
            let _ = next.set((freed, Keeper(latest.0.clone())));
            drop(latest);
            drop(Keeper(Some(next)));
        }
    }
}

impl<T> Clone for KeptFrees<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for Keeper<T> {
    /// A loop, since the chain may be too long for recursion.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some((_, mut later)) = next.and_then(Arc::into_inner).and_then(Next::into_inner) {
            next = later.0.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keeper_keeps_what_is_freed_after_it_and_nothing_else() {
        let (frees, [early, middle, late]) = (KeptFrees::new(), [(); 3].map(Arc::new));
        let kept = || [&early, &middle, &late].map(|it| Arc::strong_count(it) - 1);
        frees.free(early.clone());
        let first = frees.keeper();
        frees.free(middle.clone());
        let second = frees.keeper();
        (0..100_000).for_each(|_| frees.free(late.clone()));
        assert_eq!(kept(), [0, 1, 100_000]);
        drop(first);
        assert_eq!(kept(), [0, 0, 100_000]);
        drop(second);
        assert_eq!(kept(), [0; 3]);
    }
}
