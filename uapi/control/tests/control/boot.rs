//! Booting, shutting down, and every way in which a boot can fail.

use tilewright_control::model::Plugged;
use tilewright_control::{Options, open};
use tilewright_model::Fault;
use tilewright_protocol::Card as _;

use crate::client::{Bench, CARDS};

#[test]
fn every_card_boots_and_runs_work() {
    for card in CARDS
        .into_iter()
        .chain(["b580+bar=256MiB+wopcm=locked+iova-bits=39"])
    {
        Bench::new(card).client().check_works();
    }
}

#[test]
fn a_card_boots_again_after_its_shutdown_with_no_function_reset() {
    for specification in CARDS {
        let model = Plugged::new(specification).unwrap();
        let options = Options::default();
        let first = tilewright_control::connect(model.name(), &options.hardware).unwrap();
        let second = tilewright_control::Connection {
            bus: first.bus.clone(),
            stand_in_firmware: first.stand_in_firmware.clone(),
        };
        let info = tilewright_control::Card::boot(first, &options)
            .unwrap()
            .info()
            .clone();
        let bench = Bench {
            card: tilewright_control::Card::boot(second, &options).unwrap(),
            model,
        };
        assert_eq!(*bench.card.info(), info);
        bench.client().check_works();
    }
}

#[test]
fn a_failed_boot_names_its_cause_and_leaves_the_card_usable() {
    let model = Plugged::new("b580").unwrap();
    for (fault, words) in [
        (Fault::AllOnes, "all ones"),
        (Fault::StopsAnswering, "power"),
        (Fault::PcodeNeverReady, "PCODE_DATA0"),
        (Fault::ResetNeverEnds, "GDRST"),
        (Fault::WopcmNeverLocks, "GUC_WOPCM_SIZE"),
        (Fault::FirmwareDmaStuck, "DMA_CTRL"),
        (Fault::SignatureRejected, "signature is wrong"),
        (Fault::GucNeverBoots, "GUC_STATUS"),
        (Fault::MailboxSilent, "reply to action 0x4100"),
        (Fault::HwconfigFails, "refused action 0x4100"),
        (Fault::CtbRefused, "refused action 0x4509"),
        (Fault::GucStopsReplying, "GuC stopped answering"),
        (Fault::SlpcNeverStarts, "SLPC"),
        (Fault::EnginesStall, "the driver's job"),
    ] {
        model.card().inject(fault);
        let error =
            crate::client::skipping_waits(&model, || open(model.name(), &Options::default()));
        let text = error
            .err()
            .unwrap_or_else(|| panic!("booted despite {fault}"))
            .to_string();
        assert!(text.contains(words), "{fault}: {text}");
        model.card().clear(fault);
    }
    let card = open(model.name(), &Options::default()).unwrap();
    Bench { card, model }.client().check_works();
}

#[test]
fn a_named_firmware_file_replaces_the_stand_in() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("guc.bin");
    let mut options = Options::default();
    options.firmware = Some(path.clone());
    let error = || open("model:b580", &options).err().unwrap().to_string();
    assert!(
        error().contains("guc.bin") && error().contains("--firmware"),
        "{}",
        error()
    );

    let mut image = tilewright_model::stand_in_guc_firmware();
    std::fs::write(&path, &image[..image.len() / 2]).unwrap();
    assert!(error().contains("guc.bin is truncated"), "{}", error());

    std::fs::write(&path, &image).unwrap();
    open("model:b580", &options).unwrap();

    // The release's minor number.
    image[65] = 28;
    std::fs::write(&path, &image).unwrap();
    assert!(error().contains("is release 70.28."), "{}", error());
}
