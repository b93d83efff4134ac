//! Requests through four registers, for the time before the command transport runs.
//!
//! Source: Linux xe `xe_guc.c`, `xe_guc_mmio_send_recv`.

use tilewright_hal::{Mmio, poll};

use super::RESPONSE_TIMEOUT;
use super::message::{Header, Request};
use crate::regs::{GUC_HOST_INTERRUPT, VF_SW_FLAG};
use crate::{Error, Result};

/// Sends `request`, and returns the data of GuC's reply.
pub(super) fn call(mmio: &Mmio, request: Request) -> Result<u32> {
    let words = request.encode();
    let action = words[0];
    let data = poll(&**mmio.bus(), RESPONSE_TIMEOUT, || {
        exchange(mmio, &words)?.outcome(action)
    })?;
    data.ok_or_else(|| Error::Timeout {
        awaited: format!("an answer other than \"retry\" to action {action:#06x}"),
        waited: RESPONSE_TIMEOUT,
    })
}

fn exchange(mmio: &Mmio, words: &[u32]) -> Result<Header> {
    for (index, &word) in words.iter().enumerate() {
        mmio.write(VF_SW_FLAG.at(index), word)?;
    }
    // The read pushes the writes out ahead of the interrupt.
    mmio.read(VF_SW_FLAG.at(3))?;
    notify(mmio)?;

    let expected = format!("GuC's reply to action {:#06x}", words[0]);
    let reply = mmio.wait_until(VF_SW_FLAG.at(0), &expected, RESPONSE_TIMEOUT, |word| {
        let header = Header::from_bits(word);
        header.sent_by_guc() && header.kind() != Header::BUSY
    })?;
    Ok(Header::from_bits(reply))
}

/// Tells GuC that a request waits.
pub(super) fn notify(mmio: &Mmio) -> Result<()> {
    Ok(mmio.write(GUC_HOST_INTERRUPT, 0)?)
}
