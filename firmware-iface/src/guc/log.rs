//! GuC's log buffer, and the registers that GuC records there before it resets an engine.
//!
//! Source: Linux xe `xe_guc_log.h`, `abi/guc_log_abi.h`, `abi/guc_capture_abi.h` and
//! `xe_guc_capture.c`.

use std::fmt;
use std::sync::Arc;

use tilewright_hal::{GgttBuffer, Placement, Tile};

use super::ads::RegisterEntry;
use super::scheduling::ContextId;
use crate::{Error, PAGE, Result};

// A page of headers comes first, then these three.
const EVENT_BYTES: usize = 64 << 10;
const CRASH_BYTES: usize = 16 << 10;
const CAPTURE_BYTES: usize = 1 << 20;
const CAPTURE_OFFSET: usize = PAGE + EVENT_BYTES + CRASH_BYTES;

// The third `struct guc_log_buffer_state`.
const CAPTURE_HEADER: usize = 2 * 36;
const READ_POINTER: usize = CAPTURE_HEADER + 8;
const SAMPLED_WRITE_POINTER: usize = CAPTURE_HEADER + 20;
const FLAGS: usize = CAPTURE_HEADER + 28;
const FLUSH_REQUESTED: u32 = 1;

/// Offsets from an engine's base (`regs/xe_engine_regs.h`).
const ENGINE_REGISTERS: [(u32, &str); 27] = [
    (0x098, "HWSTAM"),
    (0x080, "HWS_PGA"),
    (0x034, "HEAD"),
    (0x030, "TAIL"),
    (0x03c, "CTL"),
    (0x09c, "MI_MODE"),
    (0x29c, "GFX_MODE"),
    (0x0b8, "ESR"),
    (0x0b4, "EMR"),
    (0x0b0, "EIR"),
    (0x0a8, "IMR"),
    (0x068, "IPEHR"),
    (0x06c, "INSTDONE"),
    (0x108, "INDIRECT_RING_STATE"),
    (0x240, "CURRENT_LRCA"),
    (0x074, "ACTHD"),
    (0x05c, "ACTHD_UDW"),
    (0x140, "BBADDR"),
    (0x168, "BBADDR_UDW"),
    (0x038, "START"),
    (0x048, "START_UDW"),
    (0x078, "DMA_FADD"),
    (0x060, "DMA_FADD_UDW"),
    (0x234, "EXECLIST_STATUS_LO"),
    (0x238, "EXECLIST_STATUS_HI"),
    (0x510, "EXECLIST_SQ_CONTENTS_LO"),
    (0x514, "EXECLIST_SQ_CONTENTS_HI"),
];

/// Which units of an Xe core are still busy (`regs/xe_gt_regs.h`).
const XE_CORE_REGISTERS: [(u32, &str); 6] = [
    (0xe160, "SAMPLER_INSTDONE"),
    (0xe164, "ROW_INSTDONE"),
    (0x7100, "SC_INSTDONE"),
    (0x7104, "SC_INSTDONE_EXTRA"),
    (0x7108, "SC_INSTDONE_EXTRA2"),
    (0x666c, "INSTDONE_GEOM_SVGUNIT"),
];
const RCU_MODE: (u32, &str) = (0x14800, "RCU_MODE");
const FORCEWAKE_GT: (u32, &str) = (0xa188, "FORCEWAKE_GT");

/// The value of a register that GuC has not read.
const UNREAD: u32 = 0xdead_f00d;

pub(super) fn global_registers() -> [RegisterEntry; 1] {
    [RegisterEntry::new(FORCEWAKE_GT.0, UNREAD, None)]
}

pub(super) fn engine_registers() -> Vec<RegisterEntry> {
    ENGINE_REGISTERS
        .map(|(offset, _)| RegisterEntry::new(offset, UNREAD, None))
        .into()
}

pub(super) fn compute_class_registers(tile: &Tile) -> Vec<RegisterEntry> {
    let mut entries = vec![RegisterEntry::new(RCU_MODE.0, UNREAD, None)];
    for core in tile.dss_instances() {
        entries.extend(
            XE_CORE_REGISTERS.map(|(offset, _)| RegisterEntry::new(offset, UNREAD, Some(core))),
        );
    }
    entries
}

/// An engine's registers, by offset and value, just before GuC reset it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EngineState(Vec<(u32, u32)>);

impl fmt::Display for EngineState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for &(offset, value) in &self.0 {
            let names = ENGINE_REGISTERS
                .iter()
                .chain(&XE_CORE_REGISTERS)
                .chain(&[RCU_MODE, FORCEWAKE_GT]);
            match names.into_iter().find(|(known, _)| *known == offset) {
                Some((_, name)) => write!(f, "{separator}{name}={value:#x}")?,
                None => write!(f, "{separator}{offset:#x}={value:#x}")?,
            }
            separator = " ";
        }
        Ok(())
    }
}

pub(super) struct Log(GgttBuffer);

impl Log {
    pub fn new(tile: &Arc<Tile>, placement: Placement) -> Result<Self> {
        Ok(Self(
            tile.buffer(CAPTURE_OFFSET + CAPTURE_BYTES, placement)?,
        ))
    }

    /// The boot parameter `GUC_CTL_LOG_PARAMS` (`xe_guc_fwif.h`).
    pub fn parameter(&self) -> u32 {
        const VALID: usize = 1 << 0;
        const NOTIFY_ON_HALF_FULL: usize = 1 << 1;
        const CAPTURE_IN_MIB: usize = 1 << 2;
        let sizes = (CRASH_BYTES / PAGE - 1) << 4
            | (EVENT_BYTES / PAGE - 1) << 6
            | ((CAPTURE_BYTES >> 20) - 1) << 10;
        self.0.address().get() | (VALID | NOTIFY_ON_HALF_FULL | CAPTURE_IN_MIB | sizes) as u32
    }

    /// The header, the events and the crash dump, as GuC wrote them.
    pub fn contents(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; CAPTURE_OFFSET];
        self.0.read(0, &mut bytes)?;
        Ok(bytes)
    }

    /// Takes the captures that GuC has announced, and gives their room back.
    pub fn take_captures(&self) -> Result<Vec<(ContextId, EngineState)>> {
        let start = self.0.read_u32(READ_POINTER)? as usize;
        let end = self.0.read_u32(SAMPLED_WRITE_POINTER)? as usize;
        if start > CAPTURE_BYTES || end > CAPTURE_BYTES || !(start | end).is_multiple_of(4) {
            return Err(Error::Protocol(format!(
                "its captures run from {start:#x} to {end:#x}"
            )));
        }
        let length = (end + CAPTURE_BYTES - start) % CAPTURE_BYTES;
        let words = (start..start + length)
            .step_by(4)
            .map(|offset| self.0.read_u32(CAPTURE_OFFSET + offset % CAPTURE_BYTES))
            .collect::<std::result::Result<Vec<_>, _>>()?;
        self.0.write_u32(READ_POINTER, end as u32)?;
        self.0
            .write_u32(FLAGS, self.0.read_u32(FLAGS)? & !FLUSH_REQUESTED)?;
        Ok(parse_captures(&words))
    }
}

/// Reads groups of register lists, up to the first that is cut short. An engine's own list names
/// its context, and the group's global and class lists come before it.
fn parse_captures(mut words: &[u32]) -> Vec<(ContextId, EngineState)> {
    const ENGINE_LIST: u32 = 2;
    let mut captures = Vec::new();
    while let [_owner, group, rest @ ..] = words {
        words = rest;
        let mut shared = Vec::new();
        for _ in 0..group & 0xff {
            let [_owner, info, _context_address, id, count, rest @ ..] = words else {
                return captures;
            };
            let Some((entries, rest)) = rest.split_at_checked((count & 0x3ff) as usize * 4) else {
                return captures;
            };
            words = rest;
            let registers = entries.chunks_exact(4).map(|entry| (entry[0], entry[1]));
            if info & 0xf == ENGINE_LIST {
                let all = registers.chain(shared.iter().copied()).collect();
                captures.push((ContextId(*id), EngineState(all)));
            } else {
                shared.extend(registers);
            }
        }
    }
    captures
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_goes_to_its_context_and_a_cut_one_is_dropped() {
        let global = [0, 0, 0, u32::MAX, 1, 0xa188, 1, 0, 0];
        let engine = [0, 0x42, 0x1000, 9, 1, 0x74, 0x5000, 0, 0];
        let words = [&[0, 2][..], &global, &engine].concat();
        let captures = parse_captures(&words);
        assert_eq!(captures.len(), 1);
        assert_eq!(captures[0].0, ContextId(9));
        assert_eq!(captures[0].1.to_string(), "ACTHD=0x5000 FORCEWAKE_GT=0x1");
        assert!((0..words.len()).all(|length| parse_captures(&words[..length]).is_empty()));
    }
}
