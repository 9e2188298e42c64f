//! Each algorithm as its definition reads: unbounded fractions, plain lists, and no packing.
//!
//! A model never works out a wait. A test moves a copy of it forward and asks again.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use num_rational::BigRational as Exact;
use num_traits::{ToPrimitive, Zero};
use ratezone_core::algorithm::Ask;
use ratezone_core::{Color, Op};

pub fn exact(number: impl Into<num_bigint::BigInt>) -> Exact {
    Exact::from_integer(number.into())
}

/// How a request passes: its delay and its colour.
pub type Pass = (u64, Option<Color>);

/// One key under one limit.
#[derive(Clone, Debug)]
pub struct Model {
    pub now: u128,
    /// The most at once.
    pub limit: u64,
    pub usage: Usage,
}

/// Rates are units a nanosecond.
#[derive(Clone, Debug)]
pub enum Usage {
    Bucket { rate: Exact, undelayed: u64, level: Exact },
    Window { rule: Window, charges: Vec<Charge> },
    Marker { rate: Exact, buckets: Buckets },
}

/// When a charge stops counting.
#[derive(Clone, Debug)]
pub enum Window {
    Epoch { period: u128 },
    FromFirstCharge { period: u128 },
    Calendar { multiple: i64, unit: &'static str, timezone: TimeZone },
    Sliding { period: u128, part: u128 },
    Log { period: u128 },
}

/// It counts in full until `fades_at`, and then less and less until `ends_at`.
#[derive(Clone, Debug)]
pub struct Charge {
    units: u64,
    fades_at: u128,
    ends_at: u128,
}

/// RFC 2697's CBS, EBS, Tc and Te, and how much of the next token has come. Debt is a negative Tc.
#[derive(Clone, Debug)]
pub struct Buckets {
    cbs: i128,
    ebs: i128,
    tc: i128,
    te: i128,
    next_token: Exact,
}

impl Buckets {
    pub fn full(cbs: u64, ebs: u64) -> Self {
        let (cbs, ebs) = (cbs.into(), ebs.into());
        Self { cbs, ebs, tc: cbs, te: ebs, next_token: exact(0) }
    }

    fn missing(&self) -> i128 {
        self.cbs - self.tc + self.ebs - self.te
    }

    fn fill(&mut self, tokens: i128) {
        let committed = tokens.min(self.cbs - self.tc);
        self.tc += committed;
        self.te += (tokens - committed).min(self.ebs - self.te);
        if self.missing() == 0 {
            self.next_token = exact(0);
        }
    }

    fn mark(&self, size: i128, arrived: Color) -> Option<Color> {
        if arrived == Color::Green && self.tc >= size {
            Some(Color::Green)
        } else if arrived != Color::Red && self.te + self.tc.min(0) >= size {
            Some(Color::Yellow)
        } else {
            None
        }
    }
}

impl Window {
    fn charge(&self, units: u64, now: u128, earlier: &[Charge]) -> Charge {
        let (fades_at, fade) = match *self {
            Self::Epoch { period } => ((now / period + 1) * period, 0),
            Self::FromFirstCharge { period } => {
                (earlier.first().map_or(now + period, |first| first.ends_at), 0)
            }
            Self::Calendar { multiple, unit, ref timezone } => {
                let period = |second| units_since_1970(second, unit, timezone).div_euclid(multiple);
                let mut inside = (now / 1_000_000_000) as i64;
                let (present, mut after) = (period(inside), inside + 800 * 86_400);
                while after - inside > 1 {
                    let middle = inside.midpoint(after);
                    if period(middle) == present { inside = middle } else { after = middle }
                }
                (after as u128 * 1_000_000_000, 0)
            }
            Self::Sliding { period, part } => (now / part * part + period, part),
            Self::Log { period } => (now + period, 0),
        };
        Charge { units, fades_at, ends_at: fades_at + fade }
    }
}

fn units_since_1970(second: i64, unit: &str, timezone: &TimeZone) -> i64 {
    let instant = Timestamp::from_second(second).unwrap();
    let local = timezone.to_datetime(instant);
    let days = (second + i64::from(timezone.to_offset(instant).seconds())).div_euclid(86_400);
    let years = i64::from(local.year()) - 1970;
    match unit {
        "day" => days,
        // The first Monday was the fifth day, and it starts the second week.
        "week" => (days - 4).div_euclid(7) + 1,
        "month" => years * 12 + i64::from(local.month()) - 1,
        _ => years,
    }
}

impl Model {
    /// The same key, left alone for `time`.
    pub fn after(&self, time: impl Into<u128>) -> Self {
        let (mut later, time) = (self.clone(), time.into());
        later.now += time;
        match &mut later.usage {
            Usage::Bucket { rate, level, .. } => {
                *level = (&*level - &*rate * exact(time)).max(exact(0));
            }
            Usage::Window { charges, .. } => charges.retain(|charge| charge.ends_at > later.now),
            Usage::Marker { rate, buckets } => {
                let tokens = &buckets.next_token + &*rate * exact(time);
                buckets.next_token = tokens.fract();
                buckets.fill(tokens.to_integer().to_i128().unwrap_or(i128::MAX));
            }
        }
        later
    }

    pub fn used(&self) -> Exact {
        match &self.usage {
            Usage::Bucket { level, .. } => level.clone(),
            Usage::Marker { buckets, .. } => exact(buckets.missing()),
            Usage::Window { charges, .. } => {
                let (whole, fading): (Vec<_>, Vec<_>) =
                    charges.iter().partition(|charge| self.now <= charge.fades_at);
                let left = fading.iter().map(|charge| {
                    exact(charge.units) * exact(charge.ends_at - self.now)
                        / exact(charge.ends_at - charge.fades_at)
                });
                left.sum::<Exact>() + exact(whole.iter().map(|charge| charge.units).sum::<u64>())
            }
        }
    }

    pub fn whole_units_used(&self) -> u64 {
        self.used().ceil().to_u64().unwrap()
    }

    pub fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.whole_units_used())
    }

    pub fn is_new(&self) -> bool {
        self.used().is_zero()
    }

    pub fn admits(&self, ask: Ask) -> Option<Pass> {
        let total = self.used() + exact(ask.cost);
        match &self.usage {
            _ if ask.oversized => None,
            Usage::Marker { buckets, .. } => {
                buckets.mark(ask.cost.into(), ask.color).map(|color| (0, Some(color)))
            }
            _ if total > exact(self.limit) => None,
            Usage::Window { .. } => Some((0, None)),
            Usage::Bucket { rate, undelayed, .. } => {
                let delay = ((total - exact(*undelayed)).max(exact(0)) / rate).ceil();
                let delay = delay.to_u64().unwrap_or(u64::MAX);
                (delay <= ask.max_delay).then_some((delay, None))
            }
        }
    }

    /// Carries out a call that was not refused, and was given `color`.
    pub fn apply(&mut self, ask: Ask, color: Option<Color>) {
        match ask.op {
            Op::Check | Op::Charge if ask.cost > 0 => self.add(ask.cost, color),
            Op::Refund => self.remove(ask.cost),
            Op::Reset => self.remove(u64::MAX),
            _ => {}
        }
    }

    fn add(&mut self, cost: u64, color: Option<Color>) {
        match &mut self.usage {
            Usage::Bucket { level, .. } => *level += exact(cost),
            Usage::Window { rule, charges } => charges.push(rule.charge(cost, self.now, charges)),
            Usage::Marker { buckets, .. } => match color {
                Some(Color::Yellow) => buckets.te -= i128::from(cost),
                _ => buckets.tc -= i128::from(cost),
            },
        }
    }

    /// The newest charges are given back first.
    fn remove(&mut self, mut cost: u64) {
        match &mut self.usage {
            Usage::Bucket { level, .. } => *level = (&*level - exact(cost)).max(exact(0)),
            Usage::Marker { buckets, .. } => buckets.fill(cost.into()),
            Usage::Window { charges, .. } => {
                for charge in charges.iter_mut().rev() {
                    let back = cost.min(charge.units);
                    (charge.units, cost) = (charge.units - back, cost - back);
                }
                charges.retain(|charge| charge.units > 0);
            }
        }
    }
}
