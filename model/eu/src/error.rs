//! The ways in which a thread can fail.

use crate::Access;

/// A thread did something that the card, or the model, cannot do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("thread {thread} of its work-group, at instruction {address:#x}: {cause}")]
#[non_exhaustive]
pub struct Error {
    /// The thread's position in its work-group.
    pub thread: usize,
    /// The virtual address of the instruction.
    pub address: u64,
    /// What went wrong.
    pub cause: Cause,
}

/// What went wrong in a thread.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// [`Memory::translate`](crate::Memory::translate) refused a page.
    #[error("page fault on {access} at {address:#x}")]
    Fault {
        /// The first byte wanted in that page.
        address: u64,
        /// What it was wanted for.
        access: Access,
    },
    /// The kernel, or the state that it was given, breaks a rule of the hardware.
    #[error("{rule}: {detail}")]
    Violation {
        /// The rule's short name, such as `slm-out-of-range`.
        rule: &'static str,
        /// The values involved.
        detail: String,
    },
    /// The hardware has this feature and the model lacks it.
    #[error("the model does not implement {0}")]
    Unimplemented(String),
}

/// The cause is boxed so that success stays cheap.
pub(crate) type Result<T> = std::result::Result<T, Box<Cause>>;

#[cold]
pub(crate) fn violation(rule: &'static str, detail: String) -> Box<Cause> {
    Box::new(Cause::Violation { rule, detail })
}

#[cold]
pub(crate) fn unsupported(feature: impl Into<String>) -> Box<Cause> {
    Box::new(Cause::Unimplemented(feature.into()))
}
