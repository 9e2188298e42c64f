//! The daemon is no single point of failure, and what cannot be decided is a stated choice.

use ratezone::{Call, Counter, ErrorKind, Reason, Transport, Zone};

use crate::support::{Algorithm, Site, TRANSPORTS, Watchdog, bucket, stats, used, wait_until};

fn config() -> String {
    bucket("z", 10, "64k") + &Algorithm::TokenBucket.zone("strict", 10, ", on_error = 'deny'")
}

fn degraded(zone: &Zone) -> u64 {
    stats(zone).count(Counter::Degraded)
}

#[test]
fn a_mapped_worker_decides_through_a_restart_and_follows_the_new_limit() {
    let _watchdog = Watchdog::start();
    let mut site = Site::served(&config());
    let zone = site.zone(Transport::Shared);
    assert_eq!(zone.check_with("key", 4).unwrap().remaining, 6);
    site.kill_daemon();
    assert_eq!(zone.check("key").unwrap().remaining, 5);
    assert_eq!(site.zone(Transport::Auto).check("key").unwrap().remaining, 4);
    site.start_daemon(&bucket("z", 20, "1m"));
    assert_eq!(zone.check("key").unwrap().remaining, 13);
    assert_eq!((used(&site.zone(Transport::Socket), "key"), degraded(&zone)), (7, 0));
}

#[test]
fn a_mapped_worker_finds_zones_that_were_removed_and_made_again() {
    let _watchdog = Watchdog::start();
    let mut site = Site::empty();
    site.start_daemon(&config());
    let zone = site.zone(Transport::Shared);
    site.kill_daemon();
    std::fs::remove_dir_all(site.path()).unwrap();
    assert_eq!(zone.check("key").unwrap().remaining, 9);
    std::fs::create_dir(site.path()).unwrap();
    site.start_daemon(&config());
    assert!(site.zone(Transport::Socket).allow_with("shared", 4).unwrap());
    wait_until("the worker is on the new zones", || used(&zone, "shared") == 4);
}

#[test]
fn a_socket_client_answers_by_on_error_until_the_daemon_is_back() {
    let _watchdog = Watchdog::start();
    let mut site = Site::served(&config());
    let limiter = site.connect(Transport::Socket);
    let [lenient, strict] = ["z", "strict"].map(|name| limiter.zone(name).unwrap());
    assert!(lenient.allow_with("key", 10).unwrap() && strict.allow("key").unwrap());
    site.kill_daemon();

    let both = [lenient.request("key"), strict.request("key")];
    let mut results = vec![lenient.check("key"), strict.check("key"), limiter.check_all(&both)];
    results.extend(limiter.check_many(&both));
    let decisions: Vec<_> = results.into_iter().map(Result::unwrap).collect();
    assert!(decisions.iter().all(|decision| decision.reason == Reason::Degraded));
    let outcomes: Vec<_> = decisions.iter().map(|decision| decision.allowed).collect();
    assert_eq!(outcomes, [true, false, false, true, false]);

    site.start_daemon(&config());
    assert_eq!(lenient.check("key").unwrap().reason, Reason::OverLimit);
    assert_eq!(strict.check("key").unwrap().remaining, 8);
    assert_eq!([degraded(&lenient), degraded(&strict)], [3, 3]);
}

#[test]
fn a_mistake_is_still_an_error_with_no_daemon() {
    let _watchdog = Watchdog::start();
    let mut site = Site::served(&config());
    let zone = site.zone(Transport::Socket);
    site.kill_daemon();
    assert_eq!(zone.allow("").unwrap_err().kind(), ErrorKind::InvalidKey);
    for call in [Call::new().tier("unknown"), Call::new().cost(u64::MAX), Call::new().capacity(1)] {
        assert_eq!(zone.check_with("key", call).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    let results = zone.limiter().check_many(&["a", "", "b"].map(|key| zone.request(key)));
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(zone.limiter().zone("strict").unwrap_err().kind(), ErrorKind::NoDaemon);
}

#[test]
fn the_degraded_calls_of_a_thread_that_has_ended_are_counted() {
    let _watchdog = Watchdog::start();
    let mut site = Site::served(&config());
    let zone = site.zone(Transport::Socket);
    site.kill_daemon();
    let check = || assert!(zone.check("key").unwrap().degraded());
    std::thread::scope(|scope| drop(scope.spawn(check)));
    site.start_daemon(&config());
    assert!(!zone.check("key").unwrap().degraded());
    assert_eq!(degraded(&zone), 1);
}

#[test]
fn a_restart_between_two_calls_degrades_neither() {
    let _watchdog = Watchdog::start();
    let mut site = Site::served(&config());
    let limiter = site.connect(Transport::Socket);
    let [strict, zone] = ["strict", "z"].map(|name| limiter.zone(name).unwrap());
    assert!(strict.allow("key").unwrap() && zone.allow_with("key", 3).unwrap());
    site.kill_daemon();
    site.start_daemon(&config());
    // In the other order, so that the new daemon numbers the zones differently.
    assert_eq!([used(&zone, "key"), used(&strict, "key")], [3, 1]);
}

#[test]
fn a_zone_that_is_removed_is_an_error_on_either_transport() {
    let _watchdog = Watchdog::start();
    let mut site = Site::served(&config());
    let zones = TRANSPORTS.map(|transport| site.connect(transport).zone("strict").unwrap());
    assert!(zones.iter().all(|zone| zone.allow("key").unwrap()));
    site.kill_daemon();
    site.start_daemon(&bucket("z", 10, "64k"));
    for zone in zones {
        assert_eq!(zone.allow("key").unwrap_err().kind(), ErrorKind::UnknownZone);
    }
}

#[test]
fn a_stopped_daemon_degrades_its_clients_and_no_late_reply_answers_a_later_call() {
    let _watchdog = Watchdog::start();
    let site = Site::served(&config());
    let [mapped, remote] = TRANSPORTS.map(|transport| site.zone(transport));
    assert!(remote.allow("key").unwrap());
    site.with_daemon_stopped(|| {
        // The watchdog would end the test if each of these waited.
        assert!((0..1000).all(|_| remote.check_with("late", 7).unwrap().degraded()));
        assert_eq!(mapped.check("key").unwrap().remaining, 8);
    });
    wait_until("the client finds the daemon again", || !remote.peek("key", 0).unwrap().degraded());
    assert_eq!(remote.check("key").unwrap().remaining, 7);
    assert!(degraded(&mapped) >= 1000);
}
