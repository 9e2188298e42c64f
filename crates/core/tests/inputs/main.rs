//! What users and peers hand to ratezone: keys, lists, rates, configuration and wire bytes.

mod config;
mod config_errors;
mod documents;
mod keys;
mod lists;
#[path = "../support/mod.rs"]
mod support;
mod units;
mod wire;
