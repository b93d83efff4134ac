//! Large copies that a list hands to copy engines.

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tilewright_runtime::{Append, Buffer, EventFlags, ListOptions, Order, Rows};
use tilewright_tests::*;

const MIB: u64 = 1 << 20;
/// Enough to be split, and no multiple of anything.
const LARGE: u64 = 4 * MIB + 13;
const OFFLOADING: ListOptions = ListOptions::compute().copy_offload();

fn noise(bytes: u64) -> Vec<u8> {
    let mut noise = vec![0; bytes as usize];
    SmallRng::seed_from_u64(bytes).fill(noise.as_mut_slice());
    noise
}

fn contents(buffer: &Buffer) -> Outcome<Vec<u8>> {
    let mut bytes = vec![0; buffer.size() as usize];
    buffer.all().read(bytes.as_mut_slice())?;
    Ok(bytes)
}

/// The numbers of the copy engines that move at least half a MiB during `work`.
fn blitters(rig: &Rig, work: impl FnOnce() -> Outcome) -> Outcome<Vec<u8>> {
    let before = rig.model().counters().engines.remove(0);
    work()?;
    let after = rig.model().counters().engines.remove(0);
    let busy = (after.iter()).filter(|(id, it)| it.blit_bytes - before[id].blit_bytes >= MIB / 2);
    Ok(busy.map(|(id, _)| id.instance).collect())
}

#[test]
fn a_max_splits_large_copies_of_host_memory_over_its_link_engines() -> Outcome {
    let (rig, data) = (Rig::new("max1550")?, noise(LARGE));
    let source = rig.context.host_buffer(LARGE)?;
    source.all().write(data.as_slice())?;
    for options in [ListOptions::copy(), OFFLOADING] {
        let mut list = rig.list(options)?;
        let vram = rig.context.device_buffer(&rig.device, LARGE)?;
        let (host, last) = (
            rig.context.host_buffer(LARGE)?,
            rig.context.host_buffer(LARGE)?,
        );
        for (to, from, engines) in [
            (&vram, &source, &[1, 3][..]),
            (&host, &vram, &[5, 7]),
            (&last, &host, &[1, 3, 5, 7]),
        ] {
            let used = blitters(&rig, || {
                list.copy(to.all(), from.all(), Order::NONE)?;
                assert_finishes(&list);
                Ok(())
            })?;
            assert_eq!(used, engines);
        }
        assert!(contents(&last)? == data);
    }
    Ok(())
}

#[test]
fn a_split_region_touches_just_its_rows() -> Outcome {
    const EXTENT: [u64; 3] = [4099, 343, 3];
    const PITCH: u64 = 4200;
    const BYTES: u64 = PITCH * EXTENT[1] * EXTENT[2];
    let (rig, mut expected) = (Rig::new("max1550")?, noise(BYTES));
    let (to, from) = (
        rig.context.host_buffer(BYTES)?,
        rig.context.host_buffer(BYTES)?,
    );
    from.all().write(expected.as_slice())?;
    to.all().write(vec![0_u8; BYTES as usize].as_slice())?;
    let used = blitters(&rig, || {
        let mut list = rig.copy_list()?;
        let [to, from] = [&to, &from].map(|it| Rows::new(it.all(), PITCH, PITCH * EXTENT[1]));
        list.copy_region(to, from, EXTENT, Order::NONE)?;
        assert_finishes(&list);
        Ok(())
    })?;
    (expected.chunks_mut(PITCH as usize)).for_each(|row| row[EXTENT[0] as usize..].fill(0));
    assert_eq!(used, [1, 3, 5, 7]);
    assert!(contents(&to)? == expected);
    Ok(())
}

#[test]
fn an_offloaded_copy_keeps_its_place_its_memory_and_its_event() -> Outcome {
    for (card, bytes, engines) in [("b580", MIB, &[0][..]), ("max1550", LARGE, &[1, 3])] {
        let (rig, mut expected) = (Rig::new(card)?, noise(bytes));
        let (mut list, mut other) = (rig.list(OFFLOADING)?, rig.list(OFFLOADING)?);
        let (from, to) = (
            rig.context.host_buffer(bytes)?,
            rig.context.device_buffer(&rig.device, bytes)?,
        );
        let (tail, copied) = (
            rig.zeros(1)?,
            rig.context
                .event_with(EventFlags::DEVICE_TIMESTAMP | EventFlags::IMMEDIATE)?,
        );
        from.all().write(expected.as_slice())?;

        let gate = rig.block(&mut list)?;
        list.fill(from.slice(bytes - 4..bytes)?, &[7], Order::NONE)?;
        list.copy(to.all(), from.all(), Order::signal(&copied))?;
        list.copy(tail.all(), to.slice(bytes - 4..bytes)?, Order::NONE)?;
        drop(from);

        // The blocked copy holds up no other, and that one does not get its source's memory.
        let (scratch, sink) = (
            rig.context.host_buffer(bytes)?,
            rig.context.device_buffer(&rig.device, bytes)?,
        );
        scratch.all().write(vec![0_u8; bytes as usize].as_slice())?;
        other.copy(sink.all(), scratch.all(), Order::NONE)?;
        assert_finishes(&other);
        assert_pending(&copied);

        let opened = rig.context.clocks(&rig.device)?.device;
        let used = blitters(&rig, || {
            gate.host_signal()?;
            assert_completes(&copied);
            Ok(())
        })?;
        assert_eq!(used, engines, "{card}");
        let timing = copied.timing()?.ok_or("a complete event has no timing")?;
        assert!(opened.nanoseconds() <= timing.start.nanoseconds() && !timing.duration().is_zero());
        assert_finishes(&list);
        expected[bytes as usize - 4..].fill(7);
        assert!(first_word(&tail)? == 0x0707_0707 && contents(&to)? == expected);
    }
    Ok(())
}

#[test]
fn a_list_copies_by_itself_when_the_quota_leaves_no_ring() -> Outcome {
    // The list's own ring, and one of the two that it would like.
    let (rig, data) = (
        Rig::with_daemon("max1550", "[default]\nqueues = 2")?,
        noise(LARGE),
    );
    let (from, to) = (
        rig.context.host_buffer(LARGE)?,
        rig.context.device_buffer(&rig.device, LARGE)?,
    );
    let (mut list, back) = (rig.copy_list()?, rig.context.host_buffer(LARGE)?);
    from.all().write(data.as_slice())?;
    let used = blitters(&rig, || {
        list.copy(to.all(), from.all(), Order::NONE)?;
        list.copy(back.all(), to.all(), Order::NONE)?;
        assert_finishes(&list);
        Ok(())
    })?;
    assert_eq!(used, [0]);
    assert!(contents(&back)? == data);
    Ok(())
}

#[test]
fn a_loss_ends_a_split_copy_that_has_not_begun() -> Outcome {
    let rig = Rig::new("max1550")?;
    let (from, to) = (
        rig.context.host_buffer(LARGE)?,
        rig.context.host_buffer(LARGE)?,
    );
    let (mut list, copied) = (
        rig.copy_list()?,
        rig.context.event_with(EventFlags::IMMEDIATE)?,
    );
    let gate = rig.block(&mut list)?;
    let used = blitters(&rig, || {
        list.host_task(Arc::new(|| panic!("on purpose")), Order::NONE)?;
        list.copy(to.all(), from.all(), Order::signal(&copied))?;
        gate.host_signal()?;
        assert!(copied.wait().is_err());
        assert!(list.copy(to.all(), from.all(), Order::NONE).is_err());
        Ok(())
    })?;
    assert!(used.is_empty());
    Ok(())
}
