//! The sliding window: `previous x (1 - elapsed / period) + current`.
//!
//! The head is `[stamp, current | period, previous | recovers in]`, with both counts as of the
//! window that holds `stamp`. Windows are multiples of the period in steady time.

use super::packing::{Span, pack, unpack};
use super::{Admission, Algorithm, Ask, Head, Meter, Now, Records, Write};
use super::{charged, divide_up, wide};
use crate::Color;

/// A sliding window's limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlidingWindow {
    count: u64,
    period: u64,
    period_span: Span,
}

impl SlidingWindow {
    /// `count` units in any `period`, as estimated from two windows.
    pub fn new(count: u64, period: u64) -> Self {
        Self { count, period: period.max(1), period_span: Span::at_least(period) }
    }

    /// Whether the key whose state is `head` is as good as new.
    #[inline(always)]
    pub fn has_recovered(head: Head, now: Now) -> bool {
        recovers_at(head) <= now.earliest
    }
}

#[inline(always)]
fn recovers_at(head: Head) -> u64 {
    match (unpack(head[1]), unpack(head[2])) {
        ((0, _), (0, _)) => 0,
        (_, (_, recovers_in)) => head[0].saturating_add(recovers_in.get()),
    }
}

/// The first time into a fade of length `period` at which no more than `room` is left of `units`.
#[inline(always)]
pub(super) fn fades_to(units: u64, room: u64, period: u64) -> u64 {
    divide_up(wide(units.saturating_sub(room), period), units)
}

/// What is left of `units`, rounded up, when `left` of a fade of length `period` is to come.
#[inline(always)]
pub(super) fn unfaded(units: u64, left: u64, period: u64) -> u64 {
    match units.checked_mul(left) {
        Some(0) => 0,
        Some(product) => product.div_ceil(period.max(1)),
        None => divide_up(wide(units, left), period),
    }
}

impl Algorithm for SlidingWindow {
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
        let period = self.period.max(1);
        let ((mut current, charged_under), (mut previous, _)) = (unpack(head[1]), unpack(head[2]));
        // The division need not wait for the state to come from memory, unless that is ahead.
        let (mut time, mut left) = (now.earliest, period - now.earliest % period);
        if head[0] > time {
            (time, left) = (head[0], period - head[0] % period);
        }
        let span = now.latest.saturating_sub(time);
        let mut lapses_in = u64::MAX;
        if charged_under != self.period_span {
            lapses_in = recovers_at(head).saturating_sub(time);
            if lapses_in == 0 {
                (current, previous) = (0, 0);
            } else if span > 0 {
                return None;
            }
        }
        match (time - head[0]).saturating_add(left) {
            age if age <= period => {}
            age if age <= period.saturating_mul(2) => (current, previous) = (0, current),
            _ => (current, previous) = (0, 0),
        }
        let fading = unfaded(previous, left, period);
        let lead = time - now.earliest;
        let usage =
            Usage { window: self, time, lead, span, left, lapses_in, current, previous, fading };
        (span < left).then_some(usage)
    }
}

struct Usage<'a> {
    window: &'a SlidingWindow,
    time: u64,
    /// How far `time` is ahead of the caller's clock, when a later call got in first.
    lead: u64,
    /// How much later than `time` it may be.
    span: u64,
    /// The rest of the present window.
    left: u64,
    /// When usage charged under another period runs out.
    lapses_in: u64,
    current: u64,
    previous: u64,
    /// The part of `previous` that still counts.
    fading: u64,
}

impl Usage<'_> {
    /// The time from `self.time` until usage is down to `room`, which it is above.
    #[inline(always)]
    fn time_to(&self, room: u64) -> u64 {
        let period = self.window.period;
        let wait = match room.checked_sub(self.current) {
            Some(room) => fades_to(self.previous, room, period).saturating_sub(period - self.left),
            None => fades_to(self.current, room, period).saturating_add(self.left),
        };
        wait.min(self.lapses_in)
    }

    #[inline(always)]
    fn store(&mut self) -> Write {
        self.lapses_in = u64::MAX;
        let windows = if self.current > 0 { self.window.period } else { 0 };
        let recovers_in = Span::at_least(self.left.saturating_add(windows));
        let current = pack(self.current, self.window.period_span);
        Write { head: [self.time, current, pack(self.previous, recovers_in)], record: None }
    }
}

impl Meter for Usage<'_> {
    #[inline(always)]
    fn used(&self) -> u64 {
        self.current + self.fading
    }

    #[inline(always)]
    fn admit(&self, ask: Ask) -> Admission {
        let SlidingWindow { count, period, .. } = *self.window;
        let Some(room) = count.checked_sub(self.current.saturating_add(ask.cost)) else {
            return Admission::Refuse;
        };
        if self.fading <= room {
            return Admission::PASS;
        }
        Admission::refuse_unless(wide(self.previous, self.left - self.span) <= wide(room, period))
    }

    #[inline(always)]
    fn retry_after(&self, ask: Ask) -> Option<u64> {
        Some(self.time_to(self.window.count.checked_sub(ask.cost)?).saturating_add(self.lead))
    }

    #[inline(always)]
    fn reset_after(&self) -> u64 {
        let wait = match (self.current, self.previous) {
            (0, 0) => return 0,
            (0, _) => self.left,
            _ => self.left.saturating_add(self.window.period),
        };
        wait.min(self.lapses_in).saturating_add(self.lead)
    }

    #[inline(always)]
    fn add(&mut self, cost: u64, _: Option<Color>) -> Write {
        self.current = charged(self.current, cost);
        self.store()
    }

    #[inline(always)]
    fn remove(&mut self, cost: u64) -> Write {
        self.previous = self.previous.saturating_sub(cost.saturating_sub(self.current));
        self.current = self.current.saturating_sub(cost);
        self.fading = unfaded(self.previous, self.left, self.window.period);
        self.store()
    }
}
