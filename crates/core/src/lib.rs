//! The part of ratezone that decides: limits, algorithms, keys, configuration and wire messages.
//!
//! Nothing here does I/O or reads a clock. Time and stored state are arguments, so shared memory,
//! the socket and replay all reach a decision through the same functions.
#![forbid(unsafe_code)]

pub mod algorithm;
mod call;
pub mod config;
mod entry;
mod error;
mod event;
pub mod guard;
pub mod http;
pub mod key;
mod limit;
mod lists;
mod order;
mod policy;
mod ranges;
mod rate;
mod stats;
mod suggest;
pub mod transaction;
pub mod units;
mod verdict;
mod vocabulary;
pub mod wire;

pub use call::{Burst, Call, MAX_COST, MAX_REQUESTS, Op, wrong_request_count};
pub use entry::Tenure;
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Happening, Observation, Override, Refusal};
pub use key::Key;
pub use limit::{Limit, Shape};
pub use order::{Order, OrderKind, label};
pub use policy::{Definition, Plan, Policy};
pub use rate::{MAX_COUNT, Rate};
pub use stats::{Counter, Gauge, ZoneStats};
pub use suggest::{quoted, unknown};
pub use verdict::{Color, OnError, Outcome, Reason, Verdict};
