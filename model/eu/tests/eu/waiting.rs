//! Threads and groups that wait for each other.

use tilewright_corpus::{Argument, Family};
use tilewright_model_eu::{Cause, Eu, Status, WorkGroup};

use crate::{launch, launch_with, words};

#[test]
fn a_polling_group_yields_early_and_resumes() {
    for family in Family::ALL {
        let mut launch = launch(family, "waiting.cl", "relay");
        let mut eu = Eu::new(launch.generation);
        let mut groups = [0, 1, 2].map(|index| {
            let mut group = WorkGroup::new(launch.generation, &launch.dispatch);
            launch.fill(&mut group, index);
            group
        });
        use Status::{Blocked, Ended};
        for expected in [
            [Blocked, Blocked, Ended],
            [Blocked, Ended, Ended],
            [Ended; 3],
        ] {
            let progress = groups
                .each_mut()
                .map(|group| eu.run(group, &mut launch.ram, 1 << 30).unwrap());
            assert_eq!(progress.map(|progress| progress.status), expected);
            assert!(
                progress.iter().all(|progress| progress.instructions < 2000),
                "{progress:?}"
            );
        }
        assert_eq!(words(&launch.outputs()[1]), [2, 1, 0]);
    }
}

#[test]
fn a_group_can_be_run_one_instruction_at_a_time() {
    let mut whole = launch(Family::BMG, "local.cl", "scan");
    whole.run().unwrap();

    let mut stepped = launch(Family::BMG, "local.cl", "scan");
    let mut eu = Eu::new(stepped.generation);
    let mut group = WorkGroup::new(stepped.generation, &stepped.dispatch);
    for index in 0..2 {
        stepped.fill(&mut group, index);
        let mut steps = (0..100_000).map(|_| eu.run(&mut group, &mut stepped.ram, 1).unwrap());
        let last = steps.find(|step| step.status != Status::Running || step.instructions != 1);
        assert_eq!(last.unwrap().status, Status::Ended);
    }
    assert_eq!(stepped.outputs(), whole.outputs());
}

#[test]
fn only_xe2_excuses_ended_threads_from_a_barrier() {
    let half_desert = |family| {
        launch_with(family, "waiting.cl", "deserters", |case| {
            case.arguments[1] = Argument::Value(64_u32.to_le_bytes().into());
        })
    };
    let mut xe2 = half_desert(Family::BMG);
    xe2.run().unwrap();
    assert_eq!(words(&xe2.outputs()[0]), [[3; 64], [0; 64]].concat());

    let cause = half_desert(Family::PVC).run().unwrap_err().cause;
    assert!(
        matches!(
            cause,
            Cause::Violation {
                rule: "barrier-deadlock",
                ..
            }
        ),
        "{cause}"
    );
}
