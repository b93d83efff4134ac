//! Two tags time the work between them, on a list with no profiling mode.

mod support;

use tilewright_runtime::{Append, ListOptions, Order, Result};

fn main() -> Result<()> {
    let (context, device) = support::open()?;
    let mut list = context.list(&device, ListOptions::compute())?;
    let values = context.device_buffer(&device, 4 << 16)?;
    let halve = support::scale(&context, &device, &values, 0.5)?;

    let (before, after) = (context.tag(), context.tag());
    list.fill(values.all(), &1024_f32.to_ne_bytes(), Order::NONE)?;
    list.tag(&before, &[])?;
    for _ in 0..10 {
        // SAFETY: 1024 groups of 64 work-items touch the buffer's 65,536 values.
        unsafe { list.launch(&halve, [1024, 1, 1], Order::NONE) }?;
    }
    list.tag(&after, &[])?;

    let (start, end) = (before.wait()?, after.wait()?);
    println!(
        "ten launches took {} ns",
        end.nanoseconds() - start.nanoseconds()
    );
    let on_host = context.clocks(&device)?.to_host_nanoseconds(end);
    println!("they ended at {on_host} ns on CLOCK_MONOTONIC");
    assert_eq!(values.slice(..4)?.to_vec::<f32>()?, [1.0]);
    Ok(())
}
