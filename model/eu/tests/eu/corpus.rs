//! Every test kernel gives the results that PoCL gave.

use std::path::PathBuf;

use tilewright_corpus::{Family, Source};

use crate::kernel_folders;
use crate::rig::Launch;

/// `TILEWRIGHT_KERNELS` names a folder of other kernels and results to run instead.
fn sources() -> Vec<Source> {
    let folders = match std::env::var_os("TILEWRIGHT_KERNELS") {
        Some(folder) => vec![PathBuf::from(folder)],
        None => kernel_folders().into(),
    };
    folders
        .iter()
        .flat_map(|folder| Source::under(folder).unwrap())
        .collect()
}

fn matches_pocl(family: Family) {
    let (mut ran, mut failures) = (0, Vec::new());
    for source in sources() {
        if source.cases.is_empty() || !source.families.contains(&family) {
            continue;
        }
        let zebin = std::fs::read(source.zebin(family)).unwrap();
        for (case, expected) in source
            .cases
            .iter()
            .zip(source.read_results(&source.results()).unwrap())
        {
            let mut launch = Launch::new(family, &zebin, case);
            let outcome = launch
                .run()
                .map_err(Into::into)
                .and_then(|_| case.compare(&expected, &launch.outputs()));
            failures.extend(
                outcome
                    .err()
                    .map(|error| format!("{}, {}: {error:#}", source.name(), case.kernel)),
            );
            ran += 1;
        }
    }
    assert!(ran > 0, "no kernel was compiled for {}", family.name);
    assert!(
        failures.is_empty(),
        "{} of {ran} cases failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

#[test]
fn xe2_matches_pocl() {
    matches_pocl(Family::BMG);
}

#[test]
fn xe_hpc_matches_pocl() {
    matches_pocl(Family::PVC);
}

#[test]
fn xe_hpg_matches_pocl() {
    matches_pocl(Family::DG2);
}
