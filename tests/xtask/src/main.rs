//! Project chores, and the checks that need outside software.

fn main() {}
