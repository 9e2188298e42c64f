//! The Rust client: connecting, threads, batches and waiting.

use std::time::{Duration, Instant};

use ratezone::testing::Sandbox;
use ratezone::{Call, Counter, ErrorKind, Limiter, Outcome, Reason, Request, Transport, Zone};

use crate::support::{
    Algorithm, HOUR, Site, TRANSPORTS, Watchdog, bucket, config, race, sandbox, stats, used,
};

#[test]
fn connecting_prefers_shared_memory_and_says_when_nothing_is_there() {
    let _watchdog = Watchdog::start();
    let mut site = Site::empty();
    for transport in [Transport::Auto, Transport::Shared, Transport::Socket] {
        let error = Limiter::connect(Some(site.path()), transport).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoDaemon);
        assert!(error.message().contains("start ratezoned"), "{error}");
    }
    site.start_daemon(&bucket("z", 1, "64k"));
    assert_eq!(site.connect(Transport::Auto).transport(), Transport::Shared);
    // As in a container that is given the socket alone.
    let beside = Site::empty();
    let socket = ratezone_zone::directory::SOCKET;
    std::os::unix::fs::symlink(site.path().join(socket), beside.path().join(socket)).unwrap();
    let remote = beside.zone(Transport::Auto);
    assert_eq!(remote.limiter().transport(), Transport::Socket);
    assert!(remote.allow("key").unwrap() && !site.zone(Transport::Auto).allow("key").unwrap());
}

#[test]
fn threads_share_one_zone_handle_on_either_transport() {
    let _watchdog = Watchdog::start();
    for transport in TRANSPORTS {
        let site = Site::served(&bucket("z", 5000, "64k"));
        let zone = site.zone(transport);
        // Each thread's cost is its own, so a reply that reached the wrong thread would show.
        let spend = |cost: u64| {
            let own = |round| zone.check_with(cost, cost).unwrap().remaining == 5000 - round * cost;
            assert!((1..=200).all(own));
            std::iter::repeat_with(|| zone.allow("all").unwrap()).take_while(|&ok| ok).count()
        };
        let passes: usize = std::thread::scope(|scope| {
            let threads: Vec<_> = (1..=8).map(|cost| scope.spawn(move || spend(cost))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert_eq!(passes, 5000);
    }
}

#[test]
fn one_thread_keeps_the_zones_of_several_limiters_apart() {
    let _watchdog = Watchdog::start();
    let sites = [3, 5].map(|limit| Site::served(&bucket("z", limit, "64k")));
    let zones: Vec<_> =
        TRANSPORTS.iter().flat_map(|&by| sites.each_ref().map(|site| site.zone(by))).collect();
    let remaining: Vec<_> = zones.iter().map(|zone| zone.check("key").unwrap().remaining).collect();
    assert_eq!(remaining, [2, 4, 1, 3]);
    let mixed = [zones[0].request("key"), zones[1].request("key")];
    let error = zones[0].limiter().check_all(&mixed).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}

#[test]
fn embedded_workers_that_start_together_share_one_limit() {
    let _watchdog = Watchdog::start();
    let config = config(&bucket("z", 100, "64k"));
    for _ in 0..10 {
        let site = Site::empty();
        let directory = site.path().join("not/made/yet");
        let join = || ratezone::embedded(&config, Some(&directory)).unwrap().zone("z").unwrap();
        let spend = |zone: Zone| (0..30).filter(|_| zone.allow("key").unwrap()).count();
        assert_eq!(race(8, |_| (), |_, ()| spend(join())).iter().sum::<usize>(), 100);
        assert_eq!(stats(&join()).count(Counter::Denied), 8 * 30 - 100);
    }
}

#[test]
fn clear_forgets_every_key_of_one_zone_on_either_transport() {
    let _watchdog = Watchdog::start();
    for transport in TRANSPORTS {
        let site = Site::served(&(bucket("z", 1, "64k") + &bucket("other", 1, "64k")));
        let (zone, other) = (site.zone(transport), site.connect(transport).zone("other").unwrap());
        assert!((0..500).all(|key| zone.allow(key).unwrap() && other.allow(key).unwrap()));
        assert_eq!(zone.clear().unwrap(), 500);
        assert!((0..500).all(|key| zone.allow(key).unwrap() && !other.allow(key).unwrap()));
        site.assert_sound();
    }
}

/// Requests over several zones, with repeats, limits of their own, and mistakes among them.
fn mixed_batch<'a>(zones: &'a [Zone], long_key: &'a [u8]) -> Vec<Request<'a>> {
    let mut random = fastrand::Rng::with_seed(1);
    let request = |_| {
        let request = zones[random.usize(..zones.len())].request(random.u32(..200));
        match random.u32(..60) {
            0 => request.zone.request(""),
            1 => request.zone.request(long_key),
            2 => request.zone.request(&long_key[1..]),
            3 => request.with(Call::new().tier("unknown")),
            4 => request.with(u64::MAX),
            5 => request.with(Call::new().rate("2/hour".parse().unwrap())),
            _ => request.with(random.u64(..4)),
        }
    };
    (0..5000).map(request).collect()
}

#[test]
fn check_many_answers_as_single_checks_do_with_mistakes_in_the_middle() {
    let _watchdog = Watchdog::start();
    let names: Vec<_> = Algorithm::all().map(|algorithm| format!("{algorithm:?}")).collect();
    let zone = |(algorithm, name): (Algorithm, &String)| algorithm.zone(name, 4, ", size = '1m'");
    let text: String = Algorithm::all().zip(&names).map(zone).collect();
    let zones = |limiter: &Limiter| -> Vec<_> {
        names.iter().map(|name| limiter.zone(name).unwrap()).collect()
    };
    let long_key = vec![b'k'; ratezone::MAX_KEY_BYTES + 1];
    let reference = Sandbox::new(&config(&text)).unwrap();
    let singly = |request: &Request<'_>| request.zone.check_with(request.key, request.call);
    let expected: Vec<_> =
        mixed_batch(&zones(reference.limiter()), &long_key).iter().map(singly).collect();
    assert!(expected.iter().any(Result::is_err));

    for transport in TRANSPORTS {
        let site = Site::served(&text);
        let limiter = site.connect(transport);
        let results = limiter.check_many(&mixed_batch(&zones(&limiter), &long_key));
        assert_eq!(results.len(), expected.len());
        for (index, (found, expected)) in results.iter().zip(&expected).enumerate() {
            assert_eq!(found, expected, "request {index} on {transport:?}");
        }
        assert_eq!(limiter.stats(None).unwrap(), reference.limiter().stats(None).unwrap());
        assert_eq!(limiter.check_many(&[]), []);
    }
}

#[test]
fn wait_sleeps_until_the_call_passes_on_either_transport() {
    let _watchdog = Watchdog::start();
    let mut site = Site::empty();
    site.start_daemon(
        "zones.z = { rate = '50/s', capacity = 1 }
         zones.queue = { algorithm = 'leaky-bucket', rate = '50/s', burst = 10 }",
    );
    for (transport, name) in TRANSPORTS.into_iter().flat_map(|by| [(by, "z"), (by, "queue")]) {
        let zone = site.connect(transport).zone(name).unwrap();
        let started = Instant::now();
        for _ in 0..4 {
            let decision = zone.wait(transport.as_str(), 1, None).unwrap();
            assert_eq!((decision.outcome, decision.delay), (Outcome::Allow, Duration::ZERO));
        }
        assert!(started.elapsed() >= Duration::from_millis(60), "{name} on {transport:?}");
    }
}

#[test]
fn a_wait_that_cannot_end_in_time_is_refused_at_once_and_uncharged() {
    let _watchdog = Watchdog::start();
    let (sandbox, zone) = sandbox(&bucket("z", 2, "64k"));
    assert!(zone.allow_with("key", 2).unwrap());
    assert_eq!(zone.wait("key", 1, Some(HOUR / 2)).unwrap().retry_after, Some(HOUR));
    assert_eq!(zone.wait("key", 3, None).unwrap().reason, Reason::NeverFits);
    assert_eq!((sandbox.time(), used(&zone, "key")), (Sandbox::START, 2));
    assert!(zone.wait("key", 1, Some(HOUR)).unwrap().allowed);
    assert_eq!(sandbox.time(), Sandbox::START + HOUR);
}
