//! The crystal behind a tile's timestamps (Linux xe xe_gt_clock.c).

use crate::error::{Error, Result};
use crate::mmio::Mmio;
use crate::regs::gt::RPM_CONFIG0;

pub(super) struct Clock {
    pub timestamp_hz: u32,
    /// The period in which the engines' idle delays are counted, an eighth of their unit.
    pub base_picoseconds: u64,
}

impl Clock {
    pub fn read(mmio: &Mmio) -> Result<Self> {
        let config = mmio.read_checked(RPM_CONFIG0)?;
        let (crystal_hz, base_picoseconds) = match RPM_CONFIG0::CRYSTAL_CLOCK_FREQ.get(config) {
            0 => (24_000_000, 83_333),
            1 => (19_200_000, 52_083),
            2 => (38_400_000, 52_083),
            3 => (25_000_000, 80_000),
            other => {
                return Err(Error::Unsupported(format!(
                    "RPM_CONFIG0 names an unknown crystal, number {other}"
                )));
            }
        };
        let timestamp_hz = crystal_hz >> (3 - RPM_CONFIG0::CTC_SHIFT_PARAMETER.get(config));
        Ok(Self {
            timestamp_hz,
            base_picoseconds,
        })
    }
}
