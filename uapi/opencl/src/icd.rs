//! How the ICD loader and programs find entry points: three exports, the dispatch table at the start
//! of each object, and extensions by name (`cl_khr_icd`).

use std::ffi::c_void;
use std::sync::LazyLock;

use opencl_sys::cl_icd::_cl_icd_dispatch;
use opencl_sys::*;

use crate::abi::{Handle, Out, OutArray, RawHandle, Text};
use crate::platform::{self, Platform};

/// Each module adds its own.
const MODULES: &[fn(&mut EntryPoints)] = &[
    entry_points,
    crate::absent::entry_points,
    crate::command_buffer::entry_points,
    crate::context::entry_points,
    crate::device::entry_points,
    crate::event::entry_points,
    crate::kernel::entry_points,
    crate::memory::entry_points,
    crate::platform::entry_points,
    crate::program::entry_points,
    crate::queue::entry_points,
];

pub struct EntryPoints {
    pub table: _cl_icd_dispatch,
    pub by_name: Vec<(&'static str, *mut c_void)>,
}

// SAFETY: the pointers are those of functions.
unsafe impl Send for EntryPoints {}
// SAFETY: as above.
unsafe impl Sync for EntryPoints {}

static ENTRY_POINTS: LazyLock<EntryPoints> = LazyLock::new(|| {
    let mut all = EntryPoints {
        // SAFETY: each slot is an `Option` of a function, or a raw pointer.
        table: unsafe { std::mem::zeroed() },
        by_name: Vec::new(),
    };
    MODULES.iter().for_each(|add| add(&mut all));
    all
});

/// Puts functions in the dispatch table's slots of their names, or of the names before `=`. Each
/// signature is checked against the header's.
macro_rules! dispatch {
    ($all:ident: $($slot:ident $(= $function:path)?),+ $(,)?) => {$(
        tilewright_ffi::Slot::fill(&mut $all.table.$slot, |slot| {
            slot.set($crate::icd::dispatch!(@function $slot $($function)?))
        });
    )+};
    (@function $slot:ident) => { $slot };
    (@function $slot:ident $function:path) => { $function };
}
pub(crate) use dispatch;

/// Lets programs find extensions' functions by name. Each signature is checked against the type
/// after the colon, an `Option` of a function.
macro_rules! extensions {
    ($all:ident: $($name:ident: $type:ty $(= $function:path)?),+ $(,)?) => {$(
        let mut function: $type = None;
        tilewright_ffi::Slot::fill(&mut function, |slot| {
            slot.set($crate::icd::dispatch!(@function $name $($function)?))
        });
        $all.by_name.extend(function.map(|it| (stringify!($name), it as *mut std::ffi::c_void)));
    )+};
}
pub(crate) use extensions;

/// The start of each object.
#[repr(transparent)]
pub struct Header(&'static _cl_icd_dispatch);

// SAFETY: the table holds only pointers to functions, and never changes.
unsafe impl Send for Header {}
// SAFETY: as above.
unsafe impl Sync for Header {}

impl Header {
    pub fn get() -> Self {
        Self(&ENTRY_POINTS.table)
    }
}

// No table names an export, since the dynamic linker may bind that to the loader's own function.
fn entry_points(all: &mut EntryPoints) {
    dispatch!(all: clGetExtensionFunctionAddress = find, clGetExtensionFunctionAddressForPlatform);
    extensions!(all: clIcdGetPlatformIDsKHR: clIcdGetPlatformIDsKHR_t = platform::clGetPlatformIDs);
}

extern "C" fn find(name: Text) -> *mut c_void {
    let name = name.optional().unwrap_or_default();
    let found = ENTRY_POINTS.by_name.iter().find(|it| it.0 == name);
    found.map_or(std::ptr::null_mut(), |it| it.1)
}

extern "C" fn clGetExtensionFunctionAddressForPlatform(
    platform: Handle<Platform>,
    name: Text,
) -> *mut c_void {
    platform.peek().map_or(std::ptr::null_mut(), |_| find(name))
}

/// Finds an extension's function.
#[unsafe(no_mangle)]
pub extern "C" fn clGetExtensionFunctionAddress(name: Text) -> *mut c_void {
    find(name)
}

/// Lists the one platform.
///
/// # Safety
///
/// As the specification says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clIcdGetPlatformIDsKHR(
    room: cl_uint,
    platforms: OutArray<RawHandle<Platform>>,
    count: Out<cl_uint>,
) -> cl_int {
    // SAFETY: the caller's promise.
    unsafe { platform::clGetPlatformIDs(room, platforms, count) }
}

/// Describes the platform.
///
/// # Safety
///
/// As the specification says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetPlatformInfo(
    handle: Handle<Platform>,
    name: cl_platform_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    // SAFETY: the caller's promise.
    unsafe { platform::clGetPlatformInfo(handle, name, room, value, size) }
}
