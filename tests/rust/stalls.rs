//! A stopped process costs the others one bounded wait, and only on the keys that it holds.

use std::collections::BTreeSet;
use std::sync::Mutex;

use ratezone::{Call, Counter, Decision, Limiter, Op, Reason, Transport, Zone};
use ratezone_zone::crash::POINTS;
use rustix::process::Signal;

use crate::scenarios::{BYSTANDERS, Name, Scenario, interrupt};
use crate::support::{
    Algorithm, Child, Site, TRANSPORTS, Watchdog, bucket, config, cramped, stats, total, used,
    wait_until,
};

/// A check, or `None` if it would have to wait.
fn at_once(zone: &Zone, key: &str, cost: u64) -> Option<Decision> {
    zone.try_call(Op::Check, key.into(), &cost.into()).unwrap()
}

fn stop_at(point: &'static str, work: impl FnOnce()) -> Child<()> {
    interrupt(point, 0, Signal::STOP, work).unwrap()
}

#[track_caller]
fn assert_refused_at_once(zone: &Zone, key: &str, cost: u64, about: impl std::fmt::Debug) {
    let reason = at_once(zone, key, cost).map(|decision| decision.reason);
    assert_eq!(reason, Some(Reason::OverLimit), "{about:?}");
}

/// Checks each key while `child` is stopped, and again once it has finished. Gives whether any
/// key was held up.
fn live_through(scenario: &Scenario, site: &Site, limiter: &Limiter, child: Child<()>) -> bool {
    let names: Vec<Name> = scenario.keys().iter().chain(&BYSTANDERS).copied().collect();
    let zone = |name: &Name| limiter.zone(name.0).unwrap();
    let (reference, undisturbed) = scenario.set_up();
    scenario.act(&reference, &undisturbed);

    let (mut held_up, mut waits) = (Vec::new(), 0);
    for name in &names {
        let decision = at_once(&zone(name), name.1, 1).unwrap_or_else(|| {
            waits += 1;
            zone(name).check(name.1).unwrap()
        });
        assert!(decision.allowed, "{decision:?}");
        if decision.degraded() {
            held_up.push(name);
            assert_eq!(at_once(&zone(name), name.1, 1), Some(decision), "it would wait again");
        } else {
            assert!(undisturbed.zone(name.0).unwrap().allow(name.1).unwrap());
        }
    }
    assert_eq!(waits, held_up.len().min(1), "one holder is waited for once");
    match scenario.resizes() {
        // A move holds one key, and a gate that another may happen to share.
        true => assert!(held_up.len() <= 2, "{held_up:?}"),
        false => assert!(held_up.iter().all(|name| scenario.keys().contains(name)), "{held_up:?}"),
    }
    assert_eq!(total(limiter, Counter::Degraded), 2 * held_up.len() as u64);

    child.resume();
    for name in &names {
        let expected = used(&undisturbed.zone(name.0).unwrap(), name.1);
        assert_eq!(used(&zone(name), name.1), expected, "{name:?}");
        assert!(!zone(name).check(name.1).unwrap().degraded());
    }
    site.recover();
    site.assert_sound();
    !held_up.is_empty()
}

#[test]
fn a_stop_at_any_crash_point_holds_up_only_its_keys_once_and_loses_nothing() {
    let _watchdog = Watchdog::alone();
    let (reached, held_up) = (Mutex::new(BTreeSet::new()), Mutex::new(BTreeSet::new()));
    let scenarios = Scenario::all();
    let cases = scenarios.iter().flat_map(|scenario| POINTS.iter().map(move |&at| (scenario, at)));
    let cases = Mutex::new(cases);
    // Most cases sit out a wait, so many run side by side.
    std::thread::scope(|scope| {
        for _ in 0..48 {
            scope.spawn(|| {
                let next = || cases.lock().unwrap().next();
                while let Some((scenario, point)) = next() {
                    for (site, limiter, child) in scenario.each_occurrence(point, Signal::STOP) {
                        let run = || live_through(scenario, &site, &limiter, child);
                        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
                        let waited = outcome.unwrap_or_else(|_| panic!("{scenario:?} at {point}"));
                        reached.lock().unwrap().insert(point);
                        held_up.lock().unwrap().extend(waited.then_some(point));
                    }
                }
            });
        }
    });
    assert_eq!(reached.into_inner().unwrap(), POINTS.iter().copied().collect());
    let held_up = held_up.into_inner().unwrap();
    assert!(held_up.contains("locked") && !held_up.contains("journalled"), "{held_up:?}");
}

#[test]
fn an_exhausted_key_is_refused_at_once_whoever_holds_it() {
    let _watchdog = Watchdog::start();
    for algorithm in Algorithm::all() {
        for point in ["locked", "head-torn", "applied"] {
            let site = Site::new(&algorithm.zone("z", 4, ", size = '64k'"));
            let zone = site.zone(Transport::Shared);
            assert!((0..3).all(|_| zone.allow("key").unwrap()));
            let _holder = stop_at(point, || drop(zone.check("key")));
            assert_refused_at_once(&zone, "key", 1, (algorithm, point));
        }
    }
}

#[test]
fn a_key_held_by_a_stopped_check_all_answers_from_its_committed_state() {
    let _watchdog = Watchdog::start();
    for (point, committed) in [("commit-pending", 1), ("committed", 3)] {
        let site = Site::new(&bucket("z", 4, "64k"));
        let zone = site.zone(Transport::Shared);
        assert!(zone.allow("a").unwrap() && zone.allow("b").unwrap());
        let both = ["a", "b"].map(|key| zone.request(key).with(2));
        let _holder = stop_at(point, || drop(zone.limiter().check_all(&both)));
        assert_eq!([used(&zone, "a"), used(&zone, "b")], [committed; 2]);
        assert_refused_at_once(&zone, "a", 5 - committed, point);
        assert_eq!(at_once(&zone, "a", 4 - committed), None);
    }
}

#[test]
fn an_exhausted_key_is_refused_at_once_while_its_stopped_holder_delays_a_resize() {
    let _watchdog = Watchdog::start();
    let site = Site::new(&bucket("z", 2, "64k"));
    let zone = site.zone(Transport::Shared);
    assert!(zone.allow("key").unwrap());
    let holder = stop_at("locked", || drop(zone.check("key")));
    let notes = site.publish(&bucket("z", 2, "128k"));
    assert!(notes.concat().contains("unfinished"), "{notes:?}");
    assert_refused_at_once(&zone, "key", 1, "held in the previous table");
    holder.resume();
    assert_eq!(site.publish(&bucket("z", 2, "128k")), [""; 0]);
    assert_eq!((used(&zone, "key"), site.table_files().len()), (2, 1));
}

#[test]
fn a_daemon_starts_on_yet_another_size_while_a_stopped_holder_delays_a_resize() {
    let _watchdog = Watchdog::start();
    let mut site = Site::new(&bucket("z", 9, "64k"));
    let zone = site.zone(Transport::Shared);
    assert!(zone.allow("key").unwrap());
    let holder = stop_at("locked", || drop(zone.check("key")));
    site.publish(&bucket("z", 9, "128k"));
    site.start_daemon(&format!("snapshot_interval = '100ms'\n{}", bucket("z", 9, "1m")));
    assert_eq!(site.zone(Transport::Socket).check("other").unwrap().remaining, 8);
    holder.resume();
    wait_until("the zone has its size", || stats(&zone).rated_keys == 16_000);
    assert_eq!((used(&zone, "key"), used(&zone, "other")), (2, 1));
}

#[test]
fn exhausted_keys_are_refused_at_once_while_a_stopped_publisher_is_moving_one() {
    let _watchdog = Watchdog::start();
    for point in ["locked", "commit-pending", "committed", "tag-pending", "applied", "released"] {
        // Both tables have a single set, so the keys share their gates.
        let larger = cramped(1, 1).replace("34k", "40k");
        let site = Site::new(&cramped(1, 1));
        let zone = site.zone(Transport::Shared);
        let keys = ["a", "b", "c"];
        assert!(keys.iter().all(|key| zone.allow(*key).unwrap()));
        let _publisher = stop_at(point, || drop(site.publish(&larger)));
        keys.iter().for_each(|key| assert_refused_at_once(&zone, key, 1, point));
    }
}

#[test]
fn a_stopped_publisher_does_not_keep_an_embedded_worker_from_joining() {
    let _watchdog = Watchdog::start();
    let (site, config) = (Site::empty(), config(&bucket("z", 1, "64k")));
    let join = || Limiter::embedded(&config, Some(site.path()));
    let first = stop_at("published", || drop(join()));
    std::thread::scope(|scope| {
        // Dropped by a panic too, which lets the joiner end.
        let _first = first;
        let joiner = scope.spawn(|| join().unwrap().zone("z").unwrap().allow("key").unwrap());
        wait_until("the second worker has joined", || joiner.is_finished());
        assert!(joiner.join().unwrap());
    });
}

#[test]
fn on_error_chooses_the_outcome_on_a_held_key_and_a_refusal_charges_no_other() {
    let _watchdog = Watchdog::start();
    let strict = Algorithm::TokenBucket.zone("z", 9, ", on_error = 'deny', size = '64k'");
    let site = Site::new(&strict);
    let zone = site.zone(Transport::Shared);
    assert!(zone.allow("held").unwrap() && zone.allow("free").unwrap());
    let holder = stop_at("locked", || drop(zone.check("held")));
    let decision = zone.limiter().check_all(&[zone.request("free"), zone.request("held")]).unwrap();
    assert_eq!((decision.allowed, decision.reason), (false, Reason::Degraded));
    assert_eq!(zone.try_allow("held".into(), &Call::new()).unwrap(), Some(false));
    // Once the holder is dead, its key is no longer degraded.
    drop(holder);
    assert_eq!(zone.check("held").unwrap().remaining, 6);
    assert_eq!((used(&zone, "free"), stats(&zone).count(Counter::Degraded)), (1, 2));
}

#[test]
fn the_daemon_serves_other_keys_while_one_client_waits_for_a_stopped_process() {
    let _watchdog = Watchdog::start();
    let site = Site::served(&bucket("z", 100, "64k"));
    let [mapped, remote] = TRANSPORTS.map(|transport| site.zone(transport));
    assert!(["held", "marker", "free"].iter().all(|key| mapped.allow(*key).unwrap()));
    // A daemon that slept through its wait would give up on the holder before it answered
    // another client, every time. So would any daemon if this test lost the processor for long.
    let is_served_meanwhile = |_| {
        let holder = stop_at("locked", || drop(mapped.check("held")));
        let markers = used(&mapped, "marker");
        std::thread::scope(|scope| {
            let batch = ["marker", "held"].map(|key| remote.request(key));
            let waiter = scope.spawn(move || batch[0].zone.limiter().check_many(&batch).remove(1));
            wait_until("the daemon has the batch", || used(&mapped, "marker") > markers);
            assert!(!remote.check("free").unwrap().degraded());
            holder.resume();
            !waiter.join().unwrap().unwrap().degraded()
        })
    };
    assert!((0..5).any(is_served_meanwhile));

    let _holder = stop_at("locked", || drop(mapped.check("held")));
    let before = stats(&mapped).count(Counter::Degraded);
    assert!(remote.check("held").unwrap().degraded());
    assert!(at_once(&mapped, "held", 1).is_some_and(|decision| decision.degraded()));
    assert_eq!(stats(&mapped).count(Counter::Degraded), before + 2);
}
