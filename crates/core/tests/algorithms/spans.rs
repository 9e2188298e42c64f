//! Deciding from a coarse clock, which only says what span of time the present lies in.

use proptest::prelude::*;
use ratezone_core::Op;
use ratezone_core::algorithm::{Ask, Now};
use ratezone_core::units::SECOND;

use crate::limits::{self, Case, magnitude};
use crate::model::Usage;
use crate::stored::{Stored, ask};
use crate::support::seeded;
use crate::traffic::{Event, MAX_CALLS, events, start};

/// For each call, how many thousandths of the span lie before the true time, or `None` for an
/// exact reading. So a span may start before the time of the call ahead of it.
fn lags() -> impl Strategy<Value = Vec<Option<u64>>> {
    let lag = prop_oneof![Just(0), Just(1000), 0..=1000u64];
    prop::collection::vec(prop::option::weighted(0.8, lag), MAX_CALLS)
}

fn around(time: u64, span: u64, lag: Option<u64>) -> Now {
    lag.map_or(Now::at(time), |lag| {
        let earliest = time - span * lag / 1000;
        Now { earliest, latest: earliest + span, wall_offset: 0 }
    })
}

/// The model is charged, at the true time, with what the algorithm admits.
fn play(case: &Case, start: u64, events: &[Event], span: u64, lags: &[Option<u64>]) {
    let zone = case.zone();
    let limit = zone.limit();
    let span = (limit.refill_time() / span).clamp(1, 10 * SECOND);
    // About a span: a bucket that may have emptied within it rounds by up to half as much again.
    // That holds at rates up to the 10^9 a second that ratezone promises.
    let a_span_before = |wait: u64| {
        wait.checked_sub(span + span / 2 + 2)
            .filter(|_| wait < 1 << 63 && case.rate.count <= case.rate.period)
    };
    let (mut stored, mut model, mut last) = (Stored::new(&zone), case.model(start), None);
    let is_marker = matches!(model.usage, Usage::Marker { .. });
    for (event, &lag) in events.iter().zip(lags) {
        model = model.after(event.pause(case, last));
        let time = model.now as u64;
        let ask = event.ask(case, model.limit, model.whole_units_used());
        let exactly = stored.step(limit, Now::at(time), ask).unwrap();
        let step = stored.step(limit, around(time, span, lag), ask).unwrap_or(exactly);
        let verdict = step.verdict;
        if !verdict.allowed() {
            assert_eq!(step.write, None);
            assert!(!exactly.verdict.allowed(), "the span alone refused {ask:?}");
            // srTCM refills its committed bucket first, so a token that is a span late can go to
            // the other bucket. Only its total is compared, below.
            if !is_marker && let Some(sooner) = a_span_before(exactly.verdict.retry_after) {
                assert_eq!(model.after(sooner).admits(ask), None, "over a span of {span} late");
            }
        } else if matches!(ask.op, Op::Check | Op::Peek) {
            let marked = Ask { color: verdict.color.unwrap_or(ask.color), ..ask };
            assert!(ask.cost <= model.remaining(), "admitted past the limit");
            // For the same reason, one of srTCM's buckets may be a token ahead of the model's.
            let lead = if is_marker { case.rate.interval() } else { 0 };
            let (delay, color) = model.after(lead).admits(marked).expect("admitted early");
            assert!(verdict.delay >= delay && verdict.color == color, "{verdict:?} {model:?}");
        }
        if verdict.allowed() {
            model.apply(ask, verdict.color);
        }
        assert!(verdict.remaining <= model.remaining(), "{verdict:?} {model:?}");
        stored.commit(&step);
        let reset_after = stored.foresee(limit, time, Ask { op: Op::Peek, ..ask }).reset_after;
        if let Some(sooner) = a_span_before(reset_after) {
            assert!(!model.after(sooner).is_new(), "recovers over a span of {span} late");
        }
        last = Some(verdict);
    }
}

macro_rules! is_safe_on_spans {
    ($($name:ident: $limits:expr;)*) => {
        proptest! {
            #![proptest_config(seeded(300))]
            $(#[test]
            fn $name(
                case in $limits, start in start(), events in events(),
                spans_per_refill in magnitude(1000), lags in lags(),
            ) {
                play(&case, start, &events, spans_per_refill, &lags);
            })*
        }
    };
}

is_safe_on_spans! {
    a_token_bucket_is_never_early_and_about_a_span_late_at_most: limits::token_bucket();
    a_leaky_bucket_is_never_early_and_about_a_span_late_at_most: limits::leaky_bucket();
    srtcm_is_never_early_and_about_a_span_late_at_most: limits::srtcm();
    a_fixed_window_is_never_early_and_about_a_span_late_at_most: limits::epoch_window();
    a_calendar_window_is_never_early_and_about_a_span_late_at_most: limits::calendar_window();
    a_sliding_window_is_never_early_and_about_a_span_late_at_most: limits::sliding_window();
    a_granular_window_is_never_early_and_about_a_span_late_at_most: limits::granular_window();
    a_sliding_log_is_never_early_and_about_a_span_late_at_most: limits::sliding_log(MAX_CALLS as u64);
}

proptest! {
    #![proptest_config(seeded(300))]

    /// It has no fixed boundaries to compare with a model's, so its length is checked.
    #[test]
    fn an_unaligned_window_lasts_its_period_and_at_most_a_span_more(
        case in limits::unaligned_window(), start in start(), lags in lags(),
    ) {
        let (zone, period) = (case.zone(), case.rate.period);
        let mut stored = Stored::new(&zone);
        let all = ask(Op::Check, case.rate.count);
        prop_assert!(stored.call_at(zone.limit(), around(start, period / 100, lags[0]), all).allowed());
        let wait = stored.foresee(zone.limit(), start, all).retry_after;
        prop_assert!((period..=period + period / 100).contains(&wait));
    }

    #[test]
    fn a_span_is_enough_for_a_new_key_away_from_the_end_of_a_window(case in limits::any_limit()) {
        prop_assume!(!case.settings.contains("committed_burst = 0"));
        let zone = case.zone();
        let span = (zone.limit().refill_time() / 100).min(1000);
        let now = around(crate::stored::START + 400_000, span, Some(500));
        prop_assert!(Stored::new(&zone).step(zone.limit(), now, ask(Op::Check, 1)).is_some());
    }
}
