//! Each test commits a mistake that would hang a card, and sees it caught.

use tilewright_model::{Bar, Fault, Mistake};

use crate::host::*;

#[test]
fn a_gt_register_without_forcewake() {
    for card in ["b580", "a770", "max1550"] {
        let host = Host::new(card);
        assert_eq!(host.read(0x9134), 0);
        host.caught(Mistake::NoForcewake, "0x9134 was read");
        host.write(0xa008, 1 << 23);
        assert!(!host.card.has_violations(), "the write is shadowed");
    }
}

#[test]
fn forcewake_that_was_requested_but_not_awaited() {
    let host = Host::new("b580");
    host.write(0xa188, 0x1_0001);
    host.write(0xc064, 1);
    host.caught(Mistake::NoForcewake, "0xc064 was written");
    assert!(host.reaches(0xdfc, 1, 1));
    assert_eq!(host.read(0xc064), 0, "the write was lost");
}

#[test]
fn forcewake_of_the_wrong_domain_or_after_its_release() {
    let host = Host::new("b580");
    host.wake();
    host.write(0xa278, 0x1_0000);
    assert_eq!(host.read(0x9134), 0xff);
    host.read(CCS0 + 0x358);
    host.caught(Mistake::NoForcewake, "Render");
}

#[test]
fn reading_a_fused_off_instance() {
    for (card, selector, present) in [
        ("b580", 0xfd4, 1 << 8),
        ("a770", 0xfdc, 1 << 27),
        ("max1550", 0xfdc, 4 << 24),
    ] {
        let host = Host::new(&format!("{card}+fuse-cores=0-3"));
        host.wake();
        host.write(0xe4f0, 0x1_0001);
        assert_eq!(host.read(0xe4f0), 0);
        host.caught(Mistake::WrongRegisterKind, "fused off");
        host.read(0xfd0);
        host.write(selector, 1 << 31 | present);
        assert_eq!(host.read(0xe4f0), 1);
    }
}

#[test]
fn steering_without_the_semaphore() {
    let host = Host::new("b580");
    host.write(0xfd4, 1 << 31);
    host.caught(Mistake::WrongRegisterKind, "semaphore");
}

#[test]
fn a_masked_register_without_its_mask() {
    let host = Host::new("b580");
    host.wake();
    for register in [0x1_4804, BCS0 + 0x29c] {
        host.write(register, 0x8);
        host.caught(Mistake::WrongRegisterKind, "masked register");
        assert_eq!(host.read(register) & 0x8, 0);
    }
}

#[test]
fn remapping_under_gucs_tlb() {
    type Invalidate = fn(&mut Host);
    let cures: [(&str, Invalidate); 3] = [
        ("a770", |host| host.write(0xcee8, 1)),
        ("b580", |host| {
            host.write(0xcf80, 1 << 6);
            host.write(0xcf7c, 1);
        }),
        ("b580", |host| {
            host.send(0x7000, &[9, 3]);
            assert_eq!(host.event(0x7001), [9]);
        }),
    ];
    for (card, invalidate) in cures {
        let mut host = Host::booted(card);
        let fetch_table =
            |host: &Host, address| host.mailbox(&[0x4100, address, 0, 0x1000]) & SUCCESS;
        assert_eq!(fetch_table(&host, DATA), SUCCESS);
        // GuC has not used this page, but it has fetched the entry along with its neighbour's.
        host.set_ggtt(DATA + 0x1000, 3);
        assert_eq!(fetch_table(&host, DATA + 0x1000), FAILURE);
        host.caught(Mistake::StaleTranslation, "GuC's TLB");
        invalidate(&mut host);
        assert_eq!(fetch_table(&host, DATA + 0x1000), SUCCESS);
    }
}

#[test]
fn registering_an_image_that_may_not_have_landed() {
    let mut host = Host::booted("b580");
    for (context, flush) in [(0, true), (1, false)] {
        host.card.write(Bar::Vram, 0x1000, &[0; 64]);
        if flush {
            host.write(0x19_01f8, 0);
        }
        host.register_image(context, COPY, VRAM);
        assert_eq!(host.card.has_violations(), !flush);
    }
    host.caught(Mistake::PublishedBeforeLanding, "a context's image");
}

#[test]
fn releasing_a_semaphore_before_vram_writes_have_landed() {
    for flush in [true, false] {
        let mut host = Host::booted("b580");
        host.start(
            0,
            COPY,
            &[&wait(DATA, 1), &wait(VRAM, 1), &store(DATA + 4, 1)],
        );
        host.card.write(Bar::Vram, 0, &[1, 0, 0, 0]);
        if flush {
            host.write(0x19_01f8, 0);
        }
        host.poke(DATA, &[1]);
        if flush {
            host.await_value(DATA + 4, 1);
        } else {
            host.caught(Mistake::PublishedBeforeLanding, "VRAM page 0x0");
        }
    }
}

#[test]
fn a_guc_object_outside_gucs_range() {
    let mut host = Host::booted("b580");
    for (image, words) in [
        (0x7f_0000, "outside GuC's range"),
        (0xfedf_f000, "outside GuC's range"),
        (0x800_0000, "not mapped"),
    ] {
        assert_eq!(host.register_image(0, COPY, image), FAILURE | 0x80);
        host.caught(Mistake::BadAddress, words);
    }
}

#[test]
fn the_cpu_in_reserved_or_invisible_vram() {
    let usable = 0x2_fb80_0000;
    let host = Host::new("b580");
    host.card.write(Bar::Vram, usable - 4, &[0; 4]);
    assert!(!host.card.has_violations());
    for (offset, name) in [
        (usable, "flat-CCS"),
        (0x2_fd00_0000, "GGTT"),
        (0x2_fd80_0000, "stolen"),
        (0x3_0000_0000, "past the end"),
    ] {
        host.card.write(Bar::Vram, offset, &[0; 4]);
        host.caught(Mistake::ReservedVram, name);
    }
    let host = Host::new("b580+bar=256MiB");
    let mut bytes = [0; 8];
    host.card.read(Bar::Vram, (256 << 20) - 4, &mut bytes);
    host.caught(Mistake::ReservedVram, "the BAR ends");
    assert_eq!(bytes, [0xff; 8]);
}

#[test]
fn an_engine_in_the_page_where_flat_ccs_starts() {
    let mut host = Host::booted("b580+vram=2GiB");
    let base =
        u64::from(host.read(0x8800) & !0x3f) * u64::from((host.read(0x9118) >> 16).count_ones());
    assert_ne!(base % 4096, 0);
    host.set_ggtt(VRAM, base & !0xfff | 3);
    host.start(0, COPY, &[&store(VRAM, 0)]);
    host.caught(Mistake::ReservedVram, "flat-CCS");
}

#[test]
fn vram_starts_dirty_in_a_way_that_the_seed_repeats() {
    let dirt = |seed: u32| {
        let mut bytes = [0; 16];
        Host::new(&format!("b580+seed={seed}"))
            .card
            .read(Bar::Vram, 0x1_0000_0ff8, &mut bytes);
        bytes
    };
    assert!(dirt(1).chunks(4).all(|dword| dword != [0; 4]));
    assert_eq!(dirt(1), dirt(1));
    assert_ne!(dirt(1), dirt(2));
}

#[test]
fn repartitioning_a_locked_wopcm() {
    let host = Host::new("b580+wopcm=locked");
    host.wake();
    let locked = host.read(0xc050);
    host.write(0xc050, 0x30_0000);
    host.caught(Mistake::AssumedState, "locked");
    assert_eq!(host.read(0xc050), locked);
}

#[test]
fn reloading_guc_on_what_the_last_boot_left() {
    let mut host = Host::booted("b580");
    host.request(0x3004, &[1]);
    host.load();
    host.caught(Mistake::AssumedState, "not in reset");
    host.reset(1 << 3);
    assert_eq!(host.load(), 0x71);
    host.caught(Mistake::AssumedState, "private data");
    host.reset(1 << 3);
    host.poke(PRIVATE_DATA, &[0]);
    assert_eq!(host.load(), 0xf0);
    assert_eq!(host.enable_transport() & SUCCESS, FAILURE);
    host.caught(Mistake::AssumedState, "descriptor");
}

#[test]
fn a_workaround_that_the_ads_does_not_list() {
    let mut host = Host::booted("b580");
    host.write(0xe4f0, 0x1_0001);
    host.card.inject(Fault::EnginesStall);
    host.start(0, COMPUTE, &[&store(DATA, 1)]);
    host.set_policy(0, 0x2002, 1);
    host.set_mode(0, 0);
    host.caught(Mistake::AssumedState, "[e4f0]");
    assert_eq!([host.read(0xe4f0), host.read(0x1_4800)], [0, 1]);
}

#[test]
fn running_after_a_gt_reset_without_the_pat() {
    let mut host = Host::prepared("b580");
    let kept = [
        0xc18c, 0xc194, 0xc198, 0xc064, 0xc200, 0xc300, 0xc304, 0xc308, 0xc30c, 0xc310, 0x4000,
    ];
    let values = kept.map(|offset| host.read(offset));
    host.reset(1);
    kept.into_iter()
        .zip(values)
        .for_each(|(offset, value)| host.write(offset, value));
    host.write(BCS0 + 0x29c, 0x8_0008);
    host.boot();
    host.start(0, COPY, &[]);
    host.caught(Mistake::AssumedState, "PAT");
}

#[test]
fn a_long_burst_of_ggtt_writes() {
    for (card, needs_workaround) in [("b580", true), ("a770", false)] {
        let host = Host::new(card);
        host.card.write(Bar::Registers, 8 << 20, &[0; 1100 * 8]);
        assert!(!host.card.has_violations());
        host.set_ggtt(0, 0);
        if needs_workaround {
            host.caught(Mistake::MissingWorkaround, "22019338487");
        }
    }
}

#[test]
fn dma_without_mastering_or_a_mapping() {
    let host = Host::prepared("b580");
    host.card.write_config(4, &[0x02]);
    host.load();
    host.caught(Mistake::DmaFault, "bus mastering");

    let mut host = Host::booted("b580");
    host.start(0, COPY, &[&store(DATA, 1), &wait(DATA, 2)]);
    host.await_value(DATA, 1);
    host.card.unmap_dma(IOVA + u64::from(DATA - SYSTEM), 0x1000);
    host.caught(Mistake::DmaFault, "does not map");
}

#[test]
fn a_wrong_firmware_load() {
    for (register, value, words) in [
        (0xc308, 0, "WOPCM offset"),
        (0xc310, 0x1000, "header and code"),
        (0xc310, 0x30_0000, "do not fit"),
        (0xc064, 0, "shim"),
        (0xc198, 0x56a0_0008, "device and revision"),
    ] {
        let host = Host::prepared("b580");
        host.write(register, value);
        assert_ne!(host.load(), 0xf0);
        host.caught(Mistake::FirmwareProtocol, words);
    }
}

#[test]
fn a_wrong_ads() {
    for (address, value, words) in [
        (POLICIES + 4 * 17, 0, "not marked valid"),
        (ADS + 0x3000 + 32, 0, "does not have"),
        (ADS + 0x3000 + 512 + 4 * COPY, 0x101, "but maps 0x1"),
        (ADS + 4 * (1045 + COPY), 0, "engine state"),
    ] {
        let host = Host::prepared("b580");
        host.poke(address, &[value]);
        assert_eq!(host.load(), 0x71);
        host.caught(Mistake::FirmwareProtocol, words);
    }
}
