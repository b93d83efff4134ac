//! A launch that was set up wrongly gives a named error.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tilewright_corpus::Family;
use tilewright_model_eu::{Access, Cause, Dispatch, Eu, Status, WorkGroup};

use crate::rig::{Launch, Ram};
use crate::{launch, launch_with};

fn broken_rule(mut launch: Launch) -> &'static str {
    match launch.run().unwrap_err().cause {
        Cause::Violation { rule, .. } => rule,
        other => panic!("{other}"),
    }
}

fn assert_breaks(rule: &str, file: &str, kernel: &str, spoil: impl Fn(&mut Dispatch)) {
    for family in Family::ALL {
        let mut launch = launch(family, file, kernel);
        spoil(&mut launch.dispatch);
        assert_eq!(broken_rule(launch), rule, "{}", family.name);
    }
}

#[test]
fn too_little_local_memory() {
    assert_breaks("slm-out-of-range", "local.cl", "reverse", |dispatch| {
        dispatch.slm_bytes -= 1
    });
}

#[test]
fn no_barrier() {
    assert_breaks("barrier-not-allocated", "local.cl", "reverse", |dispatch| {
        dispatch.barriers = 0
    });
}

#[test]
fn too_few_registers() {
    assert_breaks(
        "register-out-of-range",
        "basic.cl",
        "vector_add",
        |dispatch| dispatch.grf_count = 64,
    );
}

#[test]
fn a_start_past_the_code() {
    assert_breaks(
        "illegal-instruction",
        "basic.cl",
        "vector_add",
        |dispatch| dispatch.kernel_start += 4000,
    );
}

#[test]
fn a_wrong_scratch_surface() {
    let spoiled = |dword: u64, value: u32| {
        let mut launch = launch(Family::BMG, "private.cl", "spill");
        let address = Ram::BASE + u64::from(launch.scratch_surface) + 4 * dword;
        launch
            .ram
            .bytes(address, 4)
            .copy_from_slice(&value.to_le_bytes());
        broken_rule(launch)
    };
    assert_eq!(spoiled(0, 0), "surface-state");
    // Too few threads, then too few bytes for each.
    assert_eq!(spoiled(2, 3), "scratch-out-of-range");
    assert_eq!(spoiled(3, 63), "scratch-out-of-range");
}

#[test]
fn running_off_a_buffer_faults_unless_a_surface_state_bounds_it() {
    let too_many =
        |family| launch_with(family, "basic.cl", "vector_add", |case| case.groups[0] = 33);
    let cause = too_many(Family::BMG).run().unwrap_err().cause;
    assert!(
        matches!(cause, Cause::Fault { access: Access::Read, address } if address % 4096 == 0),
        "{cause}"
    );

    let (mut bounded, mut exact) = (
        too_many(Family::DG2),
        launch(Family::DG2, "basic.cl", "vector_add"),
    );
    bounded.run().unwrap();
    exact.run().unwrap();
    assert_eq!(bounded.outputs(), exact.outputs());
}

#[test]
fn code_is_cached_until_it_is_invalidated() {
    let mut launch = launch(Family::BMG, "basic.cl", "vector_add");
    let mut eu = Eu::new(launch.generation);
    let mut group = WorkGroup::new(launch.generation, &launch.dispatch);
    let mut run = |eu: &mut Eu, launch: &mut Launch| {
        launch.fill(&mut group, 0);
        eu.run(&mut group, &mut launch.ram, 1000)
            .map(|progress| progress.status)
    };
    assert_eq!(run(&mut eu, &mut launch), Ok(Status::Ended));
    launch
        .ram
        .bytes(Ram::BASE + launch.dispatch.kernel_start, 16)
        .fill(0);
    assert_eq!(run(&mut eu, &mut launch), Ok(Status::Ended));
    eu.invalidate_instruction_cache();
    assert!(run(&mut eu, &mut launch).is_err());
}

#[test]
fn corrupted_code_gives_errors_and_no_panic() {
    let mut rng = SmallRng::seed_from_u64(3);
    let kernels = [
        ("local.cl", "scan"),
        ("calls.cl", "recursion"),
        ("float.cl", "divide"),
        ("atomics.cl", "histogram"),
    ];
    for (family, (file, kernel)) in Family::ALL
        .into_iter()
        .flat_map(|family| kernels.map(|kernel| (family, kernel)))
    {
        let mut launch = launch(family, file, kernel);
        let start = Ram::BASE + launch.dispatch.kernel_start;
        let code = launch.ram.bytes(start, 1024).to_vec();
        let mut eu = Eu::new(launch.generation);
        let mut group = WorkGroup::new(launch.generation, &launch.dispatch);
        let mut errors = 0;
        for _ in 0..1000 {
            let corrupted = launch.ram.bytes(start, code.len());
            corrupted.copy_from_slice(&code);
            let instruction = rng.random_range(0..code.len() / 8 - 1) * 8;
            for _ in 0..rng.random_range(1..8) {
                corrupted[instruction + rng.random_range(0..16)] ^= 1 << rng.random_range(0..8);
            }
            eu.invalidate_instruction_cache();
            launch.fill(&mut group, 0);
            errors += usize::from(eu.run(&mut group, &mut launch.ram, 300).is_err());
        }
        assert!(errors > 0, "{kernel}");
    }
}
