//! The command transport, and the requests that do not involve an engine.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tilewright_model::Mistake;

use crate::host::*;

#[test]
fn both_rings_wrap_and_a_full_one_loses_nothing() {
    let mut host = Host::booted("b580");
    (1..=1000).for_each(|sequence| host.send(0x7000, &[sequence, 0]));
    for sequence in 1..=1000 {
        assert_eq!(host.event(0x7001), [sequence]);
    }
}

#[test]
fn a_message_may_not_straddle_the_end() {
    let host = Host::booted("b580");
    host.poke(TO_GUC + 4, &[1023]);
    host.write(DOORBELL, 0);
    host.poke(TO_GUC + 0x1000 + 4 * 1023, &[1]);
    host.poke(TO_GUC + 4, &[1]);
    host.write(DOORBELL, 0);
    host.caught(Mistake::FirmwareProtocol, "ring's end");
    assert_ne!(host.peek(TO_GUC + 8), 0);
}

#[test]
fn an_unknown_action_is_a_named_error() {
    let mut host = Host::booted("b580");
    assert_eq!(host.request(0x4321, &[]), FAILURE | 0x30);
    host.caught(Mistake::NotImplemented, "0x4321");
    assert_eq!(host.mailbox(&[0x4322]), FAILURE | 0x30);
    host.caught(Mistake::NotImplemented, "0x4322");
}

#[test]
fn requests_out_of_order_are_refused() {
    let mut host = Host::booted("b580");
    host.register(1, COPY);
    host.start(2, COPY, &[]);
    let register = |id, class, mask| vec![1, id, class, mask, 0, 0, 0, 0, 0, image(3) | 1, 0];
    for (action, arguments, code, words) in [
        (0x1001, vec![9, 1], 0x100, "not registered"),
        (0x1001, vec![1], 0x102, "2 arguments"),
        (0x1000, vec![1], 0x0a, "not enabled"),
        (0x4503, vec![2], 0x0a, "not disabled"),
        (0x4502, register(1, COPY, 1), 0x101, "already"),
        (0x4502, register(3, COPY, 2), 0x64, "does not map"),
        (0x100b, vec![1, 0x2003 << 16 | 1, 4], 0x105, "0x2003"),
        (0x100b, vec![1, 0x2001 << 16 | 2, 4], 0x103, "past the end"),
        (0x7000, vec![1, 1, 0, 0x1000, 0, 1], 0x60, "aligned"),
        (0x3003, vec![6 << 8 | 2, 7, 1000], 0x0a, "before SLPC"),
    ] {
        assert_eq!(host.request(action, &arguments), FAILURE | code);
        host.caught(Mistake::FirmwareProtocol, words);
    }
}

#[test]
fn slpc_starts_and_reports_its_limits() {
    let mut host = Host::booted("b580");
    host.poke(DATA, &[0x2000]);
    host.send(0x3003, &[2, DATA, 0]);
    host.await_value(DATA + 4, 3);
    host.send(0x3003, &[6 << 8 | 2, 7, 2133]);
    assert_eq!(host.request(0x3003, &[5 << 8 | 2, DATA, 0]), SUCCESS);
    assert_eq!(host.peek(DATA + 132), 24 << 8 | 128);
    assert_eq!(host.read(0xc60), 128);
}

#[test]
fn no_message_stops_guc_from_answering() {
    let actions = [
        0x506, 0x509, 0x1000, 0x1001, 0x100b, 0x3003, 0x4502, 0x4503, 0x550c, 0x550e, 0x6003,
        0x7000, 0x7002,
    ];
    let values = [
        0,
        0,
        1,
        1,
        2,
        3,
        51,
        0x502,
        0x2001_0001,
        DATA,
        image(0) | 0x119,
        0xffff_f000,
        !0,
    ];
    let mut random = SmallRng::seed_from_u64(1);
    let mut host = Host::booted("b580");
    for _ in 0..2000 {
        let arguments: Vec<u32> = (0..random.random_range(0..12))
            .map(|_| *values.choose(&mut random).unwrap())
            .collect();
        let response = host.request(*actions.choose(&mut random).unwrap(), &arguments);
        assert!(response == SUCCESS || response & SUCCESS == FAILURE);
    }
    host.card.pause();
    assert!(!host.card.take_violations().is_empty());
}
