//! A copy engine and a compute engine take turns, ordered on the GPU by counter-based events.

mod support;

use tilewright_runtime::{Append, ListOptions, Order, Result};

fn main() -> Result<()> {
    let (context, device) = support::open()?;
    let mut copying = context.list(&device, ListOptions::copy())?;
    let mut computing = context.list(&device, ListOptions::compute())?;
    let values = context.device_buffer(&device, 4 * 1024)?;
    let double = support::scale(&context, &device, &values, 2.0)?;

    // Each signal moves an event to a new point, so two events serve every round.
    let (uploaded, doubled) = (context.event(), context.event());
    for round in 1..=3 {
        let mut data = [round as f32; 1024];
        copying.upload(values.all(), &data, Order::signal(&uploaded))?;
        // SAFETY: 16 groups of 64 work-items touch the buffer's 1024 values.
        unsafe {
            computing.launch(
                &double,
                [16, 1, 1],
                Order::after(&[&uploaded]).then_signal(&doubled),
            )
        }?;
        copying.download(&mut data, values.all(), Order::after(&[&doubled]))?;
        assert_eq!(data, [2.0 * round as f32; 1024]);
        println!(
            "round {round}: uploaded at {}, doubled at {}",
            uploaded.point()?.target,
            doubled.point()?.target
        );
    }
    Ok(())
}
