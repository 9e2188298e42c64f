//! Zones in shared memory, behind a safe API.
//!
//! A [`Store`] is a runtime directory, opened. Each thread decides through a [`Worker`] of its own.
//! [`publish`] creates the zones or brings them in line with a configuration.
//!
//! Any process may die or stop at any instruction, and mapped bytes are input: no value in them
//! may make this crate panic, loop for ever or touch memory outside a mapping. `unsafe` is confined
//! to `memory`, `presence` and `clock`.

mod allow;
#[cfg(feature = "fault-injection")]
mod audit;
mod catalog;
mod clock;
mod control;
pub mod crash;
mod decide;
pub mod directory;
mod events;
mod evict;
mod geometry;
mod glance;
mod journal;
mod keeper;
mod lock;
mod memory;
mod migrate;
#[cfg(all(test, loom))]
mod model;
mod observe;
mod orders;
mod prepare;
mod presence;
mod publish;
mod report;
mod revision;
mod snapshot;
mod soundness;
mod store;
mod sweep;
mod table;
mod transaction;
mod view;
mod wait;
mod watch;
mod worker;
mod write;
mod zone;

pub use catalog::Origin;
pub use events::{Channel, Events};
pub use geometry::Geometry;
pub use keeper::Keeper;
pub use prepare::Prepared;
pub use presence::{ForkWitness, Guest};
pub use publish::{Publisher, Stewardship, publish};
pub use revision::random_secret;
pub use store::Store;
pub use transaction::Progress;
pub use wait::Patience;
pub use worker::Worker;
pub use zone::Zone;

/// The version of everything in the zone files and the control file.
const LAYOUT_VERSION: u64 = 1;
