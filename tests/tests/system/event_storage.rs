//! External storage, rollover and aggregated events: rules E17 to E24.

use tilewright_runtime::{
    Append, ErrorKind, Event, EventFlags, ExternalStorage, ListOptions, Order,
};
use tilewright_tests::*;

const NO_FLAGS: EventFlags = EventFlags::empty();

#[test]
fn e17_the_caller_advances_external_storage_until_a_signal_replaces_it() -> Outcome {
    each_card(|rig| {
        let (device_word, host_word) = (rig.zeros(2)?, rig.context.host_buffer(8)?);
        host_word.all().write(&0_u64)?;
        let storage = ExternalStorage::new(device_word.all(), 5).host_word(host_word.all());
        let (event, passed) = (
            rig.context.external_event(storage, NO_FLAGS)?,
            rig.context.event(),
        );
        let mut list = rig.compute_list()?;
        list.barrier(Order::after(&[&event]).then_signal(&passed))?;

        device_word.all().write(&4_u64)?;
        assert_pending(&passed);
        device_word.all().write(&5_u64)?;
        assert_completes(&passed);
        assert!(!event.is_complete()?, "the host reads its own word");

        list.signal(&event)?;
        assert_completes(&event);
        assert_eq!(event.point()?.address, passed.point()?.address);
        Ok(())
    })
}

#[test]
fn e18_a_target_has_at_most_32_bits() -> Outcome {
    let rig = Rig::new("b580")?;
    let word = rig.zeros(2)?;
    let external = |target| {
        rig.context
            .external_event(ExternalStorage::new(word.all(), target), NO_FLAGS)
    };
    assert_eq!(external(Event::MAX_VALUE)?.point()?.target, (1 << 32) - 1);
    assert_eq!(kind(external(1 << 32)), ErrorKind::InvalidArgument);
    let aggregated = rig
        .context
        .aggregated_event(word.all(), 1, 1 << 32, NO_FLAGS);
    assert_eq!(kind(aggregated), ErrorKind::InvalidArgument);
    Ok(())
}

#[test]
fn e19_a_host_word_is_optional_and_completion_is_never_cached() -> Outcome {
    let rig = Rig::new("b580")?;
    let word = rig.context.host_buffer(16)?;
    let external = |storage| rig.context.external_event(storage, NO_FLAGS);
    for bad in [word.slice(..0)?, word.slice(4..)?] {
        assert_eq!(
            kind(external(ExternalStorage::new(bad, 1))),
            ErrorKind::InvalidArgument
        );
    }
    let word = word.slice(..8)?;
    let unseen = external(ExternalStorage::new(word, 1))?;
    assert_eq!(kind(unseen.is_complete()), ErrorKind::NotHostVisible);
    assert_eq!(kind(unseen.wait()), ErrorKind::NotHostVisible);

    let seen = external(ExternalStorage::new(word, 1).host_word(word))?;
    for value in [1_u64, 0, 2] {
        word.write(&value)?;
        assert_eq!(seen.is_complete()?, value >= 1);
    }
    Ok(())
}

#[test]
fn e20_events_complete_in_order_across_the_rollover() -> Outcome {
    each_card(|rig| {
        let count = rig.zeros(1)?;
        let increment = rig.probe("increment", &count)?;
        let mut list = rig.list(ListOptions::compute().counter_start((1 << 32) - 5))?;
        let (mut follower, mut latecomer) = (rig.copy_list()?, rig.copy_list()?);
        let mut steps = Vec::new();
        for _ in 0..10 {
            let gate = rig.context.resettable_event(NO_FLAGS)?;
            let (event, followed) = (rig.context.event(), rig.context.event());
            run(
                &mut list,
                &increment,
                Order::after(&[&gate]).then_signal(&event),
            )?;
            follower.barrier(Order::after(&[&event]).then_signal(&followed))?;
            steps.push((gate, event, followed));
        }
        assert!(steps[9].1.point()?.target > 1 << 32);
        for (index, (gate, event, followed)) in steps.iter().enumerate() {
            assert_pending(followed);
            assert!(!event.is_complete()?);
            gate.host_signal()?;
            assert_completes(followed);
            assert!(
                steps[..=index]
                    .iter()
                    .all(|step| step.1.is_complete() == Ok(true))
            );
        }
        steps
            .iter()
            .try_for_each(|step| latecomer.wait(&[&step.1]))?;
        assert_finishes(&latecomer);
        assert_eq!(first_word(&count)?, 10);
        Ok(())
    })
}

#[test]
fn e21_e22_an_aggregated_event_completes_when_its_sum_reaches_the_target() -> Outcome {
    each_card(|rig| {
        let word = rig.zeros(2)?;
        word.all().write(&10_u64)?;
        let event = rig.context.aggregated_event(word.all(), 3, 18, NO_FLAGS)?;
        let point = event.point()?;
        let mut lists = [rig.compute_list()?, rig.copy_list()?, rig.copy_list()?];
        for (list, sum) in lists.iter_mut().zip([13, 16, 19]) {
            list.signal(&event)?;
            assert_finishes(list);
            assert_eq!((first_word(&word)?, event.is_complete()?), (sum, sum >= 18));
        }
        assert_eq!(event.point()?, point);
        word.all().write(&0_u64)?;
        assert!(!event.is_complete()?);
        Ok(())
    })
}

#[test]
fn e23_an_aggregated_event_needs_an_increment_and_known_memory() -> Outcome {
    each_card(|rig| {
        let (word, host_word) = (rig.zeros(2)?, rig.context.host_buffer(8)?);
        let foreign = rig.driver.context()?.host_buffer(8)?;
        let aggregated =
            |word, increment| rig.context.aggregated_event(word, increment, 1, NO_FLAGS);
        assert_eq!(kind(aggregated(word.all(), 0)), ErrorKind::InvalidArgument);
        assert_eq!(
            kind(aggregated(foreign.all(), 1)),
            ErrorKind::InvalidArgument
        );
        if rig.device.card().host_atomics {
            host_word.all().write(&0_u64)?;
            let event = aggregated(host_word.all(), 1)?;
            rig.copy_list()?.signal(&event)?;
            assert_completes(&event);
        } else {
            assert_eq!(kind(aggregated(host_word.all(), 1)), ErrorKind::Unsupported);
        }
        Ok(())
    })
}

#[test]
fn e24_a_list_that_contributed_still_waits_for_the_rest() -> Outcome {
    each_card(|rig| {
        let (word, passed) = (rig.zeros(2)?, rig.context.event());
        let event = rig.context.aggregated_event(word.all(), 1, 2, NO_FLAGS)?;
        let (mut a, mut b) = (rig.compute_list()?, rig.copy_list()?);
        // An upload of several pieces is still one append, with one increment.
        let data = vec![7_u8; 3 << 20];
        let buffer = rig.context.device_buffer(&rig.device, data.len() as u64)?;
        b.upload(buffer.all(), data.as_slice(), Order::signal(&event))?;
        b.barrier(Order::after(&[&event]).then_signal(&passed))?;
        while first_word(&word)? == 0 {}
        assert_pending(&passed);
        assert_eq!(first_word(&word)?, 1);
        a.signal(&event)?;
        assert_completes(&passed);
        assert_eq!(first_word(&word)?, 2);
        Ok(())
    })
}
