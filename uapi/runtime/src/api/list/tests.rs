//! What lists write, where the model would run either of two streams alike.

use super::{Append, List, ListOptions, Order};
use crate::api::{Context, Module};
use crate::device::{Device, Driver, DriverOptions};
use crate::encode::Target;
use crate::error::{ErrorKind, Result};
use crate::transfer::HostOperation;

/// A context on a freshly booted model, and its first device.
fn open(card: &str) -> Result<(Context, Device)> {
    let driver = Driver::open(&DriverOptions::for_devices(card))?;
    Ok((driver.context()?, driver.devices()[0].clone()))
}

/// The commands and the payload that `launch` writes.
fn written(list: &mut List, launch: impl FnOnce(&mut List)) -> [Vec<u32>; 2] {
    let cursors = |list: &mut List| {
        let mut appender = list.route.enter(&list.identity, &[]).unwrap();
        appender.ring().commands.cursors()
    };
    let before = cursors(list);
    launch(list);
    let after = cursors(list);
    [0, 1].map(|cursor| {
        // A ring has no chunk of payloads before its first launch.
        if before[cursor] == 0 {
            return Vec::new();
        }
        let start = std::ptr::with_exposed_provenance(before[cursor] as usize);
        let words = (after[cursor] - before[cursor]) as usize / 4;
        // SAFETY: these few launches stay within the ring's first chunks, which only it writes.
        unsafe { std::slice::from_raw_parts(start, words) }.to_vec()
    })
}

fn names(commands: &[u32]) -> Vec<String> {
    let decoded = tilewright_ring::decode(commands);
    decoded.map(|command| command.name().to_owned()).collect()
}

#[test]
fn a_dummy_blit_parts_a_copy_from_the_next_timestamp() -> Result<()> {
    for (card, dummy) in [
        ("model:b580", "MI_FLUSH_DW"),
        ("model:max1550", "MEM_SET"),
        ("model:a770", "XY_FAST_COLOR_BLT"),
    ] {
        let (context, ref device) = open(card)?;
        let (buffer, mut list) = (
            context.host_buffer(16)?,
            context.list(device, ListOptions::copy())?,
        );
        let first_of_stamp = |list: &mut List| {
            let stamp = |list: &mut List| list.write_timestamp(buffer.all(), Order::NONE).unwrap();
            names(&written(list, stamp)[0]).remove(0)
        };
        assert_eq!(first_of_stamp(&mut list), "MI_FLUSH_DW");
        list.copy(buffer.slice(8..)?, buffer.slice(..8)?, Order::NONE)?;
        assert_eq!(first_of_stamp(&mut list), dummy);
        assert_eq!(first_of_stamp(&mut list), "MI_FLUSH_DW");
        list.synchronize()?;
    }
    Ok(())
}

#[test]
fn larger_scratch_is_programmed_even_where_its_surfaces_take_the_old_ones_place() -> Result<()> {
    let (context, ref device) = open("model:b580")?;
    let zebin = include_bytes!("../../../../../tests/kernels/private.bmg.zebin");
    let module = Module::new(&context, device, zebin)?;
    let mut list = context.list(device, ListOptions::compute())?;
    let buffer = context.device_buffer(device, 4096)?;
    for name in ["small_bytes", "spill", "large"] {
        let mut kernel = module.kernel(name)?;
        (0..2).try_for_each(|index| kernel.set_buffer(index, &buffer))?;
        (2..kernel.arguments().len()).try_for_each(|index| kernel.set_value(index, 0_u32))?;
        // SAFETY: one work-item of each touches only the buffer's start.
        let launch = |list: &mut List| unsafe { list.launch(&kernel, [1; 3], Order::NONE) };
        let [commands, _] = written(&mut list, |list| launch(list).unwrap());
        assert!(names(&commands).contains(&"CFE_STATE".into()), "{name}");
        list.synchronize()?;
    }
    Ok(())
}

#[test]
fn an_execution_writes_its_last_value_only_once() -> Result<()> {
    let (context, ref device) = open("model:b580")?;
    for barriers in 0..2 {
        let mut recorder = context.recorder(device, ListOptions::copy())?;
        recorder.tag(&context.tag(), &[])?;
        (0..barriers).try_for_each(|_| recorder.barrier(Order::NONE))?;
        assert_eq!(recorder.finish()?.script.counter_writes.len(), barriers);
    }
    Ok(())
}

#[test]
fn a_failure_loses_the_context_only_after_a_part_of_the_append_is_released() -> Result<()> {
    let (context, ref device) = open("model:b580")?;
    let mut list = context.list(device, ListOptions::copy())?;
    let operation = HostOperation::Call(std::sync::Arc::new(|_| Ok(())));
    list.host_task(std::sync::Arc::new(|| ()), Order::NONE)?;
    for parts in 0..2 {
        let failed = list.append_with(Order::NONE, |list, _| {
            (0..parts).try_for_each(|_| list.on_host(operation.clone()))?;
            Err(ErrorKind::OutOfHostMemory.because("on purpose"))
        });
        assert!(failed.is_err());
        assert_eq!(context.status().is_err(), parts > 0);
    }
    Ok(())
}
