//! No wake-up is lost, in any interleaving of a ring's user, its GPU and the card's owner.

#[path = "../src/doorbell/parking.rs"]
mod parking;

use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use loom::sync::{Arc, Mutex};

type Park = fn(&[AtomicU64; 2], &AtomicU32, u64) -> bool;

#[derive(Default)]
struct Ring {
    released: [AtomicU64; 2],
    mark: AtomicU32,
    completed: AtomicU64,
    /// The owner's own record, under the lock that also serves wake-ups.
    is_parked: Mutex<bool>,
}

impl Ring {
    fn launch(&self, value: u64) {
        if parking::release(&self.released[0], &self.mark, value) {
            let mut is_parked = self.is_parked.lock().unwrap();
            if std::mem::take(&mut *is_parked) {
                parking::unpark(&self.mark);
            }
        }
    }

    /// The GPU runs what has been released, and then the owner looks for an idle ring.
    fn run_and_park(&self, try_park: Park) {
        if !*self.is_parked.lock().unwrap() {
            self.completed
                .store(parking::newest(&self.released), Ordering::Release);
        }
        let mut is_parked = self.is_parked.lock().unwrap();
        let released = parking::newest(&self.released);
        if !*is_parked && self.completed.load(Ordering::Acquire) >= released {
            *is_parked = try_park(&self.released, &self.mark, released);
        }
    }
}

fn check(try_park: Park) {
    loom::model(move || {
        let ring = Arc::new(Ring::default());
        let user = ring.clone();
        let user = loom::thread::spawn(move || (1..=2).for_each(|value| user.launch(value)));
        (0..2).for_each(|_| ring.run_and_park(try_park));
        user.join().unwrap();

        let is_parked = *ring.is_parked.lock().unwrap();
        assert!(
            !is_parked || ring.completed.load(Ordering::Acquire) == 2,
            "a wake-up was lost"
        );
        assert_eq!(ring.mark.load(Ordering::Acquire) != 0, is_parked);
    });
}

#[test]
fn a_ring_is_never_left_parked_with_work() {
    check(parking::try_park);
}

#[test]
#[should_panic(expected = "a wake-up was lost")]
fn the_check_finds_a_missing_fence() {
    check(|released, mark, idle_at| {
        mark.store(1, Ordering::Release);
        let still_idle = parking::newest(released) == idle_at;
        if !still_idle {
            parking::unpark(mark);
        }
        still_idle
    });
}
