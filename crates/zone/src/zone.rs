//! One zone as one catalog describes it: its policy, its table and its counters.

use std::sync::atomic::Ordering::Relaxed;

use ratezone_core::algorithm::Now;
use ratezone_core::key::{Role, Secret};
use ratezone_core::{Counter, Key, Op, Policy, Reason, Tenure, Verdict, ZoneStats};

use crate::Geometry;
use crate::catalog::Origin;
use crate::control::{LANES, SHARED_LANE};
use crate::memory::{AtomicU64, One};
use crate::table::Table;

/// One lane's totals for one zone. Only the lane's owner writes them, so no atomic add is needed.
#[repr(C, align(128))]
pub(crate) struct Counters([AtomicU64; 16]);

/// Whether any of the words that no counter uses has been written.
pub(crate) fn is_garbled(counters: &[Counters; LANES]) -> bool {
    counters
        .iter()
        .flat_map(|lane| &lane.0[Counter::ALL.len()..])
        .any(|word| word.load(Relaxed) != 0)
}

/// A zone, mapped.
pub struct Zone {
    pub(crate) policy: Policy,
    pub(crate) table: Table,
    /// The table that entries are still moving out of.
    pub(crate) previous: Option<Table>,
    pub(crate) counters: One<[Counters; LANES]>,
    /// Whether its table could not be mapped, or a test has asked for every call to degrade.
    pub(crate) is_degraded: bool,
    /// Whether a hit in `table` can be decided with nothing else looked at.
    pub(crate) is_plain: bool,
    /// Whether it is plain, and has no lists and no dry run either.
    pub(crate) is_bare: bool,
    /// Whether each refusal counts toward a ban, which only the general path does.
    pub(crate) has_bans: bool,
    /// Whether it is bare, and suits spans.
    pub(crate) is_express: bool,
    /// Whether a span of time is close enough for all its limits.
    pub(crate) suits_spans: bool,
    pub(crate) geometry: Geometry,
    pub(crate) origin: Origin,
    pub(crate) digest_secret: Secret,
}

impl Zone {
    /// The zone's rules.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The zone's name.
    pub fn name(&self) -> &str {
        &self.policy.settings.name
    }

    /// Who defined the zone.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Starts fetching the state of `key`, for a call that is soon to come. A key that takes a
    /// digest is worth working out twice only if the table is beyond the caches.
    #[inline(always)]
    pub fn prefetch(&self, key: &Key<'_>) {
        let in_full = || self.policy.identifier().identity(key);
        if let Some(identity) =
            self.policy.short_identity(key).or_else(|| (!self.table.is_cached).then(in_full)?)
        {
            self.table.prefetch_entry(&self.table.place(identity));
        }
    }

    /// In the order that entries move, so that a pass over them misses none.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Table> {
        self.previous.iter().chain([&self.table])
    }

    #[inline(always)]
    pub(crate) fn count(&self, lane: u16, counter: Counter, amount: u64) {
        let total = &self.counters[usize::from(lane) % LANES].0[counter as usize];
        total.store(total.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    /// Counts an ordinary check, and says whether it was allowed.
    #[inline(always)]
    pub(crate) fn count_check(&self, lane: u16, verdict: &Verdict) -> bool {
        self.count(lane, Counter::of(verdict), 1);
        verdict.allowed()
    }

    /// Counts a call that was answered with `verdict`.
    #[inline(always)]
    pub(crate) fn count_call(&self, lane: u16, op: Op, verdict: &Verdict) {
        let count = |counter| match lane {
            SHARED_LANE => self.count_shared(counter, 1),
            _ => self.count(lane, counter, 1),
        };
        if op.counts() {
            count(Counter::of(verdict));
            if verdict.would_deny {
                count(Counter::WouldDeny);
            }
        }
        match verdict.reason {
            Reason::Degraded => count(Counter::Degraded),
            Reason::ZoneFull => count(Counter::ZoneFull),
            _ => {}
        }
    }

    /// Adds to a counter from outside any worker.
    #[cold]
    pub fn count_shared(&self, counter: Counter, amount: u64) {
        self.counters[usize::from(SHARED_LANE)].0[counter as usize].fetch_add(amount, Relaxed);
    }

    /// One counter, over all processes. It reads no table, so it is quick in a zone of any size.
    pub fn total(&self, counter: Counter) -> u64 {
        let lanes = self.counters.iter().map(|lane| lane.0[counter as usize].load(Relaxed));
        let near = if counter == Counter::Allowed { self.total(Counter::NearLimit) } else { 0 };
        lanes.fold(near, u64::wrapping_add)
    }

    /// Reads the whole table, so it takes time in proportion to the keys held.
    pub(crate) fn stats(&self, now: Now) -> ZoneStats {
        self.stats_of_sample(now, 1)
    }

    /// Reads one set in every `stride`, and takes the others to be like those.
    pub(crate) fn stats_of_sample(&self, now: Now, stride: usize) -> ZoneStats {
        let settings = &self.policy.settings;
        let (mut keys, mut live_keys, mut other_entries, mut pinned) = (0, 0, 0, 0);
        for entry in self.tables().flat_map(|table| table.sample(stride)) {
            let (is_key, tenure) = (
                Role::is_key(entry.identity()),
                settings.shape.tenure(entry.identity(), entry.head, now),
            );
            keys += u64::from(is_key);
            *(if is_key { &mut live_keys } else { &mut other_entries }) +=
                u64::from(tenure != Tenure::Recovered);
            pinned += u64::from(tenure == Tenure::Pinned);
        }
        let [keys, live_keys, other_entries, pinned] =
            [keys, live_keys, other_entries, pinned].map(|count: u64| count * stride as u64);
        ZoneStats {
            name: settings.name.clone(),
            algorithm: settings.algorithm.to_string(),
            rate: settings.summary(),
            limit: self.policy.limit().limit(),
            dry_run: settings.dry_run,
            scope: settings.scope(),
            size: self.geometry.size(),
            keys,
            live_keys,
            other_entries,
            pinned,
            rated_keys: self.geometry.rated_keys(),
            max_keys: self.geometry.max_keys(),
            counters: Counter::ALL.iter().map(|&counter| self.total(counter)).collect(),
        }
    }
}
