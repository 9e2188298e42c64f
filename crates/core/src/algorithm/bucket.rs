//! The token bucket, and the leaky bucket, which is a token bucket that delays.
//!
//! nginx's excess is the level minus one: `burst` is a capacity of `burst + 1`, and with `delay`
//! the first `delay + 1` units pass at once.

use super::level::{self, Drain, Level};
use super::{Admission, Algorithm, Ask, Head, Meter, Now, Records, Write};
use crate::{Burst, Color, MAX_COUNT, Rate};

/// A bucket's limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    drain: Drain,
    capacity: u64,
    /// Up to this level nothing is delayed.
    undelayed: u64,
    never_delays: bool,
}

impl Bucket {
    /// A bucket that holds `capacity` units and delays those above `undelayed`.
    pub fn new(rate: &Rate, capacity: u64, undelayed: u64) -> Self {
        Self {
            drain: Drain::new(rate),
            capacity,
            undelayed: undelayed.min(capacity),
            never_delays: undelayed == u64::MAX,
        }
    }

    /// A bucket that delayed nothing goes on so, unless `burst` says otherwise.
    pub(crate) fn with_burst(&self, burst: Burst) -> Self {
        let capacity = burst.capacity.map_or(self.capacity, |it| it.get().min(MAX_COUNT));
        let own = if self.never_delays { capacity } else { self.undelayed };
        let undelayed = burst.undelayed.map_or(own, |it| it.get()).min(capacity);
        Self { capacity, undelayed, ..self.clone() }
    }

    /// The units that drain in `time`, counting one that has begun to.
    pub(crate) fn drains_in(&self, time: u64) -> u64 {
        self.drain.units_in(time)
    }

    /// Whether it holds any request back.
    pub(crate) fn delays(&self) -> bool {
        self.undelayed < self.capacity
    }

    /// Whether the key whose state is `head` is as good as new.
    #[inline(always)]
    pub fn has_recovered(head: Head, now: Now) -> bool {
        level::recovers_at(head) <= now.earliest
    }
}

impl Algorithm for Bucket {
    const HAS_RECORDS: bool = false;

    #[inline(always)]
    fn limit(&self) -> u64 {
        self.capacity
    }

    fn refill_time(&self) -> u64 {
        self.drain.time_for(self.undelayed)
    }

    #[inline(always)]
    fn open(&self, head: Head, _: impl Records, now: Now) -> Option<impl Meter> {
        Some(Usage { bucket: self, level: Level::open(&self.drain, head, now)?, now })
    }
}

struct Usage<'a> {
    bucket: &'a Bucket,
    level: Level<'a>,
    now: Now,
}

impl Meter for Usage<'_> {
    #[inline(always)]
    fn used(&self) -> u64 {
        self.level.used
    }

    #[inline(always)]
    fn admit(&self, ask: Ask) -> Admission {
        let Bucket { capacity, undelayed, .. } = *self.bucket;
        let used = self.level.with(ask.cost);
        if used <= undelayed {
            return Admission::PASS;
        } else if ask.max_delay == 0 || undelayed == capacity {
            return Admission::refuse_unless(self.level.may_reach(ask.cost, undelayed));
        }
        if !self.now.is_exact() {
            return Admission::Unsure;
        }
        match self.level.time_to(ask.cost, undelayed) {
            delay if used <= capacity && delay <= ask.max_delay => {
                Admission::Pass { delay, color: None }
            }
            _ => Admission::Refuse,
        }
    }

    #[inline(always)]
    fn retry_after(&self, ask: Ask) -> Option<u64> {
        let Bucket { capacity, undelayed, ref drain, .. } = *self.bucket;
        if ask.cost > capacity {
            return None;
        }
        let mut wait = self.level.time_to(ask.cost, capacity);
        if undelayed < capacity {
            if drain.time_for(ask.cost.saturating_sub(undelayed)) > ask.max_delay {
                return None;
            }
            wait = wait.max(self.level.time_to(ask.cost, undelayed).saturating_sub(ask.max_delay));
        }
        Some(self.level.at_most_until_lapse(wait))
    }

    #[inline(always)]
    fn reset_after(&self) -> u64 {
        self.level.reset_after()
    }

    #[inline(always)]
    fn add(&mut self, cost: u64, _: Option<Color>) -> Write {
        Write { head: self.level.add(cost), record: None }
    }

    #[inline(always)]
    fn remove(&mut self, cost: u64) -> Write {
        Write { head: self.level.remove(cost), record: None }
    }
}
