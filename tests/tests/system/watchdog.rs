//! Real kernels that hang, fault, or only take long.

use std::time::Duration;

use tilewright_runtime::{Append, ErrorKind, Kernel, ListOptions, Order};
use tilewright_tests::*;

fn rig_with_limit(card: &str, limit: Duration) -> Outcome<Rig> {
    Rig::with(card, |options, _| options.card.watchdog = Some(limit))
}

#[test]
fn an_endless_kernel_loses_its_own_context_and_no_other() -> Outcome {
    for card in cards() {
        let rig = rig_with_limit(&card, Duration::from_millis(20))?;
        let other = rig.driver.context()?;
        let count = other.device_buffer(&rig.device, 4)?;
        count.all().write(&[0_u32][..])?;
        let increment = probe(&other, &rig.device, "increment", &count)?;
        let mut innocent = other.list(&rig.device, ListOptions::compute())?;

        let (flag, mut guilty) = (rig.zeros(1)?, rig.compute_list()?);
        run(&mut guilty, &rig.probe("await_flag", &flag)?, Order::NONE)?;
        (0..10).try_for_each(|_| run(&mut innocent, &increment, Order::NONE))?;

        assert_eq!(kind(guilty.synchronize_timeout(PATIENCE)), ErrorKind::Hang);
        assert_eq!(kind(rig.context.status()), ErrorKind::Hang);
        assert_finishes(&innocent);
        assert_eq!(first_word(&count)?, 10);
    }
    Ok(())
}

#[test]
fn kernels_that_outlast_the_limit_only_together_all_finish() -> Outcome {
    let burner = |rig: &Rig| -> Outcome<Kernel> {
        let mut burn = rig.probe("burn", &rig.zeros(1)?)?;
        burn.set_value(1, 100_000_u32)?;
        Ok(burn)
    };
    for card in cards() {
        let one_kernel = {
            let rig = Rig::new(&card)?;
            let (burn, mut list) = (burner(&rig)?, rig.compute_list()?);
            let (before, after) = (rig.context.tag(), rig.context.tag());
            let gate = rig.block(&mut list)?;
            list.tag(&before, &[])?;
            run(&mut list, &burn, Order::NONE)?;
            list.tag(&after, &[])?;
            gate.host_signal()?;
            Duration::from_nanos(after.wait()?.nanoseconds() - before.wait()?.nanoseconds())
        };

        let rig = rig_with_limit(&card, one_kernel * 3)?;
        let (burn, mut list) = (burner(&rig)?, rig.compute_list()?);
        (0..10).try_for_each(|_| run(&mut list, &burn, Order::NONE))?;
        assert_finishes(&list);
        let counters = rig.model().counters();
        assert!(counters.preemptions > 0, "the watchdog never asked");
        assert_eq!(counters.engine_resets, 0);
    }
    Ok(())
}

#[test]
fn a_kernels_fault_names_the_page() -> Outcome {
    let rig = Rig::new("b580")?;
    let mut stray = rig
        .module(zebins!("../../kernels/faulty"))?
        .kernel("store_at")?;
    stray.set_buffer(0, rig.zeros(1)?.all())?;
    stray.set_value(1, 0xdead_0040_u64)?;
    stray.set_group_size([1, 1, 1])?;
    let mut list = rig.compute_list()?;
    run(&mut list, &stray, Order::NONE)?;
    let error = list.synchronize_timeout(PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fault);
    assert!(
        error
            .to_string()
            .contains("a write to the page at 0xdead0000"),
        "{error}"
    );
    Ok(())
}

#[test]
fn an_idle_card_is_left_alone() -> Outcome {
    let rig = Rig::new("b580")?;
    let (count, mut list) = (rig.zeros(1)?, rig.compute_list()?);
    run(&mut list, &rig.probe("increment", &count)?, Order::NONE)?;
    assert_finishes(&list);
    // Each step is past the park delay and the watchdog's first question, so only a card whose
    // rings are all parked stays quiet through one.
    let activity = || {
        let before = rig.model().counters();
        rig.model().advance_clock(Duration::from_secs(1));
        std::thread::sleep(Duration::from_millis(100));
        let after = rig.model().counters();
        [
            after.register_reads - before.register_reads,
            after.register_writes - before.register_writes,
            after.tiles[0].command_bytes - before.tiles[0].command_bytes,
        ]
    };
    assert!((0..100).any(|_| activity() == [0; 3] && activity() == [0; 3]));
    Ok(())
}
