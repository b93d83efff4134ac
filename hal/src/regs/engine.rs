//! The registers of a command streamer (Linux xe regs/xe_engine_regs.h).

crate::registers! {
    catalog CATALOG;

    pub RING_TAIL: engine @ 0x30 {}
    pub RING_HEAD: engine @ 0x34 {}
    pub RING_START: engine @ 0x38 {}
    pub RING_CTL: engine @ 0x3c { VALID = 0 }
    pub RING_PSMI_CTL: engine_masked @ 0x50 { RC_SEMA_IDLE_MSG_DISABLE = 12 }
    pub RING_PWRCTX_MAXCNT: engine @ 0x54 { IDLE_WAIT_TIME = 19:0 }
    pub RING_ACTHD_UDW: engine @ 0x5c {}
    pub RING_IPEHR: engine @ 0x68 {}
    pub RING_INSTDONE: engine @ 0x6c {}
    pub RING_ACTHD: engine @ 0x74 {}
    pub RING_HWS_PGA: engine @ 0x80 {}
    pub RING_HWSTAM: engine @ 0x98 {}
    /// From Linux i915 gt/intel_engine_regs.h.
    pub RING_MI_MODE: engine_masked @ 0x9c { NESTED_BB_EN = 12 }
    pub RING_IMR: engine @ 0xa8 {}
    pub RING_EIR: engine @ 0xb0 {}
    pub RING_ESR: engine @ 0xb8 {}
    pub RING_CMD_CCTL: engine_masked @ 0xc4 { WRITE_OVERRIDE = 13:8, READ_OVERRIDE = 6:1 }
    /// From Linux i915 gt/intel_engine_regs.h.
    pub RING_RESET_CTL: engine_masked @ 0xd0 { REQUEST_RESET = 0, READY_TO_RESET = 1, CAT_ERROR = 2 }
    pub CSFE_CHICKEN1: engine_masked @ 0xd4 {
        GHWSP_CSB_REPORT_DIS = 15,
        PPHWSP_CSB_AND_TIMESTAMP_REPORT_DIS = 14,
        CS_PRIORITY_MEM_READ = 7,
    }
    pub CS_DEBUG_MODE1: engine_masked @ 0xec { FF_DOP_CLOCK_GATE_DISABLE = 1 }
    pub RING_BBADDR: engine @ 0x140 {}
    pub RING_BBADDR_UDW: engine @ 0x168 {}
    /// From Linux i915 gt/intel_engine_regs.h.
    pub ECOSKPD: engine_masked @ 0x1d0 { BLITTER_SCHEDULING_MODE = 12:11 }
    pub BCS_SWCTRL: engine_masked @ 0x200 { DISABLE_256B = 2 }
    pub BLIT_CCTL: engine @ 0x204 { DST_MOCS = 14:9, SRC_MOCS = 6:1 }
    pub RING_IDLEDLY: engine @ 0x23c { INHIBIT_SWITCH_UNTIL_PREEMPTED = 31, IDLE_DELAY = 20:0 }
    pub RING_CURRENT_LRCA: engine @ 0x240 {}
    pub GFX_MODE: engine_masked @ 0x29c { DISABLE_LEGACY_MODE = 3 }
    /// 64 bits.
    pub RING_TIMESTAMP[2]: engine @ 0x358 {}
    /// 64 bits.
    pub RING_CTX_TIMESTAMP[2]: engine @ 0x3a8 {}
    /// Each slot allows or denies a register, by its offset, to unprivileged batches.
    pub RING_FORCE_TO_NONPRIV[12]: engine @ 0x4d0 { DENY = 30, ACCESS = 29:28, RANGE = 1:0 }
    pub CS_CHICKEN1: engine_masked @ 0x580 { PREEMPT_GPGPU_LEVEL = 2:1 }
}
