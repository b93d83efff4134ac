//! `bench`. No time is asserted.

use serde_json::{Value, json};

use crate::Folder;

#[test]
fn the_model_is_measured_and_marked_as_simulated() {
    let folder = Folder::new();
    let printed = folder
        .run("bench --device model:max1550 --park-delay 2ms --spin 0 --gpu-clock 1500MHz --rings VRAM -o run.1 --json")
        .json();
    assert_eq!(folder.names(), ["run.1.json", "run.1.svg"]);
    assert_eq!(
        serde_json::from_slice::<Value>(&folder.read("run.1.json")).unwrap(),
        printed
    );
    assert_eq!(printed["settings"]["park_delay"], "2ms");
    assert_eq!(printed["settings"]["gpu_clock"], "1500 MHz");
    assert_eq!(printed["settings"]["ring_placement"], "VRAM");
    assert_eq!(printed["settings"]["spin"], "0ns");

    let figures = printed["figures"].as_array().unwrap();
    assert!(
        figures
            .iter()
            .any(|figure| figure["group"] == "copy tile to tile")
    );
    for figure in figures {
        let on_host = figure["name"].as_str().unwrap().starts_with("host time");
        assert_eq!(figure["simulated"], !on_host, "{figure}");
    }
    let svg = String::from_utf8(folder.read("run.1.svg")).unwrap();
    assert_eq!(svg.matches("(simulated)").count(), figures.len() - 2);
    folder.run("bench compare run.1.json run.1.json").succeeds();
}

fn saved(figures: &[(&str, f64, &str, bool)]) -> String {
    let figures = figures.iter().map(|&(name, value, unit, simulated)| {
        json!({"group": "g", "name": name, "value": value, "unit": unit, "samples": 1, "simulated": simulated})
    });
    let figures: Vec<_> = figures.collect();
    json!({"version": 1, "driver": "d", "device": "d", "simulated": false, "settings": {}, "scale": "full", "figures": figures})
        .to_string()
}

#[test]
fn a_comparison_knows_which_way_is_better_and_never_sets_the_model_against_a_card() {
    let folder = Folder::new();
    folder.write(
        "a",
        saved(&[
            ("time", 8.0, "us", false),
            ("rate", 8.0, "GB/s", false),
            ("mixed", 1.0, "us", false),
        ]),
    );
    folder.write(
        "b",
        saved(&[
            ("new", 1.0, "ns", false),
            ("rate", 2.0, "GB/s", false),
            ("time", 2.0, "us", false),
            ("mixed", 1.0, "us", true),
        ]),
    );
    let report = folder.run("bench compare a b --json").json();
    let speedups: Vec<_> = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["speedup"].as_f64())
        .collect();
    assert_eq!(speedups, [Some(4.0), Some(0.25), None, None]);
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    let folder = Folder::new();
    folder.write("cut", &saved(&[])[..40]);
    folder.write("newer", r#"{"version": 2}"#);
    folder
        .run("bench compare cut cut")
        .fails(1, &["cut is not a result"]);
    folder
        .run("bench compare newer cut")
        .fails(1, &["version 2"]);
    folder
        .run("bench -o absent/run")
        .fails(1, &["cannot write absent/run.json"]);
    folder
        .run("bench --level-zero absent.so")
        .fails(1, &["cannot load absent.so"]);
    folder
        .run("bench --level-zero --park-delay 1ms")
        .fails(2, &["--level-zero"]);
    folder
        .run("bench --gpu-clock 9000")
        .fails(2, &["9000 MHz", "to 2850"]);
    assert_eq!(folder.names(), ["cut", "newer"]);
}
