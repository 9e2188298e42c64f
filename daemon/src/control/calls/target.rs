//! Zones and keys as a command line gives them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use clap::Args;
use ratezone::{Call, Digest, Error, Key, Limiter, MAX_KEY_BYTES, Request, Result, Zone};
use ratezone_core::units::{parse_count, parse_time};

#[derive(Args)]
pub(in crate::control) struct Target {
    /// The zone
    pub zone: String,

    /// The key, or each of its parts. "-" reads one from standard input, which keeps a secret out
    /// of the process list
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    #[arg(required_unless_present_any = ["digest", "total"])]
    pub key: Vec<OsString>,

    /// In place of the key: its digest, as listings show a secret
    #[arg(long, value_parser = str::parse::<Digest>, conflicts_with = "total")]
    digest: Option<Digest>,

    /// In place of the key: all keys of a budget together
    #[arg(long)]
    total: bool,
}

impl Target {
    pub(in crate::control) fn with_key<T>(
        &self,
        then: impl FnOnce(Key<'_>) -> Result<T>,
    ) -> Result<T> {
        match self.digest.map(|digest| Key::Digest(digest.0)).or(self.total.then_some(Key::TOTAL)) {
            Some(key) if self.key.is_empty() => then(key),
            Some(_) => Err(Error::argument("--digest and --total stand for the key; leave it out")),
            None => {
                let parts = self.key.iter().map(read_part).collect::<Result<Vec<_>>>()?;
                then(Key::Parts(&parts.iter().map(Key::from).collect::<Vec<_>>()))
            }
        }
    }
}

pub(in crate::control) fn read_part(argument: &OsString) -> Result<Vec<u8>> {
    if argument != "-" {
        return Ok(argument.as_bytes().to_vec());
    }
    let mut part = Vec::new();
    // Past the limit and a line ending, so that a key that is too long is refused, not cut.
    let mut input = std::io::stdin().take(MAX_KEY_BYTES as u64 + 3);
    input.read_to_end(&mut part).map_err(|error| Error::io("cannot read the key", error))?;
    let line = part.strip_suffix(b"\n").map_or(&part[..], |line| line.trim_suffix(b"\r"));
    Ok(line.to_vec())
}

#[derive(Args)]
pub(in crate::control) struct Targets {
    /// A zone and a key for each request. ZONE=N gives that request a cost of N, and ZONE:TIER or
    /// ZONE:TIER=N a tier
    #[arg(required = true, value_names = ["ZONE", "KEY"], num_args = 2.., allow_negative_numbers = true)]
    requests: Vec<OsString>,

    /// Cut each key into parts at this ASCII character
    #[arg(long, value_name = "CHARACTER", value_parser = parse_separator)]
    separator: Option<u8>,

    /// Accept a delay of up to this long, such as 500ms or 2 (seconds). It is printed, not slept
    #[arg(long, default_value = "0", value_name = "TIME", value_parser = parse_time)]
    max_delay: u64,
}

fn parse_separator(text: &str) -> Result<u8> {
    match text.as_bytes() {
        &[byte] => Ok(byte),
        _ => Err(Error::argument("write one ASCII character")),
    }
}

/// Names may hold colons too, so the zone is the longest start of `word` that names one.
fn zone_and_tier(limiter: &Limiter, word: &str) -> Result<(Zone, Option<String>)> {
    let with_tier = |(at, _)| Some((limiter.zone(&word[..at]).ok()?, Some(word[at + 1..].into())));
    match limiter.zone(word) {
        Ok(zone) => Ok((zone, None)),
        Err(error) => word.rmatch_indices(':').find_map(with_tier).ok_or(error),
    }
}

impl Targets {
    pub(super) fn with_requests<T>(
        &self,
        limiter: &Limiter,
        then: impl FnOnce(&[Request<'_>]) -> Result<T>,
    ) -> Result<T> {
        // Finding a zone is a system call, or a round trip.
        let mut zones = HashMap::new();
        let read = |pair: &[OsString]| {
            let zone = pair[0].to_string_lossy();
            let key = pair
                .get(1)
                .ok_or_else(|| Error::argument(format!("zone {zone:?} has no key after it")))?;
            let (zone, cost) = zone.split_once('=').unwrap_or((&zone, "1"));
            let (zone, tier) = match zones.entry(zone.to_owned()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(zone_and_tier(limiter, zone)?),
            };
            Ok((zone.clone(), read_part(key)?, parse_count("cost", cost)?, tier.clone()))
        };
        let owned = self.requests.chunks(2).map(read).collect::<Result<Vec<_>>>()?;
        let keys: Vec<Vec<Key<'_>>> = owned
            .iter()
            .map(|(_, key, ..)| {
                key.split(|&it| Some(it) == self.separator).map(Key::from).collect()
            })
            .collect();
        let requests = owned.iter().zip(&keys).map(|((zone, _, cost, tier), parts)| {
            let call =
                Call { tier: tier.as_deref(), max_delay: self.max_delay, ..Call::from(*cost) };
            zone.request(Key::Parts(parts)).with(call)
        });
        then(&requests.collect::<Vec<_>>())
    }
}
