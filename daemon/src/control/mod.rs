//! `ratectl`: calls, statistics, validation and replay from the command line.

mod calls;
mod import;
pub(crate) mod json;
mod operate;
mod orders;
mod replay;
mod stats;
pub(crate) mod trace;
pub(crate) mod watch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use ratezone::{Actual, Config, Error, Limiter, Op, Result, Transport};
use ratezone_core::units::{format_size, grouped};
use ratezone_zone::{Geometry, Origin, Store, directory};

use crate::{FAILURE, report};

/// The exit status of a check that was refused.
const REFUSED: u8 = 1;

/// Inspect and use the zones of ratezone.
#[derive(Parser)]
#[command(
    name = "ratectl",
    version,
    after_help = "Exit status: 0 success or allowed, 1 refused or unhealthy, 2 error."
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,

    /// Where the socket and the zone files are [default: $RATEZONE_DIR, else /run/ratezone if it
    /// exists, else /dev/shm/ratezone-UID]
    #[arg(long, global = true, value_name = "DIR")]
    runtime_dir: Option<PathBuf>,

    /// How to reach the zones: auto, shared or socket
    #[arg(long, global = true, default_value = "auto", value_parser = str::parse::<Transport>)]
    transport: Transport,
}

#[derive(Subcommand)]
enum Command {
    /// Charge a key if the cost fits
    Check(calls::One),
    /// Check several zones as one: all are charged, or none
    CheckAll(calls::Targets),
    /// Check several keys, each by itself
    CheckMany(calls::Targets),
    /// Say what a check would decide, and change nothing
    Peek(calls::One),
    /// Record a cost whether or not it fits
    Charge(calls::One),
    /// Give a cost back
    Refund(calls::One),
    /// Forget a key's usage
    Reset(calls::One),
    /// Ask whether a password may be checked; that is a failure until `success`
    Attempt(calls::login::Attempt),
    /// Say that the password was right
    Success(calls::login::Source),
    /// Charge an estimate if it fits, and print a token to settle or cancel it with
    Reserve(calls::One),
    /// Reserve in several zones as one, under one token
    ReserveAll(calls::Targets),
    /// End a reservation at its actual cost
    Settle(calls::hold::Settle),
    /// Give a reservation back
    Cancel {
        /// What reserve or reserve-all printed
        token: String,
    },
    /// Run a command while holding one of a key's slots, and exit with its status
    #[command(visible_alias = "acquire")]
    Run(calls::run::Run),
    /// Refuse every call on a key for a time
    Ban(orders::Ban),
    /// End a key's ban, and forget its earlier ones
    Unban(calls::Target),
    /// List the bans in force, or print them for nftables
    Bans(orders::listing::Bans),
    /// Give a key another limit, or none, for a time
    Override(orders::Overriding),
    /// End a key's override
    Restore(calls::Target),
    /// Add to a key's budget, or to the total, until the period ends
    Grant(orders::Grant),
    /// List the overrides and grants in force
    #[command(visible_alias = "grants")]
    Overrides {
        /// Only this zone
        zone: Option<String>,
    },
    /// Show each zone's limit, fill and totals
    Stats {
        /// Only this zone
        zone: Option<String>,
    },
    #[command(flatten)]
    Watch(watch::Command),
    /// Forget the usage of every key in a zone
    Clear {
        /// The zone
        zone: String,
    },
    /// Have the daemon read its configuration again; on an error the old one stays
    Reload,
    /// Say whether the daemon answers and is well: exit 0 if so, 1 if it has a problem
    Health,
    /// Check a configuration file
    Validate {
        /// The file
        file: PathBuf,
    },
    /// Run an access log or a trace through a configuration on virtual time, with no daemon
    Replay(replay::Arguments),
    /// Turn another limiter's configuration into zones and rules
    Import(import::Arguments),
    /// For tests: move on the clock of a daemon started with --manual-clock
    SetTime {
        /// Unix time
        #[arg(value_parser = crate::parse_instant)]
        seconds: u64,
    },
}

/// Runs one `ratectl` command.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, common } = Arguments::parse_from(arguments);
    let mut out = Output { writer: io::BufWriter::new(io::stdout().lock()), failure: None };
    let status = run(command, &common, &mut out);
    match out.finish().and(status) {
        Ok(status) => status,
        Err(error) => {
            report(format_args!("ratectl: {error}"));
            FAILURE
        }
    }
}

fn run(command: Command, common: &Common, out: &mut Output) -> Result<u8> {
    match command {
        Command::Check(call) => call.run(Op::Check, common, out),
        Command::Peek(call) => call.run(Op::Peek, common, out),
        Command::Charge(call) => call.run(Op::Charge, common, out),
        Command::Refund(call) => call.run(Op::Refund, common, out),
        Command::Reset(call) => call.run(Op::Reset, common, out),
        Command::Attempt(attempt) => attempt.run(common, out),
        Command::Success(source) => source.succeed(common, out),
        Command::Reserve(call) => calls::hold::reserve(&call, common, out),
        Command::ReserveAll(targets) => calls::hold::reserve_all(&targets, common, out),
        Command::Settle(settle) => settle.run(common, out),
        Command::Cancel { token } => calls::hold::end(&token, Actual::Nothing, common, out),
        Command::Run(command) => command.run(common, out),
        Command::Ban(ban) => ban.run(common, out),
        Command::Unban(target) => orders::end(Op::Unban, &target, common, out),
        Command::Bans(bans) => bans.run(common, out),
        Command::Override(overriding) => overriding.run(common, out),
        Command::Restore(target) => orders::end(Op::Restore, &target, common, out),
        Command::Grant(grant) => grant.run(common, out),
        Command::Overrides { zone } => orders::listing::overrides(zone.as_deref(), common, out),
        Command::CheckAll(targets) => calls::check_all(&targets, common, out),
        Command::CheckMany(targets) => calls::check_many(&targets, common, out),
        Command::Stats { zone } => {
            stats::print(&common.connect()?.stats(zone.as_deref())?, common.json, out);
            Ok(0)
        }
        Command::Clear { zone } => operate::clear(&zone, common, out),
        Command::Watch(command) => command.run(common, out),
        Command::Reload => operate::reload(common, out),
        Command::Health => operate::health(common, out),
        Command::Validate { file } => validate(&crate::load_config(&file)?, common.json, out),
        Command::Replay(arguments) => replay::run(&arguments, common.json, out),
        Command::Import(arguments) => import::run(&arguments, common.json, out),
        Command::SetTime { seconds } => {
            let store = Store::open(&directory::locate(common.runtime_dir.as_deref())?)?;
            if !store.has_manual_clock() {
                return Err(Error::argument(
                    "these zones are on the real clock; start ratezoned with --manual-clock",
                ));
            }
            store.set_time(seconds);
            Ok(0)
        }
    }
}

fn validate(config: &Config, as_json: bool, out: &mut Output) -> Result<u8> {
    let mut zones = serde_json::Map::new();
    for settings in config.as_ref().zones.iter().map(|zone| &zone.settings) {
        let (geometry, name, rate) = (Geometry::of(settings)?, &settings.name, settings.summary());
        let (algorithm, size, keys) =
            (settings.algorithm.as_str(), geometry.size(), geometry.rated_keys());
        if as_json {
            let zone = serde_json::json!({"algorithm": algorithm, "rate": rate.to_string(), "size": size, "rated_keys": keys});
            zones.insert(name.clone(), zone);
        } else {
            let (size, keys) = (format_size(size), grouped(keys));
            out.line(format_args!("{name}: {algorithm}, {rate}, {keys} keys in {size}"));
        }
    }
    match as_json {
        true => out.line(serde_json::json!({"valid": true, "zones": zones})),
        false => out.line("the configuration is valid"),
    }
    Ok(0)
}

impl Common {
    /// Where there is a daemon, it says who may.
    fn connect_as_administrator(&self) -> Result<Limiter> {
        let directory = self.runtime_dir.as_deref();
        match (
            self.transport,
            Limiter::connect_within(directory, Transport::Socket, Duration::ZERO),
        ) {
            (Transport::Auto, Ok(limiter)) => Ok(limiter),
            _ => self.connect(),
        }
    }

    /// Zones outlive their daemon so that workers can go on. An operator who asks of a daemon's
    /// zones is told that it is gone.
    fn connect(&self) -> Result<Limiter> {
        let directory = directory::locate(self.runtime_dir.as_deref())?;
        let limiter = Limiter::connect(Some(&directory), self.transport)?;
        if self.transport == Transport::Auto
            && limiter.transport() == Transport::Shared
            && Store::open(&directory)?.zones()?.iter().all(|zone| zone.origin() == Origin::Daemon)
            && UnixStream::connect(directory.join(directory::SOCKET)).is_err()
        {
            let place = directory.display();
            report(format_args!(
                "ratectl: no daemon is running in {place}; using the zones that it left"
            ));
        }
        Ok(limiter)
    }
}

/// Standard output. The first failure is kept, and a reader that has left is no failure.
struct Output {
    writer: io::BufWriter<io::StdoutLock<'static>>,
    failure: Option<io::Error>,
}

impl Output {
    fn line(&mut self, line: impl std::fmt::Display) {
        if self.failure.is_none() {
            self.failure = writeln!(self.writer, "{line}").err();
        }
    }

    fn is_closed(&self) -> bool {
        self.failure.is_some()
    }

    fn finish(mut self) -> Result<()> {
        match self.failure.take().map_or_else(|| self.writer.flush(), Err) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::io("cannot write", error))
            }
            _ => Ok(()),
        }
    }
}
