//! Counter-based events: rules E1 to E16.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tilewright_runtime::{Append, ErrorKind, EventFlags, ListOptions, Order, RingPlacement};
use tilewright_tests::*;

#[test]
fn e1_an_event_is_a_point_on_its_lists_counter() -> Outcome {
    each_card(|rig| {
        let (count, mut list) = (rig.zeros(1)?, rig.compute_list()?);
        let increment = rig.probe("increment", &count)?;
        let (first, second) = (rig.context.event(), rig.context.event());
        run(&mut list, &increment, Order::signal(&first))?;
        let gate = rig.block(&mut list)?;
        run(&mut list, &increment, Order::signal(&second))?;
        assert_eq!(first.point()?.address, second.point()?.address);
        assert_eq!((first.point()?.target, second.point()?.target), (1, 3));

        assert_completes(&first);
        assert_pending(&second);
        assert_eq!(first_word(&count)?, 1);
        gate.host_signal()?;
        assert_completes(&second);
        assert!(first.is_complete()?);
        assert_eq!(first_word(&count)?, 2);
        Ok(())
    })
}

#[test]
fn e2_a_new_event_is_complete_and_holds_nothing_up() -> Outcome {
    each_card(|rig| {
        let (fresh, mut list) = (rig.context.event(), rig.copy_list()?);
        assert!(fresh.is_complete()?);
        fresh.wait()?;
        list.wait(&[&fresh])?;
        assert_finishes(&list);
        Ok(())
    })
}

#[test]
fn e3_a_signal_replaces_the_point_finished_or_not() -> Outcome {
    each_card(|rig| {
        let (mut slow, mut quick) = (rig.compute_list()?, rig.copy_list()?);
        let event = rig.context.event();
        let gate = rig.block(&mut slow)?;
        slow.signal(&event)?;
        assert_pending(&event);
        quick.signal(&event)?;
        assert_completes(&event);
        slow.signal(&event)?;
        assert_pending(&event);
        gate.host_signal()?;
        assert_completes(&event);
        Ok(())
    })
}

#[test]
fn e4_an_appended_wait_keeps_its_point_through_reuse_and_destruction() -> Outcome {
    each_card(|rig| {
        let (mut producer, mut waiter) = (rig.compute_list()?, rig.copy_list()?);
        let (event, passed) = (rig.context.event(), rig.context.event());
        let gate = rig.block(&mut producer)?;
        producer.signal(&event)?;
        waiter.barrier(Order::after(&[&event]).then_signal(&passed))?;

        rig.copy_list()?.signal(&event)?;
        assert_completes(&event);
        drop((event, producer));
        assert_pending(&passed);
        gate.host_signal()?;
        assert_completes(&passed);
        Ok(())
    })
}

#[test]
fn e5_every_kind_of_list_may_wait() -> Outcome {
    each_card(|rig| {
        let (mut producer, event) = (rig.copy_list()?, rig.context.event());
        let gate = rig.block(&mut producer)?;
        producer.signal(&event)?;
        let mut waiters = Vec::new();
        for class in [ListOptions::compute(), ListOptions::copy()] {
            for options in [class, class.out_of_order()] {
                let [direct, replayed] =
                    [(); 2].map(|()| rig.context.resettable_event(EventFlags::empty()));
                let (direct, replayed) = (direct?, replayed?);
                rig.list(options)?
                    .barrier(Order::after(&[&event]).then_signal(&direct))?;
                let mut recorder = rig.recorder(options)?;
                recorder.barrier(Order::after(&[&event]).then_signal(&replayed))?;
                rig.list(options)?
                    .execute(&recorder.finish()?, Order::NONE)?;
                waiters.extend([direct, replayed]);
            }
        }
        waiters.iter().for_each(assert_pending);
        gate.host_signal()?;
        waiters.iter().for_each(assert_completes);
        Ok(())
    })
}

#[test]
fn a_wait_across_engines_needs_no_host() -> Outcome {
    let rig = Rig::with("b580", |options, _| options.card.park_delay = None)?;
    let (count, copy) = (rig.zeros(1)?, rig.context.host_buffer(4)?);
    let increment = rig.probe("increment", &count)?;
    let (mut computing, mut copying) = (rig.compute_list()?, rig.copy_list()?);
    let (counted, copied) = (rig.context.event(), rig.context.event());

    // All is appended before the card takes a step, and the host only looks afterwards.
    rig.model().pause();
    for _ in 0..20 {
        run(
            &mut computing,
            &increment,
            Order::after(&[&copied]).then_signal(&counted),
        )?;
        copying.copy(
            copy.all(),
            count.all(),
            Order::after(&[&counted]).then_signal(&copied),
        )?;
    }
    let before = rig.model().counters().tiles[0].semaphore_waits;
    rig.model().resume();
    assert_completes(&copied);
    assert_eq!(first_word(&copy)?, 20);
    assert!(rig.model().counters().tiles[0].semaphore_waits >= before + 20);
    Ok(())
}

#[test]
fn e6_forbidden_uses_are_refused_and_leave_the_list_usable() -> Outcome {
    each_card(|rig| {
        let event = rig.context.event();
        let mut list = rig.compute_list()?;
        let mut unordered = rig.list(ListOptions::compute().out_of_order())?;
        let mut recorder = rig.recorder(ListOptions::compute())?;
        assert_eq!(kind(event.host_signal()), ErrorKind::Unsupported);
        assert_eq!(kind(event.host_reset()), ErrorKind::Unsupported);
        assert_eq!(kind(list.reset(&event)), ErrorKind::InvalidArgument);
        assert_eq!(kind(recorder.reset(&event)), ErrorKind::InvalidArgument);
        assert_eq!(kind(unordered.signal(&event)), ErrorKind::InvalidArgument);
        let only = |flags| rig.context.event_with(flags);
        assert_eq!(
            kind(list.signal(&only(EventFlags::RECORDED)?)),
            ErrorKind::InvalidArgument
        );
        assert_eq!(
            kind(recorder.signal(&only(EventFlags::IMMEDIATE)?)),
            ErrorKind::InvalidArgument
        );
        let foreign = rig.driver.context()?.event();
        assert_eq!(kind(list.wait(&[&foreign])), ErrorKind::InvalidArgument);

        list.signal(&event)?;
        assert_eq!(event.point()?.target, 1, "a refused append takes no step");
        unordered.wait(&[&event])?;
        assert_finishes(&unordered);
        Ok(())
    })
}

#[test]
fn e7_immediate_is_assumed_and_both_kinds_may_be_set() -> Outcome {
    each_card(|rig| {
        let (mut list, mut recorder) = (rig.copy_list()?, rig.recorder(ListOptions::copy())?);
        let plain = rig.context.event_with(EventFlags::empty())?;
        assert_eq!(plain.flags(), EventFlags::IMMEDIATE);
        list.signal(&plain)?;
        assert_eq!(kind(recorder.signal(&plain)), ErrorKind::InvalidArgument);

        let both = rig
            .context
            .event_with(EventFlags::IMMEDIATE | EventFlags::RECORDED)?;
        list.signal(&both)?;
        recorder.signal(&both)?;
        list.execute(&recorder.finish()?, Order::NONE)?;
        assert_completes(&both);
        Ok(())
    })
}

#[test]
fn e8_a_host_wait_polls_expires_or_lasts() -> Outcome {
    each_card(|rig| {
        let (mut list, event) = (rig.copy_list()?, rig.context.event());
        let gate = rig.block(&mut list)?;
        list.signal(&event)?;
        assert!(!event.wait_timeout(Duration::ZERO)?);
        let (start, timeout) = (std::time::Instant::now(), Duration::from_millis(20));
        assert!(!event.wait_timeout(timeout)?);
        assert!(start.elapsed() >= timeout, "a wait never expires early");
        std::thread::scope(|scope| {
            let endless = scope.spawn(|| event.wait());
            let longest = scope.spawn(|| event.wait_timeout(Duration::MAX));
            assert_pending(&event);
            assert!(!endless.is_finished() && !longest.is_finished());
            gate.host_signal()?;
            assert_eq!(endless.join().unwrap(), Ok(()));
            assert_eq!(longest.join().unwrap(), Ok(true));
            Ok(())
        })
    })
}

#[test]
fn e9_a_pool_holds_counter_based_events() -> Outcome {
    each_card(|rig| {
        let pool = |flags| rig.context.event_pool(3, flags);
        assert_eq!(
            kind(pool(EventFlags::IMMEDIATE | EventFlags::IPC)),
            ErrorKind::Unsupported
        );
        assert_eq!(
            kind(pool(EventFlags::HOST_VISIBLE)),
            ErrorKind::InvalidArgument
        );
        let (events, mut list) = (pool(EventFlags::DEVICE_TIMESTAMP)?, rig.copy_list()?);
        assert_eq!(events.len(), 3);
        for event in &events {
            assert_eq!(kind(event.host_reset()), ErrorKind::Unsupported);
            list.signal(event)?;
            assert_completes(event);
            assert!(event.timing()?.is_some());
        }
        Ok(())
    })
}

#[test]
fn e10_e11_flags_are_checked() -> Outcome {
    let rig = Rig::new("b580")?;
    let with_bits = |bits| rig.context.event_with(EventFlags::from_bits_retain(bits));
    for bit in 0..7 {
        assert_ne!(with_bits(1 << bit)?.flags().bits() & 1 << bit, 0);
    }
    let (ipc, device, host) = (1 << 3, 1 << 4, 1 << 5);
    for bits in [1 << 7, 1 << 31, device | host, device | ipc, host | ipc] {
        assert_eq!(kind(with_bits(bits)), ErrorKind::InvalidArgument);
    }
    Ok(())
}

#[test]
fn e12_a_complete_event_makes_its_work_visible_to_the_host() -> Outcome {
    each_card(|rig| {
        let (count, mut list) = (rig.context.host_buffer(4)?, rig.compute_list()?);
        count.all().write(&0_u32)?;
        let increment = rig.probe("increment", &count)?;
        for (round, flags) in [(1, EventFlags::HOST_VISIBLE), (2, EventFlags::empty())] {
            let event = rig.context.event_with(flags)?;
            run(&mut list, &increment, Order::signal(&event))?;
            assert_completes(&event);
            assert_eq!(first_word(&count)?, round);
        }
        Ok(())
    })
}

#[test]
fn e13_a_reused_event_shows_only_its_newest_stamp() -> Outcome {
    each_card(|rig| {
        let (count, mut list) = (rig.zeros(1)?, rig.compute_list()?);
        let increment = rig.probe("increment", &count)?;
        let (event, between) = (
            rig.context.event_with(EventFlags::DEVICE_TIMESTAMP)?,
            rig.context.tag(),
        );
        let first_gate = rig.block(&mut list)?;
        run(&mut list, &increment, Order::signal(&event))?;
        list.tag(&between, &[])?;
        let second_gate = rig.block(&mut list)?;
        run(&mut list, &increment, Order::signal(&event))?;

        first_gate.host_signal()?;
        let between = between.wait()?;
        assert_eq!(event.timing()?, None);
        second_gate.host_signal()?;
        assert_completes(&event);
        let timing = event.timing()?.expect("a complete event has its stamp");
        assert!(between < timing.start && timing.start < timing.end);
        assert_eq!(
            kind(rig.context.event().timing()),
            ErrorKind::InvalidArgument
        );
        Ok(())
    })
}

#[test]
fn e13_a_stamp_outlasts_any_number_of_later_ones() -> Outcome {
    each_card(|rig| {
        let (mut list, kept, busy) = (rig.copy_list()?, rig.context.tag(), rig.context.tag());
        list.tag(&kept, &[])?;
        let time = kept.wait()?;
        for _ in 0..6 {
            (0..100).try_for_each(|_| list.tag(&busy, &[]))?;
            assert!(busy.wait()? > time);
        }
        assert_eq!(kept.time()?, Some(time));
        Ok(())
    })
}

#[test]
fn e13_host_timestamps_are_on_the_hosts_clock() -> Outcome {
    // This clock is the host's own, so the conversion has to land between two readings of it.
    let rig = Rig::new("b580+clock=real")?;
    let (mut list, event) = (
        rig.copy_list()?,
        rig.context.event_with(EventFlags::HOST_TIMESTAMP)?,
    );
    let before = rig.context.clocks(&rig.device)?;
    list.signal(&event)?;
    assert_completes(&event);
    let [start, end] = event.nanoseconds()?.expect("it is complete");
    let after = rig.context.clocks(&rig.device)?;
    // A reading of both clocks is only as exact as the time that it takes.
    let slack = 1_000_000_000;
    assert!(before.host_nanoseconds - slack <= start && start <= end);
    assert!(end <= after.host_nanoseconds + slack);
    assert_eq!(
        before.to_host_nanoseconds(before.device),
        before.host_nanoseconds
    );
    Ok(())
}

#[test]
fn e14_the_signalling_device_becomes_the_events_device() -> Outcome {
    let rig = Rig::new("b580,b580")?;
    let [first, second] = rig.driver.devices() else {
        panic!("two cards")
    };
    let mut lists = [
        rig.context.list(first, ListOptions::copy())?,
        rig.context.list(second, ListOptions::copy())?,
    ];
    let event = rig.context.event();
    assert_eq!(event.device(), None);
    let gate = rig.block(&mut lists[0])?;
    lists[0].signal(&event)?;
    lists[1].wait(&[&event])?;
    assert_eq!(event.device().as_ref(), Some(first));
    lists[1].signal(&event)?;
    assert_eq!(event.device().as_ref(), Some(second));
    assert_pending(&event);
    gate.host_signal()?;
    assert_completes(&event);
    Ok(())
}

#[test]
fn e15_the_device_address_is_the_present_point() -> Outcome {
    each_card(|rig| {
        let (mut list, event) = (rig.copy_list()?, rig.context.event());
        assert_eq!(kind(event.point()), ErrorKind::InvalidArgument);
        for step in 1..=3 {
            list.signal(&event)?;
            assert_completes(&event);
            let point = event.point()?;
            // SAFETY: the event keeps its counter mapped, in host memory, and the list is idle.
            let word = unsafe { (point.address as *const u64).read_volatile() };
            assert_eq!((point.target, word), (step, step));
        }
        Ok(())
    })
}

#[test]
fn e16_an_event_chooses_how_the_host_waits() -> Outcome {
    each_card(|rig| {
        let (count, mut list) = (rig.zeros(1)?, rig.compute_list()?);
        let increment = rig.probe("increment", &count)?;
        for (flags, interrupts) in [
            (EventFlags::empty(), 0),
            (EventFlags::SPIN, 0),
            (EventFlags::INTERRUPT, 1),
        ] {
            let event = rig.context.event_with(flags)?;
            let before = rig.model().counters().tiles[0].interrupts;
            run(&mut list, &increment, Order::signal(&event))?;
            assert_completes(&event);
            list.barrier(Order::NONE)?;
            assert_finishes(&list);
            assert_eq!(
                rig.model().counters().tiles[0].interrupts - before,
                interrupts
            );
        }
        Ok(())
    })
}

#[test]
fn a_list_finishes_though_its_last_append_has_no_event() -> Outcome {
    let rig = Rig::new("b580")?;
    let (count, mut list, event) = (rig.zeros(1)?, rig.compute_list()?, rig.context.event());
    let increment = rig.probe("increment", &count)?;
    for index in 0..10_000 {
        run(
            &mut list,
            &increment,
            Order::new(&[], (index % 100 == 0).then_some(&event)),
        )?;
    }
    assert_finishes(&list);
    assert_eq!(first_word(&count)?, 10_000);
    Ok(())
}

#[test]
fn a_query_never_mixes_two_points_while_another_thread_moves_the_event() -> Outcome {
    let (rig, is_over) = (Rig::new("b580")?, AtomicBool::new(false));
    let event = rig.context.event();
    // Neither reaches its point, but one list's counter is far beyond the other's target.
    let blocked_list = |start| {
        let mut list = rig.list(ListOptions::copy().counter_start(start))?;
        let gate = rig.block(&mut list)?;
        list.signal(&event)?;
        Outcome::Ok((list, gate))
    };
    let mut lists = [blocked_list(0)?, blocked_list(1 << 20)?];
    let ever_complete = std::thread::scope(|scope| {
        let query = || (!is_over.load(Ordering::Relaxed)).then(|| event.is_complete());
        let poller = scope.spawn(move || std::iter::from_fn(query).any(|is| is != Ok(false)));
        let signals = (0..6000).try_for_each(|turn| lists[turn % 2].0.signal(&event));
        is_over.store(true, Ordering::Relaxed);
        signals.map(|()| poller.join().expect("no panic"))
    })?;
    assert!(!ever_complete);
    lists.iter().try_for_each(|(_, gate)| gate.host_signal())?;
    assert_completes(&event);
    Ok(())
}

#[test]
fn a_list_takes_16384_launches_behind_a_blocked_wait() -> Outcome {
    let rig = Rig::new("b580")?;
    let (count, mut list) = (rig.zeros(1)?, rig.compute_list()?);
    let increment = rig.probe("increment", &count)?;
    let gate = rig.block(&mut list)?;
    (0..16_384).try_for_each(|_| run(&mut list, &increment, Order::NONE))?;
    assert_eq!(first_word(&count)?, 0);
    gate.host_signal()?;
    assert_finishes(&list);
    assert_eq!(first_word(&count)?, 16_384);
    Ok(())
}

#[test]
fn sixty_four_lists_on_one_engine_wait_on_each_other() -> Outcome {
    each_card(|rig| {
        let (count, baton) = (rig.zeros(1)?, rig.context.event());
        let increment = rig.probe("increment", &count)?;
        let mut lists = (0..64)
            .map(|_| rig.list_with_own_ring())
            .collect::<Outcome<Vec<_>>>()?;
        let gate = rig.block(&mut lists[63])?;
        // Against the order of their creation, which is the scheduler's worst.
        for _ in 0..2 {
            for list in lists.iter_mut().rev() {
                run(
                    list,
                    &increment,
                    Order::after(&[&baton]).then_signal(&baton),
                )?;
            }
        }
        gate.host_signal()?;
        // If this ever hangs, the count tells which list did not run.
        let is_done = baton.wait_timeout(TIMEOUT)?;
        assert_eq!((is_done, first_word(&count)?), (true, 128));
        Ok(())
    })
}

#[test]
fn resettable_events_are_set_and_cleared_by_lists_and_the_host() -> Outcome {
    each_card(|rig| {
        for options in [ListOptions::compute().out_of_order(), ListOptions::copy()] {
            let (mut list, flag) = (
                rig.list(options)?,
                rig.context.resettable_event(EventFlags::DEVICE_TIMESTAMP)?,
            );
            assert_pending(&flag);
            list.signal(&flag)?;
            assert_completes(&flag);
            assert!(flag.timing()?.is_some());
            list.reset(&flag)?;
            assert_finishes(&list);
            assert!(!flag.is_complete()?);
            flag.host_signal()?;
            assert!(flag.is_complete()?);
            flag.host_reset()?;
            assert_eq!(flag.timing()?, None);
        }
        Ok(())
    })
}

#[test]
fn a_ring_in_vram_runs_across_its_chunks_and_a_rollover_with_few_reads_of_host_memory() -> Outcome {
    each_card(|rig| {
        let count = rig.zeros(1)?;
        let increment = rig.probe("increment", &count)?;
        let options = ListOptions::compute().ring_placement(RingPlacement::Vram);
        if rig.device.card().is_served {
            // No client may reach a BAR.
            let refusal = rig.context.list(&rig.device, options);
            assert_eq!(kind(refusal), ErrorKind::InvalidArgument);
            return Ok(());
        }
        let mut list = rig.list(options.counter_start((1 << 32) - 700))?;
        let reads = || rig.model().counters().tiles[0].pcie_reads;
        let before = reads();
        for _ in 0..3 {
            (0..1000).try_for_each(|_| run(&mut list, &increment, Order::NONE))?;
            assert_finishes(&list);
        }
        assert!(reads() - before < 300, "{} reads", reads() - before);
        assert_eq!(first_word(&count)?, 3000);

        // At most six lines of commands, four of payload and the semaphore, each in one store.
        let (gate, stores) = (rig.block(&mut list)?, || rig.model().counters().vram_writes);
        let mut each = Vec::new();
        for _ in 0..9 {
            let before = stores();
            run(&mut list, &increment, Order::NONE)?;
            each.push(stores() - before);
        }
        each.sort();
        assert!((4..=11).contains(&each[4]), "{each:?}");
        gate.host_signal()?;
        assert_finishes(&list);
        assert_eq!(first_word(&count)?, 3009);
        Ok(())
    })
}
