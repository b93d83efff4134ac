//! A strict software model of Intel discrete GPUs, as a PCI device.
