//! Usage survives a resize, under load.

use ratezone::{Counter, Transport, Zone};

use crate::support::{
    Algorithm, SharedCount, Site, TRANSPORTS, Watchdog, bucket, race, stats, used,
};

/// Runs `work` in a loop in each of four processes, one of them on the socket, while a fifth
/// resizes the zone over and over. Gives the rounds that each made.
fn under_resizes(
    site: &Site,
    config: impl Fn(&str) -> String,
    work: impl Fn(&Zone, u64, u64),
) -> Vec<u64> {
    let (is_over, rounds) = (SharedCount::new(), SharedCount::new());
    let mut rounds = race(
        5,
        |racer| site.zone(TRANSPORTS[usize::from(racer == 3)]),
        |racer, zone| {
            if racer == 4 {
                for size in ["600k", "1m", "700k"].iter().cycle().take(30) {
                    rounds.wait_for(rounds.get() + 100);
                    assert_eq!(site.publish(&config(size)), [""; 0]);
                }
                is_over.add(1);
            }
            let busy = (0..).take_while(|_| is_over.get() == 0);
            busy.inspect(|&round| work(&zone, racer, round)).inspect(|_| rounds.add(1)).count()
                as u64
        },
    );
    rounds.pop();
    site.assert_sound();
    assert_eq!(site.table_files().len(), 1);
    rounds
}

#[test]
fn a_resize_under_racing_load_loses_no_charge() {
    let _watchdog = Watchdog::start();
    const KEYS: u64 = 500;
    for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingInParts, Algorithm::Srtcm] {
        let config = |size: &str| algorithm.zone("z", 1 << 30, &format!(", size = '{size}'"));
        let site = Site::served(&config("1m"));
        let rounds = under_resizes(&site, config, |zone, racer, round| {
            let (key, hot) = (zone.request(round % KEYS), zone.request("hot"));
            if racer % 2 == 0 {
                assert!(zone.allow(key.key).unwrap() && zone.allow(hot.key).unwrap());
            } else {
                assert!(zone.limiter().check_all(&[key, hot]).unwrap().allowed);
            }
        });
        let zone = site.zone(Transport::Shared);
        for key in 0..KEYS {
            let charges: u64 = rounds.iter().map(|rounds| (rounds + KEYS - 1 - key) / KEYS).sum();
            assert_eq!(used(&zone, key), charges, "{algorithm:?}, key {key}");
        }
        let (stats, rounds) = (stats(&zone), rounds.iter().sum::<u64>());
        assert_eq!(used(&zone, "hot"), rounds);
        let counters = [Counter::Allowed, Counter::Degraded, Counter::Evicted];
        assert_eq!(counters.map(|counter| stats.count(counter)), [2 * rounds, 0, 0]);
    }
}

#[test]
fn peek_refund_and_reset_never_miss_a_key_that_is_moving() {
    let _watchdog = Watchdog::start();
    let config = |size: &str| bucket("z", 10, size);
    let site = Site::served(&config("1m"));
    under_resizes(&site, config, |zone, key, _| {
        let remaining =
            |decision: ratezone::Result<ratezone::Decision>| decision.unwrap().remaining;
        assert_eq!(remaining(zone.check_with(key, 5)), 5);
        assert_eq!(used(zone, key), 5);
        assert_eq!(remaining(zone.refund(key, 2)), 7);
        assert_eq!(remaining(zone.reset(key)), 10);
    });
}

#[test]
fn a_zone_that_shrinks_keeps_its_refused_keys_and_counts_every_loss() {
    let _watchdog = Watchdog::start();
    let site = Site::new(&bucket("z", 2, "1m"));
    let zone = site.zone(Transport::Shared);
    assert!((0..50).all(|key| zone.allow_with(key, 2).unwrap() && !zone.allow(key).unwrap()));
    assert!((50..10_000).all(|key| zone.allow(key).unwrap()));
    site.publish(&bucket("z", 2, "64k"));
    assert!((0..50).all(|key| used(&zone, key) == 2));
    let (stats, kept) = (stats(&zone), (0..10_000).filter(|&key| used(&zone, key) > 0).count());
    assert_eq!((stats.keys, stats.count(Counter::Evicted)), (kept as u64, 10_000 - kept as u64));
    site.assert_sound();
}
