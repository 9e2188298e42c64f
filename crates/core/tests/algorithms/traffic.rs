//! Random calls. Pauses and costs are relative to the limit, so they land on its edges.

use proptest::prelude::*;
use proptest::sample::select;
use ratezone_core::algorithm::Ask;
use ratezone_core::units::DAY;
use ratezone_core::{Color, MAX_COST, MAX_COUNT, Op, Verdict};

use crate::limits::{Case, magnitude};

pub const MAX_CALLS: usize = 48;
/// A run of pauses this long still ends before nanoseconds overflow.
pub const MAX_PAUSE: u64 = 1200 * DAY;

#[derive(Clone, Copy, Debug)]
enum Pause {
    Nanoseconds(u64),
    /// Thousandths of the time that one unit takes.
    Intervals(u64),
    /// Thousandths of the period.
    Periods(u64),
    /// Until this much before the last verdict's `retry_after`.
    BeforeRetry(u64),
    /// Until this much before the last verdict's `reset_after`.
    BeforeReset(u64),
}

#[derive(Clone, Copy, Debug)]
enum Cost {
    Units(u64),
    /// Thousandths of the limit.
    Share(u64),
    /// This much more than what remains.
    Remaining(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pause: Pause,
    pub op: Op,
    cost: Cost,
    /// Thousandths of the time that one unit takes.
    max_delay: Option<u64>,
    color: Color,
    oversized: bool,
}

fn thousandths(share: u64, whole: u64) -> u64 {
    (u128::from(share) * u128::from(whole) / 1000).try_into().unwrap_or(u64::MAX)
}

impl Event {
    pub fn pause(&self, case: &Case, last: Option<Verdict>) -> u64 {
        let pause = match self.pause {
            Pause::Nanoseconds(time) => time,
            Pause::Intervals(share) => thousandths(share, case.rate.interval()),
            Pause::Periods(share) => thousandths(share, case.rate.period),
            Pause::BeforeRetry(by) => last.map_or(0, |last| last.retry_after.saturating_sub(by)),
            Pause::BeforeReset(by) => last.map_or(0, |last| last.reset_after.saturating_sub(by)),
        };
        pause.min(MAX_PAUSE)
    }

    /// The call on a key that has `used` of `limit`. No charge goes past the most debt.
    pub fn ask(&self, case: &Case, limit: u64, used: u64) -> Ask {
        let cost = match self.cost {
            Cost::Units(cost) => cost,
            Cost::Share(share) => thousandths(share, limit),
            Cost::Remaining(more) => limit.saturating_sub(used) + more,
        };
        let most = if self.op == Op::Charge { MAX_COUNT.saturating_sub(used) } else { MAX_COST };
        let interval = case.rate.interval();
        Ask {
            max_delay: self
                .max_delay
                .map_or(u64::MAX, |share| thousandths(share, interval).min(MAX_PAUSE)),
            color: self.color,
            oversized: self.oversized,
            ..crate::stored::ask(self.op, cost.min(most))
        }
    }
}

pub fn events() -> impl Strategy<Value = Vec<Event>> {
    let pause = prop_oneof![
        4 => Just(Pause::Nanoseconds(0)),
        1 => (1..4u64).prop_map(Pause::Nanoseconds),
        3 => (0..2500u64).prop_map(Pause::Intervals),
        3 => magnitude(2500).prop_map(Pause::Periods),
        2 => (0..2u64).prop_map(Pause::BeforeRetry),
        1 => (0..2u64).prop_map(Pause::BeforeReset),
    ];
    let op = prop_oneof![
        20 => Just(Op::Check),
        2 => Just(Op::Peek),
        3 => Just(Op::Charge),
        3 => Just(Op::Refund),
        1 => Just(Op::Reset),
    ];
    let cost = prop_oneof![
        8 => select(&[0, 1, 1, 1, 1, 2, 3]).prop_map(Cost::Units),
        6 => (0..1100u64).prop_map(Cost::Share),
        5 => (0..2u64).prop_map(Cost::Remaining),
        1 => magnitude(MAX_COST).prop_map(Cost::Units),
    ];
    let max_delay = prop_oneof![Just(None), Just(Some(0)), magnitude(1 << 20).prop_map(Some)];
    let color =
        prop_oneof![8 => Just(Color::Green), 3 => Just(Color::Yellow), 1 => Just(Color::Red)];
    let event = (pause, op, cost, max_delay, color, prop::bool::weighted(0.02)).prop_map(
        |(pause, op, cost, max_delay, color, oversized)| Event {
            pause,
            op,
            cost,
            max_delay,
            color,
            oversized,
        },
    );
    prop::collection::vec(event, 1..MAX_CALLS)
}

/// A time in 2026 or 2027.
pub fn start() -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), 0..730 * DAY].prop_map(|offset| crate::stored::START + offset)
}
