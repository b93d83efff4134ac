//! Why a request failed.

use serde::{Deserialize, Serialize};

/// The result of a request.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a request failed. Each text names the cause and, where there is one, the cure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// VRAM, or a quota of it, is used up.
    #[error("out of device memory: {0}")]
    OutOfDeviceMemory(String),
    /// Host memory, or the right to pin it, is used up.
    #[error("out of host memory: {0}")]
    OutOfHostMemory(String),
    /// A limit on queues, mappings or sessions is reached.
    #[error("limit reached: {0}")]
    Limit(String),
    /// The request makes no sense.
    #[error("invalid request: {0}")]
    Invalid(String),
    /// The session can run no more work.
    #[error(transparent)]
    Lost(#[from] Loss),
    /// The card or the system failed in another way.
    #[error("{0}")]
    Failed(String),
}

/// The end of a session's ability to run work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("device lost: {detail}")]
#[non_exhaustive]
pub struct Loss {
    /// The kind of cause.
    pub cause: LossCause,
    /// What happened, for a person to read.
    pub detail: String,
    /// The engine's registers just before its reset, if the firmware recorded them.
    pub engine_state: Option<String>,
}

impl Loss {
    /// A loss with this cause and explanation.
    pub fn new(cause: LossCause, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self {
            cause,
            detail,
            engine_state: None,
        }
    }
}

/// Why a session was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LossCause {
    /// Its work did not yield within the watchdog's limit.
    Hang,
    /// Its work touched memory that it may not, or ran an illegal command.
    Fault,
    /// A tile or the card was reset under it.
    Reset,
    /// The card, or the daemon that owns it, no longer answers.
    Unreachable,
    /// It waits for another session's work, which will never finish.
    Producer,
}
