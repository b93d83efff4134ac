//! Queues: running, parking, sharing an engine, and the memory that they see.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tilewright_control::Options;
use tilewright_protocol::{Error, Priority, Purpose, TileSet};
use tilewright_ring::{Blit, Compare, EngineClass, GpuAddress};

use crate::client::{Bench, CARDS, wait_until};

#[test]
fn vram_is_zero_when_it_is_handed_out() {
    const SIZE: u64 = 4 << 20;
    for card in CARDS {
        let bench = Bench::new(card);
        // The first round finds the memory as it powered on, the second as the first left it.
        for _ in 0..2 {
            let client = bench.client();
            let (vram, host) = (client.mapping(SIZE, Purpose::Data), client.host(8192));
            client.session.allocate(vram, TileSet(1)).unwrap();
            host.words()
                .iter()
                .for_each(|word| word.store(1, Ordering::Relaxed));
            client.ring(EngineClass::Copy).run(|encoder, batch| {
                let first = Blit::copy(host.address, vram.address, 4096);
                let last = Blit::copy(host.address + 4096, vram.address + (SIZE - 4096), 4096);
                let dirt = Blit::fill(vram.address, 0xaa, SIZE);
                first
                    .chain(last)
                    .chain(dirt)
                    .for_each(|blit| encoder.blit(batch, blit));
            });
            assert!(
                host.words()
                    .iter()
                    .all(|word| word.load(Ordering::Relaxed) == 0),
                "{card}"
            );
        }
    }
}

#[test]
fn an_idle_ring_is_parked_and_wakes_for_new_work() {
    let bench = Bench::new("b580");
    let client = bench.client();
    let mut ring = client.ring(EngineClass::Compute);
    for _ in 0..3 {
        wait_until("parking", || ring.is_parked());
        let interrupts = client.heard.interrupts.load(Ordering::Relaxed);
        assert!(ring.submit(|_, _| {}));
        ring.finish();
        wait_until("an interrupt", || {
            client.heard.interrupts.load(Ordering::Relaxed) > interrupts
        });
    }
}

#[test]
fn work_that_races_with_parking_is_never_lost() {
    let mut options = Options::default();
    options.park_delay = Some(Duration::from_micros(1));
    let bench = Bench::with("b580+seed=5", &options);
    let client = bench.client();
    let mut ring = client.ring(EngineClass::Copy);
    let mut wakes = 0;
    for round in 0.. {
        std::thread::sleep(Duration::from_micros(round * 137 % 3000));
        wakes += u32::from(ring.submit(|_, _| {}));
        ring.finish();
        if wakes == 50 || round == 500 {
            break;
        }
    }
    wait_until("parking", || ring.is_parked());
}

#[test]
fn hundreds_of_queues_share_an_engine_whatever_their_priority() {
    let bench = Bench::new("b580+bar=256MiB");
    let client = bench.client();
    let start = client.host(4096);
    let priorities = [Priority::High, Priority::Normal, Priority::Low]
        .into_iter()
        .cycle();
    let create = |priority| {
        client
            .ring_with(EngineClass::Compute, |request| request.priority = priority)
            .unwrap()
    };
    let mut rings: Vec<_> = priorities.take(200).map(create).collect();
    // Each waits for the one before, which often has a lower priority.
    let mut awaited = start.address;
    for ring in &mut rings {
        ring.submit(|encoder, batch| encoder.wait(batch, awaited, Compare::AtLeast, 1));
        awaited = ring.counter_address();
    }
    assert!(rings.iter().all(|ring| ring.doorbell().completed() == 0));
    start.word(0).store(1, Ordering::Release);
    rings.iter().rev().for_each(|ring| ring.finish());
}

#[test]
fn a_batch_passes_its_gates_more_often_than_the_ring_holds() {
    let bench = Bench::new("b580");
    let client = bench.client();
    let mut ring = client.ring(EngineClass::Compute);
    let gates = ring.gates;
    ring.run(|encoder, batch| {
        for gate in gates.into_iter().cycle().take(2 * 900) {
            encoder.pass_gate(batch, gate);
        }
    });
}

#[test]
fn each_tile_runs_its_own_queues() {
    let bench = Bench::new("max1550+tiles=4");
    let client = bench.client();
    let vram = client.mapping(8 << 20, Purpose::Signalling);
    client.session.allocate(vram, TileSet(0b1111)).unwrap();
    // Each tile waits for the next one, through a word in its own memory.
    let word = |tile: u32| vram.address + (u64::from(tile) << 21);
    let rings = [0, 1, 2, 3].map(|tile| {
        let mut ring = client
            .ring_with(EngineClass::Compute, |request| request.tile = tile)
            .unwrap();
        ring.submit(|encoder, batch| {
            if tile < 3 {
                encoder.wait(batch, word(tile), Compare::Equal, 1);
            }
            encoder.store(batch, word((tile + 3) % 4), 1);
        });
        ring
    });
    rings.iter().for_each(|ring| ring.finish());
}

#[test]
fn senseless_requests_are_refused_and_cost_nothing() {
    let bench = Bench::new("b580");
    let (client, other) = (bench.client(), bench.client());
    let refusal = |change: fn(&mut tilewright_protocol::QueueRequest)| match client
        .ring_with(EngineClass::Copy, change)
        .err()
    {
        Some(Error::Invalid(text)) => text,
        other => panic!("{other:?}"),
    };
    assert!(refusal(|request| request.tile = 1).contains("no tile 1"));
    assert!(refusal(|request| request.engine.instance = 8).contains("it has bcs0"));
    assert!(refusal(|request| request.start.0 += 1).contains("multiple of four"));
    assert!(refusal(|request| request.gates = Some([GpuAddress(1 << 47); 2])).contains("below"));
    assert!(refusal(|request| request.doorbell.0 = 999).contains("no memory number"));

    let mut ring = client.ring(EngineClass::Copy);
    assert!(matches!(
        other.session.destroy_queue(ring.id),
        Err(Error::Invalid(_))
    ));
    assert!(matches!(
        client.session.free(ring.memory.id),
        Err(Error::Invalid(_))
    ));
    ring.run(|_, _| {});
    client.session.destroy_queue(ring.id).unwrap();
    assert!(matches!(
        client.session.wake_queue(ring.id),
        Err(Error::Invalid(_))
    ));
    client.session.free(ring.memory.id).unwrap();
}
