//! Memory that the GPU may still use is never freed, and all of it comes back in the end.

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use tilewright_runtime::{Append, ErrorKind, Order};
use tilewright_tests::*;

#[test]
fn a_dropped_buffer_outlasts_the_work_that_uses_it() -> Outcome {
    each_card(|rig| {
        for size in [4096, 16 << 20] {
            let (mut list, result) = (rig.copy_list()?, rig.context.host_buffer(4)?);
            let gate = rig.block(&mut list)?;
            let doomed = rig.context.device_buffer(&rig.device, size)?;
            list.fill(doomed.slice(..4)?, &[7], Order::NONE)?;
            list.copy(result.all(), doomed.slice(..4)?, Order::NONE)?;
            let address = doomed.as_ptr();
            drop(doomed);
            assert_ne!(
                rig.context.device_buffer(&rig.device, size)?.as_ptr(),
                address
            );
            gate.host_signal()?;
            assert_finishes(&list);
            assert_eq!(first_word(&result)?, 0x0707_0707);
        }
        Ok(())
    })
}

#[test]
fn a_forgotten_list_still_protects_its_buffers() -> Outcome {
    let rig = Rig::new("b580")?;
    let (mut list, done) = (rig.copy_list()?, rig.context.event());
    let gate = rig.block(&mut list)?;
    let doomed = rig.context.host_buffer(16 << 20)?;
    list.fill(doomed.slice(..64)?, &[7], Order::signal(&done))?;
    std::mem::forget(list);
    drop(doomed);
    gate.host_signal()?;
    assert_completes(&done);
    Ok(())
}

#[test]
fn running_out_of_memory_is_an_error_and_freed_memory_comes_back() -> Outcome {
    let rig = Rig::new("b580+vram=1GiB")?;
    let allocate = |size| rig.context.device_buffer(&rig.device, size);
    let free = rig.context.free_memory(&rig.device)?;
    assert_eq!(kind(allocate(1 << 40)), ErrorKind::OutOfDeviceMemory);
    assert_eq!(
        kind(rig.context.host_buffer(1 << 43)),
        ErrorKind::OutOfHostMemory
    );
    assert_eq!(kind(rig.context.host_buffer(u64::MAX)), ErrorKind::Limit);
    let most = allocate(free / 4 * 3)?;
    let error = allocate(free / 2).expect_err("half does not fit beside three quarters");
    assert_eq!(error.kind(), ErrorKind::OutOfDeviceMemory, "{error}");
    drop(most);
    drop(allocate(free / 2)?);
    assert!(
        free - rig.context.free_memory(&rig.device)? < 1 << 20,
        "only page tables may stay"
    );
    Ok(())
}

#[test]
fn a_5_gib_buffer_behind_a_small_bar_has_no_aliases() -> Outcome {
    const EDGE: u64 = 4 << 30;
    let rig = Rig::new("b580+bar=256MiB")?;
    let buffer = rig.context.device_buffer(&rig.device, 5 << 30)?;
    let places = [0, EDGE - 4, EDGE, buffer.size() - 4];
    for (value, place) in (1_u32..).zip(places) {
        buffer.slice(place..place + 4)?.write(&value)?;
    }
    for mut list in [rig.copy_list()?, rig.compute_list()?] {
        let across = rig.zeros(2)?;
        list.copy(across.all(), buffer.slice(EDGE - 4..EDGE + 4)?, Order::NONE)?;
        assert_finishes(&list);
        assert_eq!(across.all().to_vec::<u32>()?, [2, 3]);
    }
    for (value, place) in (1_u32..).zip(places) {
        assert_eq!(buffer.slice(place..place + 4)?.to_vec::<u32>()?, [value]);
    }
    Ok(())
}

#[test]
fn a_hundred_thousand_buffers_need_few_mappings() -> Outcome {
    let rig = Rig::new("b580")?;
    let buffers = (0..100_000).map(|_| rig.context.host_buffer(64));
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    let mut addresses: Vec<_> = buffers
        .iter()
        .map(|buffer| buffer.as_ptr().addr())
        .collect();
    addresses.sort_unstable();
    assert!(addresses.windows(2).all(|pair| pair[1] - pair[0] >= 64));
    assert!(
        addresses
            .windows(2)
            .filter(|pair| pair[1] - pair[0] > 4096)
            .count()
            < 16
    );
    Ok(())
}

#[test]
fn a_forked_child_gets_errors_and_leaves_the_parents_work_alone() -> Outcome {
    let rig = Rig::new("b580")?;
    let (count, mut list, done) = (rig.zeros(1)?, rig.compute_list()?, rig.context.event());
    let increment = rig.probe("increment", &count)?;
    let gate = rig.block(&mut list)?;
    run(&mut list, &increment, Order::signal(&done))?;

    // SAFETY: the child only allocates, which glibc keeps safe, and ends with `_exit`.
    match unsafe { fork() }? {
        ForkResult::Child => {
            let results = [
                run(&mut list, &increment, Order::NONE),
                done.wait(),
                done.is_complete().map(drop),
                gate.host_signal(),
                list.synchronize(),
                count.all().write(&9_u32),
                rig.context.host_buffer(4).map(drop),
                rig.driver.context().map(drop),
            ];
            let all_refused = results
                .iter()
                .all(|r| r.as_ref().is_err_and(|e| e.kind() == ErrorKind::Forked));
            let Rig {
                context,
                device,
                driver,
                cards,
                served,
                models,
            } = rig;
            std::mem::forget((cards, served, models));
            drop((list, increment, count, done, gate, context, device, driver));
            // SAFETY: this ends the child without running the test harness's exit code.
            unsafe { nix::libc::_exit(i32::from(!all_refused)) }
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0))
        }
    }
    gate.host_signal()?;
    assert_completes(&done);
    assert_eq!(first_word(&count)?, 1);
    Ok(())
}
