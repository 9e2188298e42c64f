//! The algorithms on virtual time, against plain models that share no code with them.

mod changes;
mod clocks;
mod exact;
mod garbage;
mod limits;
mod long_runs;
mod model;
mod spans;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod traffic;
