//! An Intel discrete GPU as a PCI function.
