//! Programming a tile, in the order of Linux xe xe_gt.c. GuC is loaded between these steps.

use super::Tile;
use crate::address::PAGE;
use crate::buffer::Placement;
use crate::engine::{Engine, EngineClass};
use crate::error::Result;
use crate::forcewake::Domains;
use crate::interrupt;
use crate::platform::Family;
use crate::regs::engine::{RING_HWS_PGA, RING_IDLEDLY, RING_PWRCTX_MAXCNT};
use crate::regs::gt::*;
use crate::workarounds::behaviours::{WA_14025941587, WA_16023105232, WA_16023588340};

impl Tile {
    /// The steps that follow the first load of GuC, whose hardware description gives the number of
    /// Xe cores in a steering group: steering, the GGTT's scratch page, and engine interrupts.
    pub fn prepare(&self, dss_per_group: Option<u32>) -> Result<()> {
        let platform = self.identity.platform;
        let _awake = self.forcewake(Domains::Gt)?;
        self.mmio
            .steering()
            .lock()
            .aim(&self.topology, dss_per_group)?;
        self.cache_host_accesses_to_vram()?;

        // A lone 4 KiB page of VRAM cannot be mapped where the smallest page is larger.
        let placement = if platform.min_vram_page > PAGE {
            Placement::System
        } else {
            Placement::Vram
        };
        self.ggtt
            .set_scratch(self.backing(PAGE as usize, placement)?)?;

        interrupt::unmask_engines(&self.mmio, platform)?;
        if platform.power_gating {
            self.mmio
                .write(POWERGATE_ENABLE, POWERGATE_ENABLE::RENDER)?;
        }
        Ok(())
    }

    /// The steps that precede the final load of GuC: workarounds, MOCS, and each engine.
    pub fn init_hardware(&self) -> Result<()> {
        let _awake = self.forcewake(Domains::All)?;
        self.apply_gt_settings()?;
        self.identity.platform.mocs.program(&self.mmio)?;
        let mut status_pages = Vec::new();
        for engine in &self.engines {
            self.apply_engine_settings(engine)?;
            let page = self.buffer(PAGE as usize, Placement::Vram)?;
            self.mmio
                .write(RING_HWS_PGA.of(engine), page.address().get())?;
            status_pages.push(page);
            self.adjust_idle_delay(engine)?;
        }
        *self.status_pages.lock() = status_pages;
        Ok(())
    }

    /// Deals the compute slices out to the compute engines in use (Linux xe xe_gt_ccs_mode.c).
    /// Those engines must be idle.
    pub fn apply_ccs_mode(&self) -> Result<()> {
        if !self.has_ccs_mode() {
            return Ok(());
        }
        // A slice has the number of the engine that comes with it.
        let slices: Vec<u32> = self
            .engines_of(EngineClass::Compute)
            .map(|engine| engine.instance.into())
            .collect();
        let owners = slices[..self.ccs_mode].iter().cycle();
        let mode = (slices.iter().zip(owners))
            .fold(CCS_MODE::SLICES.mask(), |mode, (slice, owner)| {
                mode & !(0b111 << (3 * slice)) | owner << (3 * slice)
            });
        let _awake = self.forcewake(Domains::All)?;
        self.mmio
            .write_masked(CCS_MODE, CCS_MODE::SLICES.mask(), mode)
    }

    /// After [`Tile::reset`], reprograms what GuC needs in order to load.
    pub fn restore_before_firmware(&self) -> Result<()> {
        let _awake = self.forcewake(Domains::All)?;
        self.identity
            .platform
            .pat
            .program(&self.mmio, &self.identity)?;
        self.cache_host_accesses_to_vram()?;
        self.apply_gt_settings()?;
        for (engine, page) in self.engines.iter().zip(self.status_pages.lock().iter()) {
            self.mmio
                .write(RING_HWS_PGA.of(engine), page.address().get())?;
        }
        self.ggtt.release_quarantined()
    }

    /// After [`Tile::reset`] and the reload of GuC, reprograms the rest.
    pub fn restore_after_firmware(&self) -> Result<()> {
        let _awake = self.forcewake(Domains::All)?;
        self.identity.platform.mocs.program(&self.mmio)?;
        for engine in &self.engines {
            self.apply_engine_settings(engine)?;
            self.adjust_idle_delay(engine)?;
        }
        self.apply_ccs_mode()
    }

    pub(crate) fn shut_down(&self) -> Result<()> {
        let _awake = self.forcewake(Domains::All)?;
        self.ggtt.set_invalidator(None);
        self.mmio.write(POWERGATE_ENABLE, 0)?;
        if self.identity.needs(WA_16023588340) {
            self.mmio
                .modify(XE2_GAMREQSTRM_CTRL, XE2_GAMREQSTRM_CTRL::CG_DIS_CNTLBUS, 0)?;
        }
        self.reset()
    }

    fn cache_host_accesses_to_vram(&self) -> Result<()> {
        if self.identity.needs(WA_16023588340) {
            self.mmio
                .modify(XE2_GAMREQSTRM_CTRL, 0, XE2_GAMREQSTRM_CTRL::CG_DIS_CNTLBUS)?;
            self.mmio.write(XEHPC_L3CLOS_MASK_3, 0xf)?;
        }
        Ok(())
    }

    fn apply_gt_settings(&self) -> Result<()> {
        if self.identity.platform.family == Family::Dg2 {
            // Of the units with their own selectors, only instances 2 and 3 exist on every DG2.
            for selector in [STEER_SEMAPHORE, SF_MCR_SELECTOR] {
                self.mmio.write(selector, MCR_SELECTOR::SUBSLICE.put(2))?;
            }
        }
        self.workaround_target(None)
            .gt_settings()
            .iter()
            .try_for_each(|setting| setting.apply(&self.mmio))
    }

    fn apply_engine_settings(&self, engine: &Engine) -> Result<()> {
        self.engine_settings(engine)
            .iter()
            .try_for_each(|setting| setting.apply(&self.mmio))
    }

    /// An engine must report idle no sooner than 5 µs after its work (Wa_14025941587), yet before
    /// its power context times out (Wa_16023105232). The second wins (Linux xe xe_hw_engine.c).
    fn adjust_idle_delay(&self, engine: &Engine) -> Result<()> {
        const SHORTEST_PICOSECONDS: u64 = 5_000_000;
        const TIMEOUT_UNIT_PICOSECONDS: u64 = 640_000;

        let (has_floor, has_ceiling) = (
            self.identity.needs(WA_14025941587),
            self.identity.needs(WA_16023105232),
        );
        if !has_floor && !has_ceiling {
            return Ok(());
        }
        let before = self.mmio.read(RING_IDLEDLY.of(engine))?;
        let timeout =
            RING_PWRCTX_MAXCNT::IDLE_WAIT_TIME.get(self.mmio.read(RING_PWRCTX_MAXCNT.of(engine))?);
        let unit = 8 * self.clock.base_picoseconds;

        let mut delay = u64::from(RING_IDLEDLY::IDLE_DELAY.get(before));
        let mut others = before & !RING_IDLEDLY::IDLE_DELAY.mask();
        if has_floor {
            delay = delay.max(SHORTEST_PICOSECONDS.div_ceil(unit));
        }
        if has_ceiling {
            let nanosecond_earlier =
                (u64::from(timeout) * TIMEOUT_UNIT_PICOSECONDS).saturating_sub(1000);
            delay = delay.min(nanosecond_earlier / unit);
            others &= !RING_IDLEDLY::INHIBIT_SWITCH_UNTIL_PREEMPTED;
        }
        let after = others | RING_IDLEDLY::IDLE_DELAY.put(delay as u32);
        if after != before {
            self.mmio.write(RING_IDLEDLY.of(engine), after)?;
        }
        Ok(())
    }
}
