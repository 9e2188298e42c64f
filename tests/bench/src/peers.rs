//! The shared-memory path against `governor`.
//!
//! `governor` runs twice: as it comes, and tuned with `foldhash` and its background-thread clock.

use std::hash::Hash;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::QuantaUpkeepClock;
use governor::{Quota, RateLimiter};
use ratezone::Key;

use crate::measure::{self, GENEROUS, fill, geometric_mean, medians, time_calls};

/// One limit, as each side writes it.
struct Case {
    name: &'static str,
    settings: &'static str,
    quota: Quota,
    passes: bool,
}

/// How many times slower than `allow()` each kind of `governor` was, cell by cell.
type Ratios = Vec<[f64; 2]>;

pub fn run() {
    let count = |count| NonZeroU32::new(count).expect("not zero");
    let fastest = Quota::per_second(count(1_000_000_000));
    let allowed = Case { name: "allowed", settings: GENEROUS, quota: fastest, passes: true };
    let denied = Case {
        name: "denied",
        settings: r#"rate = "1/hour""#,
        quota: Quota::per_hour(count(1)),
        passes: false,
    };
    // This bucket refills in 100 ms, which is too soon for the coarse clock.
    let precise = Case {
        name: "precise",
        settings: "rate = \"1000000000/s\"\ncapacity = 100000000",
        quota: fastest.allow_burst(count(100_000_000)),
        passes: true,
    };
    let clock =
        QuantaUpkeepClock::from_interval(Duration::from_millis(1)).expect("one upkeep thread");

    for (title, cases) in [
        ("Shared memory", &[allowed, denied][..]),
        ("Limits that need the precise clock", &[precise]),
    ] {
        println!("\n{title}: ns a call, and how many times as long governor takes as allow()\n");
        println!(
            "| Keys | Count | Workers | Case | `allow()` | `check()` | governor | Ratio | tuned | Ratio |"
        );
        println!("|---|--:|--:|---|--:|--:|--:|--:|--:|--:|");
        let mut ratios = Ratios::new();
        for keys in [1, 10_000, 1_000_000] {
            for case in cases {
                cells(
                    "text",
                    &measure::text_keys(keys),
                    |key| key.into(),
                    case,
                    &clock,
                    &mut ratios,
                );
                cells(
                    "ip",
                    &measure::ipv4_keys(keys),
                    |&key| key.into(),
                    case,
                    &clock,
                    &mut ratios,
                );
            }
        }
        for (index, name) in ["governor", "tuned governor"].into_iter().enumerate() {
            let ratios: Vec<f64> = ratios.iter().map(|cell| cell[index]).collect();
            let least = ratios.iter().copied().fold(f64::MAX, f64::min);
            println!(
                "\nAgainst {name}: geometric mean {:.2}x, worst cell {least:.2}x",
                geometric_mean(&ratios)
            );
        }
    }
}

fn cells<K: Hash + Eq + Clone + Send + Sync>(
    kind: &str,
    keys: &[K],
    as_key: impl Fn(&K) -> Key<'_> + Sync,
    case: &Case,
    clock: &QuantaUpkeepClock,
    ratios: &mut Ratios,
) {
    let settings = [case.settings, &format!("key = {kind:?}"), &measure::size_for(keys.len(), 64)];
    let (limiter, _directory) = measure::zones(&[("bench", &settings)]);
    let zone = limiter.zone("bench").expect("it was just made");
    let plain = RateLimiter::keyed(case.quota);
    let tuned = RateLimiter::dashmap_with_clock_and_hasher(
        case.quota,
        clock.clone(),
        foldhash::fast::RandomState::default(),
    );

    let allow = |key: &K| zone.allow(as_key(key)).expect("a valid key");
    let check = |key: &K| black_box(&zone.check(as_key(key)).expect("a valid key")).allowed;
    let plain = |key: &K| plain.check_key(key).is_ok();
    let tuned = |key: &K| tuned.check_key(key).is_ok();
    fill(keys, allow);
    fill(keys, plain);
    fill(keys, tuned);

    for workers in [1, 2] {
        let [allow, check, plain, tuned] = medians([
            &mut || time_calls(keys, workers, case.passes, allow),
            &mut || time_calls(keys, workers, case.passes, check),
            &mut || time_calls(keys, workers, case.passes, plain),
            &mut || time_calls(keys, workers, case.passes, tuned),
        ]);
        ratios.push([plain / allow, tuned / allow]);
        println!(
            "| {kind} | {} | {workers} | {} | {allow:.1} | {check:.1} | {plain:.1} | {:.2} | {tuned:.1} | {:.2} |",
            keys.len(),
            case.name,
            plain / allow,
            tuned / allow,
        );
    }
}
