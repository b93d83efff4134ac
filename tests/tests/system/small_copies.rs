//! Small copies of pageable memory, most of which need no host worker.

use tilewright_runtime::{Append, Buffer, EventFlags, ListOptions, Operand, Order};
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
