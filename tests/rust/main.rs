//! The zones and the Rust client, tested with real processes.

mod capacity;
mod chaos;
mod client;
mod crashes;
mod damage;
mod eviction;
mod footprint;
mod forks;
mod fuzz;
mod guarantees;
mod guards;
mod mapping;
mod outages;
mod races;
mod resizes;
mod scenarios;
mod stalls;
mod support;
mod vectors;
