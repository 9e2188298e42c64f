//! What the tests share: processes, runtime directories, zones of each algorithm, and a watchdog.

mod allocator;
mod process;
mod site;
mod watchdog;

use std::time::{Duration, Instant};

pub use allocator::{ALLOCATIONS, LARGEST_ALLOCATION};
pub use process::{Child, Fate, SharedCount, fork, panic_text, race, shared_words};
use ratezone::testing::Sandbox;
use ratezone::{Config, Counter, Limiter, Transport, Zone, ZoneStats};
pub use site::Site;
pub use watchdog::Watchdog;

pub const TRANSPORTS: [Transport; 2] = [Transport::Shared, Transport::Socket];
pub const HOUR: Duration = Duration::from_secs(3600);

/// Every form of stored state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
    SlidingInParts,
    SlidingLog,
    Srtcm,
}

impl Algorithm {
    pub const COMPACT: [Self; 4] =
        [Self::TokenBucket, Self::LeakyBucket, Self::FixedWindow, Self::SlidingWindow];
    pub const WITH_RECORDS: [Self; 3] = [Self::SlidingInParts, Self::SlidingLog, Self::Srtcm];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::COMPACT.into_iter().chain(Self::WITH_RECORDS)
    }

    /// A zone that passes `limit` units at once, and gives none back within a second.
    /// `extra` is more settings, each after a comma.
    pub fn zone(self, name: &str, limit: u64, extra: &str) -> String {
        let window = |algorithm| format!("algorithm = '{algorithm}', rate = '{limit}/hour'");
        let settings = match self {
            Self::TokenBucket => format!("rate = '1/hour', capacity = {limit}"),
            Self::LeakyBucket => format!(
                "algorithm = 'leaky-bucket', rate = '1/hour', burst = {}, nodelay = true",
                limit - 1
            ),
            Self::FixedWindow => window("fixed-window"),
            Self::SlidingWindow => window("sliding-window"),
            Self::SlidingInParts => window("sliding-window") + ", granularity = '10m'",
            Self::SlidingLog => window("sliding-log"),
            Self::Srtcm => format!(
                "algorithm = 'srtcm', rate = '1/hour', committed_burst = {}, excess_burst = {}",
                limit - limit / 2,
                limit / 2
            ),
        };
        format!("zones.{name} = {{ {settings}{extra} }}\n")
    }
}

/// A token bucket of `limit` units, which gives one back each hour.
pub fn bucket(name: &str, limit: u64, size: &str) -> String {
    Algorithm::TokenBucket.zone(name, limit, &format!(", size = '{size}'"))
}

/// A zone `z` whose entries are so large that it has room for only `sets` sets of them. In a single
/// set, every key competes with every other.
pub fn cramped(limit: u64, sets: u64) -> String {
    Algorithm::SlidingLog.zone("z", limit, &format!(", max_limit = 68, size = '{}k'", 34 * sets))
}

/// The number in the environment variable `name`, which makes a test longer or reseeds it.
pub fn setting(name: &str, default: u64) -> u64 {
    let number = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    std::env::var(name).map_or(default, number)
}

pub fn config(text: &str) -> Config {
    Config::parse(text).unwrap()
}

/// A sandbox, and its zone called `z`.
pub fn sandbox(text: &str) -> (Sandbox, Zone) {
    let sandbox = Sandbox::new(&config(text)).unwrap();
    let zone = sandbox.limiter().zone("z").unwrap();
    (sandbox, zone)
}

pub fn stats(zone: &Zone) -> ZoneStats {
    zone.limiter().stats(Some(zone.name())).unwrap().remove(0)
}

/// A counter, summed over all zones.
pub fn total(limiter: &Limiter, counter: Counter) -> u64 {
    limiter.stats(None).unwrap().iter().map(|zone| zone.count(counter)).sum()
}

/// The units that `key` has in use.
#[track_caller]
pub fn used<'k>(zone: &Zone, key: impl Into<ratezone::Key<'k>>) -> u64 {
    let decision = zone.peek(key, 0).unwrap();
    assert!(!decision.degraded(), "{decision:?}");
    decision.limit - decision.remaining
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}
