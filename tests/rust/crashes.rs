//! A process may die at any instruction: the others go on, and nothing is lost or half charged.

use std::collections::BTreeSet;
use std::time::Duration;

use ratezone::testing::Sandbox;
use ratezone::{Counter, Decision, Limiter, Transport};
use ratezone_zone::crash::{self, POINTS};
use rustix::process::Signal;

use crate::scenarios::{Action, BYSTANDERS, Scenario, interrupt};
use crate::support::{
    Fate, SharedCount, Site, Watchdog, bucket, fork, stats, total, used, wait_until,
};

/// Points that a transaction passes only before its commit, and only after it.
const UNCOMMITTED: [&str; 2] = ["journalled", "commit-pending"];
const COMMITTED: [&str; 6] =
    ["committed", "head-torn", "record-pending", "tag-pending", "applied", "released"];

/// All that a user can learn of the scenario's keys, now and as time passes.
fn observe(scenario: &Scenario, site: &Site, limiter: &Limiter) -> Vec<Decision> {
    let zone = |name| limiter.zone(name).unwrap();
    let mut seen = Vec::new();
    let look = |seen: &mut Vec<_>| {
        let names = scenario.keys().iter().chain(&BYSTANDERS).chain(&[("z", "victim")]);
        seen.extend(names.map(|(name, key)| zone(name).peek(*key, 1).unwrap()));
    };
    look(&mut seen);
    // A write has to clear away the dead process's lock, which a read can see past.
    zone("z").refund("victim", 0).unwrap();
    seen.extend(scenario.keys().iter().map(|(name, key)| zone(name).check(*key).unwrap()));
    site.recover();
    site.assert_sound();
    assert_eq!(site.publish(&scenario.final_config()), [""; 0]);
    assert_eq!(site.table_files().len(), 2);
    site.assert_sound();
    for _ in 0..7 {
        look(&mut seen);
        site.advance(Duration::from_secs(600));
    }
    assert_eq!(total(limiter, Counter::Degraded), 0);
    seen
}

#[test]
fn a_death_at_any_crash_point_leaves_a_call_wholly_done_or_wholly_undone() {
    let _watchdog = Watchdog::start();
    let mut reached = BTreeSet::new();
    for scenario in Scenario::all() {
        let [undone, done] = [false, true].map(|acts| {
            let (site, limiter) = scenario.set_up();
            acts.then(|| scenario.act(&site, &limiter));
            observe(&scenario, &site, &limiter)
        });
        let charges =
            !matches!(scenario.action, Action::Resize | Action::Snapshot | Action::Recover(..));
        assert_eq!(undone != done, charges, "{scenario:?}");
        for &point in POINTS {
            let deaths = scenario.each_occurrence(point, Signal::KILL);
            for (skip, (site, limiter, _)) in deaths.enumerate() {
                reached.insert(point);
                let seen = observe(&scenario, &site, &limiter);
                // A move is a transaction of its own, which commits before the charge begins.
                let is_right = match point {
                    _ if UNCOMMITTED.contains(&point) => seen == undone,
                    _ if COMMITTED.contains(&point) && !scenario.resizes() => seen == done,
                    _ => seen == undone || seen == done,
                };
                assert!(is_right, "{scenario:?} killed at {point} {skip}: {seen:?}");
                if scenario.action == Action::Evict {
                    assert!(total(&limiter, Counter::Evicted) >= 1, "a loss was not counted");
                }
            }
        }
    }
    assert_eq!(reached, POINTS.iter().copied().collect());
}

#[test]
fn a_death_while_saving_leaves_the_old_snapshot_or_the_new() {
    let _watchdog = Watchdog::start();
    let config = bucket("z", 10, "64k");
    for (point, saved) in [("snapshot-written", 1), ("snapshot-synced", 1), ("snapshot-renamed", 2)]
    {
        let (site, rebooted) = (Site::new(&config), Site::starting_at(Sandbox::START));
        let (zone, file) = (site.zone(Transport::Shared), site.path().join("snapshot"));
        let charge_and_save = || {
            assert!(zone.allow("key").unwrap());
            site.store().save(&file).unwrap();
        };
        let restored = |site: &Site| {
            site.restore(&config, Some(&file));
            used(&site.zone(Transport::Shared), "key")
        };
        charge_and_save();
        interrupt(point, 0, Signal::KILL, charge_and_save).unwrap();
        assert_eq!(restored(&rebooted), saved, "{point}");
        charge_and_save();
        assert_eq!(restored(&Site::starting_at(Sandbox::START)), 3, "{point}");
    }
}

#[test]
fn processes_killed_at_random_moments_never_half_charge() {
    let _watchdog = Watchdog::start();
    let site = Site::new(&(bucket("z", 1 << 40, "64k") + &bucket("other", 1 << 40, "64k")));
    let limiter = site.connect(Transport::Shared);
    let [z, other] = ["z", "other"].map(|name| limiter.zone(name).unwrap());
    let acknowledged = SharedCount::new();
    let work = || {
        for key in (0..8).cycle() {
            let decision = limiter.check_all(&[z.request(key), other.request(key)]).unwrap();
            acknowledged.add(u64::from(!decision.degraded()));
        }
    };
    const DEATHS: u64 = 150;
    let mut workers = [fork(work), fork(work)];
    for death in 2..DEATHS {
        acknowledged.wait_for(acknowledged.get() + 50);
        workers[death as usize % 2] = fork(work);
    }
    drop(workers);
    assert!((0..8).all(|key| used(&z, key) == used(&other, key)));
    let unacknowledged = (0..8).map(|key| used(&z, key)).sum::<u64>() - acknowledged.get();
    assert!(unacknowledged <= DEATHS, "{unacknowledged} charges in {DEATHS} deaths");
    assert_eq!(total(&limiter, Counter::Degraded), 0);
    site.recover();
    site.assert_sound();
}

#[test]
fn the_lanes_of_dead_processes_are_used_again() {
    let _watchdog = Watchdog::start();
    let site = Site::new(&bucket("z", 1000, "64k"));
    let zone = site.zone(Transport::Shared);
    for key in 0..600 {
        interrupt("committed", 0, Signal::KILL, || drop(zone.check(key))).unwrap();
    }
    assert!((0..600).all(|key| used(&zone, key) == 1));
    assert_eq!(stats(&zone).count(Counter::Degraded), 0);
}

#[test]
fn a_child_that_outlives_its_killed_parent_does_not_keep_its_lock_alive() {
    let _watchdog = Watchdog::start();
    for orphan_checks in [false, true] {
        let site = Site::new(&bucket("z", 10, "64k"));
        let (progress, release) = (SharedCount::new(), SharedCount::new());
        let mut parent = fork(|| {
            let zone = site.zone(Transport::Shared);
            assert!(zone.allow("key").unwrap());
            let _orphan = fork(|| {
                rustix::process::set_parent_process_death_signal(None).unwrap();
                orphan_checks.then(|| zone.allow("its own").unwrap());
                progress.add(1);
                release.wait_for(1);
                progress.add(1);
            });
            progress.wait_for(1);
            crash::arm("head-torn", 0, Signal::KILL);
            zone.allow("key").unwrap();
        });
        assert_eq!(parent.fate(), Fate::Killed(libc::SIGKILL));
        let decision = site.zone(Transport::Shared).check("key").unwrap();
        release.add(1);
        assert_eq!((decision.degraded(), decision.remaining), (false, 7));
        wait_until("the orphan shows that it was alive", || progress.get() == 2);
        site.assert_sound();
    }
}
