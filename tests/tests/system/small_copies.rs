//! Small copies of pageable memory, most of which need no host worker.

use std::time::{Duration, Instant};

use tilewright_runtime::{Append, Buffer, EventFlags, List, ListOptions, Operand, Order};
use tilewright_tests::*;

/// Bytes that differ for each `seed`, and with their place.
fn pattern(seed: usize, size: usize) -> Vec<u8> {
    (0..size).map(|at| (seed + at % 251) as u8).collect()
}

fn on_heap(bytes: Vec<u8>) -> Operand {
    let bytes = bytes.leak();
    // SAFETY: the bytes are never freed, and only this operand touches them.
    unsafe { Operand::ordinary(bytes.as_mut_ptr(), bytes.len()) }
}

fn in_vram(rig: &Rig, bytes: &[u8]) -> Outcome<Buffer> {
    let buffer = rig.context.device_buffer(&rig.device, bytes.len() as u64)?;
    buffer.all().write(bytes)?;
    Ok(buffer)
}

fn contents(operand: &Operand) -> Outcome<Vec<u8>> {
    let mut bytes = vec![0; operand.size() as usize];
    operand.read(0, &mut bytes)?;
    Ok(bytes)
}

#[test]
fn they_arrive_before_any_kind_of_event() -> Outcome {
    each_card(|rig| {
        let context = &rig.context;
        for options in [ListOptions::compute(), ListOptions::copy()] {
            let mut list = rig.list(options)?;
            let events = [
                (1, context.event()),
                (63, context.resettable_event(EventFlags::empty())?),
                (700, context.event_with(EventFlags::DEVICE_TIMESTAMP)?),
            ];
            for (size, done) in events {
                let buffer = context.device_buffer(&rig.device, size as u64)?;
                let [from, to] = [1, 2].map(|seed| on_heap(pattern(seed, size)));
                assert_finishes(&list);
                list.copy_any(&buffer, from, Order::NONE)?;
                list.copy_any(to.clone(), &buffer, Order::signal(&done))?;
                assert_completes(&done);
                assert_eq!(contents(&to)?, pattern(1, size));
            }
        }
        Ok(())
    })
}

#[test]
fn a_source_is_read_after_the_earlier_copy_into_it() -> Outcome {
    let rig = Rig::new("b580")?;
    let (mut list, heap) = (rig.copy_list()?, on_heap(vec![0; 64]));
    for (seed, is_unfinished) in [(1, true), (2, false)] {
        let (from, to) = (in_vram(&rig, &pattern(seed, 64))?, rig.zeros(16)?);
        let flag = rig.context.host_buffer(8)?;
        flag.all().write(&0_u64)?;
        rig.model().pause();
        list.copy_any(heap.clone(), &from, Order::NONE)?;
        if !is_unfinished {
            list.write_word(flag.all(), 1, Order::NONE)?;
            rig.model().resume();
            // No call of the driver's sees the work end, so none has written the heap yet.
            // SAFETY: the word lies in a host buffer, and is only read.
            let is_set = || unsafe { flag.as_ptr().cast::<u64>().read_volatile() } == 1;
            assert!(eventually(|| Ok(is_set()))?);
        }
        list.copy_any(&to, heap.clone(), Order::NONE)?;
        rig.model().resume();
        assert_finishes(&list);
        assert_eq!(to.all().to_vec::<u8>()?, pattern(seed, 64));
    }
    Ok(())
}

#[test]
fn a_source_behind_unfinished_work_is_read_at_its_turn() -> Outcome {
    let rig = Rig::new("b580")?;
    let (mut list, heap) = (rig.copy_list()?, on_heap(pattern(1, 64)));
    let (first, next) = (rig.zeros(16)?, rig.zeros(16)?);
    let (last, other) = (rig.zeros(16)?, rig.zeros(16)?);
    rig.model().pause();
    list.copy_any(&first, on_heap(pattern(3, 64)), Order::NONE)?;
    list.copy_any(&next, on_heap(pattern(4, 64)), Order::NONE)?;
    list.fill(other.all(), &[1], Order::NONE)?;
    list.copy_any(&last, heap.clone(), Order::NONE)?;
    heap.write(0, &pattern(2, 64))?;
    rig.model().resume();
    assert_finishes(&list);
    assert_eq!(first.all().to_vec::<u8>()?, pattern(3, 64));
    assert_eq!(next.all().to_vec::<u8>()?, pattern(4, 64));
    assert_eq!(last.all().to_vec::<u8>()?, pattern(2, 64));
    Ok(())
}

#[test]
fn a_blocked_list_takes_more_than_it_can_stage() -> Outcome {
    const SIZE: usize = 50_000;
    let rig = Rig::new("b580")?;
    let mut list = rig.copy_list()?;
    let source = pattern(0, SIZE + 100);
    let buffer = in_vram(&rig, &source)?;
    // The second round goes on past the end of the circular buffer.
    for count in [3, 7] {
        let gate = rig.block(&mut list)?;
        let targets: Vec<_> = (0..count).map(|_| on_heap(vec![0; SIZE])).collect();
        for (at, to) in (count..).zip(&targets) {
            let from = buffer.slice(at as u64..(at + SIZE) as u64)?;
            list.copy_any(to.clone(), from, Order::NONE)?;
        }
        gate.host_signal()?;
        assert_finishes(&list);
        for (at, to) in (count..).zip(&targets) {
            assert!(contents(to)? == source[at..at + SIZE], "from byte {at}");
        }
    }
    Ok(())
}

#[test]
fn the_later_of_two_with_one_target_stays_whichever_was_appended_first() -> Outcome {
    let rig = Rig::new("b580")?;
    let mut lists = [rig.compute_list()?, rig.copy_list()?];
    let (old, new) = (in_vram(&rig, &[1; 8])?, in_vram(&rig, &[2; 8])?);
    for _ in 0..4 {
        let ([late, early], heap) = (&mut lists, on_heap(vec![0; 8]));
        let turn = rig.block(late)?;
        late.copy_any(heap.clone(), &new, Order::NONE)?;
        early.copy_any(heap.clone(), &old, Order::signal(&turn))?;
        assert_finishes(late);
        assert_eq!(contents(&heap)?, [2; 8]);
        lists.reverse();
    }
    Ok(())
}

/// Spins until `is_done`, so that the monitor thread has little chance to write back first.
fn spin_until(mut is_done: impl FnMut() -> Outcome<bool>) -> Outcome {
    let start = Instant::now();
    while !is_done()? {
        assert!(start.elapsed() < Duration::from_secs(60), "the work hangs");
    }
    Ok(())
}

/// Spins until the word at `address`, in pinned host memory, is at least `target`.
fn poll(address: u64, target: u64) -> Outcome {
    let word = std::ptr::with_exposed_provenance::<u64>(address as usize);
    // SAFETY: the caller keeps the word mapped, and it is only read.
    spin_until(|| Ok(unsafe { word.read_volatile() } >= target))
}

/// Checks that a copy has arrived when `learn` returns. That gets the copy's list, and a function
/// that lets the copy run.
fn check_arrival(
    rig: &Rig,
    mut learn: impl FnMut(&mut List, &dyn Fn() -> Outcome) -> Outcome,
) -> Outcome {
    let (mut list, from) = (rig.copy_list()?, in_vram(rig, &[7; 8])?);
    // The first copy is appended before `learn` has made anything.
    for _ in 0..3 {
        let (gate, heap) = (rig.block(&mut list)?, on_heap(vec![0; 8]));
        list.copy_any(heap.clone(), &from, Order::NONE)?;
        learn(&mut list, &|| Ok(gate.host_signal()?))?;
        assert_eq!(contents(&heap)?, [7; 8]);
    }
    Ok(())
}

#[test]
fn they_arrive_before_later_work_writes_a_buffer_that_the_program_polls() -> Outcome {
    let rig = &Rig::new("b580")?;
    let (from, done) = (in_vram(rig, &pattern(1, 64))?, rig.context.event());
    let gate = rig.context.resettable_event(EventFlags::empty())?;
    for way in ["same list", "wait", "recorded wait", "earlier wait"] {
        let (word, to) = (rig.context.host_buffer(8)?, on_heap(vec![0; 64]));
        let increment = rig.probe("increment", &word)?;
        let (mut list, mut other) = (rig.compute_list()?, rig.list_with_own_ring()?);
        word.all().write(&0_u64)?;
        // Both lists are then ready for the kernel, and would launch it with no further look.
        for list in [&mut list, &mut other] {
            list.copy_any(to.clone(), &rig.zeros(16)?, Order::NONE)?;
            run(list, &increment, Order::NONE)?;
            assert_finishes(list);
        }
        let start = rig.block(&mut list)?;
        let signal = if way == "earlier wait" { &gate } else { &done };
        if way == "earlier wait" {
            run(&mut other, &increment, Order::after(&[&gate]))?;
        }
        list.copy_any(to.clone(), &from, Order::signal(signal))?;
        match way {
            "same list" => run(&mut list, &increment, Order::NONE)?,
            "wait" => run(&mut other, &increment, Order::after(&[&done]))?,
            "recorded wait" => {
                let mut recorder = rig.recorder(ListOptions::compute())?;
                run(&mut recorder, &increment, Order::after(&[&done]))?;
                other.execute(&recorder.finish()?, Order::NONE)?;
            }
            _ => {}
        }
        let address = word.as_ptr() as u64;
        start.host_signal()?;
        poll(address, 3)?;
        assert_eq!(contents(&to)?, pattern(1, 64), "{way}");
    }
    Ok(())
}

#[test]
fn they_arrive_before_a_point_that_the_program_polls() -> Outcome {
    let rig = Rig::new("b580")?;
    check_arrival(&rig, |list, start| {
        let done = rig.context.event();
        list.barrier(Order::signal(&done))?;
        let point = done.point()?;
        start()?;
        poll(point.address, point.target)
    })
}

#[test]
fn they_arrive_before_an_aggregated_word_that_the_program_polls() -> Outcome {
    let rig = Rig::new("b580")?;
    check_arrival(&rig, |list, start| {
        let word = rig.context.host_buffer(8)?;
        word.all().write(&0_u64)?;
        let done = (rig.context).aggregated_event(word.all(), 1, 1, EventFlags::empty())?;
        list.barrier(Order::signal(&done))?;
        start()?;
        poll(word.as_ptr().expose_provenance() as u64, 1)
    })
}

#[test]
fn they_arrive_before_a_shared_event_that_was_made_after_them() -> Outcome {
    for is_by_kernel in [false, true] {
        let rig = Rig::new("b580")?;
        let (other, mut compute) = (rig.driver.context()?, rig.compute_list()?);
        let kernel = rig.probe("increment", &rig.zeros(1)?)?;
        run(&mut compute, &kernel, Order::NONE)?;
        check_arrival(&rig, |list, start| {
            let theirs = other.shared_events(1)?;
            let ours = rig.context.import_shared_events(&theirs.export()?)?;
            let signal = ours.event(0, EventFlags::empty())?;
            if is_by_kernel {
                let copied = rig.context.resettable_event(EventFlags::empty())?;
                list.barrier(Order::signal(&copied))?;
                run(&mut compute, &kernel, Order::new(&[&copied], Some(&signal)))?;
            } else {
                list.barrier(Order::signal(&signal))?;
            }
            let done = theirs.event(0, EventFlags::empty())?;
            start()?;
            spin_until(|| Ok(done.is_complete()?))
        })?;
    }
    Ok(())
}

#[test]
fn they_arrive_before_a_variable_that_later_work_has_set_is_read() -> Outcome {
    let rig = Rig::new("b580")?;
    let module = rig.module(zebins!("kernels/payload"))?;
    let variables = module.variables().expect("the module has variables");
    let offset = (module.variable("launches")?.0.addr() - variables.as_ptr().addr()) as u64;
    check_arrival(&rig, |list, start| {
        module.write_variable("launches", &[0; 4])?;
        list.fill(variables.slice(offset..offset + 4)?, &[1], Order::NONE)?;
        start()?;
        spin_until(|| Ok(module.read_variable("launches")? == [1; 4]))
    })
}

#[test]
fn those_that_are_done_arrive_before_their_list_is_gone() -> Outcome {
    let rig = Rig::new("b580")?;
    let (from, word) = (in_vram(&rig, &[7; 8])?, rig.context.host_buffer(8)?);
    word.all().write(&0_u64)?;
    for round in 1..4 {
        let (mut list, heap) = (rig.copy_list()?, on_heap(vec![0; 8]));
        list.copy_any(heap.clone(), &from, Order::NONE)?;
        list.write_word(word.all(), round, Order::NONE)?;
        poll(word.as_ptr().expose_provenance() as u64, round)?;
        drop(list);
        assert_eq!(contents(&heap)?, [7; 8]);
    }
    Ok(())
}

#[test]
fn the_later_of_two_with_one_target_stays_among_several_devices() -> Outcome {
    let rig = Rig::new("b580,b580")?;
    let (context, second) = (&rig.context, &rig.driver.devices()[1]);
    let (old, new) = (context.host_buffer(8)?, context.host_buffer(8)?);
    old.all().write(&[1_u8; 8])?;
    new.all().write(&[2_u8; 8])?;
    let (mut late, mut near) = (rig.copy_list()?, rig.compute_list()?);
    let mut far = context.list(second, ListOptions::copy())?;
    for round in 0..8 {
        let (turn, heap) = (rig.block(&mut late)?, on_heap(vec![0; 8]));
        late.copy_any(heap.clone(), &new, Order::NONE)?;
        if round % 2 == 0 {
            far.copy_any(heap.clone(), &old, Order::signal(&turn))?;
        } else {
            // The other device's timestamp is written back along with both copies.
            near.copy_any(heap.clone(), &old, Order::signal(&turn))?;
            far.write_timestamp_any(on_heap(vec![0; 8]), Order::after(&[&turn]))?;
        }
        assert_finishes(&late);
        assert_finishes(&far);
        assert_eq!(contents(&heap)?, [2; 8], "in round {round}");
    }
    Ok(())
}

#[test]
fn a_source_behind_an_indirect_launch_is_read_at_its_turn() -> Outcome {
    let rig = Rig::new("b580")?;
    let (mut list, to) = (rig.compute_list()?, rig.zeros(2)?);
    let kernel = rig.probe("increment", &rig.zeros(1)?)?;
    let groups = on_heap([1_u32.to_ne_bytes(); 3].concat());
    let heap = on_heap(vec![0; 8]);
    // The first round loads what the second needs of a card that stands still.
    for is_paused in [false, true] {
        if is_paused {
            rig.model().pause();
        }
        // SAFETY: one group of a probe touches only the start of its buffer.
        unsafe { list.launch_indirect(&kernel, groups.clone(), Order::NONE) }?;
        list.copy_any(&to, heap.clone(), Order::NONE)?;
        if is_paused {
            heap.write(0, &[2; 8])?;
            rig.model().resume();
        }
        assert_finishes(&list);
    }
    assert_eq!(to.all().to_vec::<u8>()?, [2; 8]);
    Ok(())
}
