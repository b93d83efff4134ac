//! Contexts.

use tilewright_runtime as rt;

use crate::abi::{Handle, In, Out};
use crate::device::Device;
use crate::driver::Driver;
use crate::status::{Code, Result, call, known, require};
use crate::sys::*;

pub struct Context {
    pub runtime: rt::Context,
}

impl Context {
    pub fn new(runtime: rt::Context) -> Self {
        Self { runtime }
    }

    /// The device, if the context covers it (rule H9).
    pub fn member(&self, device: Handle<Device>) -> Result<&'static Device> {
        let device = device.get()?;
        require!(
            self.runtime.devices().any(|ours| *ours == device.runtime),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the context does not cover {}",
            device.runtime
        );
        Ok(device)
    }

    /// Waits for the work that its queues and immediate lists have now.
    pub fn synchronize(&self) -> Result {
        let engines = Driver::get()?.devices.iter().flat_map(Device::engines);
        let mut ours = engines.filter(|engine| engine.context == self.runtime);
        ours.try_for_each(|engine| engine.synchronize(None))
    }
}

pub extern "C" fn zeContextCreate(
    driver: Handle<Driver>,
    desc: In<ze_context_desc_t>,
    context: Out<Handle<Context>>,
) -> Code {
    call(|| create(driver.get()?, desc, &[], context))
}

pub extern "C" fn zeContextCreateEx(
    driver: Handle<Driver>,
    desc: In<ze_context_desc_t>,
    count: u32,
    devices: In<Handle<Device>>,
    context: Out<Handle<Context>>,
) -> Code {
    call(|| create(driver.get()?, desc, devices.optional_array(count)?, context))
}

fn create(
    driver: &Driver,
    desc: In<ze_context_desc_t>,
    devices: &[Handle<Device>],
    context: Out<Handle<Context>>,
) -> Result {
    known("a context's flags", desc.get()?.flags, 1)?;
    let devices = devices
        .iter()
        .map(|device| Ok(device.get()?.runtime.clone()));
    let devices = devices.collect::<Result<Vec<_>>>()?;
    context.create(|| {
        Ok(Context::new(match devices.is_empty() {
            _ if driver.is_lenient => driver.default_context()?.get()?.runtime.clone(),
            true => driver.runtime.context()?,
            false => rt::Context::new(&devices)?,
        }))
    })
}

pub extern "C" fn zeContextDestroy(context: Handle<Context>) -> Code {
    call(|| {
        let (runtime, driver) = (&context.get()?.runtime, Driver::get()?);
        require!(
            !driver.is_default(context),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the default context belongs to the driver, and cannot be destroyed"
        );
        if !driver.is_lenient {
            driver.allocations.remove_all_of(runtime);
        }
        context.destroy()
    })
}

pub extern "C" fn zeContextGetStatus(context: Handle<Context>) -> Code {
    call(|| Ok(context.get()?.runtime.status()?))
}

/// Each signal already flushes the GPU's caches, so waiting for the device's work is all there is.
pub extern "C" fn zeContextSystemBarrier(context: Handle<Context>, device: Handle<Device>) -> Code {
    call(|| {
        let context = context.get()?;
        let engines = context.member(device)?.engines();
        let mut ours = engines
            .iter()
            .filter(|engine| engine.context == context.runtime);
        ours.try_for_each(|engine| engine.synchronize(None))
    })
}
