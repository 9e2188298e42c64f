//! What a zone counts and reports.

use crate::config::Scope;
use crate::units::MIB;
use crate::vocabulary::vocabulary;
use crate::{Outcome, Verdict};

vocabulary! {
    /// A running total that each zone keeps over all processes and both transports.
    pub enum Counter ("counter") {
        /// Checks that passed at once.
        Allowed = 0, "allowed";
        /// Checks that passed with a delay.
        Delayed = 1, "delayed";
        /// Checks that were refused.
        Denied = 2, "denied";
        /// Checks that a dry run let through and would have refused. They count as allowed too.
        WouldDeny = 3, "would_deny";
        /// Calls answered by `on_error`.
        Degraded = 4, "degraded";
        /// Keys evicted before they had recovered, whose usage is lost.
        Evicted = 5, "evicted";
        /// Checks that passed at once and left under a fifth of the limit. They count as allowed too.
        NearLimit = 6, "near_limit";
        /// Bans that began.
        Bans = 7, "bans";
        /// Calls that were refused or challenged for want of room. They count as denied too.
        ZoneFull = 8, "zone_full";
        /// Leases on global keys that were taken or renewed.
        Leases = 9, "leases";
        /// Units that those leases added.
        LeasedUnits = 10, "leased_units";
        /// Round trips that the store answered.
        StoreCalls = 11, "store_calls";
        /// Microseconds that those round trips took in all.
        StoreMicroseconds = 12, "store_microseconds";
        /// Calls to the store that failed, or were not made because it was down.
        StoreFailures = 13, "store_failures";
        /// Milliseconds for which the store, or a node of it, was down or had only just come back.
        DegradedMilliseconds = 14, "degraded_milliseconds";
    }
}

impl Counter {
    /// Whether only a global zone has it.
    pub fn is_of_store(self) -> bool {
        (Self::Leases..=Self::DegradedMilliseconds).contains(&self)
    }

    /// The counter of a check that ended in `verdict`. Whoever adds them up counts
    /// [`Counter::NearLimit`] as allowed.
    #[inline(always)]
    pub fn of(verdict: &Verdict) -> Self {
        let used = verdict.limit.wrapping_sub(verdict.remaining);
        match verdict.outcome {
            // Less than a quarter of what is in use is less than a fifth of the limit.
            Outcome::Allow if verdict.remaining < used.wrapping_add(3) / 4 => Self::NearLimit,
            Outcome::Allow => Self::Allowed,
            Outcome::Delay => Self::Delayed,
            Outcome::Challenge | Outcome::Deny => Self::Denied,
        }
    }
}

vocabulary! {
    /// A figure of a zone that goes up and down.
    pub enum Gauge ("gauge") {
        /// The most that one key may use at once.
        Limit = 0, "limit";
        /// The memory of the zone.
        Size = 1, "size";
        /// Keys held, recovered or not. An estimate in a large zone.
        Keys = 2, "keys";
        /// Keys that have not recovered. An estimate in a large zone.
        LiveKeys = 3, "live_keys";
        /// Live entries that are not keys, such as bans and holds. An estimate in a large zone.
        OtherEntries = 4, "other_entries";
        /// Entries that are never evicted. An estimate in a large zone.
        Pinned = 5, "pinned";
        /// Live entries that fit with no eviction.
        RatedKeys = 6, "rated_keys";
        /// The most entries that fit.
        MaxKeys = 7, "max_keys";
    }
}

/// One zone's settings, fill and counters.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct ZoneStats {
    /// The zone's name.
    pub name: String,
    /// The algorithm's name.
    pub algorithm: String,
    /// The zone's own rate, or a guard's limit in a few words.
    pub rate: String,
    /// The most at once.
    pub limit: u64,
    /// Whether the zone only reports what it would refuse.
    pub dry_run: bool,
    /// Who shares the limit. A global zone's table holds only leases and refusals.
    pub scope: Scope,
    /// The zone's size in bytes.
    pub size: u64,
    /// Keys held, including recovered ones whose room has not been needed yet.
    pub keys: u64,
    /// Keys held that have not recovered.
    pub live_keys: u64,
    /// Live entries that are not keys: bans, overrides, holds, labels, addresses and a total.
    pub other_entries: u64,
    /// Entries of any kind that are never evicted.
    pub pinned: u64,
    /// Live keys that the zone holds without evicting any.
    pub rated_keys: u64,
    /// The most keys that the zone can hold.
    pub max_keys: u64,
    /// Totals, indexed by [`Counter`].
    pub counters: Vec<u64>,
}

impl ZoneStats {
    /// Whether all hosts share the limit.
    pub fn is_global(&self) -> bool {
        self.scope == Scope::Global
    }

    /// The present value of one gauge.
    pub fn gauge(&self, gauge: Gauge) -> u64 {
        match gauge {
            Gauge::Limit => self.limit,
            Gauge::Size => self.size,
            Gauge::Keys => self.keys,
            Gauge::LiveKeys => self.live_keys,
            Gauge::OtherEntries => self.other_entries,
            Gauge::Pinned => self.pinned,
            Gauge::RatedKeys => self.rated_keys,
            Gauge::MaxKeys => self.max_keys,
        }
    }

    /// The gauges and the counters that apply, by their names in JSON and the bindings.
    pub fn figures(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let gauges = Gauge::ALL.iter().map(|&it| (it.as_str(), self.gauge(it)));
        gauges.chain(self.applicable().map(|it| (it.as_str(), self.count(it))))
    }

    /// The counters that apply to the zone.
    pub fn applicable(&self) -> impl Iterator<Item = Counter> {
        Counter::ALL.iter().copied().filter(|counter| self.is_global() || !counter.is_of_store())
    }

    /// A size for a zone that has lost entries, and is past its rated load now.
    pub fn advised_size(&self) -> Option<u64> {
        let live = self.live_keys.saturating_add(self.other_entries);
        let losses = self.count(Counter::Evicted).saturating_add(self.count(Counter::ZoneFull));
        (losses > 0 && live >= self.rated_keys).then(|| {
            // Losses add up over all time, so they may be far more than were ever live at once.
            let wanted = 1.25 * (live as f64 + losses as f64) / self.rated_keys.max(1) as f64;
            let most = self.size.saturating_mul(16).max(64 * MIB) as f64;
            self.grown_size(wanted.max(2.0).min(most / self.size as f64))
        })
    }

    /// Its size times `factor`, up to a power of two, and within what a zone may have.
    pub fn grown_size(&self, factor: f64) -> u64 {
        ((self.size as f64 * factor) as u64).min(64 << 30).next_power_of_two()
    }

    /// The total of one counter.
    pub fn count(&self, counter: Counter) -> u64 {
        self.counters.get(counter as usize).copied().unwrap_or(0)
    }
}
