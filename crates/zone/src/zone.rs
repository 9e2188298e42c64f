//! One zone as one catalog describes it: its policy, its table and its counters.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ratezone_core::algorithm::Now;
use ratezone_core::{Counter, Op, Policy, Reason, Verdict, ZoneStats};

use crate::catalog::Origin;
use crate::memory::{AtomicU64, Region, ways_tagged};
use crate::table::{EMPTY, Geometry, Table, WAYS};

/// One lane's totals for one zone. Only the lane's owner writes them, so no atomic add is needed.
#[repr(C, align(128))]
pub(crate) struct Counters([AtomicU64; 16]);

/// A zone, mapped.
pub struct Zone {
    pub(crate) policy: Policy,
    pub(crate) table: Table,
    /// The table that entries are still moving out of.
    pub(crate) previous: Option<Table>,
    pub(crate) counters: Region<Counters>,
    /// Whether a hit in `table` can be decided with nothing else looked at.
    pub(crate) is_plain: bool,
    /// Whether a span of time is close enough for all its limits.
    pub(crate) suits_spans: bool,
    pub(crate) geometry: Geometry,
    pub(crate) origin: Origin,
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

    /// Whether the table is so large that fetching a batch's memory ahead pays for hashing twice.
    #[inline]
    pub fn outgrows_cache(&self) -> bool {
        self.geometry.size() > 16 * ratezone_core::units::MIB
    }

    pub(crate) fn tables(self: &Arc<Self>) -> impl Iterator<Item = &Table> {
        std::iter::once(&self.table).chain(&self.previous)
    }

    #[inline(always)]
    pub(crate) fn count(&self, lane: u16, counter: Counter, amount: u64) {
        let total = &self.counters[usize::from(lane)].0[counter as usize];
        total.store(total.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    /// Counts a call that was answered with `verdict`.
    #[inline(always)]
    pub(crate) fn count_call(&self, lane: u16, op: Op, verdict: &Verdict) {
        if op == Op::Check {
            self.count(lane, Counter::of(verdict), 1);
            if verdict.would_deny {
                self.count(lane, Counter::WouldDeny, 1);
            }
        }
        if verdict.reason == Reason::Degraded {
            self.count(lane, Counter::Degraded, 1);
        }
    }

    /// Reads the whole table, so it takes time in proportion to the keys held.
    pub(crate) fn stats(self: &Arc<Self>, now: Now) -> ZoneStats {
        let settings = &self.policy.settings;
        let (mut keys, mut live_keys) = (0, 0);
        for table in self.tables() {
            for set in 0..table.sets.len() {
                let empty = ways_tagged(&table.sets[set], EMPTY);
                for way in (0..WAYS).filter(|way| empty & 1 << way == 0) {
                    keys += 1;
                    live_keys +=
                        u64::from(!settings.shape.has_recovered(table.entry(set, way).head, now));
                }
            }
        }
        let total = |&counter: &Counter| {
            self.counters
                .iter()
                .map(|lane| lane.0[counter as usize].load(Relaxed))
                .fold(0, u64::wrapping_add)
        };
        ZoneStats {
            name: settings.name.clone(),
            algorithm: settings.algorithm.to_string(),
            rate: settings.quota.rate.to_string(),
            limit: self.policy.limit().limit(),
            dry_run: settings.dry_run,
            size: self.geometry.size(),
            keys,
            live_keys,
            rated_keys: self.geometry.rated_keys(),
            max_keys: self.geometry.max_keys(),
            counters: Counter::ALL.iter().map(total).collect(),
        }
    }
}
