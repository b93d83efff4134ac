//! Project chores, and the checks that need outside software.

mod debian;
mod intel;
mod lab;
mod process;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Project chores, and the checks that need outside software.
#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Install Intel's compiler and disassembler, and print their paths
    IntelTools,
    /// Check the driver and the model against outside software, in QEMU
    #[command(subcommand)]
    Lab(lab::Task),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::IntelTools => intel::print_tools(),
        Task::Lab(task) => task.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
