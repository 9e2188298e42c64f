//! Steps of the wall clock, and dates that a time zone repeats or skips.

use proptest::prelude::*;
use ratezone_core::algorithm::Now;
use ratezone_core::units::{DAY, SECOND};
use ratezone_core::{Op, Policy};

use crate::limits;
use crate::stored::{START, Stored, ask};
use crate::support::{seeded, zone};
use crate::traffic::start;

const HOUR: u64 = 3600 * SECOND;

fn stepped(time: u64, wall_offset: i64) -> Now {
    Now { wall_offset, ..Now::at(time) }
}

fn daily(timezone: &str) -> Policy {
    zone(&format!("algorithm = 'fixed-window'\nrate = '1/day'\ntimezone = '{timezone}'"), &[])
}

fn instant(text: &str) -> u64 {
    text.parse::<jiff::Timestamp>().unwrap().as_nanosecond() as u64
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_step_of_the_wall_clock_changes_no_duration(
        case in limits::any_limit().prop_filter("calendar", |case| !case.settings.contains("timezone")),
        time in start(), step in -400 * DAY as i64..400 * DAY as i64, share in 0..300u64,
    ) {
        let zone = case.zone();
        let (mut stored, all) = (Stored::new(&zone), zone.limit().limit());
        stored.call(zone.limit(), time, ask(Op::Charge, all));
        let later = time + case.rate.period / 200 * share;
        let [plain, moved] = [0, step].map(|step| {
            stored.step(zone.limit(), stepped(later, step), ask(Op::Peek, 1)).unwrap().verdict
        });
        prop_assert_eq!(plain, moved);
    }

    #[test]
    fn a_calendar_window_follows_the_wall_clock_and_a_step_back_does_not_reopen_it(
        case in limits::calendar_window(), time in start(), back in 1..400 * DAY,
    ) {
        let zone = case.zone();
        let (mut stored, all) = (Stored::new(&zone), ask(Op::Check, case.rate.count));
        let left = stored.call(zone.limit(), time, all).reset_after;
        let mut call = |step: i64| stored.call_at(zone.limit(), stepped(time, step), all);
        prop_assert_eq!(call(-(back as i64)).retry_after, left + back);
        prop_assert_eq!(call(left as i64 - 1).retry_after, 1);
        prop_assert!(call(left as i64).allowed());
        prop_assert!(!call(0).allowed());
    }
}

#[test]
fn a_window_that_opens_after_a_step_is_aligned_to_the_new_wall_clock() {
    let zone = zone("algorithm = 'fixed-window'\nrate = '1/m'", &[]);
    let now = stepped(START, 45 * SECOND as i64);
    let verdict = Stored::new(&zone).call_at(zone.limit(), now, ask(Op::Check, 1));
    assert_eq!(verdict.reset_after, 15 * SECOND);
}

#[test]
fn a_day_lasts_as_long_as_the_time_zone_says() {
    for (timezone, start, length) in [
        ("Europe/Berlin", "2026-03-29T00:00+01:00", 23 * HOUR),
        ("Europe/Berlin", "2026-10-25T00:00+02:00", 25 * HOUR),
        ("Australia/Lord_Howe", "2026-10-04T00:00+10:30", 23 * HOUR + HOUR / 2),
        // This day has no midnight, and the next has two.
        ("America/Havana", "2023-03-12T01:00-04:00", 23 * HOUR),
        ("America/Havana", "2023-11-05T00:00-04:00", 25 * HOUR),
        // Samoa skipped the day after this one.
        ("Pacific/Apia", "2011-12-29T00:00-10:00", 24 * HOUR),
    ] {
        let (zone, time) = (daily(timezone), instant(start));
        let left =
            |time| Stored::new(&zone).call(zone.limit(), time, ask(Op::Check, 1)).reset_after;
        assert_eq!((left(time - 1), left(time)), (1, length), "{timezone} {start}");
    }
}

#[test]
fn a_date_that_returns_after_midnight_gets_no_second_window() {
    // At 00:01, Newfoundland's clocks went back to 23:01 of the day before.
    let (zone, midnight) = (daily("America/St_Johns"), instant("2010-11-07T00:00-02:30"));
    let mut stored = Stored::new(&zone);
    let mut check = |time| stored.call(zone.limit(), time, ask(Op::Check, 1));
    assert_eq!(check(midnight - HOUR).reset_after, HOUR);
    assert_eq!(check(midnight + HOUR / 2).reset_after, 24 * HOUR + HOUR / 2);
    assert!(!check(midnight + 2 * HOUR).allowed());
}
