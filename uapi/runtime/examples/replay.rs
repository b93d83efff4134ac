//! Three launches are recorded once, and executed again while earlier executions still run.

mod support;

use tilewright_runtime::{Append, ListOptions, Order, Result};

fn main() -> Result<()> {
    let (context, device) = support::open()?;
    let values = context.device_buffer(&device, 4 * 64)?;
    values.all().write(&[1.0_f32; 64])?;
    let double = support::scale(&context, &device, &values, 2.0)?;

    let second_is_done = context.event();
    let mut recorder = context.recorder(&device, ListOptions::compute())?;
    for order in [Order::NONE, Order::signal(&second_is_done), Order::NONE] {
        // SAFETY: one group of 64 work-items touches the buffer's 64 values.
        unsafe { recorder.launch(&double, [1, 1, 1], order) }?;
    }
    let recording = recorder.finish()?;

    let mut list = context.list(&device, ListOptions::compute())?;
    for execution in 1..=3 {
        list.execute(&recording, Order::NONE)?;
        println!(
            "execution {execution}: the event waits for {}",
            second_is_done.point()?.target
        );
    }
    list.synchronize()?;
    assert_eq!(values.all().to_vec::<f32>()?, [512.0; 64]);
    Ok(())
}
