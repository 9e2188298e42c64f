//! `ratezoned` and `ratectl`. Each function takes a command line and gives an exit status.
#![deny(unsafe_code)]

mod control;
mod server;

pub use control::main as ratectl;
pub use server::main as ratezoned;

/// The command lines of `ratezoned` and `ratectl`, for man pages and shell completions.
pub fn commands() -> [clap::Command; 2] {
    use clap::CommandFactory;
    [server::Arguments::command(), control::Arguments::command()]
}

/// The exit status of any failure.
const FAILURE: u8 = 2;

/// Reads a configuration, with the checks that only the daemon needs it to pass.
fn load_config(path: &std::path::Path) -> ratezone::Result<ratezone::Config> {
    let config = ratezone::Config::load(path)?;
    config.as_ref().store.iter().try_for_each(ratezone_global::validate)?;
    Ok(config)
}

/// Reads seconds, as nanoseconds.
fn parse_instant(text: &str) -> ratezone::Result<u64> {
    ratezone_core::units::parse_seconds(text).filter(|&time| time <= i64::MAX as u64).ok_or_else(
        || {
            let shown = ratezone_core::quoted(text);
            ratezone::Error::argument(format!(
                "{shown} is not a time; write seconds (not milliseconds), from 0 up"
            ))
        },
    )
}

/// Writes a line to standard error. A closed pipe there is no reason to stop.
fn report(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}
