//! How much longer kernels take on the model than the same loops compiled for the host.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use tilewright_corpus::{Argument, Family, Source};

#[path = "../tests/eu/rig/mod.rs"]
mod rig;

const ELEMENTS: usize = 16 << 20;
const GROUP_SIZE: u32 = 256;
const RUNS: usize = 3;

/// The best of a few runs, the first of which also touches every page.
fn best(mut run: impl FnMut()) -> Duration {
    let time = |_| {
        let start = Instant::now();
        run();
        start.elapsed()
    };
    (0..RUNS).map(time).min().unwrap()
}

fn main() {
    let [a, b] = [3, 7].map(|step| {
        (0..ELEMENTS)
            .map(|i| (i * step % 1000) as f32)
            .collect::<Vec<_>>()
    });
    let mut sum = vec![0.0; ELEMENTS];
    let host = best(|| {
        for ((sum, a), b) in black_box(&mut sum).iter_mut().zip(black_box(&a)).zip(&b) {
            *sum = a + b;
        }
    });
    println!("vector add of {ELEMENTS} floats\nhost {host:>10.1?}");

    let bytes = |values: &[f32]| {
        values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/kernels/basic.cl");
    let mut source = Source::read(&path).unwrap();
    let index = source
        .cases
        .iter()
        .position(|case| case.kernel == "vector_add")
        .unwrap();
    let mut case = source.cases.remove(index);
    (case.groups[0], case.group_size[0]) = (ELEMENTS as u32 / GROUP_SIZE, GROUP_SIZE);
    for (argument, initial) in
        case.arguments
            .iter_mut()
            .zip([bytes(&a), bytes(&b), vec![0; 4 * ELEMENTS]])
    {
        if let Argument::Buffer(buffer) = argument {
            buffer.initial = initial;
        }
    }
    for family in Family::ALL {
        let mut launch =
            rig::Launch::new(family, &std::fs::read(source.zebin(family)).unwrap(), &case);
        let mut instructions = 0;
        let model = best(|| instructions = launch.run().unwrap());
        assert!(
            launch.outputs()[0] == bytes(&sum),
            "wrong sums on {}",
            family.name
        );
        println!(
            "{:4} {model:>10.1?} {:6.1} times the host, {:.1} ns an instruction",
            family.name,
            model.div_duration_f64(host),
            model.as_secs_f64() * 1e9 / instructions as f64
        );
    }
}
