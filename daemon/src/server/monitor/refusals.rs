//! The log of refusals: a line each while they are few, and counts once they are many.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use ratezone::Reason;
use ratezone_core::key::Identity;
use ratezone_core::{Event, Happening, Refusal, Verdict};
use serde_json::json;

use super::lines::Purse;
use super::{Settings, Totals};
use crate::control::watch::shown::seconds;
use crate::server::log::{Level, Record};

/// Between two summaries a key gets this many lines, so that one offender leaves room for others.
const LINES_PER_KEY: u32 = 10;
/// The most keys that are counted between two summaries.
const MAX_KEYS: usize = 8192;
/// The most keys of one summary, so that the first of a flood leaves room for the next.
const KEYS_PER_SUMMARY: usize = 20;
/// No line is shorter.
const LEAST_BYTES: usize = 100;

/// Refusals are added up only if a reader of the log would treat them alike.
#[derive(PartialEq, Eq, Hash)]
struct Kind(String, Identity, Option<IpAddr>, Reason, [bool; 3]);

struct Tally {
    last: Event,
    lines: u32,
    /// Reports that have no line.
    reported: u64,
    /// The further refusals that its reports stand for, which may have been on any key or zone.
    guessed: u64,
}

impl Tally {
    fn unwritten(&self) -> u64 {
        self.reported + self.guessed
    }
}

pub(super) struct Refusals {
    tallies: HashMap<Kind, Tally>,
    /// Each zone's total at the last summary, and its refusals since that have a line of their own.
    zones: HashMap<String, (u64, u64)>,
    /// Each has half of the bytes.
    singles: Purse,
    summaries: Purse,
}

impl Refusals {
    pub(super) fn new(totals: &[Totals]) -> Self {
        Self {
            tallies: HashMap::new(),
            zones: baseline(totals),
            singles: Purse::new("refusals"),
            summaries: Purse::new("summaries"),
        }
    }

    pub(super) fn take(&mut self, event: Event, settings: &Settings) {
        let Happening::Refused(refusal) = event.what else { return };
        if self.tallies.len() >= MAX_KEYS {
            self.forget_the_lighter_half();
        }
        let flags = [refusal.dry_run, refusal.unbannable, refusal.is_challenge];
        let kind = Kind(event.zone.clone(), event.identity, refusal.address, refusal.reason, flags);
        let first = || Tally { last: event.clone(), lines: 0, reported: 0, guessed: 0 };
        let tally = self.tallies.entry(kind).or_insert_with(first);
        let bytes = settings.monitoring.bytes_per_minute / 2;
        if tally.lines < LINES_PER_KEY
            && self.singles.has(LEAST_BYTES, bytes)
            && self.singles.write(&record(&event, &refusal, 1, settings), bytes)
        {
            tally.lines += 1;
            self.zones.entry(event.zone.clone()).or_default().1 += 1;
        } else {
            tally.reported += 1;
        }
        tally.guessed += u64::from(refusal.weight.saturating_sub(1));
        tally.last = event;
    }

    fn forget_the_lighter_half(&mut self) {
        let mut tallies = Vec::from_iter(self.tallies.drain());
        tallies.select_nth_unstable_by_key(MAX_KEYS / 2, |(_, tally)| !tally.unwritten());
        self.tallies.extend(tallies.into_iter().take(MAX_KEYS / 2));
    }

    /// Writes each zone's exact total, if some of it had no line, and then the keys refused most.
    pub(super) fn summarise(
        &mut self,
        totals: &[Totals],
        (time, elapsed): (u64, Duration),
        settings: &Settings,
    ) {
        let before = std::mem::replace(&mut self.zones, baseline(totals));
        let mut tallies = Vec::from_iter(self.tallies.drain().map(|(_, tally)| tally));
        if !settings.monitoring.logs_refusals {
            return;
        }
        let bytes = settings.monitoring.bytes_per_minute / 2;
        let mut unwritten = HashMap::new();
        for Totals { zone, refused, .. } in totals {
            let (total, written) = before.get(zone).copied().unwrap_or_default();
            let refused = refused.saturating_sub(total);
            if refused > written {
                unwritten.insert(&**zone, refused - written);
                let elapsed = seconds(elapsed.as_nanos() as u64);
                let fields = json!({"zone": zone, "refused": refused, "seconds": elapsed});
                let record = Record { level: Level::Notice, time, event: "summary", fields };
                self.summaries.write_or_count(&record, bytes);
            }
        }
        fit_guesses(&mut tallies, &unwritten);
        tallies.retain(|tally| tally.unwritten() > 0);
        tallies.sort_unstable_by_key(|tally| !tally.unwritten());
        // A greater allowance buys a longer list.
        let most = KEYS_PER_SUMMARY.max(bytes as usize / 1024);
        for tally @ Tally { last, .. } in tallies.iter().take(most) {
            if let Happening::Refused(refusal) = &last.what {
                self.summaries.write(&record(last, refusal, tally.unwritten(), settings), bytes);
            }
        }
        self.summaries.confess(time);
    }
}

/// Scales the guesses down where a zone's tallies add up to more than its exact `unwritten`.
fn fit_guesses(tallies: &mut [Tally], unwritten: &HashMap<&str, u64>) {
    tallies.sort_unstable_by(|a, b| a.last.zone.cmp(&b.last.zone));
    for zone in tallies.chunk_by_mut(|a, b| a.last.zone == b.last.zone) {
        let exact = unwritten.get(&*zone[0].last.zone).copied().unwrap_or(0);
        let room = exact.saturating_sub(zone.iter().map(|tally| tally.reported).sum());
        let guessed: u64 = zone.iter().map(|tally| tally.guessed).sum();
        for tally in zone.iter_mut().filter(|_| guessed > room) {
            tally.guessed =
                (u128::from(tally.guessed) * u128::from(room) / u128::from(guessed)) as u64;
        }
    }
}

fn baseline(totals: &[Totals]) -> HashMap<String, (u64, u64)> {
    totals.iter().map(|it| (it.zone.clone(), (it.refused, 0))).collect()
}

/// The fail2ban filter reads the first fields, so the key, which is the client's, comes last.
fn record(event: &Event, refusal: &Refusal, count: u64, settings: &Settings) -> Record {
    let mut fields = json!({"zone": event.zone, "reason": refusal.reason.as_str()});
    if let Some(address) = refusal.address {
        let is_client = !(refusal.unbannable
            || address.is_unspecified()
            || settings.proxies.contains(Some(address))
            || settings.unvouched.contains(&event.zone));
        fields[if is_client { "client" } else { "address" }] = address.to_string().into();
    }
    let wait = (refusal.retry_after != Verdict::NEVER).then(|| seconds(refusal.retry_after));
    (fields["excess"], fields["limit"]) = (refusal.excess().into(), refusal.limit.into());
    (fields["retry_after"], fields["count"]) = (wait.into(), count.into());
    fields["key"] = event.key.as_str().into();
    let name = match (refusal.dry_run, refusal.is_challenge) {
        (true, _) => "would_deny",
        (_, true) => "challenged",
        _ => "refused",
    };
    Record { level: Level::Notice, time: event.time, event: name, fields }
}
