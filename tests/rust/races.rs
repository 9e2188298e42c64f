//! However many processes and threads race, by either transport, exactly the limit passes.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use ratezone::{Counter, Decision, Transport, Zone};

use crate::support::{
    Algorithm, SharedCount, Site, TRANSPORTS, Watchdog, bucket, race, stats, total, used,
};

/// Of every four racers, one is on the socket.
fn transport_of(racer: u64) -> Transport {
    TRANSPORTS[usize::from(racer % 4 == 3)]
}

#[track_caller]
fn passed(decision: ratezone::Result<Decision>) -> bool {
    let decision = decision.unwrap();
    assert!(!decision.degraded(), "{decision:?}");
    decision.allowed
}

#[track_caller]
fn assert_counts(zone: &Zone, allowed: u64, denied: u64, keys: u64) {
    let stats = stats(zone);
    let counts = [Counter::Allowed, Counter::Denied, Counter::Degraded, Counter::Evicted];
    assert_eq!(counts.map(|counter| stats.count(counter)), [allowed, denied, 0, 0], "{stats:?}");
    assert_eq!(stats.keys, keys);
}

#[test]
fn eight_processes_on_one_key_pass_exactly_the_limit_of_every_algorithm() {
    let _watchdog = Watchdog::start();
    const LIMIT: u64 = 200_000;
    let calls: [fn(&Zone) -> bool; 2] =
        [|zone| zone.allow("key").unwrap(), |zone| passed(zone.check("key"))];
    for (algorithm, call) in Algorithm::all().flat_map(|each| calls.map(|call| (each, call))) {
        let site = Site::served(&algorithm.zone("z", LIMIT, ", size = '16m'"));
        let store = site.store();
        let passes = race(
            8,
            |racer| Some(site.zone(transport_of(racer))).filter(call).unwrap(),
            |_, zone| {
                // Time creeps on, so that a log takes new records.
                let tick = |passes: &u64| store.set_time(store.time() + passes % 2);
                1 + (0..).inspect(tick).take_while(|_| call(&zone)).count() as u64
            },
        );
        assert_eq!(passes.iter().sum::<u64>(), LIMIT, "{algorithm:?}");
        assert_counts(&site.zone(Transport::Socket), LIMIT, 8, 1);
        site.assert_sound();
    }
}

#[test]
fn eight_processes_on_100_000_keys_pass_exactly_the_limit_of_each() {
    let _watchdog = Watchdog::start();
    const KEYS: u64 = 100_000;
    let site = Site::served(&bucket("z", 3, "10m"));
    let frontier = SharedCount::new();
    let passes = race(
        8,
        |racer| site.zone(transport_of(racer)),
        |_, zone| {
            let mut passes = Vec::new();
            for (round, first) in (1..).zip((0..KEYS).step_by(5000)) {
                let requests: Vec<_> = (first..first + 5000).map(|key| zone.request(key)).collect();
                passes.extend(zone.limiter().check_many(&requests).into_iter().map(passed));
                // Nobody gets far ahead, so every round is a race for new keys.
                frontier.add(1);
                frontier.wait_for(8 * round);
            }
            passes
        },
    );
    for key in 0..KEYS as usize {
        assert_eq!(passes.iter().filter(|racer| racer[key]).count(), 3, "key {key}");
    }
    assert_counts(&site.zone(Transport::Shared), 3 * KEYS, 5 * KEYS, KEYS);
    site.assert_sound();
}

#[test]
fn racing_first_sightings_of_a_key_make_one_entry() {
    let _watchdog = Watchdog::start();
    const KEYS: u64 = 150_000;
    let site = Site::new(&bucket("z", 1, "10m"));
    // Every racer goes for the first key that nobody has won yet.
    let won = SharedCount::new();
    let attempts = race(
        4,
        |_| site.zone(Transport::Shared),
        |_, zone| {
            let keys = std::iter::repeat_with(|| won.get()).take_while(|&key| key < KEYS);
            keys.inspect(|&key| won.add(passed(zone.check(key)).into())).count() as u64
        },
    );
    let refusals = attempts.iter().sum::<u64>() - KEYS;
    assert_counts(&site.zone(Transport::Shared), KEYS, refusals, KEYS);
    site.assert_sound();
}

/// Keeps this process on two of its processors.
fn pin_to_two_cores() {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let (allowed, mut two) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).for_each(|cpu| two.set(cpu));
    sched_setaffinity(None, &two).unwrap();
}

/// Checks `keys` in turn until `until`, and gives the calls made and how many were degraded.
fn hammer(zone: &Zone, keys: u64, until: Instant) -> (u64, u64) {
    let (mut calls, mut degraded) = (0, 0);
    while calls == 0 || Instant::now() < until {
        for _ in 0..16 {
            degraded += u64::from(zone.check(calls % keys).unwrap().degraded());
            calls += 1;
        }
    }
    (calls, degraded)
}

#[track_caller]
fn assert_none_degraded_or_lost(zone: &Zone, keys: u64, tallies: &[(u64, u64)]) {
    assert_eq!(
        tallies.iter().map(|tally| tally.1).sum::<u64>(),
        0,
        "degraded by load alone: {:?}",
        stats(zone)
    );
    let calls = tallies.iter().map(|tally| tally.0).sum();
    let keys = tallies.iter().map(|tally| tally.0.min(keys)).max().unwrap();
    assert_eq!((0..keys).map(|key| used(zone, key)).sum::<u64>(), calls);
    assert_counts(zone, calls, 0, keys);
}

#[test]
fn thirty_two_processes_on_two_cores_degrade_nothing() {
    let _watchdog = Watchdog::alone();
    let site = Site::served(&bucket("z", 1 << 40, "1m"));
    let tallies = race(
        32,
        |racer| (pin_to_two_cores(), site.zone(transport_of(racer))).1,
        |_, zone| hammer(&zone, 4, Instant::now() + Duration::from_millis(1500)),
    );
    assert_none_degraded_or_lost(&site.zone(Transport::Shared), 4, &tallies);
}

/// Of `threads` that have all joined the zones, the last `busy` race.
fn crowd(threads: usize, busy: usize, keys: u64) {
    let site = Site::new(&bucket("z", 1 << 40, "1m"));
    let zone = site.zone(Transport::Shared);
    let (joined, finished) = (SharedCount::new(), Barrier::new(threads));
    let (start, until) = (Barrier::new(threads), std::sync::OnceLock::new());
    let tallies: Vec<_> = std::thread::scope(|scope| {
        let spawn = |number| {
            let (zone, start, finished, until) = (&zone, &start, &finished, &until);
            if number == threads - busy {
                joined.wait_for(number as u64);
            }
            scope.spawn(move || {
                zone.peek("join", 0).unwrap();
                joined.add(1);
                start.wait();
                let until = *until.get_or_init(|| Instant::now() + Duration::from_millis(1500));
                let tally = (number >= threads - busy).then(|| hammer(zone, keys, until));
                finished.wait();
                tally
            })
        };
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert_none_degraded_or_lost(&zone, keys, &tallies);
    site.assert_sound();
}

#[test]
fn more_busy_threads_than_lanes_degrade_nothing() {
    let _watchdog = Watchdog::alone();
    // On few keys the threads wait for each other, and on many they keep a holder from running.
    crowd(700, 700, 16);
    crowd(700, 700, 5000);
}

#[test]
fn threads_that_must_all_borrow_a_lane_degrade_nothing() {
    let _watchdog = Watchdog::alone();
    crowd(900, 400, 16);
}

#[test]
fn a_busy_loop_on_the_real_clock_never_passes_more_than_capacity_and_refill() {
    let _watchdog = Watchdog::start();
    // The first two refill slowly enough for `allow` to decide on spans of coarse time.
    for (rate, capacity) in [(2000, 5000), (100_000, 300_000), (5000, 2)] {
        let site = Site::empty();
        site.publish(&format!("zones.z = {{ rate = '{rate}/s', capacity = {capacity} }}"));
        let started = Instant::now();
        let passes = race(
            3,
            |_| site.zone(Transport::Shared),
            |_, zone| {
                let (mut passes, mut refills, mut was_refused) = (0, 0, false);
                while refills < 100 {
                    let allowed = zone.allow("key").unwrap();
                    passes += u64::from(allowed);
                    refills += u64::from(allowed && was_refused);
                    was_refused = !allowed;
                }
                (passes, started.elapsed())
            },
        );
        let elapsed = passes.iter().map(|racer| racer.1).max().unwrap();
        let most = capacity + (elapsed.as_secs_f64() * f64::from(rate)) as u64;
        let passes: u64 = passes.iter().map(|racer| racer.0).sum();
        assert!((capacity..=most).contains(&passes), "{passes} passed at {rate}/s; most {most}");
    }
}

#[test]
fn check_all_in_opposite_orders_charges_all_or_none() {
    let _watchdog = Watchdog::start();
    const LIMIT: u64 = 60_000;
    let log = Algorithm::SlidingLog.zone("log", 3 * LIMIT, ", size = '16m'");
    let site = Site::served(&(bucket("z", LIMIT, "1m") + &bucket("fresh", 5, "16m") + &log));
    let zones = |transport| {
        let limiter = site.connect(transport);
        ["z", "log", "fresh"].map(|name| limiter.zone(name).unwrap())
    };
    let passes = race(
        8,
        |racer| zones(transport_of(racer)),
        |racer, [z, log, fresh]| {
            let call = |&round: &u64| {
                let new_key = round * 8 + racer;
                let mut requests = [
                    z.request("a"),
                    log.request("twice"),
                    fresh.request(new_key).with(2),
                    z.request("b"),
                    log.request("twice"),
                ];
                if racer % 2 == 1 {
                    requests.reverse();
                }
                passed(z.limiter().check_all(&requests))
            };
            (0..).take_while(call).count() as u64
        },
    );
    assert_eq!(passes.iter().sum::<u64>(), LIMIT);
    let [z, log, fresh] = zones(Transport::Shared);
    assert_eq!([used(&z, "a"), used(&z, "b"), used(&log, "twice")], [LIMIT, LIMIT, 2 * LIMIT]);
    for (racer, &passes) in (0..).zip(&passes) {
        assert!((0..passes).all(|round| used(&fresh, round * 8 + racer) == 2));
    }
    assert_counts(&fresh, LIMIT, 0, LIMIT);
    site.assert_sound();
}

#[test]
fn check_all_on_overlapping_new_keys_charges_all_or_none() {
    let _watchdog = Watchdog::start();
    const ROUNDS: u64 = 20_000;
    let site = Site::new(&bucket("z", 1, "8m"));
    // Any two pairs of a round's three keys overlap, so one pair alone can pass.
    let won = SharedCount::new();
    race(
        6,
        |_| site.zone(Transport::Shared),
        |racer, zone| {
            while let round @ ..ROUNDS = won.get() {
                let pair = [racer, racer + 1 + racer / 3].map(|key| round * 3 + key % 3);
                won.add(
                    passed(zone.limiter().check_all(&pair.map(|key| zone.request(key)))).into(),
                );
            }
        },
    );
    let zone = site.zone(Transport::Shared);
    for round in 0..ROUNDS {
        assert_eq!((0..3).map(|key| used(&zone, round * 3 + key)).sum::<u64>(), 2, "round {round}");
    }
    assert_eq!((stats(&zone).keys, total(zone.limiter(), Counter::Degraded)), (2 * ROUNDS, 0));
    site.assert_sound();
}
