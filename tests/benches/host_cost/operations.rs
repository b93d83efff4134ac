//! The warm operations that the benchmarks measure.

use tilewright_runtime::{Append, List, ListOptions, Order, Result};
use tilewright_tests::{Outcome, Rig, run};

/// Does one operation on a list.
pub type Operation<'a> = &'a mut dyn FnMut(&mut List) -> Result<()>;

/// Calls `measure` with the name of each operation, a list for it, and the operation.
pub fn each(rig: &Rig, mut measure: impl FnMut(&str, &mut List, Operation) -> Outcome) -> Outcome {
    let (context, a, b) = (&rig.context, rig.zeros(64)?, rig.zeros(64)?);
    let (event, other, tag) = (context.event(), context.event(), context.tag());
    rig.copy_list()?.signal(&other)?;
    other.wait()?;
    let mut kernels = [rig.probe("increment", &a)?, rig.probe("number", &a)?];
    kernels
        .iter_mut()
        .try_for_each(|kernel| kernel.set_group_size([64, 1, 1]))?;
    let (kernel, from, to) = (kernels[0].clone(), a.slice(..64)?, b.slice(..64)?);
    let (buffers, events, mut turn) = ([&a, &b, &b], [&event, &context.event()], 0);

    let (compute, copy) = (ListOptions::compute(), ListOptions::copy());
    let all: [(&str, ListOptions, Operation); 7] = [
        ("launch with a signal event", compute, &mut |list| {
            run(list, &kernel, Order::signal(&event))
        }),
        ("launch, all changing", compute, &mut |list| {
            turn += 1;
            let kernel = &mut kernels[turn % 2];
            kernel.set_buffer(0, buffers[turn % 3])?;
            run(list, kernel, Order::signal(events[turn % 2]))
        }),
        ("profiling tag", compute, &mut |list| list.tag(&tag, &[])),
        ("wait on another list's event", compute, &mut |list| {
            list.wait(&[&other])
        }),
        ("64-byte copy, copy engine", copy, &mut |list| {
            list.copy(to, from, Order::signal(&event))
        }),
        ("64-byte copy, compute engine", compute, &mut |list| {
            list.copy(to, from, Order::signal(&event))
        }),
        ("event query", copy, &mut |_| {
            other.is_complete().map(|is| _ = std::hint::black_box(is))
        }),
    ];
    for (name, options, operation) in all {
        measure(name, &mut rig.list(options)?, operation)?;
    }
    Ok(())
}
