//! A wrong configuration is told its file, its line, and what to write instead.

use ratezone_core::ErrorKind;
use ratezone_core::config::MAX_ZONES;

use crate::support::parse;

#[track_caller]
fn assert_refused(text: &str, place: &str, advice: &str) {
    let files = [("nets", "10.0.0.0/8\n\n# note\n10.0.0.0/33\n")];
    for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let error = parse(&text, &files).expect_err(&text);
        assert_eq!(error.kind(), ErrorKind::Config);
        let message = error.message();
        assert!(
            message.starts_with(&format!("{place}: ")) && message.contains(advice),
            "{message}"
        );
    }
}

/// The mistake is on the last line of the zone's `settings`.
#[track_caller]
fn assert_last_line_refused(settings: &str, advice: &str) {
    let rate =
        if settings.lines().any(|line| line.starts_with("rate")) { "" } else { "rate = '10/m'" };
    let text = format!("# limits\n[zones.api]\n{rate}\n{settings}");
    assert_refused(&text, &format!("test.toml:{}", text.lines().count()), advice);
}

#[test]
fn a_wrong_snapshot_interval_is_told_what_to_write() {
    for (setting, advice) in [
        ("snapshot_interval = '99ms'", "from \"100ms\" to \"1day\""),
        ("snapshot_interval = '25h'", "from \"100ms\" to \"1day\""),
        ("snapshot_interval = true", "30s"),
        ("snapshot_intervall = '1s'", "\"snapshot_interval\""),
    ] {
        assert_refused(&format!("zones.api.rate = '1/s'\n{setting}"), "test.toml:2", advice);
    }
}

#[test]
fn an_unknown_word_is_offered_the_nearest_known_one() {
    for (settings, nearest) in [
        ("capcity = 5", "capacity"),
        ("Rate = '1/s'", "rate"),
        ("dry-run = true", "dry_run"),
        ("tiers.pro = { rat = '1/s' }", "rate"),
        ("algorithm = 'token-buckets'", "token-bucket"),
        ("key = 'emial'", "email"),
        ("on_error = 'denny'", "deny"),
        ("algorithm = 'fixed-window'\nrate = '1/day'\ntimezone = 'Europe/Berlim'", "Europe/Berlin"),
    ] {
        assert_last_line_refused(settings, &format!("did you mean \"{nearest}\"?"));
    }
    assert_last_line_refused("algorithm = 'gcra'", "write one of: token-bucket, leaky-bucket");
    assert_refused("\n[zone.api]\nrate = '1/s'", "test.toml:2", "did you mean \"zones\"?");
}

#[test]
fn a_parameter_of_another_algorithm_is_told_whose_it_is() {
    let parameters = [
        ("token-bucket", "capacity = 5"),
        ("leaky-bucket", "burst = 5"),
        ("leaky-bucket", "delay = 5"),
        ("leaky-bucket", "nodelay = true"),
        ("fixed-window", "timezone = 'UTC'"),
        ("fixed-window", "aligned = false"),
        ("sliding-window", "granularity = '1s'"),
        ("sliding-log", "max_limit = 50"),
        ("srtcm", "committed_burst = 5"),
        ("srtcm", "excess_burst = 5"),
    ];
    for (algorithm, _) in parameters {
        for (owner, parameter) in parameters.into_iter().filter(|other| other.0 != algorithm) {
            for place in ["", "tiers.pro."] {
                let settings = format!("algorithm = '{algorithm}'\n{place}{parameter}");
                assert_last_line_refused(&settings, &format!("does not belong to {algorithm}"));
                assert_last_line_refused(&settings, &format!("algorithm = \"{owner}\""));
            }
        }
    }
}

#[test]
fn a_wrong_value_is_told_what_to_write() {
    for (settings, advice) in [
        ("rate = 100", "a string such as \"100/s\""),
        ("rate = '0/s'", "write a count above 0"),
        ("capacity = 0", "a whole number from 1 to"),
        ("capacity = -1", "a whole number from 1 to"),
        ("capacity = 1.5", "a whole number from 1 to"),
        ("capacity = 1_000_000_000_000_001", "a whole number from 1 to"),
        ("max_cost = 0", "a whole number from 1 to"),
        ("dry_run = 'yes'", "true or false"),
        ("size = '1k'", "from \"32KiB\" to \"64GiB\""),
        ("size = -1", "from \"32KiB\" to \"64GiB\""),
        ("size = 'big'", "\"10MiB\""),
        ("key = []", "1 to 16 parts"),
        ("ipv4_prefix = 24", "set key = \"ip\""),
        ("key = 'ip'\nipv4_prefix = 33", "from 0 to 32"),
        ("key = 'ip'\nipv6_prefix = 129", "from 0 to 128"),
        ("tiers = ['pro']", "write a table"),
        ("tiers.'a b'.rate = '1/s'", "ASCII letters"),
        ("algorithm = 'fixed-window'\nrate = '0.5/s'", "write \"1/2s\""),
        ("algorithm = 'fixed-window'\ntiers.pro.rate = '2.5/10m'", "write \"5/20m\""),
        ("algorithm = 'fixed-window'\ntimezone = 'UTC'", "\"1000/day\""),
        ("algorithm = 'fixed-window'\ntiers.pro.aligned = false", "whole zone"),
        ("algorithm = 'sliding-window'\ngranularity = '7s'", "divides the period"),
        ("algorithm = 'sliding-window'\ngranularity = '0s'", "divides the period"),
        ("algorithm = 'sliding-window'\ngranularity = '1ms'", "at most 1440"),
        ("algorithm = 'sliding-log'\nmax_limit = 5\nrate = '6/m'", "set max_limit = 6"),
        ("block = ['10.0.0.0/8']", "set key = \"ip\""),
        ("block = ['']", "empty"),
        ("key = 'ip'\nblock = [\n'10.0.0.1',\n'example.com']", "\"192.0.2.0/24\""),
        ("block_file = 'absent'", "cannot read \"absent\""),
        ("capacity = 5\ncapacity = 6", "not valid TOML"),
        ("rate = 100/s", "not valid TOML"),
    ] {
        assert_last_line_refused(settings, advice);
    }
}

#[test]
fn a_fault_of_a_whole_zone_points_at_its_heading() {
    for (settings, advice) in [
        ("capacity = 5", "rate = \"100/s\""),
        ("algorithm = 'leaky-bucket'\nrate = '1/s'\ndelay = 1\nnodelay = true", "keep one"),
        ("algorithm = 'srtcm'\nrate = '1/s'\ncommitted_burst = 0", "must add up"),
    ] {
        assert_refused(
            &format!("zones.a.rate = '1/s'\n[zones.b]\n{settings}"),
            "test.toml:2",
            advice,
        );
    }
}

#[test]
fn a_zone_s_name_is_safe_in_a_path_and_a_terminal() {
    for name in ["", "a/b", "a b", "\\u001b[2J", "z\u{fc}rich", &"x".repeat(65)] {
        assert_refused(
            &format!("[zones.\"{name}\"]\nrate = '1/s'"),
            "test.toml:1",
            "1 to 64 ASCII",
        );
    }
}

#[test]
fn there_is_at_least_one_zone_and_at_most_4096() {
    assert_refused("", "test.toml:1", "write [zones.api]");
    let zones =
        |count| (0..count).map(|at| format!("zones.z{at}.rate = '1/s'\n")).collect::<String>();
    assert_eq!(parse(&zones(MAX_ZONES), &[]).unwrap().zones.len(), 4096);
    assert_refused(&zones(MAX_ZONES + 1), "test.toml:4097", "the most is 4096");
}

#[test]
fn a_wrong_entry_in_a_list_file_is_told_by_that_file_s_line() {
    let text = "zones.a = { rate = '1/s', key = 'ip', block_file = 'nets' }";
    assert_refused(text, "nets:4", "\"10.0.0.0/33\" is not an address or a network");
}

#[test]
fn a_listed_secret_shows_in_no_error_and_no_debug_output() {
    let zone = |kinds| format!("zones.a = {{ rate = '1/s', key = {kinds}, block = ['hunter2'] }}");
    let error = parse(&zone("['secret', 'ip']"), &[]).unwrap_err();
    let config = parse(&zone("'secret'"), &[]).unwrap();
    assert!(!format!("{error} {config:?}").contains("hunter2"));
}
