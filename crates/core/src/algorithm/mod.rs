//! The algorithms, each a pure function from a limit, a state, a time and a call to a decision
//! and the next state.
//!
//! An algorithm only measures: it opens stored state as a [`Meter`]. What each call does with a
//! meter is written once, in [`Algorithm::step`].
//!
//! Stored state comes from shared memory and may be torn or garbage, so no value of it may panic
//! or loop. An all-zero head is a key that has used nothing.

mod bucket;
mod calendar;
mod cooldown;
mod fixed;
mod lease;
mod level;
mod log;
mod packing;
mod sliding;
mod srtcm;

pub use bucket::Bucket;
pub(crate) use calendar::Calendar;
pub use cooldown::Cooldown;
pub use fixed::FixedWindow;
pub use lease::{Lease, Slice};
pub use log::Log;
pub use sliding::SlidingWindow;
pub use srtcm::Srtcm;

use crate::transaction::Visit;
use crate::{Call, Color, Op, Outcome, Reason, Verdict};

/// The three words of state that every key has.
pub type Head = [u64; 3];
/// Two more words. Some algorithms keep an array of these after the head.
pub type Record = [u64; 2];

/// Reads the record at an index.
pub trait Records: Fn(usize) -> Record + Copy {}
impl<F: Fn(usize) -> Record + Copy> Records for F {}

/// The present, as the span of steady time that it is known to lie in.
///
/// Steady time is in nanoseconds, never steps, and starts out equal to Unix time. Given a span,
/// an algorithm refills as of `earliest`, stamps as of `latest`, and gives no answer where the two
/// would differ. Waits in a verdict are exact only for an instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// It is no earlier than this.
    pub earliest: u64,
    /// It is no later than this.
    pub latest: u64,
    /// The wall clock minus steady time.
    pub wall_offset: i64,
}

impl Now {
    /// An exact instant, on a wall clock that has not been stepped.
    pub const fn at(time: u64) -> Self {
        Self { earliest: time, latest: time, wall_offset: 0 }
    }

    #[inline(always)]
    fn is_exact(self) -> bool {
        self.earliest == self.latest
    }

    /// The wall clock, as Unix time.
    #[inline(always)]
    pub fn wall(self) -> u64 {
        self.earliest.saturating_add_signed(self.wall_offset)
    }
}

/// A call, reduced to what an algorithm needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask {
    /// What to do.
    pub op: Op,
    /// With how many units.
    pub cost: u64,
    /// The longest delay that the caller accepts.
    pub max_delay: u64,
    /// The colour on arrival. Colour-blind metering is that of green arrivals.
    pub color: Color,
    /// Whether the cost is above the zone's `max_cost`.
    pub oversized: bool,
}

impl Ask {
    /// `op` with the arguments of `call`, in a zone whose `max_cost` is given.
    #[inline(always)]
    pub fn new(op: Op, call: &Call<'_>, max_cost: u64) -> Self {
        let color = call.color.unwrap_or(Color::Green);
        Self {
            op,
            cost: call.cost,
            max_delay: call.max_delay,
            color,
            oversized: call.cost > max_cost,
        }
    }
}

/// A change to a key's state. It is bounded, so that it fits a journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Write {
    /// The new head.
    pub head: Head,
    /// One record to replace, with its index.
    pub record: Option<(u32, Record)>,
}

/// What a call decided and changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The answer.
    pub verdict: Verdict,
    /// The next state, if it differs.
    pub write: Option<Write>,
    /// Whether the key was as good as new before the call.
    pub was_new: bool,
    /// Whether the key has nothing left after it.
    pub spent: bool,
}

impl Step {
    /// How the call used its entry.
    #[inline(always)]
    pub fn visit(&self) -> Visit {
        Visit { was_new: self.was_new, spent: self.spent, refused: !self.verdict.allowed() }
    }
}

/// Whether a cost fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It does, after `delay`.
    Pass {
        /// How long to hold the request.
        delay: u64,
        /// The bucket that pays, for srTCM.
        color: Option<Color>,
    },
    /// It does not.
    Refuse,
    /// That depends on where in its span the present is.
    Unsure,
}

impl Admission {
    const PASS: Self = Self::Pass { delay: 0, color: None };

    /// For a cost that does not fit at the start of the present's span.
    #[inline(always)]
    fn refuse_unless(may_fit_by_its_end: bool) -> Self {
        if may_fit_by_its_end { Self::Unsure } else { Self::Refuse }
    }
}

/// One key's usage under one limit, brought up to the present.
pub trait Meter {
    /// The colour of a refusal.
    const REFUSED: Option<Color> = None;
    /// Whether a key must wait after any charge, so that one with units left is spent all the same.
    const PAUSES: bool = false;

    /// Units in use, rounded up. Above the limit for a key in debt.
    fn used(&self) -> u64;
    /// Whether the call's cost fits.
    fn admit(&self, ask: Ask) -> Admission;
    /// The least wait after which a refused call passes, if any will do.
    fn retry_after(&self, ask: Ask) -> Option<u64>;
    /// The time until nothing is in use.
    fn reset_after(&self) -> u64;
    /// Charges `cost`, which is not 0, and gives the state to store.
    fn add(&mut self, cost: u64, color: Option<Color>) -> Write;
    /// Gives back up to `cost`, and gives the state to store.
    fn remove(&mut self, cost: u64) -> Write;
}

/// A limit of one algorithm.
pub trait Algorithm {
    /// Whether its state goes on in records.
    const HAS_RECORDS: bool = true;

    /// The most at once.
    fn limit(&self) -> u64;

    /// The time over which the most at once comes back. A span of time much shorter than this is
    /// close enough to an instant.
    fn refill_time(&self) -> u64;

    /// Brings stored state up to `now`, or gives `None` if that needs an exact instant.
    fn open(&self, head: Head, records: impl Records, now: Now) -> Option<impl Meter>;

    /// Decides one call. `None` asks for an exact instant, and only a [`Lease`] answers one so.
    #[inline(always)]
    fn step(&self, head: Head, records: impl Records, now: Now, ask: Ask) -> Option<Step> {
        self.step_with::<true>(head, records, now, ask)
    }

    /// As [`Algorithm::step`]. Without `WAITS`, `retry_after` and `reset_after` are left at 0.
    #[inline(always)]
    fn step_with<const WAITS: bool>(
        &self,
        head: Head,
        records: impl Records,
        now: Now,
        ask: Ask,
    ) -> Option<Step> {
        // Whatever limit the usage was charged under, and even if none shows under this one.
        if ask.op == Op::Reset {
            let verdict = Verdict::allow(Reason::WithinLimit, self.limit());
            let write = (head != Head::default()).then(Write::default);
            return Some(Step { verdict, write, was_new: true, spent: false });
        }
        apply::<WAITS, _>(self.open(head, records, now)?, self.limit(), ask)
    }
}

#[inline(always)]
fn apply<const WAITS: bool, M: Meter>(mut meter: M, limit: u64, ask: Ask) -> Option<Step> {
    let was_new = meter.used() == 0;
    let mut verdict = Verdict::allow(Reason::WithinLimit, limit);
    let mut write = None;
    match ask.op {
        Op::Check | Op::Peek => {
            match if ask.oversized { Admission::Refuse } else { meter.admit(ask) } {
                Admission::Unsure => return None,
                Admission::Pass { delay, color } => {
                    verdict.outcome = if delay > 0 { Outcome::Delay } else { Outcome::Allow };
                    (verdict.delay, verdict.color) = (delay, color);
                    if ask.op == Op::Check && ask.cost > 0 {
                        write = Some(meter.add(ask.cost, color));
                    }
                }
                Admission::Refuse => {
                    (verdict.outcome, verdict.color) = (Outcome::Deny, M::REFUSED);
                    let wait = if WAITS { meter.retry_after(ask) } else { Some(0) };
                    (verdict.reason, verdict.retry_after) = match wait {
                        Some(wait) if !ask.oversized => {
                            (Reason::OverLimit, wait.min(Verdict::NEVER - 1))
                        }
                        _ => (Reason::NeverFits, Verdict::NEVER),
                    };
                }
            }
        }
        Op::Charge if ask.cost > 0 => write = Some(meter.add(ask.cost, None)),
        Op::Refund if !was_new => write = Some(meter.remove(ask.cost)),
        _ => {}
    }
    verdict.remaining = limit.saturating_sub(meter.used());
    verdict.reset_after = if WAITS { meter.reset_after() } else { 0 };
    Some(Step { verdict, write, was_new, spent: verdict.remaining == 0 || M::PAUSES })
}

/// `used + cost`, stopped at the most debt that state can hold.
#[inline(always)]
fn charged(used: u64, cost: u64) -> u64 {
    used.saturating_add(cost).min(packing::MAX_UNITS)
}

/// The product, which cannot overflow.
#[inline(always)]
fn wide(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

/// `amount / divisor`, rounded up, and stopped at the largest `u64`.
#[inline(always)]
fn divide_up(amount: u128, divisor: u64) -> u64 {
    let divisor = u128::from(divisor.max(1));
    (amount.saturating_add(divisor - 1) / divisor).try_into().unwrap_or(u64::MAX)
}
