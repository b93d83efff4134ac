//! `demo` and `info`.

use crate::{Ended, Folder};

#[test]
fn the_demo_passes_with_rising_counters() {
    let report = Folder::new().run("demo --size 48 --json").json();
    assert_eq!(report["passed"], true);
    assert_eq!(report["checks"][0]["values"], 48 * 48);
    assert_eq!(report["device"]["simulated"], true);
    let [uploaded, multiplied, reduced, downloaded] =
        [0, 1, 2, 3].map(|index| &report["events"][index]);
    for (earlier, later) in [(uploaded, downloaded), (multiplied, reduced)] {
        assert_eq!(earlier["counter_address"], later["counter_address"]);
        assert!(earlier["counter_value"].as_u64() < later["counter_value"].as_u64());
    }
    assert_ne!(uploaded["counter_address"], multiplied["counter_address"]);
}

#[test]
fn info_shows_the_topology_without_a_warning() {
    let ended = Folder::new().run("info").succeeds();
    assert_eq!(ended.stderr, "");
    let text = String::from_utf8(ended.stdout).unwrap();
    for words in [
        "B580",
        "software model",
        "20 Xe cores, 160 EUs",
        "ccs0",
        "bcs0",
    ] {
        assert!(text.contains(words), "no `{words}` in: {text}");
    }
}

#[test]
fn the_flag_outranks_the_environment() {
    let folder = Folder::new();
    let mut command = folder.command("--device model:b580,MODEL:B580 info --json");
    let report = Ended::of(command.env("TILEWRIGHT_DEVICE", "model:nothing")).json();
    assert_eq!(report["devices"].as_array().unwrap().len(), 2);
}

#[test]
fn a_stepping_can_be_forced_and_a_workaround_switched_off() {
    let folder = Folder::new();
    let usual = folder.run("info --json").json();
    let name = &usual["devices"][0]["workarounds"][0];
    let forced = folder
        .run(&format!(
            "info --json --stepping b0 --workarounds -{}",
            name.as_str().unwrap()
        ))
        .json();
    assert_eq!(forced["devices"][0]["stepping"], "B0");
    assert!(
        !forced["devices"][0]["workarounds"]
            .as_array()
            .unwrap()
            .contains(name)
    );
}

#[test]
fn man_pages_and_completions_cover_the_subcommands() {
    let folder = Folder::new();
    folder.run("man-pages .").succeeds();
    assert!(
        String::from_utf8(folder.read("tilewright-run.1"))
            .unwrap()
            .contains("cooperative")
    );
    let script = folder.run("completions bash").succeeds().stdout;
    assert!(String::from_utf8(script).unwrap().contains("--group-size"));
}
