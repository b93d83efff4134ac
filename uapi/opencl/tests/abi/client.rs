//! Calls through the dispatch table, and the objects that most tests need.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
pub use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use opencl_sys::cl_icd::_cl_icd_dispatch;
pub use opencl_sys::*;

pub type Handle = *mut c_void;
pub const NULL: Handle = null_mut();

const OWN_CARDS: &str = "ABI_TEST_CARDS";

/// Calls an entry point, and gives what it returns.
macro_rules! cl {
    ($name:ident($($argument:expr),*)) => {{
        let function = crate::client::table().$name.expect(stringify!($name));
        #[allow(unused_unsafe, reason = "an argument may have a block of its own")]
        let result = unsafe { function($($argument),*) };
        result
    }};
}

macro_rules! ok {
    ($($call:tt)*) => {
        assert_eq!(cl!($($call)*), 0, "{}: {}", stringify!($($call)*), crate::client::last_error())
    };
}

/// Expects this code, and that the context's callback hears these words.
macro_rules! refused {
    ($code:ident, $words:literal, $($call:tt)*) => {
        assert_eq!(cl!($($call)*), $code, "{}", last_error());
        assert!(last_error().contains($words), "{}", last_error());
    };
}

/// Calls an entry point whose last argument receives its code, and gives both results.
macro_rules! try_make {
    ($name:ident($($argument:expr),*)) => {{
        let mut code = 1;
        (cl!($name($($argument,)* &raw mut code)), code)
    }};
}

macro_rules! make {
    ($($call:tt)*) => {{
        let (made, code) = try_make!($($call)*);
        assert_eq!(code, 0, "{}: {}", stringify!($($call)*), crate::client::last_error());
        made
    }};
}

/// Calls a `clGet...Info` whose answer has this type, and checks the answer's size.
macro_rules! info {
    ($type:ty, $name:ident($($argument:expr),*)) => {{
        let (mut value, mut size) = (std::mem::MaybeUninit::<$type>::uninit(), 0);
        ok!($name($($argument,)* size_of::<$type>(), value.as_mut_ptr().cast(), &raw mut size));
        assert_eq!(size, size_of::<$type>());
        unsafe { value.assume_init() }
    }};
}

/// Runs the calling test's `body` in a process of its own, with these cards. Gives what that wrote
/// on standard error, except in the process itself.
pub fn alone(cards: &str, body: impl FnOnce()) -> Option<String> {
    if std::env::var_os(OWN_CARDS).is_some() {
        body();
        return None;
    }
    // The environment is complete before it is copied.
    platform();
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(OWN_CARDS, cards)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
    Some(String::from_utf8_lossy(&output.stderr).into())
}

pub fn platform() -> Handle {
    static PLATFORM: OnceLock<usize> = OnceLock::new();
    *PLATFORM.get_or_init(|| unsafe {
        // Every test passes through here before it does anything else.
        let cards = std::env::var(OWN_CARDS).unwrap_or("model:b580,model:b580".into());
        std::env::set_var("TILEWRIGHT_DEVICE", cards);
        std::env::set_var("TILEWRIGHT_MODEL_STRICT", "1");
        std::env::set_var("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
        std::env::set_var("TILEWRIGHT_OCLOC", "/nonexistent/ocloc");
        std::env::remove_var("ZE_AFFINITY_MASK");
        let get: extern "C" fn(u32, &mut usize, *mut u32) -> i32 =
            std::mem::transmute(tilewright_opencl::clIcdGetPlatformIDsKHR as *const ());
        let mut platform = 0;
        assert_eq!(get(1, &mut platform, null_mut()), 0);
        platform
    }) as Handle
}

pub fn table() -> &'static _cl_icd_dispatch {
    unsafe { *platform().cast() }
}

pub fn devices() -> Vec<Handle> {
    let (mut devices, mut count) = (vec![NULL; 8], 0);
    let all = devices.as_mut_ptr();
    ok!(clGetDeviceIDs(
        platform(),
        CL_DEVICE_TYPE_GPU,
        8,
        all,
        &mut count
    ));
    devices.truncate(count as usize);
    devices
}

thread_local! {
    static LAST_ERROR: RefCell<String> = RefCell::default();
}

pub unsafe extern "C" fn hear(text: *const c_char, _: *const c_void, _: usize, _: Handle) {
    LAST_ERROR.set(unsafe { CStr::from_ptr(text) }.to_string_lossy().into());
}

/// What a context's callback has last heard on this thread.
pub fn last_error() -> String {
    LAST_ERROR.with_borrow(String::clone)
}

pub fn context_of(devices: &[Handle]) -> Handle {
    let (count, devices) = (devices.len() as u32, devices.as_ptr());
    make!(clCreateContext(null(), count, devices, Some(hear), NULL))
}

/// A context on the first device, and an in-order queue.
pub struct Fixture {
    pub device: Handle,
    pub context: Handle,
    pub queue: Handle,
}

impl Fixture {
    pub fn new() -> Self {
        let device = devices()[0];
        let context = context_of(&[device]);
        Self {
            device,
            context,
            queue: make!(clCreateCommandQueue(context, device, 0)),
        }
    }

    pub fn queue_with(&self, flags: cl_command_queue_properties) -> Handle {
        make!(clCreateCommandQueue(self.context, self.device, flags))
    }

    pub fn user_event(&self) -> Handle {
        make!(clCreateUserEvent(self.context))
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        ok!(clReleaseCommandQueue(self.queue));
        ok!(clReleaseContext(self.context));
    }
}

/// The two arguments that pass `events` as a wait list.
pub fn wait_list(events: &[Handle]) -> (u32, *const Handle) {
    let start = events.first().map_or(null(), |_| events.as_ptr());
    (events.len() as u32, start)
}

pub fn status(event: Handle) -> cl_int {
    info!(
        cl_int,
        clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS)
    )
}
