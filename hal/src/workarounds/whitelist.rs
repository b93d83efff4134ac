//! Registers allowed or denied to clients' batches, against the hardware's default (Linux xe
//! xe_reg_whitelist.c). What an action sets here are the flags of the register's slot.

use super::rule::*;
use crate::regs::chicken::*;
use crate::regs::engine::RING_FORCE_TO_NONPRIV::{ACCESS, DENY, RANGE};
use crate::regs::engine::{BCS_SWCTRL, RING_CTX_TIMESTAMP};

const READ_WRITE: u32 = ACCESS.put(0);
const READ: u32 = ACCESS.put(1);
const FOUR_REGISTERS: u32 = RANGE.put(1);
const SIXTY_FOUR_REGISTERS: u32 = RANGE.put(3);

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    rule("read-context-timestamp", BEFORE_XE2, |engine| !render(engine), &[own(RING_CTX_TIMESTAMP).set(READ)]),
    rule("16014440446", PVC, always, &[
        gt(PVC_DENIED_4400).set(DENY | SIXTY_FOUR_REGISTERS),
        gt(PVC_DENIED_4500).set(DENY | SIXTY_FOUR_REGISTERS),
    ]),
    rule("16017236439", PVC, copy, &[own(BCS_SWCTRL).set(DENY)]),
    rule("14024997852", BMG, render, &[gt(FF_MODE).set(READ_WRITE), gt(VFLSKPD).set(READ_WRITE)]),
];

/// The performance counters would tell a client about other clients. These take the last slots.
#[rustfmt::skip]
pub(super) const COUNTER_RULES: &[Rule] = &[
    rule("deny-counters", EVERY_CHIP, |engine| !copy(engine), &[
        gt(OAG_MMIOTRIGGER).set(DENY | READ_WRITE),
        gt(OAG_OASTATUS).set(DENY | READ),
        gt(OAG_OAHEADPTR).set(DENY | READ | FOUR_REGISTERS),
    ]),
];
