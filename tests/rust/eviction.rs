//! Who makes room in a full zone: recovered keys, then those in good standing, and offenders last.

use ratezone::{Call, Counter, Reason, Zone};

use crate::support::{Algorithm, HOUR, Watchdog, cramped, sandbox, stats, used};

/// The slots of one set.
const SLOTS: u64 = 30;

fn evicted(zone: &Zone) -> u64 {
    stats(zone).count(Counter::Evicted)
}

fn spend(zone: &Zone, keys: std::ops::Range<u64>, cost: u64) {
    keys.for_each(|key| assert!(zone.allow_with(key, cost).unwrap(), "key {key}"));
}

fn offend(zone: &Zone, keys: std::ops::Range<u64>) {
    keys.for_each(|key| while zone.allow(key).unwrap() {});
}

fn held(zone: &Zone, keys: std::ops::Range<u64>) -> Vec<u64> {
    keys.filter(|&key| used(zone, key) > 0).collect()
}

#[test]
fn recovered_keys_go_first_then_good_standing_then_offenders_each_oldest_first() {
    let _watchdog = Watchdog::start();
    let (sandbox, zone) = sandbox(&cramped(4, 1));
    assert_eq!(stats(&zone).max_keys, SLOTS);
    spend(&zone, 0..20, 2);
    let brief = Call::new().rate("4/m".parse().unwrap());
    assert!((20..30).all(|key| zone.allow_with(key, brief).unwrap()));
    sandbox.advance(HOUR / 30);
    offend(&zone, 0..10);

    // The newest ten have recovered. Their loss is no loss.
    offend(&zone, 100..110);
    assert_eq!((held(&zone, 0..30), evicted(&zone)), ((0..20).collect(), 0));
    for gone in 1..=10 {
        offend(&zone, 200 + gone..201 + gone);
        assert_eq!(held(&zone, 0..20), (0..10).chain(10 + gone..20).collect::<Vec<_>>());
    }
    offend(&zone, 300..310);
    assert_eq!((held(&zone, 0..20), held(&zone, 100..110).len()), (vec![], 10));
    assert_eq!(evicted(&zone), 20);
}

#[test]
fn a_use_makes_a_key_recent_and_a_peek_does_not() {
    let _watchdog = Watchdog::start();
    let (_sandbox, zone) = sandbox(&cramped(4, 1));
    spend(&zone, 0..SLOTS, 1);
    spend(&zone, 0..1, 1);
    zone.peek(1, 1).unwrap();
    spend(&zone, 100..102, 1);
    assert_eq!(held(&zone, 0..4), [0, 3]);
}

#[test]
fn a_call_that_charges_nothing_evicts_nothing() {
    let _watchdog = Watchdog::start();
    let (_sandbox, zone) = sandbox(&cramped(4, 1));
    spend(&zone, 0..SLOTS, 4);
    assert_eq!(zone.check_with("new", 5).unwrap().reason, Reason::NeverFits);
    assert!(!zone.limiter().check_all(&[zone.request("new"), zone.request(0)]).unwrap().allowed);
    for decision in [zone.peek("new", 1), zone.refund("new", 1), zone.reset("new")] {
        assert_eq!(decision.unwrap().remaining, 4);
    }
    assert!(zone.allow_with("new", 0).unwrap());
    assert_eq!((held(&zone, 0..SLOTS).len() as u64, evicted(&zone)), (SLOTS, 0));
}

#[test]
fn check_all_never_evicts_a_key_of_its_own() {
    let _watchdog = Watchdog::start();
    let (_sandbox, zone) = sandbox(&cramped(4, 1));
    spend(&zone, 0..SLOTS, 1);
    let requests: Vec<_> = (100..108).chain(0..8).map(|key| zone.request(key)).collect();
    assert!(zone.limiter().check_all(&requests).unwrap().allowed);
    assert_eq!(held(&zone, 0..17), (0..8).chain([16]).collect::<Vec<_>>());
    assert_eq!((held(&zone, 100..108).len(), evicted(&zone)), (8, 8));
}

#[test]
fn a_new_key_inherits_nothing_from_the_key_that_it_evicts() {
    let _watchdog = Watchdog::start();
    for algorithm in Algorithm::all() {
        let [crowded, empty] = [3000, 0].map(|earlier_keys| {
            let (sandbox, zone) = sandbox(&algorithm.zone("z", 6, ", size = '32k'"));
            offend(&zone, 0..earlier_keys);
            let check = |_| (sandbox.advance(HOUR / 30), zone.check("new").unwrap()).1;
            (0..60).map(check).collect::<Vec<_>>()
        });
        assert_eq!(crowded, empty, "{algorithm:?}");
    }
}

#[test]
fn a_refused_key_is_still_refused_after_a_flood_and_every_loss_is_counted() {
    let _watchdog = Watchdog::start();
    const OFFENDERS: u64 = 100;
    // At the second cost, each key of the flood spends all that it has.
    for (algorithm, cost) in Algorithm::all().flat_map(|each| [(each, 1), (each, 2)]) {
        let (_sandbox, zone) = sandbox(&algorithm.zone("z", 2, ", size = '256k'"));
        offend(&zone, 0..OFFENDERS);
        let keys = OFFENDERS + 20 * stats(&zone).max_keys;
        for key in OFFENDERS..keys {
            assert!((0..cost).all(|_| zone.allow(key).unwrap()));
        }
        assert!((0..OFFENDERS).all(|key| !zone.allow(key).unwrap()), "{algorithm:?}, {cost}");
        assert_eq!(evicted(&zone), keys - held(&zone, 0..keys).len() as u64);
    }
}
