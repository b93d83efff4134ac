//! VRAM that the card's owner writes through the BAR, with none of its session's locks.

use std::sync::Arc;

use tilewright_fork::sync::RwLock;
use tilewright_hal::{self as hal, Extent, LINE_BYTES, Mmio, VisibleVram};
use tilewright_protocol::{Error, Result, VramWindow};

use crate::error::Translate;

const _: () = assert!(LINE_BYTES == tilewright_protocol::LINE_BYTES);

/// None once the memory is freed. Stores only try the lock, and so never wait: it is there so that
/// the free can wait for them. A later store could reach another owner, or the card's next boot.
type Shared = Arc<RwLock<Option<(VisibleVram, Mmio)>>>;

/// The session's hold on the memory. Dropping it closes the windows.
pub(super) struct WritableVram {
    shared: Shared,
    pub extent: Extent,
}

impl WritableVram {
    pub fn new(vram: VisibleVram, mmio: &Mmio) -> Self {
        Self {
            extent: vram.extent(),
            shared: Arc::new(RwLock::new(Some((vram, mmio.clone())))),
        }
    }

    pub fn window(&self) -> Arc<dyn VramWindow> {
        Arc::new(Window(self.shared.clone()))
    }
}

impl Drop for WritableVram {
    fn drop(&mut self) {
        self.shared.write().take();
    }
}

struct Window(Shared);

impl Window {
    /// Has `store` write `bytes` at `offset`, which must be a multiple of `unit`.
    fn store(
        &self,
        (offset, bytes, unit): (u64, usize, usize),
        store: impl FnOnce(&VisibleVram, &Mmio) -> hal::Result<()>,
    ) -> Result<()> {
        let open = self.0.try_read();
        let Some((vram, mmio)) = open.as_deref().and_then(Option::as_ref) else {
            return Err(Error::Invalid("that VRAM has been freed".into()));
        };
        let size = vram.extent().size;
        if !offset.is_multiple_of(unit as u64) || offset.saturating_add(bytes as u64) > size {
            return Err(Error::Invalid(format!(
                "cannot store {bytes} bytes at {offset:#x} of {size:#x}: give a range within them, \
                 at a multiple of {unit}"
            )));
        }
        store(vram, mmio).translate()
    }
}

impl VramWindow for Window {
    fn write(&self, offset: u64, lines: &[[u8; LINE_BYTES]]) -> Result<()> {
        let place = (offset, size_of_val(lines), LINE_BYTES);
        self.store(place, |vram, _| vram.write_lines(offset as usize, lines))
    }

    fn release(&self, offset: u64, value: u32) -> Result<()> {
        self.store((offset, 4, 4), |vram, mmio| {
            mmio.publish()?;
            vram.write_word(offset as usize, value)
        })
    }
}
