//! Every case of `tests/kernels`, through the driver and the model, against PoCL's results.

use tilewright_corpus::{Argument, Case, Family, Outputs, Source};
use tilewright_runtime::{Append, List, Module, Order};
use tilewright_tests::{Outcome, Rig};

#[test]
fn kernels_agree_with_pocl_on_bmg() -> Outcome {
    check(Family::BMG)
}

#[test]
fn kernels_agree_with_pocl_on_pvc() -> Outcome {
    check(Family::PVC)
}

#[test]
fn kernels_agree_with_pocl_on_dg2() -> Outcome {
    check(Family::DG2)
}

/// One list runs them all, so each kernel also meets the state that the one before left behind.
fn check(family: Family) -> Outcome {
    let rig = Rig::new(family.model.trim_start_matches("model:"))?;
    let mut list = rig.compute_list()?;
    let mut sources = Source::corpus()?;
    sources.retain(|source| source.families.contains(&family) && !source.cases.is_empty());
    assert!(!sources.is_empty());
    let mut failures = Vec::new();
    for source in sources {
        let module = Module::new(
            &rig.context,
            &rig.device,
            &std::fs::read(source.zebin(family))?,
        )?;
        for (case, expected) in source
            .cases
            .iter()
            .zip(source.read_results(&source.results())?)
        {
            let name = format!("{} in {}.cl", case.kernel, source.name());
            let actual = launch(&rig, &mut list, &module, case)
                .map_err(|error| format!("{name}: {error}"))?;
            failures.extend(
                case.compare(&expected, &actual)
                    .err()
                    .map(|error| format!("{name}: {error}")),
            );
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn launch(rig: &Rig, list: &mut List, module: &Module, case: &Case) -> Outcome<Outputs> {
    let mut kernel = module.kernel(&case.kernel)?;
    kernel.set_group_size(case.group_size)?;
    let mut outputs = Vec::new();
    for (index, argument) in case.arguments.iter().enumerate() {
        match argument {
            Argument::Value(bytes) => kernel.set_bytes(index, bytes)?,
            Argument::Local(bytes) => kernel.set_local(index, *bytes as usize)?,
            Argument::Buffer(argument) => {
                let buffer = rig
                    .context
                    .device_buffer(&rig.device, argument.bytes() as u64)?;
                buffer.all().write(argument.initial.as_slice())?;
                kernel.set_buffer(index, &buffer)?;
                outputs.extend(argument.is_output.then_some(buffer));
            }
        }
    }
    // SAFETY: a case gives its kernel buffers that are large enough, and nothing else uses them.
    unsafe { list.launch(&kernel, case.groups, Order::NONE) }?;
    list.synchronize()?;
    Ok(outputs
        .iter()
        .map(|buffer| buffer.all().to_vec())
        .collect::<Result<_, _>>()?)
}
