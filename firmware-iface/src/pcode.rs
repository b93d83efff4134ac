//! The mailbox of pcode, the firmware that powers the card up and trains its memory.
//!
//! Source: Linux xe `xe_pcode.c` and `xe_pcode_api.h`.

use std::time::Duration;

use tilewright_hal::{Mmio, poll};

use crate::regs::{PCODE_DATA0, PCODE_DATA1, PCODE_MAILBOX};
use crate::{Error, Result};

const DGFX_PCODE_STATUS: u32 = 0x7e;
const GET_INIT_STATUS: u32 = 0;
const INIT_COMPLETE: u32 = 1;

/// Training the memory can take minutes after power-on. Until then the mailbox may stay busy.
const INIT_TIMEOUT: Duration = Duration::from_secs(180);

/// Waits until pcode has brought the card up. Nothing else may be touched before.
pub fn wait_until_ready(mmio: &Mmio) -> Result<()> {
    let (mut status, mut error) = (0, 0);
    let ready = poll(&**mmio.bus(), INIT_TIMEOUT, || -> Result<_> {
        (status, error) = request(mmio, DGFX_PCODE_STATUS, GET_INIT_STATUS)?;
        Ok((error == 0 && status & INIT_COMPLETE != 0).then_some(()))
    })?;
    ready.ok_or(Error::PcodeNotReady {
        waited: INIT_TIMEOUT,
        status,
        error,
    })
}

/// Runs one command, and returns its result and its error code.
fn request(mmio: &Mmio, command: u32, argument: u32) -> Result<(u32, u32)> {
    let wait_until_free = || mmio.wait(PCODE_MAILBOX, PCODE_MAILBOX::BUSY, 0, INIT_TIMEOUT);
    wait_until_free()?;
    mmio.write(PCODE_DATA0, argument)?;
    mmio.write(PCODE_DATA1, 0)?;
    mmio.write(PCODE_MAILBOX, PCODE_MAILBOX::BUSY | command)?;
    let error = PCODE_MAILBOX::COMMAND_OR_STATUS.get(wait_until_free()?);
    Ok((mmio.read(PCODE_DATA0)?, error))
}
