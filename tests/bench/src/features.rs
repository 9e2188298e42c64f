//! What each algorithm and each richer call costs, against a plain token-bucket check.

use std::fmt::Write;
use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;
use ratezone::{Call, Key, Request, Zone};

use crate::measure::{self, GENEROUS, fill, medians, size_for, text_keys, time_calls, zones};

pub fn run() {
    println!("\nFeatures: ns a call, against the plain call in the same run\n");
    println!("| Feature | Keys | Time | Plain | Ratio |\n|---|--:|--:|--:|--:|");
    algorithms();
    short_logs();
    several_zones();
    batches();
    lists();
    arguments();
}

fn row(name: &str, keys: usize, feature: &mut dyn FnMut() -> f64, plain: &mut dyn FnMut() -> f64) {
    let [feature, plain] = medians([feature, plain]);
    println!("| {name} | {keys} | {feature:.1} | {plain:.1} | {:.2} |", feature / plain);
}

fn allow<'a>(zone: &Zone, key: impl Into<Key<'a>>) -> bool {
    zone.allow(key).expect("a valid key")
}

fn check(zone: &Zone, key: &str) -> bool {
    black_box(&zone.check(key).expect("a valid key")).allowed
}

fn zone(limiter: &ratezone::Limiter, name: &str) -> Zone {
    limiter.zone(name).expect("it was just made")
}

fn algorithms() {
    let cases: [(&str, &[&str], usize, &[usize]); 6] = [
        (
            "leaky-bucket",
            &[GENEROUS, "burst = 1000000000", "nodelay = true"],
            64,
            &[1, 10_000, 1_000_000],
        ),
        ("fixed-window", &[GENEROUS], 64, &[1, 10_000, 1_000_000]),
        ("sliding-window", &[GENEROUS], 64, &[1, 10_000, 1_000_000]),
        ("sliding-window", &[GENEROUS, r#"granularity = "100ms""#], 320, &[10_000]),
        ("srtcm", &[GENEROUS, "excess_burst = 1000000000"], 88, &[1, 10_000, 1_000_000]),
        // Each key takes 40 calls a round, and its log keeps a record of each.
        ("sliding-log", &[r#"rate = "1000/s""#], 21_000, &[10_000]),
    ];
    for (algorithm, settings, bytes, counts) in cases {
        for &count in counts {
            let own = [format!("algorithm = {algorithm:?}"), size_for(count, bytes)];
            let settings = [settings, &[&own[0], &own[1]]].concat();
            let (limiter, _directory) =
                zones(&[("feature", &settings), ("plain", &[GENEROUS, &size_for(count, 64)])]);
            let (feature, plain, keys) =
                (zone(&limiter, "feature"), zone(&limiter, "plain"), text_keys(count));
            fill(&keys, |key| allow(&feature, key) && allow(&plain, key));
            let detail = match bytes {
                320 => " in 10 parts",
                21_000 => " of 1,000",
                _ => "",
            };
            let name = format!("{algorithm}{detail}");
            let allows = |zone| time_calls(&keys, 1, true, |key| allow(zone, key));
            row(&format!("{name}, `allow()`"), count, &mut || allows(&feature), &mut || {
                allows(&plain)
            });
            let checks = |zone| time_calls(&keys, 1, true, |key| check(zone, key));
            row(&format!("{name}, `check()`"), count, &mut || checks(&feature), &mut || {
                checks(&plain)
            });
        }
    }
}

/// Logs as users size them. Each round starts with them empty, and stays under their limit.
fn short_logs() {
    let log = [r#"algorithm = "sliding-log""#, r#"rate = "50/hour""#, &size_for(10_000, 1200)];
    let (limiter, _directory) = zones(&[("feature", &log), ("plain", &[GENEROUS])]);
    let (feature, plain, keys) =
        (zone(&limiter, "feature"), zone(&limiter, "plain"), text_keys(10_000));
    let timed = |zone: &Zone, call: fn(&Zone, &str) -> bool| {
        zone.clear().expect("nothing holds a key");
        fill(&keys, |key| allow(zone, key));
        time_calls(&keys, 1, true, |key| call(zone, key))
    };
    for (name, call) in
        [("allow", (|zone, key| allow(zone, key)) as fn(&Zone, &str) -> bool), ("check", check)]
    {
        row(
            &format!("sliding-log of 50, `{name}()`"),
            keys.len(),
            &mut || timed(&feature, call),
            &mut || timed(&plain, call),
        );
    }
}

fn several_zones() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let (limiter, _directory) = zones(&names.map(|name| (name, &[GENEROUS][..])));
    let (all, keys) = (names.map(|name| zone(&limiter, name)), text_keys(10_000));
    fill(&keys, |key| all.iter().all(|zone| allow(zone, key)));
    for zones in [&all[..2], &all[..4], &all] {
        let as_one = |key: &String| {
            let requests: ArrayVec<_, 8> = zones.iter().map(|zone| zone.request(key)).collect();
            black_box(&limiter.check_all(&requests).expect("valid keys")).allowed
        };
        row(
            &format!("`check_all` of {}, against as many `check()`", zones.len()),
            keys.len(),
            &mut || time_calls(&keys, 1, true, as_one),
            &mut || time_calls(&keys, 1, true, |key| zones.iter().all(|zone| check(zone, key))),
        );
    }
}

fn batches() {
    const BATCH: usize = 100;
    for count in [10_000, 1_000_000] {
        let (limiter, _directory) = zones(&[("plain", &[GENEROUS, &size_for(count, 64)])]);
        let (zone, keys) = (zone(&limiter, "plain"), text_keys(count));
        fill(&keys, |key| allow(&zone, key));
        let batched = || {
            let (start, passes) = (std::time::Instant::now(), (400_000 / count).max(1));
            for batch in std::iter::repeat_n(keys.chunks(BATCH), passes).flatten() {
                let requests: Vec<Request<'_>> =
                    batch.iter().map(|key| zone.request(key)).collect();
                assert!(
                    limiter
                        .check_many(&requests)
                        .iter()
                        .all(|result| result.as_ref().is_ok_and(|it| it.allowed))
                );
            }
            start.elapsed().as_secs_f64() * 1e9 / (count * passes) as f64
        };
        let name = format!("`check_many` of {BATCH}, a key, against `check()`");
        row(&name, count, &mut { batched }, &mut || {
            time_calls(&keys, 1, true, |key| check(&zone, key))
        });
    }
}

/// 100,000 ranges that the keys fall between and, one time in ten, inside.
fn lists() {
    let mut random = fastrand::Rng::with_seed(1);
    for (family, prefix) in [("IPv4", 28), ("IPv6", 48)] {
        let mut address = || match family {
            "IPv4" => IpAddr::from(Ipv4Addr::from_bits(random.u32(..))),
            // As real ones do, they cluster under a few short prefixes.
            _ => Ipv6Addr::from_bits(
                (0x2001 + 0x80 * random.u128(..20)) << 112 | random.u128(..) >> 20,
            )
            .into(),
        };
        let networks: Vec<IpAddr> = (0..100_000).map(|_| address()).collect();
        let keys: Vec<IpAddr> = (0..10_000)
            .map(|index| if index % 10 == 0 { networks[index] } else { address() })
            .collect();
        let mut exempt = "exempt = [".to_owned();
        networks.iter().for_each(|network| {
            write!(exempt, "\"{network}/{prefix}\",").expect("a String takes it")
        });
        let plain = [GENEROUS, r#"key = "ip""#];
        let (limiter, _directory) =
            zones(&[("feature", &[plain[0], plain[1], &(exempt + "]")]), ("plain", &plain)]);
        let (feature, plain) = (zone(&limiter, "feature"), zone(&limiter, "plain"));
        let allows = |zone| time_calls(&keys, 1, true, |&key| allow(zone, key));
        row(
            &format!("100,000 {family} ranges, `allow()`"),
            keys.len(),
            &mut || allows(&feature),
            &mut || allows(&plain),
        );
    }
}

fn arguments() {
    let tier = r#"tiers.pro = { rate = "999999999/s" }"#;
    let (limiter, _directory) = zones(&[
        ("plain", &[GENEROUS, tier]),
        ("secret", &[GENEROUS, r#"key = "secret""#]),
        ("email", &[GENEROUS, r#"key = "email""#]),
        ("full", &[r#"rate = "1000/day""#]),
    ]);
    let [plain, secret, email, full] =
        ["plain", "secret", "email", "full"].map(|name| zone(&limiter, name));
    let keys = text_keys(10_000);
    let long: Vec<String> = keys.iter().map(|key| format!("{key:x>36}")).collect();
    let mail: Vec<String> = keys.iter().map(|key| format!("{key}+Tag@Example.org")).collect();
    let compare = |name, timed: &mut dyn FnMut() -> f64| {
        row(name, keys.len(), timed, &mut || time_calls(&keys, 1, true, |key| allow(&plain, key)));
    };
    let with = |call: Call<'_>| {
        time_calls(&keys, 1, true, |key| plain.allow_with(key, black_box(call)).expect("valid"))
    };
    compare("a tier, `allow()`", &mut || with(Call::new().tier("pro")));
    let rate = "999999999/s".parse().expect("a rate");
    compare("a rate of the call's own, `allow()`", &mut || with(Call::new().rate(rate)));
    compare("36-byte keys, `allow()`", &mut || {
        time_calls(&long, 1, true, |key| allow(&plain, key))
    });
    compare("36-byte secret keys, `allow()`", &mut || {
        time_calls(&long, 1, true, |key| allow(&secret, key))
    });
    compare("email keys, `allow()`", &mut || time_calls(&mail, 1, true, |key| allow(&email, key)));
    compare("two-part keys, `allow()`", &mut || {
        time_calls(&keys, 1, true, |key| allow(&plain, ratezone::key!("GET /search", key)))
    });
    let flood = measure::text_keys(1_000_000);
    compare("a full zone and every key new, `allow()`", &mut || {
        time_calls(&flood, 1, true, |key| allow(&full, key))
    });
}
