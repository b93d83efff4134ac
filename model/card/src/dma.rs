//! The IOMMU: bus addresses to host memory.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::ptr::NonNull;

use tilewright_model_engine::PAGE_BYTES;

use crate::Error;

/// x86 keeps these addresses for interrupt messages (Linux `drivers/iommu/intel/iommu.c`).
const MSI_WINDOW: RangeInclusive<u64> = 0xfee0_0000..=0xfeef_ffff;

#[derive(Clone, Copy)]
struct Window {
    bytes: u64,
    host: NonNull<u8>,
    writable: bool,
}

pub(crate) struct Iommu {
    last_address: u64,
    windows: BTreeMap<u64, Window>,
}

// SAFETY: whoever maps a window promises that any thread may use its memory until it is unmapped.
unsafe impl Send for Iommu {}

impl Iommu {
    pub fn new(bits: u8) -> Self {
        Self {
            last_address: u64::MAX >> (64 - bits),
            windows: BTreeMap::new(),
        }
    }

    pub fn ranges(&self) -> [RangeInclusive<u64>; 2] {
        [
            0..=MSI_WINDOW.start() - 1,
            MSI_WINDOW.end() + 1..=self.last_address,
        ]
    }

    pub fn map(
        &mut self,
        iova: u64,
        host: NonNull<u8>,
        bytes: u64,
        writable: bool,
    ) -> Result<(), Error> {
        let last = iova.saturating_add(bytes).saturating_sub(1);
        let holds = |range: &RangeInclusive<u64>| range.contains(&iova) && range.contains(&last);
        let below = self.windows.range(..=last).next_back();
        let reason = if bytes == 0
            || !(iova | bytes | host.addr().get() as u64).is_multiple_of(PAGE_BYTES)
        {
            "the addresses and the length must be whole pages"
        } else if !self.ranges().iter().any(holds) {
            "it is outside the IOMMU's valid ranges"
        } else if below.is_some_and(|(start, window)| start + window.bytes > iova) {
            "it overlaps another mapping"
        } else {
            self.windows.insert(
                iova,
                Window {
                    bytes,
                    host,
                    writable,
                },
            );
            return Ok(());
        };
        Err(Error::DmaMap {
            iova,
            bytes,
            reason,
        })
    }

    /// Removes whatever is mapped in the range, and says how many bytes that was.
    pub fn unmap(&mut self, iova: u64, bytes: u64) -> u64 {
        let end = iova.saturating_add(bytes).min(self.last_address + 1);
        let (iova, end) = (iova - iova % PAGE_BYTES, end.next_multiple_of(PAGE_BYTES));
        let mut removed = 0;
        while let Some((&start, &window)) = self.windows.range(..end).next_back()
            && start + window.bytes > iova
            && iova < end
        {
            let stop = start + window.bytes;
            self.windows.remove(&start);
            if start < iova {
                let bytes = iova - start;
                self.windows.insert(start, Window { bytes, ..window });
            }
            if stop > end {
                // SAFETY: `end` lies inside the window.
                let host = unsafe { window.host.add((end - start) as usize) };
                let bytes = stop - end;
                self.windows.insert(
                    end,
                    Window {
                        bytes,
                        host,
                        ..window
                    },
                );
            }
            removed += stop.min(end) - start.max(iova);
        }
        removed
    }

    /// The host address of `iova`, or why there is none.
    pub fn translate(&self, iova: u64, write: bool) -> Result<NonNull<u8>, &'static str> {
        match self.windows.range(..=iova).next_back() {
            Some((start, window)) if iova - start < window.bytes => {
                if write && !window.writable {
                    return Err("the IOMMU maps it read-only");
                }
                // SAFETY: the offset lies inside the window.
                Ok(unsafe { window.host.add((iova - start) as usize) })
            }
            _ => Err("the IOMMU does not map it"),
        }
    }
}
