//! A kernel keeps what follows from its settings, and must not show how it came by them.

use tilewright_ring::{Batch, Encoder, EngineClass, GpuAddress, Grid, PostSync};

use crate::api::{Kernel, Module};
use crate::device::{Driver, DriverOptions};
use crate::error::Result;
use crate::program::KernelState;
use crate::program::zebin::{ArgumentKind, Segment};

const ZEBINS: [(&str, &[u8]); 3] = [
    (
        "model:b580",
        include_bytes!("../../../../../tests/kernels/local.bmg.zebin"),
    ),
    (
        "model:a770",
        include_bytes!("../../../../../tests/kernels/local.dg2.zebin"),
    ),
    (
        "model:max1550",
        include_bytes!("../../../../../tests/kernels/local.pvc.zebin"),
    ),
];
/// With local IDs from the hardware and from a table, by turns.
const SIZES: [[u32; 3]; 7] = [
    [32, 1, 1],
    [256, 1, 1],
    [1, 1, 1],
    [48, 1, 1],
    [8, 4, 2],
    [16, 2, 1],
    [3, 5, 1],
];

/// All that a launch of `groups` takes from it.
fn launched(kernel: &KernelState, groups: u32) -> (Vec<u32>, Vec<u32>, usize, u32) {
    let mut words = vec![0; Encoder::MAX_DWORDS];
    let grid = Grid {
        first: [0; 3],
        count: [groups, 1, 1],
        cooperative: false,
    };
    Encoder::new(kernel.code.generation, EngineClass::Compute).launch(
        &mut Batch::new(&mut words, GpuAddress(0)),
        &kernel.walker,
        grid,
        0,
        |_| (),
        PostSync::Value(GpuAddress(64), 1),
    );
    let payload = kernel.payload.concat();
    (words, payload, kernel.payload_bytes(), kernel.local_memory)
}

/// Gives it the settings of `turn`, as a C program would.
fn set(kernel: &mut Kernel, turn: usize, pointers: [*const u8; 2]) {
    let _ = kernel.set_group_size(SIZES[turn % SIZES.len()]);
    for index in 0..kernel.arguments().len() {
        let (argument, choice) = (&kernel.arguments()[index], turn / (index + 1));
        let (pointer, bytes) = (pointers[choice % 2].wrapping_add(turn), [turn as u8; 256]);
        let (kind, size, state) = (argument.kind(), argument.size(), &mut kernel.state);
        let value = match kind {
            ArgumentKind::Pointer => (&raw const pointer).cast(),
            _ => bytes[..size].as_ptr(),
        };
        // SAFETY: each value has the argument's size.
        if unsafe { state.store_word(index, size, value) || state.store_other(index, size, value) }
        {
            continue;
        }
        match kind {
            ArgumentKind::Local => state.set_local(index, 100 + 1500 * (choice % 5)),
            ArgumentKind::Pointer => state.set_pointer(index, pointer),
            _ => state.set_bytes(index, &bytes[..size]),
        }
        .unwrap();
    }
}

#[test]
fn a_kernel_that_is_set_again_and_again_launches_as_a_new_one_does() -> Result<()> {
    for (card, zebin) in ZEBINS {
        let driver = Driver::open(&DriverOptions::for_devices(card))?;
        let (context, device) = (driver.context()?, &driver.devices()[0]);
        let buffers = [context.device_buffer(device, 64)?, context.host_buffer(64)?];
        let pointers = buffers.each_ref().map(|it| it.as_ptr().cast_const());
        let module = Module::new(&context, device, zebin)?;
        for name in module.kernel_names() {
            let mut used = module.kernel(name)?;
            for turn in 0..60 {
                let mut new = module.kernel(name)?;
                set(&mut used, turn, pointers);
                set(&mut new, turn, pointers);
                // A DG2's surfaces are made from these.
                for index in 0..new.arguments().len() {
                    let start = |it: &Kernel| it.state.start_of(Segment::Argument(index));
                    assert_eq!(start(&used), start(&new), "{card} {name}, turn {turn}");
                }
                for groups in [1, 40, 100_000] {
                    let [used, new] = [&used, &new].map(|it| launched(&it.state, groups));
                    assert_eq!(used, new, "{card} {name}, turn {turn}, {groups} groups");
                }
            }
        }
    }
    Ok(())
}
