//! Settings that are saved and restored with a context (Linux xe xe_wa.c, xe_tuning.c and
//! xe_hw_engine.c).

use super::Target;
use super::rule::*;
use crate::regs::chicken::*;
use crate::regs::engine::{BCS_SWCTRL, BLIT_CCTL, CS_CHICKEN1, RING_MI_MODE};

const PREEMPT_BETWEEN_GROUPS: u32 = 1;

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    rule("blit-mocs", BEFORE_XE2, copy, &[
        own(BLIT_CCTL).computed(BLIT_CCTL::DST_MOCS.mask() | BLIT_CCTL::SRC_MOCS.mask(), blit_mocs),
    ]),
    // From Linux i915 gt/intel_workarounds.c, `fakewa_disable_nestedbb_mode`. A recording's jumps
    // are encoded for this mode, and on Xe2 for the one that a reset leaves.
    rule("no-nested-batches", BEFORE_XE2, always, &[own(RING_MI_MODE).clear(RING_MI_MODE::NESTED_BB_EN)]),
    rule("14019877138", EVERY_CHIP, render, &[gt(XEHP_PSS_CHICKEN).set(XEHP_PSS_CHICKEN::FD_END_COLLECT)]),
    rule("14021567978", EVERY_CHIP, render, &[gt(CHICKEN_RASTER_2).set(CHICKEN_RASTER_2::TBIMR_FAST_CLIP)]),

    rule("16013271637", DG2, always, &[
        gt(XEHP_SLICE_COMMON_ECO_CHICKEN1).set(XEHP_SLICE_COMMON_ECO_CHICKEN1::MSC_MSAA_REODER_BUF_BYPASS_DISABLE),
    ]),
    rule("14014947963", DG2, always, &[gt(VF_PREEMPTION).field(VF_PREEMPTION::VERTEX_COUNT, 0x4000)]),
    rule("18018764978", DG2, always, &[gt(XEHP_PSS_MODE2).set(XEHP_PSS_MODE2::SCOREBOARD_STALL_FLUSH_CONTROL)]),
    rule("18019271663", DG2, always, &[gt(CACHE_MODE_1).set(CACHE_MODE_1::MSAA_OPTIMIZATION_REDUC_DISABLE)]),
    rule("context-l3-timer", DG2, render, &[gt(XEHP_L3SQCREG5).field(XEHP_L3SQCREG5::L3_PWM_TIMER_INIT_VAL, 0x7f)]),
    rule("tds-gang-timer", DG2, render, &[gt(XEHP_FF_MODE2).field(XEHP_FF_MODE2::TDS_TIMER, 4)]),

    rule("16017236439", PVC, |engine| copy(engine) && even_instance(engine), &[own(BCS_SWCTRL).set(BCS_SWCTRL::DISABLE_256B)]),

    rule("no-mid-thread-preemption", BMG, |engine| !copy(engine) && !engine.mid_thread_preemption, &[
        own(CS_CHICKEN1).field(CS_CHICKEN1::PREEMPT_GPGPU_LEVEL, PREEMPT_BETWEEN_GROUPS),
    ]),
    rule("14019386621", BMG, render, &[gt(VF_SCRATCHPAD).set(VF_SCRATCHPAD::XE2_VFG_TED_CREDIT_INTERFACE_DISABLE)]),
    rule("14019988906", BMG, render, &[gt(XEHP_PSS_CHICKEN).set(XEHP_PSS_CHICKEN::FLSH_IGNORES_PSD)]),
    rule("18033852989", BMG, render, &[
        gt(XEHP_COMMON_SLICE_CHICKEN1).set(XEHP_COMMON_SLICE_CHICKEN1::DISABLE_BOTTOM_CLIP_RECTANGLE_TEST),
    ]),
    rule("15016589081", BMG, render, &[gt(CHICKEN_RASTER_1).set(CHICKEN_RASTER_1::DIS_CLIP_NEGATIVE_BOUNDING_BOX)]),
    rule("22021007897", BMG, render, &[
        gt(XEHP_COMMON_SLICE_CHICKEN4).set(XEHP_COMMON_SLICE_CHICKEN4::SBE_PUSH_CONSTANT_BEHIND_FIX_ENABLE),
    ]),
    rule("14020756599", BMG_20_01, render, &[gt(WM_CHICKEN3).set(WM_CHICKEN3::HIZ_PLANE_COMPRESSION_DIS)]),
    rule("14021490052", BMG_20_01, render, &[
        gt(FF_MODE).set(FF_MODE::DIS_MESH_PARTIAL_AUTOSTRIP | FF_MODE::DIS_MESH_AUTOSTRIP),
        gt(VFLSKPD).set(VFLSKPD::DIS_PARTIAL_AUTOSTRIP | VFLSKPD::DIS_AUTOSTRIP),
    ]),
    rule("vertex-hit-limit", BMG_20_01, render, &[gt(FF_MODE).field(FF_MODE::VS_HIT_MAX_VALUE, 0x3f)]),
];

fn even_instance(engine: &Target) -> bool {
    engine
        .engine
        .is_some_and(|engine| engine.instance.is_multiple_of(2))
}

/// How the blitter caches the accesses of commands that name no MOCS entry.
fn blit_mocs(engine: &Target) -> u32 {
    let uncached = engine.identity.platform.mocs.uncached.into();
    BLIT_CCTL::DST_MOCS.put(uncached) | BLIT_CCTL::SRC_MOCS.put(uncached)
}
