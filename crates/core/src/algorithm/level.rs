//! Usage that drains at a steady rate: the arithmetic under both buckets and srTCM.
//!
//! The head is `[stamp, used | interval, drained]`: at `stamp`, `used` whole units were in use, less
//! the fraction `drained / Drain::unit` of one. All of it is integer arithmetic with no rounding.
//! Every rate's `unit` is close to 2^56, so the state means the same under another limit.

use super::packing::{MAX_UNITS, Span, pack, units_under, unpack};
use super::{Head, Now, divide_up, wide};
use crate::Rate;

const UNIT_SCALE_BITS: u32 = 56;

/// A rate, scaled for [`Level`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Drain {
    /// One unit, in the scale of `per_nanosecond`.
    unit: u64,
    per_nanosecond: u64,
    /// The time that one unit takes to drain, rounded up.
    interval: Span,
    /// The same in 1/256 ns, rounded down.
    fine_interval: u64,
}

impl Drain {
    pub(super) fn new(rate: &Rate) -> Self {
        let (count, period) = rate.ratio();
        let (count, period) = (count.max(1), period.max(1));
        let scale = ((1 << UNIT_SCALE_BITS) / period).min((1 << 63) / count).max(1);
        Self {
            unit: period * scale,
            per_nanosecond: count * scale,
            interval: Span::at_least(period.div_ceil(count)),
            fine_interval: period.saturating_mul(256) / count,
        }
    }

    pub(super) fn units_in(&self, time: u64) -> u64 {
        divide_up(wide(time, self.per_nanosecond), self.unit)
    }

    /// The time that `units` take to drain.
    #[inline(always)]
    pub(super) fn time_for(&self, units: u64) -> u64 {
        divide_up(wide(units, self.unit), self.per_nanosecond)
    }
}

/// A key's usage at one time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level<'a> {
    drain: &'a Drain,
    now: Now,
    /// Not before `now.earliest`. Nothing drains until then.
    stamp: u64,
    pub used: u64,
    drained: u64,
    /// When usage charged under another rate runs out, however slow the present rate is.
    lapses_at: u64,
}

impl<'a> Level<'a> {
    #[inline(always)]
    pub(super) fn open(drain: &'a Drain, head: Head, now: Now) -> Option<Self> {
        let (stamp, drained) = (head[0], head[2]);
        let mut level = Self { drain, now, stamp, used: 0, drained, lapses_at: u64::MAX };
        match units_under(head[1], drain.interval) {
            Some(used) => level.used = used,
            None => {
                level.lapses_at = recovers_at(head);
                if now.earliest >= level.lapses_at {
                    return Some(Self { stamp: stamp.max(now.earliest), drained: 0, ..level });
                } else if !now.is_exact() {
                    return None;
                }
                level.used = unpack(head[1]).0;
            }
        }
        if now.earliest > stamp {
            level.stamp = now.earliest;
            level.take_out(wide(now.earliest - stamp, drain.per_nanosecond) + u128::from(drained));
        } else if drained >= drain.unit {
            level.take_out(drained.into());
        }
        Some(level)
    }

    /// Takes the whole units in `drained` off the usage, and keeps the fraction.
    #[inline(always)]
    fn take_out(&mut self, drained: u128) {
        let unit = self.drain.unit;
        if drained >= wide(self.used, unit) {
            (self.used, self.drained) = (0, 0);
        } else if drained < u128::from(unit) {
            self.drained = drained as u64;
        } else {
            let whole = (drained / u128::from(unit.max(1))) as u64;
            self.used -= whole;
            self.drained = (drained as u64).wrapping_sub(whole.wrapping_mul(unit));
        }
    }

    /// The units in use with `cost` added. A cost that could overflow is far above any limit.
    #[inline(always)]
    pub(super) fn with(&self, cost: u64) -> u64 {
        self.used + cost.min(crate::MAX_COST)
    }

    /// What must drain for usage with `cost` added to come down to `target`, in the drain's scale.
    #[inline(always)]
    fn excess(&self, cost: u64, target: u64) -> u128 {
        let units = self.with(cost).saturating_sub(target);
        wide(units, self.drain.unit).saturating_sub(self.drained.into())
    }

    /// Whether usage with `cost` added may be down to `target` by the end of the present's span.
    #[inline(always)]
    pub(super) fn may_reach(&self, cost: u64, target: u64) -> bool {
        let time = self.now.latest.saturating_sub(self.stamp);
        wide(self.with(cost).saturating_sub(target), self.drain.unit)
            <= wide(time, self.drain.per_nanosecond) + u128::from(self.drained)
    }

    /// The time until usage with `cost` added is down to `target`, at the present rate.
    #[inline(always)]
    pub(super) fn time_to(&self, cost: u64, target: u64) -> u64 {
        match self.excess(cost, target) {
            0 => 0,
            excess => divide_up(excess, self.drain.per_nanosecond)
                .saturating_add(self.stamp - self.now.earliest),
        }
    }

    /// `wait`, or the time until the usage lapses if that is less.
    #[inline(always)]
    pub(super) fn at_most_until_lapse(&self, wait: u64) -> u64 {
        match self.lapses_at {
            u64::MAX => wait,
            time => wait.min(time.saturating_sub(self.now.earliest)),
        }
    }

    #[inline(always)]
    pub(super) fn reset_after(&self) -> u64 {
        self.at_most_until_lapse(self.time_to(0, 0))
    }

    #[inline(always)]
    pub(super) fn add(&mut self, cost: u64) -> Head {
        // An empty bucket stores no credit. If this one could be empty before the present's span
        // ends, move the stamp so that it empties at the end: `cost` then drains no earlier than
        // it truly may.
        if self.used == 0 {
            (self.stamp, self.drained) = (self.stamp.max(self.now.latest), 0);
        } else if self.stamp < self.now.latest && self.may_reach(0, 0) {
            let level = (self.excess(0, 0) >> (UNIT_SCALE_BITS - 16)) as u64;
            let drains_in = (wide(level, self.drain.fine_interval) >> (16 + 8)) as u64;
            self.stamp = self.stamp.max(self.now.latest.saturating_sub(drains_in));
        }
        self.used = self.with(cost).min(MAX_UNITS);
        self.store()
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, cost: u64) -> Head {
        self.used = self.used.saturating_sub(cost);
        if self.used == 0 {
            self.drained = 0;
        }
        self.store()
    }

    #[inline(always)]
    fn store(&mut self) -> Head {
        self.lapses_at = u64::MAX;
        [self.stamp, pack(self.used, self.drain.interval), self.drained]
    }
}

/// A time by which the usage in `head` has drained under the rate that it was charged at.
#[inline(always)]
pub(super) fn recovers_at(head: Head) -> u64 {
    let (used, interval) = unpack(head[1]);
    if used == 0 {
        return 0;
    }
    let drained = (wide(head[2], interval.get()) >> UNIT_SCALE_BITS) as u64;
    head[0].saturating_add(used.saturating_mul(interval.get()).saturating_sub(drained))
}
