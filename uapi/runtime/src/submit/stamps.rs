//! The pages of timestamps that one ring fills in turn.

use std::sync::Arc;

use super::recycler::{Capacity, Recycler};
use super::ring::Ring;
use crate::device::Member;
use crate::error::Result;
use crate::sync::{Stamp, StampPage, WrapTracker};

pub(crate) struct StampSupply {
    pages: Recycler<Arc<StampPage>>,
    /// The last of those, which is quicker to reach here.
    current: Option<Arc<StampPage>>,
    tracker: Arc<WrapTracker>,
    member: Member,
}

impl StampSupply {
    pub fn new(tracker: Arc<WrapTracker>, member: &Member) -> Self {
        Self {
            pages: Recycler::new(Capacity::new(StampPage::BYTES, 64 << 20)),
            current: None,
            tracker,
            member: member.clone(),
        }
    }

    /// Fresh storage for a stamp that `ring` writes next. Unless it `has_start`, that is its end.
    #[inline(always)]
    pub fn take(&mut self, ring: &mut Ring, has_start: bool) -> Result<Stamp> {
        loop {
            if let Some(stamp) = self.current.as_ref().and_then(|page| page.take(has_start)) {
                return Ok(stamp);
            }
            self.next_page(ring)?;
        }
    }

    #[cold]
    fn next_page(&mut self, ring: &mut Ring) -> Result<()> {
        self.current = None;
        let page = loop {
            match self.pages.take_oldest(ring.section(), ring.backlog())? {
                Some(page) if Arc::strong_count(&page) == 1 && page.is_finished() => {
                    page.reset();
                    break page;
                }
                // Events still have stamps in it, or a long append has yet to end one. The last of
                // them frees it.
                Some(_) => {}
                None => {
                    let (space, list) = (ring.commands.space(), ring.counter.address(0).0);
                    break self.tracker.new_page(space, &self.member, list)?;
                }
            }
        };
        ring.commands.uses(&page.memory);
        self.current = Some(self.pages.push(page).clone());
        Ok(())
    }
}
