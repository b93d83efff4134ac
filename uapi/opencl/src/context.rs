//! Contexts.

use std::ffi::{CString, c_char, c_void};

use opencl_sys::*;
use tilewright_fork::sync::Mutex;
use tilewright_runtime::platform::{self, Watcher};

use crate::abi::{Handle, InArray, Out, OutArray, Properties, RawHandle, Shared, UserData, object};
use crate::device::Device;
use crate::icd::{EntryPoints, dispatch};
use crate::info::Answer;
use crate::platform::Platform;
use crate::status::{Listener, Result, call, create, fail, require, retain_and_release};

type Notify = unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void);
type Destructor = unsafe extern "C" fn(cl_context, *mut c_void);

pub struct Context {
    pub platform: platform::Context,
    /// Each once, in the program's order.
    pub devices: Vec<Shared<Device>>,
    pub watcher: Watcher,
    properties: Properties<cl_context_properties>,
    notify: Notifier,
    destructors: Mutex<Vec<(Destructor, RawHandle<Context>, UserData)>>,
}

object!(Context, "cl_context", CL_INVALID_CONTEXT);

#[derive(Clone, Copy)]
struct Notifier(Option<Notify>, UserData);

impl Listener for Notifier {
    fn hear(&self, why: &str) {
        if let Some(notify) = self.0 {
            let text = CString::new(why.replace('\0', " ")).unwrap_or_default();
            // SAFETY: the program gave the function and its data for this.
            unsafe { notify(text.as_ptr(), std::ptr::null(), 0, self.1.get()) }
        }
    }
}

impl Listener for Context {
    fn hear(&self, why: &str) {
        self.notify.hear(why);
    }
}

impl Context {
    /// # Safety
    ///
    /// Unless it is null, `properties` must end with zero.
    unsafe fn new(
        properties: InArray<cl_context_properties>,
        notify: Notifier,
        devices: impl FnOnce() -> Result<Vec<Shared<Device>>>,
    ) -> Result<Self> {
        const PLATFORM: cl_context_properties = CL_CONTEXT_PLATFORM as _;
        const USER_SYNC: cl_context_properties = CL_CONTEXT_INTEROP_USER_SYNC as _;
        // SAFETY: the caller's promise.
        let properties =
            unsafe { Properties::read(properties, &[PLATFORM, USER_SYNC], CL_INVALID_PROPERTY) }?;
        let ours = Platform::handle().as_ptr().addr();
        require!(
            (properties.get(PLATFORM)).is_none_or(|it| it as usize == ours),
            CL_INVALID_PLATFORM,
            "CL_CONTEXT_PLATFORM is not this platform"
        );
        require!(
            matches!(properties.get(USER_SYNC), None | Some(0 | 1)),
            CL_INVALID_PROPERTY,
            "CL_CONTEXT_INTEROP_USER_SYNC is neither true nor false"
        );
        require!(
            notify.0.is_some() || notify.1.get().is_null(),
            CL_INVALID_VALUE,
            "there is user data, but no callback"
        );
        let devices = devices()?;
        let listed = devices.iter().map(|it| it.runtime.clone()).collect();
        Ok(Self {
            platform: platform::Context::new(listed)?,
            devices,
            watcher: Watcher::default(),
            properties,
            notify,
            destructors: Mutex::default(),
        })
    }

    /// The device, if it is one of the context's.
    pub fn member(&self, device: Handle<Device>) -> Result<&Shared<Device>> {
        let device = device.get()?;
        let found = self.devices.iter().find(|it| std::ptr::eq(&***it, device));
        found.ok_or_else(|| {
            let why = format_args!("the context was not made with {}", device.runtime);
            fail(CL_INVALID_DEVICE, why)
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for (destructor, handle, data) in self.destructors.get_mut().drain(..).rev() {
            // SAFETY: the program gave the function and its data for this.
            unsafe { destructor(handle.as_ptr(), data.get()) }
        }
        self.platform.free_all_deferred();
    }
}

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clCreateContext, clCreateContextFromType, clRetainContext, clReleaseContext,
        clGetContextInfo, clSetContextDestructorCallback,
    );
}

retain_and_release!(Context, clRetainContext, clReleaseContext);

unsafe extern "C" fn clCreateContext(
    properties: InArray<cl_context_properties>,
    count: cl_uint,
    devices: InArray<Handle<Device>>,
    notify: Option<Notify>,
    data: *mut c_void,
    code: Out<cl_int>,
) -> RawHandle<Context> {
    let notify = Notifier(notify, UserData::new(data));
    let devices = || {
        require!(count > 0, CL_INVALID_VALUE, "a context needs a device");
        let mut distinct = Vec::new();
        // SAFETY: the caller passes `count` devices.
        for device in unsafe { devices.get(count as usize) }? {
            let device = device.share()?;
            if !distinct.contains(&device) {
                distinct.push(device);
            }
        }
        Ok(distinct)
    };
    // SAFETY: the caller ends its properties.
    create(notify, code, || unsafe {
        Context::new(properties, notify, devices)
    })
}

unsafe extern "C" fn clCreateContextFromType(
    properties: InArray<cl_context_properties>,
    wanted: cl_device_type,
    notify: Option<Notify>,
    data: *mut c_void,
    code: Out<cl_int>,
) -> RawHandle<Context> {
    let notify = Notifier(notify, UserData::new(data));
    let devices = || Device::of_type(wanted).map(<[_]>::to_vec);
    // SAFETY: the caller ends its properties.
    create(notify, code, || unsafe {
        Context::new(properties, notify, devices)
    })
}

unsafe extern "C" fn clGetContextInfo(
    handle: Handle<Context>,
    name: cl_context_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller vouches for the room.
        let (context, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        match name {
            CL_CONTEXT_REFERENCE_COUNT => answer.value(handle.reference_count()?),
            CL_CONTEXT_NUM_DEVICES => answer.value(context.devices.len() as cl_uint),
            CL_CONTEXT_DEVICES => {
                answer.array(&Vec::from_iter(context.devices.iter().map(Shared::handle)))
            }
            CL_CONTEXT_PROPERTIES => answer.array(context.properties.as_slice()),
            _ => answer.unknown(name),
        }
    })
}

unsafe extern "C" fn clSetContextDestructorCallback(
    handle: Handle<Context>,
    destructor: Option<Destructor>,
    data: *mut c_void,
) -> cl_int {
    call(handle, || {
        let context = handle.get()?;
        let destructor =
            destructor.ok_or_else(|| fail(CL_INVALID_VALUE, "the callback is null"))?;
        (context.destructors.lock()).push((destructor, handle.raw(), UserData::new(data)));
        Ok(())
    })
}
