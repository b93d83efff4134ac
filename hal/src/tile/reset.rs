//! Resetting a whole GT. GuC resets single engines by itself.

use std::time::Duration;

use super::Tile;
use crate::engine::Engine;
use crate::error::Result;
use crate::forcewake::Domains;
use crate::regs::engine::RING_RESET_CTL;
use crate::regs::gt::GDRST;
use crate::workarounds::behaviours::WA_22011100796;

/// Linux xe xe_gt.c.
const RESET_TIMEOUT: Duration = Duration::from_millis(5);

/// Linux i915 gt/intel_reset.c, as is the rest of the handshake with an engine.
const READY_TIMEOUT: Duration = Duration::from_micros(700);
const SETTLING_TIME: Duration = Duration::from_micros(50);

impl Tile {
    /// Stops GuC and every engine, and returns the GT's registers to their defaults. VRAM and the
    /// GGTT keep their contents.
    pub fn reset(&self) -> Result<()> {
        let _awake = self.forcewake(Domains::All)?;
        self.ggtt.set_invalidator(None);
        if !self.identity.needs(WA_22011100796) {
            return self.reset_domains(GDRST::FULL);
        }

        // The engines go first. An engine that is hung may refuse, and the full reset still cures it.
        let engines_alone = (self.engines.iter())
            .try_for_each(|engine| self.ask_to_stop(engine))
            .and_then(|()| self.reset_domains(GDRST::RENDER | GDRST::BLT));
        if let Err(error) = engines_alone {
            tracing::debug!("resetting the GT without its engines' consent: {error}");
        }
        self.reset_domains(GDRST::FULL)?;
        // Registers can still change for a moment after the acknowledgement.
        self.mmio.bus().sleep(SETTLING_TIME);
        (self.engines.iter()).try_for_each(|engine| {
            self.mmio
                .write_masked(RING_RESET_CTL.of(engine), RING_RESET_CTL::REQUEST_RESET, 0)
        })
    }

    fn reset_domains(&self, domains: u32) -> Result<()> {
        self.mmio.write(GDRST, domains)?;
        self.mmio.wait(GDRST, domains, 0, RESET_TIMEOUT).map(drop)
    }

    fn ask_to_stop(&self, engine: &Engine) -> Result<()> {
        use RING_RESET_CTL::{CAT_ERROR, READY_TO_RESET, REQUEST_RESET};

        let reg = RING_RESET_CTL.of(engine);
        // After a catastrophic error the engine never becomes ready; it clears the error instead.
        let (request, mask, expected) = match self.mmio.read(reg)? & CAT_ERROR {
            0 => (REQUEST_RESET, READY_TO_RESET, READY_TO_RESET),
            _ => (CAT_ERROR, CAT_ERROR, 0),
        };
        self.mmio.write_masked(reg, request, request)?;
        self.mmio.wait(reg, mask, expected, READY_TIMEOUT).map(drop)
    }
}
