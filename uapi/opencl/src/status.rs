//! Error codes, and how a program hears the reason for one.

use std::fmt::Display;

use opencl_sys::*;
use tilewright_ffi::retained::Object;
use tilewright_runtime::platform::{self, Cause, Platform};
use tilewright_runtime::{self as rt, ErrorKind};

use crate::abi::{Handle, Out, RawHandle};

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// A code other than success, and its reason.
#[derive(Clone, Debug)]
pub struct Failure(Box<(cl_int, String)>);

#[cold]
pub fn fail(code: cl_int, why: impl Display) -> Failure {
    Failure(Box::new((code, why.to_string())))
}

impl Failure {
    pub fn code(&self) -> cl_int {
        self.0.0
    }

    /// The same reason, under the code that a call's specification asks for.
    pub fn with_code(mut self, code: cl_int) -> Self {
        self.0.0 = code;
        self
    }
}

fn code_of(kind: ErrorKind) -> cl_int {
    use ErrorKind::*;
    match kind {
        NoDevice | InvalidOption => CL_DEVICE_NOT_AVAILABLE,
        InvalidArgument => CL_INVALID_VALUE,
        InvalidKernelArgument => CL_INVALID_KERNEL_ARGS,
        Unsupported | Forked => CL_INVALID_OPERATION,
        OutOfDeviceMemory => CL_MEM_OBJECT_ALLOCATION_FAILURE,
        OutOfHostMemory => CL_OUT_OF_HOST_MEMORY,
        InvalidModule => CL_INVALID_BINARY,
        BuildFailed => CL_BUILD_PROGRAM_FAILURE,
        NoCompiler => CL_COMPILER_NOT_AVAILABLE,
        UnknownName => CL_INVALID_KERNEL_NAME,
        InvalidGroupSize => CL_INVALID_WORK_GROUP_SIZE,
        // The specification has no code for a lost device.
        _ => CL_OUT_OF_RESOURCES,
    }
}

impl From<rt::Error> for Failure {
    #[cold]
    fn from(error: rt::Error) -> Self {
        fail(code_of(error.kind()), error)
    }
}

impl From<platform::Error> for Failure {
    #[cold]
    fn from(error: platform::Error) -> Self {
        let code = match error.cause() {
            Cause::Runtime(kind) => code_of(kind),
            Cause::NotOpen => CL_DEVICE_NOT_AVAILABLE,
            Cause::NullPointer | Cause::OutOfBounds | Cause::Alignment => CL_INVALID_VALUE,
            Cause::AllocationSize => CL_INVALID_BUFFER_SIZE,
            Cause::ArgumentIndex => CL_INVALID_ARG_INDEX,
            Cause::ArgumentSize => CL_INVALID_ARG_SIZE,
            Cause::KernelDefinition => CL_INVALID_KERNEL_DEFINITION,
            Cause::NoExecutable => CL_INVALID_PROGRAM_EXECUTABLE,
            Cause::GlobalSize => CL_INVALID_GLOBAL_WORK_SIZE,
            Cause::GlobalOffset => CL_INVALID_GLOBAL_OFFSET,
        };
        fail(code, error)
    }
}

/// Whoever hears why a call has failed: the context of the call's first object, or `()`.
pub trait Listener {
    fn hear(&self, why: &str);
}

impl Listener for () {
    fn hear(&self, _: &str) {}
}

impl<T: Object + Listener> Listener for Handle<'_, T> {
    fn hear(&self, why: &str) {
        if let Some(object) = self.peek() {
            object.hear(why);
        }
    }
}

#[cold]
#[inline(never)]
fn report(listener: &dyn Listener, failure: Failure) -> cl_int {
    let (code, why) = *failure.0;
    if tilewright_text::is_on("TILEWRIGHT_CL_ERRORS") {
        platform::warn(format_args!("OpenCL error {code}: {why}"));
    }
    listener.hear(&why);
    code
}

/// Runs the body of an entry point. No panic gets past it, and a forked child gets an error.
#[inline(always)]
pub fn call(listener: impl Listener, body: impl FnOnce() -> Result) -> cl_int {
    let checked = || {
        Platform::check_process()?;
        body()
    };
    let panicked = |text: &str| {
        let why = format_args!("a bug in Tilewright: {text}");
        Err(fail(CL_OUT_OF_RESOURCES, why))
    };
    match tilewright_ffi::catch_panic(checked, panicked) {
        Ok(()) => CL_SUCCESS,
        Err(failure) => report(&listener, failure),
    }
}

/// [`call`] for an entry point that stores its `code` and returns a value: `none` on failure.
#[inline(always)]
pub fn call_for<T>(
    listener: impl Listener,
    code: Out<cl_int>,
    none: T,
    body: impl FnOnce() -> Result<T>,
) -> T {
    let mut result = none;
    code.set_if_wanted(call(listener, || body().map(|value| result = value)));
    result
}

/// [`call_for`] a new object, whose one reference is the program's.
#[inline(always)]
pub fn create<T: Object>(
    listener: impl Listener,
    code: Out<cl_int>,
    body: impl FnOnce() -> Result<T>,
) -> RawHandle<T> {
    call_for(listener, code, RawHandle::NULL, || {
        body().map(RawHandle::new)
    })
}

/// Returns the given code, with a formatted reason, unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::status::fail($code, format_args!($($text)+)));
        }
    };
}
pub(crate) use require;

/// Defines an object's two entry points that count references.
macro_rules! retain_and_release {
    ($object:ty, $retain:ident, $release:ident) => {
        extern "C" fn $retain(handle: $crate::abi::Handle<$object>) -> cl_int {
            $crate::status::call(handle, || handle.retain())
        }

        unsafe extern "C" fn $release(handle: $crate::abi::Handle<$object>) -> cl_int {
            // SAFETY: nothing is borrowed from the handle.
            $crate::status::call(handle, || unsafe { handle.release() })
        }
    };
}
pub(crate) use retain_and_release;

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    impl Listener for &RefCell<String> {
        fn hear(&self, why: &str) {
            self.replace(why.into());
        }
    }

    #[test]
    fn a_panic_becomes_a_code_with_a_reason() {
        let heard = RefCell::default();
        assert_eq!(call(&heard, || panic!("on purpose")), CL_OUT_OF_RESOURCES);
        assert_eq!(*heard.borrow(), "a bug in Tilewright: on purpose");
    }
}
