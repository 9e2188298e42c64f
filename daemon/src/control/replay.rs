//! `ratectl replay`: the real engine on a trace's own time.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use ratezone::testing::Sandbox;
use ratezone::{Config, Decision, Error, Key, Request, Result, Zone};

use super::json::Json;
use super::trace::{Action, Line};
use super::{Output, stats};

const MAX_LINE_BYTES: u64 = 16 << 20;

#[derive(Args)]
pub(super) struct Arguments {
    /// The zones to run the trace through
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Print each decision as a line of JSON, in place of the totals
    #[arg(long)]
    each: bool,

    /// JSON Lines such as {"t": 1767225600.5, "zone": "api", "key": "k"}; "-" is standard input
    trace: PathBuf,
}

struct Replay {
    sandbox: Sandbox,
    zones: BTreeMap<&'static str, Zone>,
}

pub(super) fn run(arguments: &Arguments, as_json: bool, out: &mut Output) -> Result<u8> {
    let config = Config::load(&arguments.config)?;
    let sandbox = Sandbox::starting_at(&config, Duration::ZERO)?;
    let zones = config
        .zone_names()
        .map(|name| sandbox.limiter().zone(name).map(|zone| (zone.name(), zone)));
    let replay = Replay { zones: zones.collect::<Result<_>>()?, sandbox };

    let name = match arguments.trace.to_string_lossy().escape_debug().to_string() {
        dash if dash == "-" => "standard input".to_owned(),
        name => name,
    };
    let source: Box<dyn Read> = match arguments.trace.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(
            std::fs::File::open(&arguments.trace)
                .map_err(|error| Error::io(format_args!("cannot read {name}"), error))?,
        ),
    };
    let (mut reader, mut text) = (BufReader::new(source), String::new());
    for number in 1u64.. {
        let mut step = || {
            text.clear();
            let length = reader.by_ref().take(MAX_LINE_BYTES).read_line(&mut text);
            let length = length.map_err(|error| Error::io("cannot read the line", error))? as u64;
            if length == MAX_LINE_BYTES {
                return Err(Error::argument(format!("the line is over {MAX_LINE_BYTES} bytes")));
            }
            let line = text.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                replay.play(&Line::parse(line)?, |decision| {
                    if arguments.each {
                        out.line(Json(&decision));
                    }
                })?;
            }
            Ok(length > 0 && !out.is_closed())
        };
        if !step().map_err(|error| error.at(format_args!("{name}:{number}")))? {
            break;
        }
    }
    if !arguments.each {
        stats::print(&replay.sandbox.limiter().stats(None)?, as_json, out);
    }
    Ok(0)
}

impl Replay {
    /// A line that is earlier than one before it happens at the later time, as in a live zone.
    fn play(&self, line: &Line<'_>, mut each: impl FnMut(Decision)) -> Result<()> {
        let (limiter, action) = (self.sandbox.limiter(), line.action()?);
        self.sandbox.advance_to(Duration::from_nanos(line.time()?));
        let lines = match action {
            Action::One(_) => std::slice::from_ref(line),
            Action::All(lines) | Action::Many(lines) => lines,
        };
        let texts = lines.iter().map(Line::key_parts).collect::<Result<Vec<_>>>()?;
        let keys: Vec<Vec<Key<'_>>> = texts
            .iter()
            .map(|parts| parts.iter().map(|part| Key::from(&**part)).collect())
            .collect();
        let requests = lines.iter().zip(&keys).map(|(line, parts)| {
            Ok(Request {
                zone: self.zone(line.zone()?)?,
                key: Key::Parts(parts),
                call: line.call()?,
            })
        });
        let requests = requests.collect::<Result<Vec<_>>>()?;
        match action {
            Action::One(op) => {
                each(requests[0].zone.call(op, requests[0].key, &requests[0].call)?)
            }
            Action::All(_) => each(limiter.check_all(&requests)?),
            Action::Many(_) => {
                for decision in limiter.check_many(&requests) {
                    each(decision?);
                }
            }
        }
        Ok(())
    }

    fn zone(&self, name: &str) -> Result<&Zone> {
        self.zones.get(name).ok_or_else(|| {
            let message = ratezone_core::unknown("zone", name, self.zones.keys().copied());
            Error::new(ratezone::ErrorKind::UnknownZone, message)
        })
    }
}
