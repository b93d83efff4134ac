//! Errors, with the further distinctions that C APIs have codes for.

use std::fmt;
use std::io::Write;

use crate::ErrorKind;

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// A [cause](Self::cause) to choose a code by, and a text for people.
// Boxed so that a result fits in one register.
#[derive(Clone, Debug)]
pub struct Error(Box<(Cause, String)>);

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// One that the Rust API has too.
    Runtime(ErrorKind),
    /// The process's cards could not be opened.
    NotOpen,
    /// A pointer to memory is null.
    NullPointer,
    /// A range goes past the end of its allocation.
    OutOfBounds,
    /// An allocation would be empty, or above the limit.
    AllocationSize,
    /// An alignment is no power of two.
    Alignment,
    /// A kernel has no argument with that index.
    ArgumentIndex,
    /// A kernel's argument has another size.
    ArgumentSize,
    /// A kernel is not the same for all its program's devices.
    KernelDefinition,
    /// A kernel is not built for a device.
    NoExecutable,
    /// A launch has too many work-items along an axis.
    GlobalSize,
    /// Its global IDs would be too large.
    GlobalOffset,
}

impl Cause {
    pub(super) const INVALID_ARGUMENT: Self = Self::Runtime(ErrorKind::InvalidArgument);

    #[cold]
    pub(super) fn because(self, text: impl fmt::Display) -> Error {
        Error(Box::new((self, text.to_string())))
    }
}

impl Error {
    /// What kind of error this is.
    pub fn cause(&self) -> Cause {
        self.0.0
    }
}

impl From<crate::Error> for Error {
    #[cold]
    fn from(error: crate::Error) -> Self {
        Cause::Runtime(error.kind()).because(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// Prints on standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn warn(text: impl fmt::Display) {
    let mut stderr = tilewright_text::Escaping(std::io::stderr().lock());
    let _ = writeln!(stderr, "tilewright: {text}");
}

/// Returns an error with the given cause and a formatted text, unless the condition holds.
macro_rules! require {
    ($condition:expr, $cause:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($cause.because(format_args!($($text)+)));
        }
    };
}
pub(super) use require;
