//! The interface between Tilewright's privileged half and its runtime.
