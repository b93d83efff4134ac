//! What a launch asks of the card, and payloads that it must fill in.

use tilewright_runtime::{
    Append, ErrorKind, Event, EventFlags, Generation, Kernel, Order, platform,
};
use tilewright_tests::*;

const LAUNCHES: u64 = 20;

/// The stalls and the fences of each launch of `kernel` in a backlog, rounded down.
fn cost(rig: &Rig, kernel: &Kernel, event: Option<&Event>) -> Outcome<[u64; 2]> {
    let counted = || {
        let tile = &rig.model().counters().tiles[0];
        [tile.stalls, tile.fences]
    };
    let mut list = rig.compute_list()?;
    run(&mut list, kernel, Order::NONE)?;
    assert_finishes(&list);
    let (before, gate) = (counted(), rig.block(&mut list)?);
    for _ in 0..LAUNCHES {
        run(&mut list, kernel, Order::new(&[], event))?;
    }
    list.barrier(Order::NONE)?;
    gate.host_signal()?;
    assert_finishes(&list);
    let after = counted();
    Ok([0, 1].map(|it| (after[it] - before[it]) / LAUNCHES))
}

#[test]
fn a_launch_takes_one_stall_and_no_fence_whatever_its_event() -> Outcome {
    each_card(|rig| {
        let (context, count) = (&rig.context, rig.zeros(1)?);
        let increment = rig.probe("increment", &count)?;
        assert_eq!(cost(rig, &increment, None)?, [1, 0]);
        for flags in [EventFlags::empty(), EventFlags::DEVICE_TIMESTAMP] {
            for event in [context.event_with(flags)?, context.resettable_event(flags)?] {
                assert_eq!(cost(rig, &increment, Some(&event))?, [1, 0], "{event:?}");
            }
        }
        assert_eq!(u64::from(first_word(&count)?), 5 * (LAUNCHES + 1));
        Ok(())
    })
}

#[test]
fn a_max_fences_a_kernel_that_may_write_host_memory_before_any_signal() -> Outcome {
    let rig = &Rig::new("max1550")?;
    assert_eq!(rig.device.card().generation, Generation::XeHpc);
    let (context, in_vram) = (&rig.context, rig.zeros(1)?);
    let named = rig.probe("increment", &context.host_buffer(4)?)?;
    let mut indirect = rig.probe("increment", &in_vram)?;
    platform::allow_indirect_host_access(&mut indirect);
    // Neither a new argument nor a new layout may forget that.
    indirect.set_pointer(0, in_vram.as_ptr())?;
    indirect.set_group_size([3, 1, 1])?;
    indirect.set_group_size([1, 1, 1])?;
    for flags in [EventFlags::empty(), EventFlags::DEVICE_TIMESTAMP] {
        for event in [context.event_with(flags)?, context.resettable_event(flags)?] {
            for kernel in [&named, &indirect] {
                assert_eq!(cost(rig, kernel, Some(&event))?, [1, 1], "{event:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_pointer_at_any_byte_arrives() -> Outcome {
    each_card(|rig| {
        let mut crc = rig
            .module(zebins!("../../kernels/programs"))?
            .kernel("crc")?;
        let (text, sums) = (rig.zeros(4)?, rig.zeros(2)?);
        crc.set_buffer(1, &sums)?;
        crc.set_group_size([2, 1, 1])?;
        let mut list = rig.compute_list()?;
        for offset in [0, 1, 4, 7, 8] {
            list.fill(text.all(), &[0], Order::NONE)?;
            list.upload(text.slice(offset..offset + 3)?, b"abc", Order::NONE)?;
            crc.set_buffer(0, text.slice(offset..)?)?;
            run(&mut list, &crc, Order::NONE)?;
            assert_finishes(&list);
            // The second work-item takes the CRC-32 of three bytes.
            assert_eq!(sums.all().to_vec::<u32>()?, [0, 0x3524_41c2], "{offset}");
        }
        Ok(())
    })
}

#[test]
fn a_copy_list_refuses_even_a_launch_of_no_groups() -> Outcome {
    let rig = Rig::new("b580")?;
    let (increment, mut list) = (rig.probe("increment", &rig.zeros(1)?)?, rig.copy_list()?);
    for groups in [[1; 3], [0; 3]] {
        // SAFETY: the launch is refused.
        let launched = unsafe { list.launch(&increment, groups, Order::NONE) };
        assert_eq!(kind(launched), ErrorKind::Unsupported);
    }
    assert_finishes(&list);
    Ok(())
}
