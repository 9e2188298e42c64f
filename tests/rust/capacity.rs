//! A zone holds the keys that its size promises.

use std::net::Ipv4Addr;
use std::time::Duration;

use ratezone::{Counter, Zone};

use crate::support::{Algorithm, Watchdog, cramped, sandbox, setting, stats};

#[derive(Clone, Copy, Debug)]
enum Keys {
    Text,
    Addresses,
}

impl Keys {
    fn allow(self, zone: &Zone, number: u64) -> bool {
        match self {
            Self::Text => zone.allow(ratezone::Key::Text(&text(number))),
            Self::Addresses => zone.allow(Ipv4Addr::from(0x0a00_0000 + number as u32)),
        }
        .unwrap()
    }
}

/// `user:` and nine digits.
fn text(mut number: u64) -> [u8; 14] {
    let mut text = *b"user:000000000";
    for digit in text[5..].iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    text
}

/// Fills a new zone to its rated keys with none lost, and gives their number.
fn fill(algorithm: Algorithm, limit: u64, keys: Keys, size: &str) -> u64 {
    let kind = if let Keys::Text = keys { "text" } else { "ip" };
    fill_zone(&algorithm.zone("z", limit, &format!(", size = '{size}', key = '{kind}'")), keys)
}

fn fill_zone(config: &str, keys: Keys) -> u64 {
    let (_sandbox, zone) = sandbox(config);
    let rated = stats(&zone).rated_keys;
    assert!(rated > 0 && (0..rated).all(|number| keys.allow(&zone, number)));
    let stats = stats(&zone);
    let found = (stats.live_keys, stats.count(Counter::Evicted));
    assert_eq!(found, (rated, 0), "{keys:?} in {config}");
    rated
}

#[test]
fn one_mebibyte_holds_16_000_live_keys() {
    let _watchdog = Watchdog::start();
    for algorithm in Algorithm::COMPACT {
        for keys in [Keys::Text, Keys::Addresses] {
            assert_eq!(fill(algorithm, 5, keys, "1MiB"), 16_000);
        }
    }
}

#[test]
fn a_zone_of_256_mebibytes_holds_256_times_as_many() {
    let _watchdog = Watchdog::start();
    // Where a key goes depends on its bytes and not on the algorithm, so each takes one kind.
    let kinds = [Keys::Text, Keys::Addresses].into_iter().cycle();
    for (algorithm, keys) in Algorithm::COMPACT.into_iter().zip(kinds) {
        assert_eq!(fill(algorithm, 5, keys, "256MiB"), 256 * 16_000);
    }
}

#[test]
fn algorithms_with_records_hold_their_rated_keys() {
    let _watchdog = Watchdog::start();
    for algorithm in Algorithm::WITH_RECORDS {
        for (limit, size) in [(5, "1m"), (5, "10m"), (100, "10m"), (1000, "10m")] {
            fill(algorithm, limit, Keys::Text, size);
        }
    }
}

#[test]
fn small_zones_hold_their_rated_keys_under_any_seed() {
    let _watchdog = Watchdog::start();
    // Each sandbox places its keys by a new random seed.
    for _ in 0..100 {
        for size in ["32k", "48k", "64k"] {
            fill(Algorithm::TokenBucket, 5, Keys::Text, size);
        }
        for sets in 1..=8 {
            fill_zone(&cramped(5, sets), Keys::Text);
        }
    }
}

/// `RATEZONE_CHURN=1000000000` with `--release --nocapture` measures the rate of loss.
#[test]
fn steady_churn_at_the_rated_load_loses_under_one_key_in_ten_million() {
    let _watchdog = Watchdog::start();
    let insertions = setting("RATEZONE_CHURN", 500_000);
    let mut lost = 0;
    for (keys, kind) in [(Keys::Text, "text"), (Keys::Addresses, "ip")] {
        // One key arrives each millisecond, as the one from 16 seconds before recovers.
        let (sandbox, zone) =
            sandbox(&format!("zones.z = {{ rate = '1/16s', size = '1MiB', key = '{kind}' }}"));
        for number in 0..insertions / 2 {
            sandbox.advance(Duration::from_millis(1));
            assert!(keys.allow(&zone, number));
        }
        let stats = stats(&zone);
        assert!((16_000..16_100).contains(&stats.live_keys), "{stats:?}");
        lost += stats.count(Counter::Evicted);
    }
    println!("{lost} keys lost in {insertions} insertions");
    assert!(lost * 10_000_000 < insertions);
}
