//! The single-rate three-colour marker of RFC 2697.
//!
//! One stream of tokens fills the committed bucket first and the excess bucket from its overflow.
//! So the two together drain as one level, and a single record says how much of that level is
//! the excess bucket's.

use super::level::{Drain, Level};
use super::{Admission, Algorithm, Ask, Head, Meter, Now, Records, Write, charged};
use crate::{Color, Rate};

/// An srTCM limit: CIR, CBS and EBS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Srtcm {
    drain: Drain,
    committed: u64,
    excess: u64,
}

impl Srtcm {
    /// A marker with these burst sizes.
    pub fn new(rate: &Rate, committed: u64, excess: u64) -> Self {
        Self { drain: Drain::new(rate), committed, excess }
    }
}

impl Algorithm for Srtcm {
    #[inline(always)]
    fn limit(&self) -> u64 {
        self.committed.saturating_add(self.excess)
    }

    fn refill_time(&self) -> u64 {
        self.drain.time_for(if self.committed > 0 { self.committed } else { self.excess })
    }

    #[inline(always)]
    fn open(&self, head: Head, records: impl Records, now: Now) -> Option<impl Meter> {
        let level = Level::open(&self.drain, head, now)?;
        let excess_used = records(0)[0].min(level.used);
        // Whether tokens have begun to overflow into the excess bucket depends on the exact time.
        if excess_used > 0 && !now.is_exact() && level.may_reach(0, excess_used) {
            return None;
        }
        Some(Usage { marker: self, level, excess_used, now })
    }
}

struct Usage<'a> {
    marker: &'a Srtcm,
    level: Level<'a>,
    excess_used: u64,
    now: Now,
}

impl Usage<'_> {
    /// The level up to which a request is green.
    #[inline(always)]
    fn green_level(&self) -> u64 {
        self.marker.committed.saturating_add(self.excess_used)
    }

    #[inline(always)]
    fn write(&self, head: Head) -> Write {
        Write { head, record: Some((0, [self.excess_used, 0])) }
    }
}

impl Meter for Usage<'_> {
    const REFUSED: Option<Color> = Some(Color::Red);

    #[inline(always)]
    fn used(&self) -> u64 {
        self.level.used
    }

    #[inline(always)]
    fn admit(&self, ask: Ask) -> Admission {
        let pass = |color| Admission::Pass { delay: 0, color: Some(color) };
        if ask.color == Color::Green {
            if self.level.used.saturating_add(ask.cost) <= self.green_level() {
                return pass(Color::Green);
            } else if !self.now.is_exact() && self.level.may_reach(ask.cost, self.green_level()) {
                return Admission::Unsure;
            }
        }
        // Debt beyond the committed bucket is owed by the excess bucket too.
        let excess_used =
            self.excess_used.max(self.level.used.saturating_sub(self.marker.committed));
        if ask.color == Color::Red {
            Admission::Refuse
        } else if excess_used.saturating_add(ask.cost) <= self.marker.excess {
            pass(Color::Yellow)
        } else if excess_used > self.excess_used && !self.now.is_exact() {
            Admission::Unsure
        } else {
            Admission::Refuse
        }
    }

    #[inline(always)]
    fn retry_after(&self, ask: Ask) -> Option<u64> {
        let Srtcm { committed, excess, .. } = *self.marker;
        let green =
            (ask.color == Color::Green && ask.cost <= committed).then(|| self.green_level());
        let yellow = (ask.color != Color::Red && ask.cost <= excess).then(|| {
            let only_debt_is_in_the_way = self.excess_used + ask.cost <= excess;
            if only_debt_is_in_the_way { self.marker.limit() } else { excess }
        });
        let level = green.max(yellow)?;
        Some(self.level.at_most_until_lapse(self.level.time_to(ask.cost, level)))
    }

    #[inline(always)]
    fn reset_after(&self) -> u64 {
        self.level.reset_after()
    }

    #[inline(always)]
    fn add(&mut self, cost: u64, color: Option<Color>) -> Write {
        if color == Some(Color::Yellow) {
            self.excess_used = charged(self.excess_used, cost);
        }
        let head = self.level.add(cost);
        self.write(head)
    }

    #[inline(always)]
    fn remove(&mut self, cost: u64) -> Write {
        let head = self.level.remove(cost);
        self.excess_used = self.excess_used.min(self.level.used);
        self.write(head)
    }
}
