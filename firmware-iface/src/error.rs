//! What can go wrong between the driver and the firmware.

use std::time::Duration;

/// The result of an exchange with the firmware.
pub type Result<T> = std::result::Result<T, Error>;

/// Why an exchange with the firmware failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error(transparent)]
    Hal(#[from] tilewright_hal::Error),
    #[error(
        "the card's power controller is not ready after {waited:?}: PCODE_DATA0 should have bit 0 \
         set and reads {status:#x}, and PCODE_MAILBOX reads {mailbox:#x}; power-cycle the card"
    )]
    PcodeNotReady {
        waited: Duration,
        status: u32,
        mailbox: u32,
    },
    #[error(
        "GuC firmware of {needed} bytes does not fit the WOPCM region at {base:#x} of {size} bytes; \
         check that it is this card's firmware, or reset the card to unlock the region"
    )]
    Wopcm { needed: usize, base: u32, size: u32 },
    #[error(
        "GuC did not start from {origin}: {problem} (GUC_STATUS is {status:#010x}, expected \
         microkernel status 0xf0); check that it is this card's firmware, and undamaged"
    )]
    Load {
        origin: String,
        problem: &'static str,
        status: u32,
    },
    #[error("GuC refused action {action:#06x} with error {error:#x}, hint {hint:#x}")]
    Refused { action: u32, error: u32, hint: u32 },
    #[error("GuC stopped answering: {awaited} did not come within {waited:?}")]
    Timeout { awaited: String, waited: Duration },
    #[error("GuC broke its protocol: {0}")]
    Protocol(String),
    #[error("GuC reported a failure: {0}")]
    Crashed(String),
    /// An earlier error, whose text this is, left GuC unusable until it is loaded again.
    #[error("{0}")]
    Down(String),
    #[error("all of GuC's {0} context IDs are in use")]
    TooManyContexts(usize),
}
