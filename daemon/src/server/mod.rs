//! `ratezoned`: creates the zones, and decides for clients that cannot map them.

mod connection;
mod engine;
mod event_loop;
mod listener;
mod session;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Parser;
use ratezone::{Config, Error, Result};
use ratezone_zone::{Publisher, Store, directory};

use crate::{FAILURE, report};
use event_loop::EventLoop;
use listener::Claim;

const BUILT_IN_CONFIG: &str = include_str!("../../dist/built-in.toml");

/// The rate-limiting sidecar: one exact set of limits for every process on this host.
#[derive(Parser)]
#[command(name = "ratezoned", version)]
struct Arguments {
    /// The zones, in TOML [default: strict 5/m, general 10/s and api 100/s]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where the socket and the zone files go [default: $RATEZONE_DIR, else /run/ratezone if it
    /// exists, else /dev/shm/ratezone-UID]
    #[arg(long, value_name = "DIR")]
    runtime_dir: Option<PathBuf>,

    /// For tests: hold the zones' clock at this Unix time until `ratectl set-time` moves it
    #[arg(long, value_name = "SECONDS", value_parser = crate::parse_time)]
    manual_clock: Option<u64>,
}

/// Runs `ratezoned` until it is told to stop.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match serve(&Arguments::parse_from(arguments)) {
        Ok(()) => 0,
        Err(error) => {
            report(format_args!("ratezoned: {error}"));
            FAILURE
        }
    }
}

fn serve(arguments: &Arguments) -> Result<()> {
    let config = match &arguments.config {
        Some(path) => Config::load(path)?,
        None => Config::parse(BUILT_IN_CONFIG)?,
    };
    let directory = directory::locate(arguments.runtime_dir.as_deref())?;
    let claim = Claim::take(&directory)?;
    for note in ratezone_zone::publish(
        &directory,
        config.as_ref(),
        Publisher::Daemon { manual_time: arguments.manual_clock },
    )? {
        report(format_args!("ratezoned: {note}"));
    }
    let mut event_loop = EventLoop::new(Store::open(&directory)?, &claim)?;
    let _ = std::io::stdout().write_all(welcome(arguments, &config, &directory).as_bytes());
    event_loop.run().map_err(|error| Error::io("the event loop failed", error))
}

/// What is being served and, for someone who has no configuration yet, what to try next.
fn welcome(arguments: &Arguments, config: &Config, directory: &Path) -> String {
    let zones = config.as_ref().zones.iter().map(|zone| &zone.settings);
    let zones: Vec<_> = zones.map(|zone| format!("{} {}", zone.name, zone.quota.rate)).collect();
    let mut text =
        format!("ratezoned is ready in {}\nzones: {}\n", directory.display(), zones.join(", "));
    if arguments.config.is_none() {
        let beside_us = std::env::current_exe().map(|path| path.with_file_name("ratectl"));
        let mut ratectl = match std::env::var_os("CARGO_MANIFEST_DIR") {
            Some(_) => "cargo run -q --release --bin ratectl --".to_owned(),
            None => beside_us
                .ok()
                .filter(|path| path.exists())
                .map_or("ratectl".into(), |path| shell_word(&path)),
        };
        if arguments.runtime_dir.is_some() || std::env::var_os("RATEZONE_DIR").is_some() {
            ratectl += &format!(" --runtime-dir {}", shell_word(directory));
        }
        text += &format!(
            "\nTry this in another terminal. The sixth check in a minute is refused:\n  \
             {ratectl} check strict alice\n  {ratectl} stats\n\n\
             For zones of your own, start it with --config FILE. Ctrl-C stops it.\n"
        );
    }
    text
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.escape_debug().to_string(), String::from)
}
