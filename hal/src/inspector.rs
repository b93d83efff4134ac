//! Any register by its offset, for a person at a terminal.

use std::sync::Arc;

use crate::address::VramAddress;
use crate::bus::Bar;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::forcewake::{Awake, Domains, Forcewake};
use crate::mmio::{Mmio, TILE_STRIDE};
use crate::platform::Platform;
use crate::register::{AnyReg, Plain, Reg};
use crate::regs::gt::STEER_SEMAPHORE;
use crate::steering::{Instance, Selector};

/// Outside the GT, and so always awake (Linux i915 intel_uncore.c).
const ALWAYS_AWAKE: [std::ops::Range<u32>; 3] = [
    0xb00..0x2000,
    0x4_0000..0x1c_0000,
    0x40_0000..TILE_STRIDE as u32,
];

/// A tile's share of BAR0, with forcewake and steering seen to.
#[derive(Clone)]
pub struct Inspector {
    pub(crate) mmio: Mmio,
    pub(crate) forcewake: Arc<Forcewake>,
    pub(crate) platform: &'static Platform,
    pub(crate) engines: Vec<Engine>,
}

impl Inspector {
    /// The engines that the fuses leave. Before the card is probed, none are known.
    pub fn engines(&self) -> &[Engine] {
        &self.engines
    }

    /// Reads a register. A replicated one comes from `unit`, or else from the first that exists.
    pub fn read(&self, offset: u32, unit: Option<Instance>) -> Result<u32> {
        let (reg, _awake) = self.reach(offset)?;
        if let Some(unit) = unit {
            return self.mmio.read_from(reg, unit);
        }
        if offset == STEER_SEMAPHORE.offset()
            && self.platform.replication.selector == Selector::Shared
        {
            // The read takes the semaphore, if it is free.
            let _ours = self.mmio.steering().lock();
            let value = self.mmio.read(STEER_SEMAPHORE)?;
            return if value == 1 {
                self.mmio.write(STEER_SEMAPHORE, 1).map(|()| value)
            } else {
                Ok(value)
            };
        }
        if reg.is_replicated() && !self.mmio.steering().lock().is_aimed() {
            let topology = (self.platform.read_fuses)(&self.mmio)?;
            topology.validate(self.mmio.tile())?;
            self.mmio.steering().lock().aim(&topology, None)?;
        }
        self.mmio.read_any(reg)
    }

    /// Writes a register; all copies of a replicated one.
    pub fn write(&self, offset: u32, value: u32) -> Result<()> {
        let (reg, _awake) = self.reach(offset)?;
        self.mmio.write_any(reg, value)
    }

    /// The levels of this card's page tables.
    pub fn page_table_levels(&self) -> u32 {
        self.platform.page_table_levels
    }

    /// Reads the part of VRAM that the BAR shows.
    pub fn read_vram<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let bus = self.mmio.bus();
        if address.saturating_add(N as u64) > bus.bar_size(Bar::Vram) {
            return Err(Error::BadRegister(format!(
                "VRAM address {address:#x} lies beyond the BAR"
            )));
        }
        let mut bytes = [0; N];
        bus.read_vram(VramAddress::new(address), &mut bytes)?;
        Ok(bytes)
    }

    fn reach(&self, offset: u32) -> Result<(AnyReg, Option<Awake>)> {
        if !offset.is_multiple_of(4) || u64::from(offset) >= TILE_STRIDE {
            return Err(Error::BadRegister(format!(
                "{offset:#x} is not a multiple of 4 below {TILE_STRIDE:#x}"
            )));
        }
        let replicated = self.platform.replication.unit_of(offset).is_some();
        let sleeps = replicated || !ALWAYS_AWAKE.iter().any(|range| range.contains(&offset));
        let awake = sleeps
            .then(|| self.forcewake.hold(Domains::All))
            .transpose()?;
        Ok((
            Reg::<Plain>::new("register", offset)
                .replicated(replicated)
                .erase(),
            awake,
        ))
    }
}
