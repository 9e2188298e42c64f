//! The fixed window: a count that ends with its window.
//!
//! The head is `[end, used | period, stamp]`. The end of a calendar window is on the wall clock,
//! so it follows a step of that clock, and a step back cannot reopen it. Any other window is
//! aligned to the wall clock as it opens and then ends in steady time, so a step leaves its
//! length alone.

use super::packing::{Span, pack, unpack};
use super::{Admission, Algorithm, Ask, Calendar, Head, Meter, Now, Records, Write, charged};
use crate::Color;

/// Set in an end that is on the wall clock.
const ON_WALL: u64 = 1 << 63;

/// A fixed window's limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FixedWindow {
    count: u64,
    period: u64,
    period_span: Span,
    aligned: bool,
    calendar: Option<Calendar>,
}

impl FixedWindow {
    /// `count` units a `period`. Unless `aligned`, a key's window opens at its first charge.
    pub(crate) fn new(count: u64, period: u64, aligned: bool, calendar: Option<Calendar>) -> Self {
        let (period, calendar) = (period.max(1), calendar.filter(|_| aligned));
        Self { count, period, period_span: Span::at_least(period), aligned, calendar }
    }

    /// Whether the key whose state is `head` is as good as new.
    #[inline(always)]
    pub fn has_recovered(head: Head, now: Now) -> bool {
        unpack(head[1]).0 == 0 || time_left(head[0], now) == 0
    }

    pub(crate) fn end(head: Head) -> u64 {
        head[0] & !ON_WALL
    }

    /// Applies `shift` to the steady times in `head`.
    pub(crate) fn shift([end, _, stamp]: &mut Head, shift: impl Fn(&mut u64)) {
        shift(stamp);
        if *end & ON_WALL == 0 {
            shift(end);
        }
    }

    /// The end of the window that a charge at `time` opens.
    #[inline(never)]
    fn end_of_window_at(&self, time: Now) -> u64 {
        if let Some(calendar) = &self.calendar {
            return calendar.period_end(time.wall()).unwrap_or(u64::MAX) | ON_WALL;
        }
        let end = match self.aligned {
            true => time.earliest.saturating_add(self.period - time.wall() % self.period),
            false => time.latest.saturating_add(self.period),
        };
        end.min(!ON_WALL)
    }
}

#[inline(always)]
fn time_left(end: u64, now: Now) -> u64 {
    (end & !ON_WALL).saturating_sub(if end & ON_WALL == 0 { now.earliest } else { now.wall() })
}

impl Algorithm for FixedWindow {
    const HAS_RECORDS: bool = false;

    #[inline(always)]
    fn limit(&self) -> u64 {
        self.count
    }

    fn refill_time(&self) -> u64 {
        self.period
    }

    #[inline(always)]
    fn open(&self, head: Head, _: impl Records, now: Now) -> Option<impl Meter> {
        let [mut end, word, stamp] = head;
        let (mut used, period) = unpack(word);
        let mut left = time_left(end, now);
        if period != self.period_span && used > 0 && left > 0 {
            // Usage charged under another period lasts until either period's window ends.
            end = self.end_of_window_at(Now { earliest: stamp, latest: stamp, ..now });
            left = left.min(time_left(end, now));
        }
        if used == 0 || left == 0 {
            (used, end) = (0, self.end_of_window_at(now));
            left = time_left(end, now);
        }
        let stamp = stamp.max(now.earliest);
        (now.is_exact() || left > now.latest - now.earliest).then_some(Usage {
            window: self,
            now,
            used,
            end,
            left,
            stamp,
        })
    }
}

struct Usage<'a> {
    window: &'a FixedWindow,
    now: Now,
    used: u64,
    end: u64,
    left: u64,
    stamp: u64,
}

impl Usage<'_> {
    #[inline(always)]
    fn store(&mut self, used: u64) -> Write {
        (self.used, self.left) = (used, time_left(self.end, self.now));
        Write { head: [self.end, pack(used, self.window.period_span), self.stamp], record: None }
    }
}

impl Meter for Usage<'_> {
    #[inline(always)]
    fn used(&self) -> u64 {
        self.used
    }

    #[inline(always)]
    fn admit(&self, ask: Ask) -> Admission {
        let fits = self.used.saturating_add(ask.cost) <= self.window.count;
        if fits { Admission::PASS } else { Admission::Refuse }
    }

    #[inline(always)]
    fn retry_after(&self, ask: Ask) -> Option<u64> {
        (ask.cost <= self.window.count).then_some(self.left)
    }

    #[inline(always)]
    fn reset_after(&self) -> u64 {
        if self.used == 0 { 0 } else { self.left }
    }

    #[inline(always)]
    fn add(&mut self, cost: u64, _: Option<Color>) -> Write {
        self.store(charged(self.used, cost))
    }

    #[inline(always)]
    fn remove(&mut self, cost: u64) -> Write {
        self.store(self.used.saturating_sub(cost))
    }
}
