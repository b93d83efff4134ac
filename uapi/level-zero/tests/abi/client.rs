//! Calls by name through the exported table, and the objects that most tests need.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

pub use ze_tilewright::sys::*;

pub type Handle = *mut c_void;
pub const NULL: Handle = null_mut();
pub const FOREVER: u64 = u64::MAX;

unsafe extern "C" {
    pub fn zeGetDriverProcAddrTable(version: u32, table: *mut usize) -> u32;
}

pub const OWN_CARDS: &str = "ABI_TEST_CARDS";

/// Whether this process was started by [`alone`].
pub fn is_alone() -> bool {
    std::env::var_os(OWN_CARDS).is_some()
}

/// Runs the calling test's `body` in a process of its own, with these cards.
pub fn alone(cards: &str, body: impl FnOnce()) {
    if is_alone() {
        return body();
    }
    // The environment is complete before it is copied.
    opened();
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(OWN_CARDS, cards)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

/// The driver's handle, and its `zeDriverGetExtensionFunctionAddress`.
fn opened() -> (usize, usize) {
    static OPENED: OnceLock<(usize, usize)> = OnceLock::new();
    *OPENED.get_or_init(|| unsafe {
        // Every test passes through here before it does anything else.
        let cards = std::env::var(OWN_CARDS).unwrap_or("model:b580,model:b580".into());
        std::env::set_var("TILEWRIGHT_DEVICE", cards);
        std::env::set_var("TILEWRIGHT_MODEL_STRICT", "1");
        std::env::set_var("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
        std::env::set_var("TILEWRIGHT_OCLOC", "/nonexistent/ocloc");
        std::env::remove_var("ZE_AFFINITY_MASK");
        let (mut table, mut driver) = ([0; 6], 0);
        assert_eq!(
            zeGetDriverProcAddrTable(ZE_API_VERSION_1_1, table.as_mut_ptr()),
            0
        );
        let get: extern "C" fn(&mut u32, &mut usize) -> u32 = std::mem::transmute(table[0]);
        assert_eq!(get(&mut 1, &mut driver), 0);
        (driver, table[5])
    })
}

pub fn driver() -> Handle {
    opened().0 as Handle
}

pub fn lookup(name: &str) -> Option<*const c_void> {
    let find: extern "C" fn(Handle, *const c_char, &mut *const c_void) -> u32 =
        unsafe { std::mem::transmute(opened().1) };
    let mut address = std::ptr::null();
    (find(driver(), CString::new(name).unwrap().as_ptr(), &mut address) == 0).then_some(address)
}

pub fn function(name: &str) -> *const c_void {
    lookup(name).expect(name)
}

macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

/// Calls an entry point, and gives its code.
macro_rules! ze {
    ($name:ident($($argument:expr),*)) => {{
        let address = crate::client::function(stringify!($name));
        let function: extern "C" fn($(inferred!($argument)),*) -> u32 = unsafe { std::mem::transmute(address) };
        function($($argument),*)
    }};
}

macro_rules! ok {
    ($($call:tt)*) => {
        assert_eq!(ze!($($call)*), 0, "{}: {}", stringify!($($call)*), crate::client::last_error())
    };
}

/// Expects this code, and these words in its description.
macro_rules! refused {
    ($code:ident, $words:literal, $($call:tt)*) => {
        assert_eq!(ze!($($call)*), $code, "{}", last_error());
        assert!(last_error().contains($words), "{}", last_error());
    };
}

/// Calls an entry point whose last argument receives a handle.
macro_rules! make {
    ($name:ident($($argument:expr),*)) => {{
        let mut made = NULL;
        ok!($name($($argument,)* &raw mut made));
        made
    }};
}

/// A descriptor with these members, and zeroes for the rest.
macro_rules! desc {
    ($name:ident { $($member:ident: $value:expr),* }) => {
        &$name { $($member: $value,)* ..unsafe { std::mem::zeroed() } }
    };
}

pub fn last_error() -> String {
    let mut text = std::ptr::null();
    assert_eq!(
        ze!(zeDriverGetLastErrorDescription(driver(), &raw mut text)),
        0
    );
    unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned()
}

pub fn devices() -> [Handle; 2] {
    let mut devices = [NULL; 2];
    ok!(zeDeviceGet(driver(), &mut 2_u32, devices.as_mut_ptr()));
    devices
}

pub struct Client {
    pub context: Handle,
    pub device: Handle,
}

impl Client {
    pub fn on(card: usize) -> Self {
        Self::of(&[devices()[card]])
    }

    /// A context that lists `devices`, with the first of them.
    pub fn of(devices: &[Handle]) -> Self {
        let context = make!(zeContextCreateEx(
            driver(),
            desc!(ze_context_desc_t {}),
            devices.len() as u32,
            devices.as_ptr()
        ));
        let device = devices[0];
        Self { context, device }
    }

    /// The same context, with another device.
    pub fn with(&self, device: Handle) -> Self {
        Self { device, ..*self }
    }

    pub fn device_memory(&self, size: usize) -> Handle {
        make!(zeMemAllocDevice(
            self.context,
            desc!(ze_device_mem_alloc_desc_t {}),
            size,
            0_usize,
            self.device
        ))
    }

    pub fn immediate_list(&self) -> Handle {
        let desc = desc!(ze_command_queue_desc_t {
            flags: ZE_COMMAND_QUEUE_FLAG_IN_ORDER
        });
        make!(zeCommandListCreateImmediate(
            self.context,
            self.device,
            desc
        ))
    }

    pub fn regular_list(&self) -> Handle {
        let desc = desc!(ze_command_list_desc_t {
            flags: ZE_COMMAND_LIST_FLAG_IN_ORDER
        });
        make!(zeCommandListCreate(self.context, self.device, desc))
    }

    pub fn queue(&self) -> Handle {
        make!(zeCommandQueueCreate(
            self.context,
            self.device,
            desc!(ze_command_queue_desc_t {})
        ))
    }

    pub fn counter_event(&self) -> Handle {
        make!(zeEventCounterBasedCreate(
            self.context,
            self.device,
            desc!(ze_event_counter_based_desc_t {})
        ))
    }

    pub fn ordinary_event(&self) -> Handle {
        let pool = make!(zeEventPoolCreate(
            self.context,
            desc!(ze_event_pool_desc_t { count: 1 }),
            0_u32,
            NULL
        ));
        make!(zeEventCreate(pool, desc!(ze_event_desc_t {})))
    }

    pub fn module(&self) -> Handle {
        let zebin: &[u8] = match std::env::var(OWN_CARDS).as_deref() {
            Ok("model:max1550") => {
                include_bytes!("../../../runtime/examples/support/scale.pvc.zebin")
            }
            _ => include_bytes!("../../../runtime/examples/support/scale.bmg.zebin"),
        };
        let desc = desc!(ze_module_desc_t {
            format: ZE_MODULE_FORMAT_NATIVE,
            inputSize: zebin.len(),
            pInputModule: zebin.as_ptr()
        });
        let mut module = NULL;
        ok!(zeModuleCreate(
            self.context,
            self.device,
            desc,
            &raw mut module,
            NULL
        ));
        module
    }

    /// `scale(global float *values, float factor)`, with no argument set.
    pub fn kernel(&self) -> Handle {
        make!(zeKernelCreate(
            self.module(),
            desc!(ze_kernel_desc_t {
                pKernelName: c"scale".as_ptr()
            })
        ))
    }

    /// Multiplies the floats at `values`, one for each group.
    pub fn scale(&self, values: Handle, factor: f32) -> Handle {
        let kernel = self.kernel();
        ok!(zeKernelSetArgumentValue(kernel, 0_u32, 8_usize, &values));
        ok!(zeKernelSetArgumentValue(kernel, 1_u32, 4_usize, &factor));
        kernel
    }
}

pub fn copy<A, B>(list: Handle, to: *mut A, from: *const B, size: usize) {
    ok!(zeCommandListAppendMemoryCopy(
        list, to, from, size, NULL, 0_u32, NULL
    ));
}

/// Launches one group.
pub fn launch(list: Handle, kernel: Handle) -> u32 {
    ze!(zeCommandListAppendLaunchKernel(
        list,
        kernel,
        &[1_u32; 3],
        NULL,
        0_u32,
        NULL
    ))
}

pub fn finish(list: Handle) {
    ok!(zeCommandListHostSynchronize(list, FOREVER));
}
