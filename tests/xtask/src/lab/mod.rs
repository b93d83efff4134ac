//! The lab: QEMU guests in which outside software meets the driver and the model.

mod guest;
mod image;
mod kernel;
mod model;
mod report;
mod shell;
mod software;
mod vfio;

use anyhow::Result;
use clap::Subcommand;

/// What to do in the lab.
#[derive(Subcommand)]
pub enum Task {
    /// Our driver on Linux's vfio-pci and IOMMU, with Debian's GuC firmware
    Vfio,
    /// Run your own scripts in a guest
    Run(shell::Options),
}

impl Task {
    /// Does the task, and fails unless all its checks ran and passed.
    pub fn run(self) -> Result<()> {
        match self {
            Self::Vfio => vfio::run(),
            Self::Run(options) => shell::run(&options),
        }
    }
}
