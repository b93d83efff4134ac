//! The interfaces of the card's firmware: pcode and GuC.
