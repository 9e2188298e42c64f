//! What `top` knows, from one look at the zones after another.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use ratezone::{Counter, Limiter, Result, ZoneStats};
use ratezone_core::units::grouped;

use crate::control::watch::recent::{Offender, Recent};
use crate::control::watch::shown;

/// Enough for a sparkline on the widest terminal.
const HISTORY: usize = 512;

/// The rates that are shown, and the counters that each adds up.
pub(super) const RATES: [(&str, &[Counter]); 4] = [
    ("allowed", &[Counter::Allowed, Counter::Delayed]),
    ("refused", &[Counter::Denied, Counter::WouldDeny]),
    ("near_limit", &[Counter::NearLimit]),
    ("evicted", &[Counter::Evicted]),
];
pub(super) const COLUMNS: [&str; 8] =
    ["ZONE", "LIMIT", ">ALLOWED/S", ">REFUSED/S", ">NEAR/S", ">EVICTED/S", ">LIVE", ">FILL"];
pub(super) const KEY_COLUMNS: [&str; 5] = [">REFUSED", "ZONE", "REASON", ">LAST", "KEY"];

pub(super) struct Board {
    only: Option<String>,
    pub zones: Vec<Trend>,
    pub recent: Recent,
    updated_at: Instant,
}

/// One zone's figures.
pub(super) struct Trend {
    pub stats: ZoneStats,
    pub is_estimate: bool,
    /// Each of [`RATES`] a second, with the newest first.
    pub history: VecDeque<[f64; RATES.len()]>,
}

impl Board {
    pub(super) fn new(only: Option<String>, recent: Recent) -> Self {
        Self { only, zones: Vec::new(), recent, updated_at: Instant::now() }
    }

    pub(super) fn update(&mut self, limiter: &Limiter) -> Result<()> {
        let mut seen = limiter.observe(self.recent.wanted())?;
        let elapsed = std::mem::replace(&mut self.updated_at, Instant::now()).elapsed();
        self.recent.add(&mut seen);
        let mut known: HashMap<_, _> =
            self.zones.drain(..).map(|zone| (zone.stats.name.clone(), zone)).collect();
        for (stats, is_estimate) in seen.zones {
            let mut history = VecDeque::new();
            if let Some(before) = known.remove(&stats.name) {
                let rise = |&it: &Counter| stats.count(it).saturating_sub(before.stats.count(it));
                let rate = |counters: &[Counter]| {
                    counters.iter().map(|it| rise(it) as f64).sum::<f64>() / elapsed.as_secs_f64()
                };
                let rates = RATES.map(|(_, counters)| rate(counters));
                history = before.history;
                history.push_front(rates);
                history.truncate(HISTORY);
            }
            if self.only.as_ref().is_none_or(|name| *name == stats.name) {
                self.zones.push(Trend { stats, is_estimate, history });
            }
        }
        Ok(())
    }

    /// The refused keys of `zone`, or else of all that are shown.
    pub(super) fn offenders(&self, zone: Option<&str>) -> Vec<Offender<'_>> {
        let zone = zone.or(self.only.as_deref());
        self.recent.offenders(|event, _| zone.is_none_or(|zone| zone == event.zone))
    }

    /// The cells under [`KEY_COLUMNS`].
    pub(super) fn key_rows(&self, zone: Option<&str>, most: usize) -> Vec<Vec<String>> {
        let row = |it: &Offender<'_>| {
            let age = format!("{} ago", shown::span(self.recent.age(it)));
            let (zone, key) = (shown::escaped(&it.event.zone), shown::escaped(&it.event.key));
            vec![it.shown_count(), zone, it.reason(), age, key]
        };
        self.offenders(zone).iter().take(most).map(row).collect()
    }
}

impl Trend {
    pub(super) fn rates(&self) -> [f64; RATES.len()] {
        self.history.front().copied().unwrap_or_default()
    }

    /// The share of the rated load. Above 1, live keys may be evicted.
    pub(super) fn fill(&self) -> f64 {
        let ZoneStats { live_keys, other_entries, rated_keys, .. } = self.stats;
        (live_keys as f64 + other_entries as f64) / rated_keys.max(1) as f64
    }

    /// The cells under [`COLUMNS`].
    pub(super) fn cells(&self) -> Vec<String> {
        let (stats, mark) = (&self.stats, if self.is_estimate { "~" } else { "" });
        let limit = format!("{}{}", stats.rate, if stats.dry_run { " (dry run)" } else { "" });
        let mut cells = vec![shown::escaped(&stats.name), shown::escaped(&limit)];
        cells.extend(self.rates().map(brief));
        cells.extend(match stats.is_global() {
            true => ["global", "-"].map(String::from),
            false => [
                format!("{mark}{}", grouped(stats.live_keys)),
                format!("{:.0}%", 100.0 * self.fill()),
            ],
        });
        cells
    }
}

/// A rate in a few characters.
pub(super) fn brief(rate: f64) -> String {
    match rate {
        0.0 => "0".to_owned(),
        ..9.95 => format!("{rate:.1}"),
        ..999_999.5 => grouped(rate.round() as u64),
        _ => format!("{:.1}M", rate / 1e6),
    }
}
