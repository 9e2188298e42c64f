//! What a configuration means.

use proptest::prelude::*;
use proptest::sample::select;
use ratezone_core::config::{AlgorithmName, Settings};
use ratezone_core::key::KeyKind;
use ratezone_core::units::{DAY, SECOND};
use ratezone_core::{Call, ErrorKind, MAX_COST, OnError, Op, Outcome, Policy, Reason};

use crate::support::{parse, seeded, zone};

fn settings(text: &str) -> Vec<Settings> {
    parse(text, &[]).unwrap().zones.into_iter().map(|zone| zone.settings).collect()
}

#[test]
fn a_rate_alone_is_a_token_bucket_of_text_keys_that_fails_open() {
    let settings = zone("rate = '100/s'", &[]).settings;
    assert_eq!((settings.algorithm, settings.quota.capacity), (AlgorithmName::TokenBucket, 100));
    assert_eq!(settings.keys.kinds, [KeyKind::Text]);
    assert_eq!((settings.keys.ipv4_prefix, settings.keys.ipv6_prefix), (32, 64));
    assert_eq!(
        (settings.max_cost, settings.dry_run, settings.on_error),
        (MAX_COST, false, OnError::Allow)
    );
}

#[test]
fn snapshots_are_thirty_seconds_apart_unless_set() {
    let interval = |setting: &str| {
        parse(&format!("{setting}\nzones.api.rate = '1/s'"), &[]).unwrap().snapshot_interval
    };
    assert_eq!(interval(""), 30 * SECOND);
    assert_eq!(interval("snapshot_interval = '100ms'"), SECOND / 10);
    assert_eq!(interval("snapshot_interval = '1day'"), DAY);
}

#[test]
fn every_algorithm_needs_only_a_rate() {
    for &algorithm in AlgorithmName::ALL.iter().filter(|it| !it.is_guard()) {
        let limit = zone(&format!("algorithm = '{algorithm}'\nrate = '7/m'"), &[]).limit().limit();
        assert_eq!(limit, if algorithm == AlgorithmName::LeakyBucket { 1 } else { 7 });
    }
    assert_eq!(zone("rate = '0.5/s'", &[]).limit().limit(), 1);
}

#[test]
fn a_tier_or_a_call_takes_what_it_leaves_out_from_the_zone_except_a_capacity() {
    for (settings, limit) in [
        ("capacity = 50", 9),
        ("algorithm = 'leaky-bucket'\nburst = 50", 51),
        ("algorithm = 'srtcm'\ncommitted_burst = 50\nexcess_burst = 5", 55),
        ("algorithm = 'fixed-window'", 9),
        ("algorithm = 'sliding-log'", 9),
    ] {
        let zone = zone(&format!("{settings}\nrate = '1/s'\ntiers.pro.rate = '9/s'"), &[]);
        let tier = zone.plan(&"k".into(), &Call::new().tier("pro"), None).unwrap().limit;
        let own = zone.own_limit(&Call::new().rate("9/s".parse().unwrap())).unwrap().unwrap();
        assert_eq!((tier.limit(), tier), (limit, &own), "{settings}");
    }
}

#[test]
fn on_error_answers_for_the_zone_but_not_for_its_lists_or_a_mistake() {
    for (on_error, outcome) in [("allow", Outcome::Allow), ("deny", Outcome::Deny)] {
        let zone =
            zone(&format!("rate = '1/s'\non_error = '{on_error}'\nblock = 'b'\nexempt = 'e'"), &[]);
        let degrade = |key: &str, call| zone.degrade(Op::Check, key.into(), &call);
        let verdict = degrade("k", Call::new()).unwrap();
        assert_eq!((verdict.outcome, verdict.reason), (outcome, Reason::Degraded));
        assert_eq!(degrade("b", Call::new()).unwrap().reason, Reason::Blocked);
        assert_eq!(degrade("e", Call::new()).unwrap().reason, Reason::Exempt);
        assert_eq!(degrade("", Call::new()).unwrap_err().kind(), ErrorKind::InvalidKey);
        for call in [Call::new().tier("gold"), Call::new().cost(MAX_COST + 1)] {
            assert_eq!(degrade("k", call).unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
    }
}

#[test]
fn the_way_a_file_is_saved_or_spelled_changes_nothing() {
    let plain = "[zones.a]\nalgorithm = \"fixed-window\"\nrate = \"9/day\"\nkey = \"ip\"\n\
                 timezone = \"America/New_York\"\nsize = \"1MiB\"\non_error = \"deny\"\n";
    for text in [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\t# note\n\n"),
        plain.trim_end().to_owned(),
        plain.replace("fixed-window", "Fixed_Window").replace("ip", "IP").replace("deny", "DENY"),
        plain.replace("America/New_York", "america/new york").replace("9/day", "9 per Day"),
        plain.replace("\"1MiB\"", "1_048_576").replace("\"ip\"", "[\"ip\"]"),
        format!("zones.a = {{ {} }}", plain.lines().skip(1).collect::<Vec<_>>().join(", ")),
    ] {
        assert_eq!(settings(&text), settings(plain), "{text:?}");
    }
}

#[test]
fn zones_keep_the_order_of_the_file() {
    let zones = settings("zones.b.rate = '1/s'\nzones.a.rate = '1/s'\nzones.'c.d:e'.rate = '1/s'");
    assert_eq!(zones.iter().map(|zone| &*zone.name).collect::<Vec<_>>(), ["b", "a", "c.d:e"]);
}

/// Valid TOML of known keys with any values, since random text stops at the TOML parser.
fn plausible_text() -> impl Strategy<Value = String> {
    let words = |all: &'static str| select(all.split_whitespace().collect::<Vec<_>>());
    let key = words(
        "capacity burst delay nodelay timezone aligned granularity max_limit committed_burst \
         excess_burst size key ipv4_prefix ipv6_prefix tiers tiers.t tiers.t.rate tiers.t.keys \
         tiers.t.burst tiers.t.capacity max_cost exempt block block_file dry_run on_error",
    );
    let value = words(
        "0 1 -1 33 1000000000000000 0xffffffffffffffffff 1.5 nan true false 1979-05-27 '' 'ip' \
         '0s' '1ms' '1s' '0.000001ms' '1/ms' '0.001/2year' '64g' 'UTC' '::/0' 'list' [] [[]] \
         [[[1]]] ['ip','secret'] ['',''] {} {rate='1/s'}",
    );
    let rate = words("1/s 0.5/s 1/ms 1/2year 1000000000000000/ms 5/day");
    (select(AlgorithmName::ALL), rate, prop::collection::btree_map(key, value, 0..3)).prop_map(
        |(algorithm, rate, more)| {
            let more: String =
                more.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
            format!("[zones.z]\nalgorithm = '{algorithm}'\nrate = '{rate}'\n{more}")
        },
    )
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn any_text_is_a_working_configuration_or_an_error_with_a_line(
        text in prop_oneof![4 => plausible_text(), 1 => "(\\PC|[\n\x1b\\[\\]=.'\"{}]|zones){0,30}"],
    ) {
        match parse(&text, &[("list", "10.0.0.0/8\nann\n")]) {
            Ok(config) => {
                for zone in &config.zones {
                    prop_assert!(Policy::new(&zone.define([1, 2]).unwrap(), [1, 2]).unwrap().limit().limit() > 0);
                }
            }
            Err(error) => {
                prop_assert_eq!(error.kind(), ErrorKind::Config);
                let line: usize = error.message().split(':').nth(1).unwrap().parse().unwrap();
                prop_assert!((1..=text.lines().count() + 1).contains(&line), "{}", error);
                prop_assert!(!error.message().contains(char::is_control), "{:?}", error);
            }
        }
    }
}
