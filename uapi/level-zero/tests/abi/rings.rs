//! `TILEWRIGHT_RINGS`. Each test has a process of its own, since the variable is read once.

use tilewright_control::model::Plugged;
use tilewright_runtime::platform::Platform;
use tilewright_tests::Served;

use crate::client::*;

#[test]
fn a_program_can_be_given_rings_in_vram() {
    alone("", || {
        const LAUNCHES: u64 = 30;
        let model = Plugged::new("b580").unwrap();
        unsafe { std::env::set_var(OWN_CARDS, model.name()) };
        unsafe { std::env::set_var("TILEWRIGHT_RINGS", "vram") };
        let client = Client::on(0);
        let (list, memory) = (client.immediate_list(), client.device_memory(4));
        let (mut value, double) = ([1.0_f32], client.scale(memory, 2.0));
        copy(list, memory, &value, 4);
        finish(list);
        let reads = || model.card().counters().tiles[0].pcie_reads;
        let before = reads();
        (0..LAUNCHES).for_each(|_| assert_eq!(launch(list, double), 0));
        finish(list);
        assert!(reads() - before < LAUNCHES, "{}", reads() - before);
        copy(list, &mut value, memory, 4);
        finish(list);
        assert_eq!(value, [2.0_f32.powi(LAUNCHES as i32)]);
    });
}

#[track_caller]
fn assert_no_driver(device: &str, rings: &str, why: &str) {
    unsafe { std::env::set_var("TILEWRIGHT_DEVICE", device) };
    unsafe { std::env::set_var("TILEWRIGHT_RINGS", rings) };
    let error = Platform::get().err().expect("a refusal").to_string();
    assert!(error.contains(why), "{error}");
    let mut table = [0; 6];
    unsafe { zeGetDriverProcAddrTable(ZE_API_VERSION_1_1, table.as_mut_ptr()) };
    let get: extern "C" fn(&mut u32, &mut usize) -> u32 = unsafe { std::mem::transmute(table[0]) };
    assert_eq!(get(&mut 1, &mut 0), ZE_RESULT_ERROR_UNINITIALIZED);
}

#[test]
fn a_client_of_the_daemon_is_told_that_it_cannot() {
    alone("", || {
        let model = Plugged::new("b580").unwrap();
        let card = tilewright_control::open(model.name(), &Default::default()).unwrap();
        let served = Served::for_users(vec![card], [1001], "").unwrap();
        let why = "TILEWRIGHT_RINGS=vram needs a card that this process owns";
        assert_no_driver(&served.device_of(1001), "vram", why);
    });
}

#[test]
fn an_unknown_place_is_refused() {
    alone("", || {
        assert_no_driver("model:b580", "device", "neither `system` nor `vram`");
    });
}
