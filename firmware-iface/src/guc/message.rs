//! The messages between the host and GuC, whether they travel by mailbox or by buffer.
//!
//! Source: Linux xe `abi/guc_messages_abi.h`, `abi/guc_actions_abi.h`, `abi/guc_klvs_abi.h`,
//! `abi/guc_actions_slpc_abi.h` and `xe_guc_fwif.h`.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use bitfield_struct::bitfield;
use tilewright_hal::{EngineClass, GgttAddress};

use super::scheduling::{ContextId, Policy};
use crate::{Error, Result};

/// The first word of every message.
#[bitfield(u32)]
pub(super) struct Header {
    /// A request's or event's action, or a failure's error code.
    pub action: u16,
    /// A failure's hint.
    #[bits(12)]
    pub hint: u16,
    #[bits(3)]
    pub kind: u8,
    pub sent_by_guc: bool,
}

impl Header {
    pub const REQUEST: u8 = 0;
    pub const EVENT: u8 = 1;
    /// A request that is answered only if it fails.
    pub const FAST_REQUEST: u8 = 2;
    pub const BUSY: u8 = 3;
    pub const RETRY: u8 = 5;
    pub const FAILURE: u8 = 6;
    pub const SUCCESS: u8 = 7;

    /// What this response says of the request `action`: its data, or `None` for "ask again".
    pub fn outcome(self, action: u32) -> Result<Option<u32>> {
        match self.kind() {
            Self::SUCCESS => Ok(Some(self.into_bits() & 0x0fff_ffff)),
            Self::RETRY => Ok(None),
            Self::FAILURE => Err(Error::Refused {
                action,
                error: self.action().into(),
                hint: self.hint().into(),
            }),
            _ => Err(Error::Protocol(format!(
                "action {action:#06x} got the reply {:#010x}",
                self.into_bits()
            ))),
        }
    }
}

/// The first word of a key, length and value triple.
pub(super) const fn klv(key: u16, words: u32) -> u32 {
    (key as u32) << 16 | words
}

/// GuC's number for an engine class (`abi/guc_scheduler_abi.h`).
pub(super) fn guc_class(class: EngineClass) -> usize {
    match class {
        EngineClass::Render => 0,
        EngineClass::Copy => 3,
        EngineClass::Compute => 4,
    }
}

/// The settings that tell GuC where the command transport is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TransportKey {
    SendBuffer = 0x0902,
    SendDescriptor = 0x0903,
    SendSize = 0x0904,
    ReceiveBuffer = 0x0905,
    ReceiveDescriptor = 0x0906,
    ReceiveSize = 0x0907,
}

/// `enum slpc_param_id`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SlpcParameter {
    MinMhz = 6,
    MaxMhz = 7,
    Strategies = 26,
    PowerProfile = 27,
    IgnoreEfficientClock = 28,
}

/// The translations to forget.
#[derive(Clone, Debug)]
pub(crate) enum Translations {
    Ggtt,
    Ppgtt { asid: u32, range: Range<u64> },
}

/// A message to GuC.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    HwConfigSize,
    CopyHwConfig {
        to: GgttAddress,
        bytes: u32,
    },
    Configure(TransportKey, u32),
    EnableTransport,
    /// Makes GuC drop its contexts and stop using the transport.
    SoftReset,
    OptIn {
        features: GgttAddress,
        words: u32,
    },
    /// How long compute engines may keep the render engine waiting, and the share it then gets.
    RenderComputeYield {
        milliseconds: u32,
        percent: u32,
    },
    Register {
        id: ContextId,
        class: EngineClass,
        logical_instance: u32,
        descriptor: u32,
    },
    SetPolicy(ContextId, Policy),
    SetPreemptionTimeout(ContextId, Duration),
    SetScheduling {
        id: ContextId,
        enabled: bool,
    },
    /// Tells GuC that an enabled context's ring has a new tail.
    Schedule(ContextId),
    Deregister(ContextId),
    Invalidate {
        number: u32,
        translations: Translations,
    },
    RefuseFault(PageFault),
    CaptureRead,
    SlpcReset {
        shared: GgttAddress,
    },
    SlpcQuery {
        shared: GgttAddress,
    },
    SlpcSet(SlpcParameter, u32),
    SleepControl {
        by_guc: bool,
    },
}

impl Request {
    /// The action, then its arguments.
    pub(super) fn encode(&self) -> Vec<u32> {
        const KERNEL_DRIVER: u32 = 1;
        const QUANTUM: u32 = klv(0x2001, 1);
        const PREEMPTION_TIMEOUT: u32 = klv(0x2002, 1);
        const PRIORITY: u32 = klv(0x2003, 1);
        const CLOCK_REQUEST: u32 = klv(0x2005, 1);
        const STATE_CAPTURE_LOG: u32 = 2;
        let slpc = |event: u32, first, second| vec![0x3003, event << 8 | 2, first, second];

        match *self {
            Self::HwConfigSize => vec![0x4100, 0, 0, 0],
            Self::CopyHwConfig { to, bytes } => vec![0x4100, to.get(), 0, bytes],
            Self::Configure(key, value) => {
                let is_size = matches!(key, TransportKey::SendSize | TransportKey::ReceiveSize);
                vec![
                    0x0508,
                    klv(key as u16, if is_size { 1 } else { 2 }),
                    value,
                    0,
                ]
            }
            Self::EnableTransport => vec![0x4509, 1],
            Self::SoftReset => vec![0x5507],
            Self::OptIn { features, words } => vec![0x550e, features.get(), 0, words],
            Self::RenderComputeYield {
                milliseconds,
                percent,
            } => {
                vec![0x0509, klv(0x1001, 2), milliseconds, percent]
            }
            Self::Register {
                id,
                class,
                logical_instance,
                descriptor,
            } => {
                let head = [
                    0x4502,
                    KERNEL_DRIVER,
                    id.0,
                    guc_class(class) as u32,
                    1 << logical_instance,
                ];
                let no_work_queue = [0; 5];
                [&head[..], &no_work_queue, &[descriptor, 0]].concat()
            }
            Self::SetPolicy(id, policy) => [
                [0x100b, id.0],
                [PRIORITY, policy.priority as u32],
                [QUANTUM, microseconds(policy.timeslice)],
                // Zero is GuC's "never".
                [
                    PREEMPTION_TIMEOUT,
                    policy.preemption_timeout.map_or(0, microseconds),
                ],
                [CLOCK_REQUEST, u32::from(policy.low_latency) << 28],
            ]
            .concat(),
            Self::SetPreemptionTimeout(id, timeout) => {
                vec![0x100b, id.0, PREEMPTION_TIMEOUT, microseconds(timeout)]
            }
            Self::SetScheduling { id, enabled } => vec![0x1001, id.0, enabled.into()],
            Self::Schedule(id) => vec![0x1000, id.0],
            Self::Deregister(id) => vec![0x4503, id.0],
            Self::Invalidate {
                number,
                ref translations,
            } => [&[0x7000, number][..], &translations.encode()].concat(),
            Self::RefuseFault(fault) => [&[0x6003][..], &fault.refusal()].concat(),
            Self::CaptureRead => vec![0x0030, STATE_CAPTURE_LOG],
            Self::SlpcReset { shared } => slpc(0, shared.get(), 0),
            Self::SlpcQuery { shared } => slpc(5, shared.get(), 0),
            Self::SlpcSet(parameter, value) => slpc(6, parameter as u32, value),
            Self::SleepControl { by_guc } => vec![0x3004, by_guc.into()],
        }
    }
}

fn microseconds(duration: Duration) -> u32 {
    duration.as_micros().clamp(1, u32::MAX.into()) as u32
}

impl Translations {
    /// The heavy mode, which is zero, also waits for accesses in flight
    /// (`xe_guc_tlb_inval.c`).
    fn encode(&self) -> Vec<u32> {
        const PAGE_SELECTIVE: u32 = 1;
        const GUC: u32 = 3;
        const FLUSH_CACHE: u32 = 1 << 31;
        match self {
            Self::Ggtt => vec![FLUSH_CACHE | GUC],
            Self::Ppgtt { asid, range } => {
                let (start, order) = covering_block(range);
                let (low, high) = (start as u32, (start >> 32) as u32);
                vec![FLUSH_CACHE | PAGE_SELECTIVE, *asid, low, high, order - 12]
            }
        }
    }
}

/// The start and log2 size of the smallest aligned block that holds `range` and that the hardware
/// can invalidate. It has none of 2, 4 or 8 MiB.
fn covering_block(range: &Range<u64>) -> (u64, u32) {
    let last = range.end.saturating_sub(1).max(range.start);
    let order = match u64::BITS - (range.start ^ last).leading_zeros() {
        ..12 => 12,
        21..24 => 24,
        order => order.min(63),
    };
    (range.start >> order << order, order)
}

/// `struct xe_guc_pagefault_desc`.
#[bitfield(u128)]
#[derive(PartialEq, Eq)]
struct FaultDescriptor {
    #[bits(19)]
    __: u32,
    #[bits(6)]
    engine_instance: u32,
    #[bits(3)]
    engine_class: u32,
    /// Identifies the fault in the reply.
    #[bits(16)]
    private_data: u32,
    #[bits(20)]
    asid: u32,
    #[bits(2)]
    access: u8,
    #[bits(2)]
    problem: u8,
    #[bits(6)]
    function: u32,
    __: bool,
    prefetch: bool,
    #[bits(52)]
    page: u64,
}

/// An access that the page tables do not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageFault(FaultDescriptor);

impl PageFault {
    pub(super) fn asid(self) -> u32 {
        self.0.asid()
    }

    /// A refused prefetch is dropped, and harms nobody.
    pub(super) fn is_prefetch(self) -> bool {
        self.0.prefetch()
    }

    /// `struct xe_guc_pagefault_reply`, saying that the page will not be mapped.
    fn refusal(self) -> [u32; 2] {
        const VALID: u32 = 1 << 0;
        const UNSUCCESSFUL: u32 = 1 << 1;
        const FAULT_RESPONSE: u32 = 1 << 10;
        let fault = self.0;
        [
            VALID | UNSUCCESSFUL | FAULT_RESPONSE | fault.asid() << 12,
            fault.function()
                | u32::from(fault.prefetch()) << 6
                | fault.engine_instance() << 7
                | fault.engine_class() << 13
                | fault.private_data() << 16,
        ]
    }
}

impl fmt::Display for PageFault {
    // The codes are those of `xe_pagefault_types.h`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = match self.0.access() {
            0 => "a read of",
            1 => "a write to",
            _ => "an atomic operation on",
        };
        let problem = match self.0.problem() {
            0 => "is not mapped",
            1 => "is read-only",
            _ => "allows no atomics",
        };
        write!(
            f,
            "{access} the page at {:#x}, which {problem}",
            self.0.page() << 12
        )
    }
}

/// A message that GuC sends unasked, or long after the request.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Event {
    SchedulingSet {
        id: ContextId,
        enabled: bool,
    },
    Deregistered(ContextId),
    /// GuC has reset the engine under this context.
    ContextReset(ContextId),
    /// A catastrophic memory error. The ID is all ones if GuC cannot tell whose it is.
    MemoryError {
        id: ContextId,
        kind: Option<u32>,
    },
    PageFault(PageFault),
    Invalidated {
        number: u32,
    },
    StateCaptured,
    /// GuC needs a reset of the whole GT.
    Fatal(String),
    /// Nothing that the driver acts on, such as a log that is half full.
    Other {
        action: u16,
    },
}

impl Event {
    pub fn decode(action: u16, arguments: &[u32]) -> Result<Self> {
        const NO_ERROR_KIND: u32 = 0xdead_beef;
        Ok(match (action, arguments) {
            (0x1002, &[id, state, ..]) => Self::SchedulingSet {
                id: ContextId(id),
                enabled: state == 1,
            },
            (0x1008, &[id, ..]) => Self::ContextReset(ContextId(id)),
            (0x1009, &[class, instance, reason]) => Self::Fatal(format!(
                "it could not reset engine {instance} of class {class} (reason {reason:#x})"
            )),
            (0x4600, &[id, ..]) => Self::Deregistered(ContextId(id)),
            (0x6000, &[id, ref kind @ ..]) => Self::MemoryError {
                id: ContextId(id),
                kind: kind.first().copied().filter(|&kind| kind != NO_ERROR_KIND),
            },
            (0x6002, words @ &[_, _, _, _]) => {
                let bits = words
                    .iter()
                    .rev()
                    .fold(0, |bits, &word| bits << 32 | u128::from(word));
                Self::PageFault(PageFault(FaultDescriptor::from_bits(bits)))
            }
            (0x7001, &[number]) => Self::Invalidated { number },
            (0x8002, _) => Self::StateCaptured,
            (0x8004, _) => Self::Fatal("it posted a crash dump".into()),
            (0x8005, _) => Self::Fatal("it took an exception".into()),
            (0x1002 | 0x1008 | 0x1009 | 0x4600 | 0x6000 | 0x6002 | 0x7001, _) => {
                return Err(Error::Protocol(format!(
                    "event {action:#06x} came with {} arguments",
                    arguments.len()
                )));
            }
            _ => Self::Other { action },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalidation_covers_the_range_with_a_block_the_hardware_has() {
        assert_eq!(covering_block(&(0x5000..0x6000)), (0x5000, 12));
        assert_eq!(covering_block(&(0x7000..0x9000)), (0, 16));
        assert_eq!(covering_block(&(0x10_0000..0x20_0000)), (0x10_0000, 20));
        assert_eq!(covering_block(&(0x120_0000..0x140_0000)), (0x100_0000, 24));
        assert_eq!(
            covering_block(&((1 << 46) - 4096..(1 << 46) + 4096)),
            (0, 47)
        );
    }

    #[test]
    fn a_fault_is_described_and_its_identity_echoed() {
        let words = [
            4 << 25 | 1 << 19 | 0xd << 28,
            7 << 12 | 0xabc,
            0x1234_5000 | 1 << 2 | 1,
            0x7f,
        ];
        let Ok(Event::PageFault(fault)) = Event::decode(0x6002, &words) else {
            panic!("not decoded as a fault");
        };
        assert_eq!(
            fault.to_string(),
            "a write to the page at 0x7f12345000, which is read-only"
        );
        assert_eq!(
            Request::RefuseFault(fault).encode(),
            [0x6003, 0x7403, 0xabcd_8080]
        );
    }

    #[test]
    fn a_short_event_is_an_error_and_an_unknown_one_is_not() {
        assert!(Event::decode(0x1002, &[3]).is_err());
        assert_eq!(
            Event::decode(0x8003, &[]).unwrap(),
            Event::Other { action: 0x8003 }
        );
    }

    #[test]
    fn a_timeout_never_rounds_to_never() {
        let request = Request::SetPreemptionTimeout(ContextId(2), Duration::from_nanos(1));
        assert_eq!(request.encode(), [0x100b, 2, 0x2002_0001, 1]);
    }
}
