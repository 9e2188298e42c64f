//! Limits: as written (`Quota`), per zone (`Shape`), and ready to decide with (`Limit`).

use jiff::tz::TimeZone;

use crate::algorithm::{
    Algorithm, Ask, Bucket, Calendar, FixedWindow, Head, Log, Now, Record, Records, SlidingWindow,
    Srtcm, Step,
};
use crate::rate::MAX_PERIOD;
use crate::vocabulary::vocabulary;
use crate::{Error, MAX_COUNT, Rate, Result};

vocabulary! {
    /// An algorithm, as configuration names it.
    pub enum AlgorithmName ("algorithm") {
        /// A steady refill and a burst.
        TokenBucket = 0, "token-bucket";
        /// nginx's `limit_req`.
        LeakyBucket = 1, "leaky-bucket";
        /// A count per window.
        FixedWindow = 2, "fixed-window";
        /// A count estimated over a moving window.
        SlidingWindow = 3, "sliding-window";
        /// An exact count over a moving window.
        SlidingLog = 4, "sliding-log";
        /// RFC 2697.
        Srtcm = 5, "srtcm";
    }
}

/// The numbers of one limit, of the zone, a tier or a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Quota {
    /// The rate.
    pub rate: Rate,
    /// A bucket's capacity (`burst + 1` for the leaky one), or srTCM's committed burst.
    pub capacity: u64,
    /// The level up to which a bucket does not delay.
    pub undelayed: u64,
    /// srTCM's excess burst.
    pub excess: u64,
}

impl Quota {
    /// `rate` with a capacity of its count, and no delays.
    pub fn of(rate: Rate) -> Self {
        Self { rate, capacity: rate.count().max(1), undelayed: u64::MAX, excess: 0 }
    }
}

/// What all limits of a zone share. It fixes the form of the stored state.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub enum Shape {
    /// Either bucket.
    Bucket,
    /// A fixed window.
    Fixed {
        /// Whether windows follow the epoch and the calendar, and not each key's first charge.
        aligned: bool,
    },
    /// A sliding window of two counts.
    Sliding,
    /// A sliding window of several sub-windows.
    SlidingInParts {
        /// The sub-windows in a period.
        parts: u32,
    },
    /// A sliding log.
    Log {
        /// The largest count of any limit in the zone.
        max_limit: u64,
    },
    /// srTCM.
    Srtcm,
}

impl Shape {
    /// How many records follow the head of each key.
    pub fn records(&self) -> u32 {
        match *self {
            Self::Bucket | Self::Fixed { .. } | Self::Sliding => 0,
            Self::SlidingInParts { parts } => Log::ring_for_parts(parts.min(Log::MAX_RING)),
            Self::Log { max_limit } => max_limit.clamp(1, Log::MAX_RING.into()) as u32,
            Self::Srtcm => 1,
        }
    }

    /// Whether the key whose state is `head` is as good as new, under whatever limit charged it.
    #[inline(always)]
    pub fn has_recovered(&self, head: Head, now: Now) -> bool {
        match self {
            Self::Bucket | Self::Srtcm => Bucket::has_recovered(head, now),
            Self::Fixed { .. } => FixedWindow::has_recovered(head, now),
            Self::Sliding => SlidingWindow::has_recovered(head, now),
            Self::SlidingInParts { .. } | Self::Log { .. } => Log::has_recovered(head, now),
        }
    }

    /// A number shared by the shapes whose state means the same. Snapshots store it.
    pub fn family(&self) -> u8 {
        match self {
            Self::Bucket => 0,
            Self::Fixed { .. } => 1,
            Self::Sliding => 2,
            Self::SlidingInParts { .. } => 3,
            Self::Log { .. } => 4,
            Self::Srtcm => 5,
        }
    }

    /// Whether `head` can be state at all. Each starts with a time, none of which is years ahead.
    pub fn is_plausible(&self, head: Head, now: Now) -> bool {
        let time =
            if matches!(self, Self::Fixed { .. }) { FixedWindow::end(head) } else { head[0] };
        time <= now.earliest.max(now.wall()).saturating_add(3 * MAX_PERIOD)
    }

    /// Adds `by` to the steady times in a key's state, to bring it onto another boot's clock.
    pub fn shift(&self, head: &mut Head, records: &mut [Record], by: i64) {
        let shift = |time: &mut u64| *time = time.saturating_add_signed(by);
        match self {
            Self::Fixed { .. } => FixedWindow::shift(head, shift),
            _ => shift(&mut head[0]),
        }
        if self.is_ring() {
            records.iter_mut().for_each(|record| shift(&mut record[0]));
        }
    }

    /// Whether the records form a ring, which [`Log::repack`] moves to another size.
    pub fn is_ring(&self) -> bool {
        matches!(self, Self::SlidingInParts { .. } | Self::Log { .. })
    }

    /// Makes `quota` ready to decide with.
    pub fn limit(&self, quota: &Quota, timezone: &TimeZone) -> Result<Limit> {
        let Quota { ref rate, capacity, undelayed, excess } = *quota;
        let period = rate.period();
        Ok(match *self {
            Self::Bucket if capacity == 0 || capacity > MAX_COUNT => {
                return Err(Error::argument("capacity must be a whole number from 1 to 10^15"));
            }
            Self::Bucket => Limit::Bucket(Bucket::new(rate, capacity, undelayed)),
            Self::Srtcm => Limit::Srtcm(Srtcm::new(rate, capacity, excess)),
            Self::Fixed { aligned } => {
                let calendar = rate.calendar().map(|(multiple, unit)| Calendar {
                    multiple,
                    unit,
                    timezone: timezone.clone(),
                });
                Limit::Fixed(FixedWindow::new(rate.whole_count()?, period, aligned, calendar))
            }
            Self::Sliding => Limit::Sliding(SlidingWindow::new(rate.whole_count()?, period)),
            Self::SlidingInParts { parts } => {
                Limit::Log(Log::in_parts(rate.whole_count()?, period, parts.min(Log::MAX_RING)))
            }
            Self::Log { max_limit } => match rate.whole_count()? {
                count if count <= max_limit => {
                    Limit::Log(Log::exact(count, period, self.records()))
                }
                count => {
                    return Err(Error::argument(format!(
                        "rate \"{rate}\" is above the {max_limit} that this sliding log has room \
                         for; set max_limit = {count} on the zone"
                    )));
                }
            },
        })
    }
}

/// A limit of any algorithm.
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Limit {
    /// A token or leaky bucket.
    Bucket(Bucket),
    /// A fixed window.
    Fixed(FixedWindow),
    /// A sliding window of two counts.
    Sliding(SlidingWindow),
    /// A sliding log, or a sliding window of several sub-windows.
    Log(Log),
    /// srTCM.
    Srtcm(Srtcm),
}

/// Evaluates `$body` with `$name` bound to the algorithm inside a [`Limit`], once for each type.
#[macro_export]
macro_rules! with_algorithm {
    ($limit:expr, |$name:ident| $body:expr) => {
        match $limit {
            $crate::Limit::Bucket($name) => $body,
            $crate::Limit::Fixed($name) => $body,
            $crate::Limit::Sliding($name) => $body,
            $crate::Limit::Log($name) => $body,
            $crate::Limit::Srtcm($name) => $body,
        }
    };
}

impl Limit {
    /// See [`Algorithm::limit`].
    pub fn limit(&self) -> u64 {
        with_algorithm!(self, |algorithm| algorithm.limit())
    }

    /// See [`Algorithm::refill_time`].
    pub fn refill_time(&self) -> u64 {
        with_algorithm!(self, |algorithm| algorithm.refill_time())
    }

    /// See [`Algorithm::step`].
    #[inline]
    pub fn step(&self, head: Head, records: impl Records, now: Now, ask: Ask) -> Option<Step> {
        with_algorithm!(self, |algorithm| algorithm.step(head, records, now, ask))
    }
}
