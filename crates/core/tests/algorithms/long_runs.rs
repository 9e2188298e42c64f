//! What shows only over very many calls: drift, and a log that outgrows its ring.

use std::collections::VecDeque;

use proptest::prelude::*;
use ratezone_core::algorithm::Log;
use ratezone_core::units::{DAY, SECOND};
use ratezone_core::{Limit, Op};

use crate::limits::magnitude;
use crate::stored::{START, Stored, ask};
use crate::support::{seeded, zone};

#[test]
fn a_client_that_obeys_every_wait_gets_the_rate_to_the_nanosecond() {
    for (rate, count, period, cost, calls) in [
        ("3/s", 3, SECOND, 1, 200_000),
        ("7/13m", 7, 780 * SECOND, 1, 200_000),
        ("0.37/s", 37, 100 * SECOND, 1, 200_000),
        ("999999937/s", 999_999_937, SECOND, 1499, 200_000),
        ("1000000000/s", 1_000_000_000, SECOND, 3, 200_000),
        ("999999999999989/year", 999_999_999_999_989, 365 * DAY, 1_000_003, 200_000),
        ("1/year", 1, 365 * DAY, 1, 200),
    ] {
        for (algorithm, size) in [("token-bucket", "capacity"), ("srtcm", "committed_burst")] {
            // With room for two calls the bucket is never full, so no part of a unit is lost.
            let room = 2 * cost;
            let zone =
                zone(&format!("algorithm = '{algorithm}'\nrate = '{rate}'\n{size} = {room}"), &[]);
            let (mut stored, mut time) = (Stored::new(&zone), START);
            stored.call(zone.limit(), time, ask(Op::Check, room));
            for _ in 0..calls {
                time += stored.call(zone.limit(), time, ask(Op::Check, cost)).retry_after;
                assert!(stored.call(zone.limit(), time, ask(Op::Check, cost)).allowed());
            }
            let due = (u128::from(calls * cost) * u128::from(period)).div_ceil(count);
            assert_eq!(u128::from(time - START), due, "{algorithm} at {rate}");
        }
    }
}

#[test]
fn running_totals_may_wrap_around() {
    let count = ratezone_core::MAX_COUNT;
    let zone = zone(&format!("algorithm = 'sliding-log'\nrate = '{count}/2s'"), &[]);
    let (mut stored, half) = (Stored::new(&zone), ask(Op::Check, count / 2));
    stored.call(zone.limit(), START, half);
    for second in 1..2 * (u64::MAX / count) + 100 {
        let time = START + second * SECOND;
        assert!(stored.call(zone.limit(), time, half).allowed());
        assert_eq!(stored.call(zone.limit(), time, ask(Op::Check, 1)).retry_after, SECOND);
    }
}

/// Plays pauses and costs through a log of `ring` records. It must never admit more than `count`
/// in a period, and must refuse only what would not fit if every charge lasted `lateness` longer.
fn play_log(count: u64, ring: u32, lateness: u64, calls: impl Iterator<Item = (u64, u64)>) -> u64 {
    let limit = Limit::Log(Log::exact(count, SECOND, ring));
    let (mut stored, mut time, mut refusals) = (Stored::with_records(ring), START, 0);
    let mut windows = [SECOND, SECOND + lateness].map(|length| (length, VecDeque::new(), 0));
    for (pause, cost) in calls {
        time += pause;
        for (length, charges, sum) in &mut windows {
            while let Some(&(_, units)) = charges.front().filter(|&&(at, _)| at + *length <= time) {
                *sum -= units;
                charges.pop_front();
            }
        }
        if stored.call(&limit, time, ask(Op::Check, cost)).allowed() {
            for (_, charges, sum) in &mut windows {
                charges.push_back((time, cost));
                *sum += cost;
            }
            assert!(windows[0].2 <= count, "{} in one window", windows[0].2);
        } else {
            assert!(windows[1].2 + cost > count, "refused with only {} used", windows[1].2);
            refusals += 1;
        }
    }
    refusals
}

/// Pauses of up to `longest`, with no pattern that a period could line up with.
fn uneven(longest: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..200_000u64).map(move |call| (1 + call * call % 1_000_003 % longest, 1))
}

#[test]
fn a_log_is_exact_with_every_record_in_use() {
    assert!(play_log(Log::MAX_RING.into(), Log::MAX_RING, 0, uneven(60_000)) > 0);
}

#[test]
fn a_log_above_its_ring_is_late_by_one_8000th_of_the_period_at_most() {
    assert!(play_log(50_000, Log::MAX_RING, SECOND / 8000, uneven(20_000)) > 0);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_log_in_a_small_ring_is_never_early_and_late_by_one_step_of_its_grid_at_most(
        ring in 8..64u32, count in 64..400u64,
        calls in prop::collection::vec((magnitude(SECOND / 16), 1..4u64), 1000),
    ) {
        play_log(count, ring, SECOND.div_ceil((ring / 2 - 2).into()), calls.into_iter());
    }
}
