//! The writes that `crashes` kills and `stalls` stops, at every crash point that they pass.

use std::time::Duration;

use ratezone::{Limiter, Transport};
use ratezone_zone::crash;
use rustix::process::Signal;

use crate::support::{Algorithm, Child, Fate, Site, bucket, cramped, fork};

const LIMIT: u64 = 10;
const TEN_MINUTES: Duration = Duration::from_secs(600);

/// A zone and a key.
pub type Name = (&'static str, &'static str);

/// Keys that every scenario has charged, and that its action leaves as they are.
pub const BYSTANDERS: [Name; 3] = [("z", "one"), ("z", "two"), ("z", "three")];

const ONE_KEY: &[Name] = &[("z", "old")];
const SEVERAL_KEYS: &[Name] = &[("z", "old"), ("other", "old"), ("z", "new"), ("other", "new")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Update,
    Insert,
    /// Inserts into a full zone.
    Evict,
    CheckAll,
    Resize,
    Snapshot,
    /// Updates a key that a dead publisher left in the previous table.
    MoveOnUse,
    /// Recovers from a `check_all` that died at this point.
    Recover(&'static str, u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub action: Action,
    algorithm: Algorithm,
}

/// Runs `work` in a child that sends itself `signal` at a crash point, having passed it `skip`
/// times. `None` if the work ends without getting there.
pub fn interrupt(
    point: &'static str,
    skip: u32,
    signal: Signal,
    work: impl FnOnce(),
) -> Option<Child<()>> {
    let mut child = fork(|| {
        crash::arm(point, skip, signal);
        work();
    });
    match child.fate() {
        Fate::Finished(()) => return None,
        Fate::Exited(status) => panic!("a child exited with status {status}"),
        Fate::Killed(by) => assert_eq!(by, signal.as_raw()),
        Fate::Stopped => assert_eq!(signal, Signal::STOP),
    }
    Some(child)
}

fn check_all(limiter: &Limiter, names: &[Name]) {
    let zones: Vec<_> = names.iter().map(|name| limiter.zone(name.0).unwrap()).collect();
    let requests = zones.iter().zip(names).map(|(zone, name)| zone.request(name.1).with(2));
    let decision = limiter.check_all(&requests.collect::<Vec<_>>()).unwrap();
    assert!(decision.allowed && !decision.degraded(), "{decision:?}");
}

impl Scenario {
    pub fn all() -> Vec<Self> {
        use Action::*;
        use Algorithm::*;
        let plain = [
            Update,
            Insert,
            CheckAll,
            Resize,
            Snapshot,
            MoveOnUse,
            Recover("commit-pending", 0),
            Recover("committed", 0),
            Recover("tag-pending", 0),
        ];
        let with_records = [
            (Update, SlidingLog),
            (Update, SlidingInParts),
            (Update, Srtcm),
            (Insert, SlidingLog),
            (Evict, SlidingLog),
            (CheckAll, SlidingLog),
            (MoveOnUse, SlidingLog),
            (MoveOnUse, Srtcm),
        ];
        let all = plain.map(|action| (action, TokenBucket)).into_iter().chain(with_records);
        all.map(|(action, algorithm)| Self { action, algorithm }).collect()
    }

    /// The keys that the action charges.
    pub fn keys(&self) -> &'static [Name] {
        match self.action {
            Action::Update | Action::MoveOnUse | Action::Resize | Action::Snapshot => ONE_KEY,
            Action::Insert | Action::Evict => &[("z", "new")],
            Action::CheckAll | Action::Recover(..) => SEVERAL_KEYS,
        }
    }

    pub fn resizes(&self) -> bool {
        matches!(self.action, Action::Resize | Action::MoveOnUse)
    }

    fn config(&self, size: &str) -> String {
        let zone = match self.action {
            Action::Evict => cramped(LIMIT, 1),
            _ => self.algorithm.zone("z", LIMIT, &format!(", size = '{size}'")),
        };
        zone + &bucket("other", LIMIT, "64k")
    }

    /// The configuration once the action is over.
    pub fn final_config(&self) -> String {
        self.config("2m")
    }

    /// A site on which the action is yet to happen.
    pub fn set_up(&self) -> (Site, Limiter) {
        let site = Site::new(&if self.resizes() { self.config("1m") } else { self.final_config() });
        let limiter = site.connect(Transport::Shared);
        let zone = limiter.zone("z").unwrap();
        if self.action == Action::Evict {
            assert!(zone.allow("victim").unwrap());
            assert!((0..25).all(|key| zone.allow(key).unwrap()));
        }
        // At two times, and past srTCM's committed burst, so that records hold something.
        for _ in 0..2 {
            check_all(&limiter, &[&BYSTANDERS[..], &SEVERAL_KEYS[..2]].concat());
            site.advance(TEN_MINUTES);
        }
        match self.action {
            Action::MoveOnUse => {
                let resize = || drop(site.publish(&self.final_config()));
                interrupt("published", 0, Signal::KILL, resize).unwrap();
            }
            Action::Recover(point, skip) => {
                interrupt(point, skip, Signal::KILL, || check_all(&limiter, SEVERAL_KEYS)).unwrap();
            }
            _ => {}
        }
        (site, limiter)
    }

    pub fn act(&self, site: &Site, limiter: &Limiter) {
        match (self.action, self.keys()) {
            (Action::Resize, _) => drop(site.publish(&self.final_config())),
            (Action::Snapshot, _) => _ = site.store().save(&site.path().join("snapshot")).unwrap(),
            (Action::Recover(..), _) => site.recover(),
            (Action::Update, [(zone, key)]) => {
                // The second call of a thread takes the short path.
                let zone = limiter.zone(zone).unwrap();
                zone.peek(*key, 0).unwrap();
                assert!(zone.allow_with(*key, 2).unwrap());
            }
            (_, keys) => check_all(limiter, keys),
        }
    }

    /// Interrupts the action at each occurrence of `point` in turn, on a new site each time.
    pub fn each_occurrence(
        &self,
        point: &'static str,
        signal: Signal,
    ) -> impl Iterator<Item = (Site, Limiter, Child<()>)> {
        (0..).map_while(move |skip| {
            let (site, limiter) = self.set_up();
            let child = interrupt(point, skip, signal, || self.act(&site, &limiter))?;
            Some((site, limiter, child))
        })
    }
}
