//! What the examples share.

use tilewright_runtime::{
    Buffer, Context, Device, Driver, DriverOptions, Generation, Kernel, Module, Result,
};

/// Opens the first device of `TILEWRIGHT_DEVICE`, or else the model.
pub fn open() -> Result<(Context, Device)> {
    let mut options = DriverOptions::from_env()?;
    options.devices.get_or_insert("model:b580".into());
    let driver = Driver::open(&options)?;
    let device = driver.devices()[0].clone();
    let note = if device.card().simulated {
        "; all GPU times are simulated"
    } else {
        ""
    };
    println!("on {device}{note}");
    Ok((driver.context()?, device))
}

/// A kernel that multiplies `values` by `factor`, 64 of them in each group.
pub fn scale(context: &Context, device: &Device, values: &Buffer, factor: f32) -> Result<Kernel> {
    let zebin: &[u8] = match device.card().generation {
        Generation::XeHpg => include_bytes!("scale.dg2.zebin"),
        Generation::XeHpc => include_bytes!("scale.pvc.zebin"),
        _ => include_bytes!("scale.bmg.zebin"),
    };
    let mut kernel = Module::new(context, device, zebin)?.kernel("scale")?;
    kernel.set_buffer(0, values.all())?;
    kernel.set_value(1, factor)?;
    kernel.set_group_size([64, 1, 1])?;
    Ok(kernel)
}
