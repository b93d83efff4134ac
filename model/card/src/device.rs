//! The state behind the card's lock.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::dma::Iommu;
use crate::pci::ConfigSpace;
use crate::{Bar, Config, Counters, Error, Fault, Mistake, Violation};

pub(crate) enum Activity {
    Working,
    Polling,
    Idle,
    Off,
}

pub(crate) struct Device {
    pci: ConfigSpace,
    iommu: Iommu,
    clock: Arc<Clock>,
    violations: Vec<Violation>,
    off: bool,
}

impl Device {
    pub fn new(config: &Config, clock: Arc<Clock>, _mappable: bool) -> Result<Self, Error> {
        Ok(Self {
            pci: ConfigSpace::new(config),
            iommu: Iommu::new(config.iova_bits),
            clock,
            violations: Vec::new(),
            off: false,
        })
    }
    pub fn take_wake_request(&mut self) -> bool {
        false
    }
    pub fn read_config(&mut self, offset: u64, data: &mut [u8]) {
        self.pci.read(offset, data)
    }
    pub fn write_config(&mut self, offset: u64, data: &[u8]) {
        self.pci.write(offset, data);
    }
    pub fn read(&mut self, _: Bar, _: u64, data: &mut [u8]) {
        data.fill(0xff)
    }
    pub fn write(&mut self, _: Bar, _: u64, _: &[u8]) {
        self.violations.push(Mistake::NotImplemented.with("BARs"))
    }
    pub fn iommu(&mut self) -> &mut Iommu {
        &mut self.iommu
    }
    pub fn unmap_dma(&mut self, iova: u64, bytes: u64) -> u64 {
        self.iommu.unmap(iova, bytes)
    }
    pub fn set_interrupt(&mut self, _: Option<OwnedFd>) {}
    pub fn reset(&mut self) {}
    pub fn advance_clock(&mut self, step: Duration) {
        self.clock.advance(step.as_nanos() as u64)
    }
    pub fn hold_clock(&mut self, held: bool) {
        self.clock.set_free(!held)
    }
    pub fn set_timestamp(&mut self, _: u64) {}
    pub fn set_paused(&mut self, _: bool) {}
    pub fn set_fault(&mut self, _: Fault, _: bool) {}
    pub fn counters(&self) -> Counters {
        Counters::default()
    }
    pub fn violations(&mut self) -> &mut Vec<Violation> {
        &mut self.violations
    }
    pub fn set_listener(&mut self, _: Box<dyn Fn(&Violation) + Send>) {}
    pub fn step(&mut self, _: Duration) -> Activity {
        if self.off {
            Activity::Off
        } else {
            Activity::Idle
        }
    }
    pub fn power_off(&mut self) {
        self.off = true
    }
}
