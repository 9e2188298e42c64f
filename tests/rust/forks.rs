//! A limiter goes on working in a forked child, and the child never disturbs its parent.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ratezone::{Counter, Transport, Zone};
use rustix::process::{Signal, Uid};

use crate::scenarios::interrupt;
use crate::support::{Site, TRANSPORTS, Watchdog, bucket, fork, race, sandbox, stats, used};

/// Charges a key of the caller's own. An answer meant for another process would show.
fn count_down(zone: &Zone, key: u64) {
    for round in 1..=200 {
        assert_eq!(zone.check_with(key, key).unwrap().remaining, 10_000 - round * key);
        assert!(zone.allow("all").unwrap());
    }
}

#[test]
fn children_and_grandchildren_use_the_handle_of_their_parent() {
    let _watchdog = Watchdog::start();
    for transport in TRANSPORTS {
        let site = Site::served(&bucket("z", 10_000, "64k"));
        let zone = site.zone(transport);
        count_down(&zone, 20);
        race(
            4,
            |_| zone.peek("all", 0).unwrap(),
            |child, _| {
                let grandchild = fork(|| count_down(&zone, child + 11));
                count_down(&zone, child + 1);
                grandchild.join();
            },
        );
        count_down(&zone, 21);
        assert_eq!((used(&zone, "all"), stats(&zone).count(Counter::Allowed)), (2000, 4000));
        site.assert_sound();
    }
}

#[test]
fn a_fork_while_other_threads_are_checking_leaves_the_child_able_to_check() {
    let _watchdog = Watchdog::start();
    for transport in TRANSPORTS {
        let site = Site::served(&bucket("z", 1 << 40, "64k"));
        let (zone, is_over) = (site.zone(transport), AtomicBool::new(false));
        let busy = || (0..).take_while(|_| !is_over.load(Relaxed) && zone.allow("key").unwrap());
        let charges = std::thread::scope(|scope| {
            let thread = scope.spawn(|| busy().count() as u64);
            let check = || zone.check("key").unwrap().degraded();
            let children: Vec<_> = (0..40).map(|_| fork(check)).collect();
            is_over.store(true, Relaxed);
            assert!(children.into_iter().all(|child| !child.join()));
            thread.join().unwrap() + 40
        });
        assert_eq!(used(&zone, "key"), charges);
    }
}

/// For a child whose directory has been closed: no mode keeps root out.
fn give_up_root(site: &Site) {
    if rustix::process::geteuid().is_root() {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
    }
    assert!(std::fs::read_dir(site.path()).is_err());
}

#[test]
fn a_worker_that_has_lost_access_follows_a_new_limit_and_is_degraded_by_a_resize() {
    let _watchdog = Watchdog::start();
    for (size, expected) in [("64k", (false, Some(18))), ("128k", (true, None))] {
        let site = Site::new(&bucket("z", 10, "64k"));
        let zone = site.zone(Transport::Shared);
        assert!(zone.allow("key").unwrap());
        site.publish(&bucket("z", 20, size));
        let set_mode =
            |mode| std::fs::set_permissions(site.path(), PermissionsExt::from_mode(mode));
        set_mode(0).unwrap();
        let child = fork(|| {
            give_up_root(&site);
            let decision = zone.check("key").unwrap();
            (decision.degraded(), (!decision.degraded()).then_some(decision.remaining))
        });
        let seen = child.join();
        set_mode(0o700).unwrap();
        assert_eq!(seen, expected);
        assert_eq!(stats(&zone).count(Counter::Degraded), u64::from(seen.0));
    }
}

#[test]
fn a_child_that_can_no_longer_open_the_files_checks_and_is_known_alive_or_dead() {
    let _watchdog = Watchdog::start();
    let site = Site::new(&bucket("z", 10, "64k"));
    let zone = site.zone(Transport::Shared);
    assert!(zone.allow("key").unwrap());
    let set_mode = |mode| std::fs::set_permissions(site.path(), PermissionsExt::from_mode(mode));
    set_mode(0).unwrap();
    let holder = interrupt("locked", 0, Signal::STOP, || {
        give_up_root(&site);
        zone.check("key").unwrap();
    });
    set_mode(0o700).unwrap();
    assert_eq!(zone.try_allow("key".into(), &1.into()).unwrap(), None, "its lock was taken");
    drop(holder.unwrap());
    assert_eq!(zone.check("key").unwrap().remaining, 7);
}

#[test]
fn a_sandbox_is_shared_with_forked_children() {
    let _watchdog = Watchdog::start();
    let (_sandbox, zone) = sandbox(&bucket("z", 1000, "64k"));
    let passes = race(4, |_| (), |_, ()| (0..400).filter(|_| zone.allow("key").unwrap()).count());
    assert_eq!((passes.iter().sum::<usize>(), used(&zone, "key")), (1000, 1000));
}
