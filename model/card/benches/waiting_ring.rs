//! What a ring that waits on host memory costs the host, and how soon the model notices a release.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/card/host.rs"]
mod host;

use std::thread::sleep;
use std::time::{Duration, Instant};

use host::{COPY, DATA, Host, store, wait};
use nix::time::ClockId;

const RELEASES: u32 = 25;

fn processor_time() -> Duration {
    let time = ClockId::CLOCK_PROCESS_CPUTIME_ID.now();
    time.expect("Linux has this clock").into()
}

fn main() {
    let mut host = Host::booted("b580");
    for (context, pause) in (0..).zip([0, 1, 20].map(Duration::from_millis)) {
        let (gate, done) = (DATA + 8 * context, DATA + 8 * context + 4);
        host.register(context, COPY);
        for round in 1..=RELEASES {
            host.append(context, &[&wait(gate, round), &store(done, round)]);
        }
        host.set_mode(context, 1);
        let mut delays: Vec<_> = (1..=RELEASES)
            .map(|round| {
                sleep(pause);
                let start = Instant::now();
                host.poke(gate, &[round]);
                while host.peek(done) != round {
                    std::thread::yield_now();
                }
                start.elapsed()
            })
            .collect();
        delays.sort();
        println!(
            "release after {pause:?}: median {:.0?}",
            delays[delays.len() / 2]
        );
    }

    host.start(3, COPY, &[&wait(DATA + 0x100, 1)]);
    let (before, span) = (processor_time(), Duration::from_secs(2));
    sleep(span);
    let share = (processor_time() - before).div_duration_f64(span);
    println!("while waiting: {:.1}% of a processor", 100.0 * share);
}
