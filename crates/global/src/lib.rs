//! Limits that all hosts share, through Valkey or Redis. Only the daemon uses this crate.
//!
//! The store knows no algorithm. It keeps a [`document`] for each key, and swaps documents that are
//! still as they were read. The daemon decides on its copies with the engine's own `Transaction`,
//! and so a call whose copies are current takes one round trip. A busy key's quota is leased in
//! slices, which workers spend from shared memory.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | connections, routing in a cluster, clocks, and the compare-and-set |
//! | `document`, `page`, `pages` | a key in the store, and all that this host knows of it |
//! | `exchange` | changing pages, until the store agrees |
//! | `call`, `group`, `sheets` | deciding a call with the store |
//! | `demand`, `slices`, `upkeep` | how much to lease, and renewing or returning it |
//! | `fallback`, `recovery` | deciding without the store, and making up for that |
//! | `root`, `orders` | what is shared beside keys |
#![forbid(unsafe_code)]

mod call;
mod demand;
mod document;
mod exchange;
mod fallback;
mod group;
mod orders;
mod page;
mod pages;
mod recovery;
mod root;
mod sheets;
mod slices;
mod store;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use ratezone_core::config::{Config, StoreSettings, ZoneConfig};
use ratezone_core::key::Identity;
use ratezone_core::{Call, Error, ErrorKind, Key, Policy, Result};

use page::PageKey;
use pages::Pages;
use root::Root;
use store::Store;

type Queue = (crossbeam_channel::Sender<PageKey>, crossbeam_channel::Receiver<PageKey>);

/// The global zones of one daemon. It does nothing until a configuration has one.
pub struct Global {
    local: Arc<ratezone_zone::Store>,
    setup: ArcSwapOption<Setup>,
    pages: Pages,
    root: ArcSwap<Root>,
    /// Keys that have just been given a lease, for the upkeep to watch.
    newly_leased: Queue,
    /// Keys that have just let units through without the store, for the recovery to pay.
    newly_owing: Queue,
    /// Whether the store may lack what this host's pages know.
    needs_review: AtomicBool,
    is_stopping: AtomicBool,
    /// The threads. Whoever changes `setup` holds the lock.
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// The last call that the store failed, and when.
    last_failure: Mutex<Option<(Instant, Error)>>,
    /// Told what is wrong with the store, each time that changes.
    report: Box<dyn Fn(Result<()>) + Send + Sync>,
}

/// What a configuration and the store's root come to.
struct Setup {
    store: Arc<Store>,
    configs: Vec<ZoneConfig>,
    zones: HashMap<String, Arc<Zone>>,
}

/// A global zone, as the store has it.
struct Zone {
    /// Its rules, with the digests that all hosts use.
    policy: Policy,
    /// Its part of the names of its documents, which changes when they no longer count.
    stem: String,
    prefix: String,
    /// Those two, which tell its pages from all others.
    name: Arc<str>,
}

/// An error unless the daemon could use `settings`. It connects to nothing.
pub fn validate(settings: &StoreSettings) -> Result<()> {
    Store::new(settings).map(drop)
}

impl Setup {
    fn new(store: Arc<Store>, configs: Vec<ZoneConfig>, root: &Root) -> Result<Self> {
        let zone = |config: &ZoneConfig| {
            let config = config.localized();
            let (settings, secret) = (&config.settings, root.secret_of(&config.settings.name));
            let stem = format!(
                "{}/{}/{}",
                settings.name,
                settings.shape.family(),
                root.epoch_of(&settings.name)
            );
            let (policy, prefix) =
                (Policy::new(&config.define(secret)?, secret)?, store.settings.prefix.clone());
            let zone = Zone { policy, name: format!("{prefix}:{stem}").into(), stem, prefix };
            Ok((settings.name.clone(), zone.into()))
        };
        Ok(Self { zones: configs.iter().map(zone).collect::<Result<_>>()?, store, configs })
    }

    fn zone(&self, name: &str) -> Result<&Arc<Zone>> {
        self.zones.get(name).ok_or_else(|| not_global(name))
    }
}

fn not_global(name: &str) -> Error {
    Error::new(ErrorKind::UnknownZone, format!("zone {name:?} is not global"))
}

impl Global {
    /// For the zones in `local`. `report` is called from any thread.
    pub fn new(
        local: Arc<ratezone_zone::Store>,
        report: impl Fn(Result<()>) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            local,
            setup: None.into(),
            pages: Pages::new(),
            root: Arc::new(Root::provisional()?).into(),
            newly_leased: crossbeam_channel::unbounded(),
            newly_owing: crossbeam_channel::unbounded(),
            needs_review: false.into(),
            is_stopping: false.into(),
            threads: Mutex::default(),
            last_failure: Mutex::default(),
            report: Box::new(report),
        }))
    }

    /// Takes up the global zones of `config`. If the store is new, this waits for one try to reach
    /// it, so that the first calls get true answers.
    pub fn follow(self: &Arc<Self>, config: &Config) -> Result<()> {
        let configs: Vec<_> =
            config.zones.iter().filter(|zone| zone.settings.is_global()).cloned().collect();
        let Some(settings) = config.store.as_ref().filter(|_| !configs.is_empty()) else {
            self.stop();
            (self.report)(Ok(()));
            return Ok(());
        };
        let mut threads = self.threads.lock();
        let known = self
            .setup
            .load()
            .as_ref()
            .map(|it| it.store.clone())
            .filter(|it| it.settings == *settings);
        let is_new = known.is_none();
        let store = match known {
            Some(store) => store,
            None => {
                let store = Arc::new(Store::new(settings)?);
                self.root.store(self.root.load().proposed().into());
                let problem = store.tend(true).and_then(|()| self.agree_on_root(&store));
                (self.report)(problem.map(drop));
                store
            }
        };
        self.setup.store(Some(Setup::new(store, configs, &self.root.load())?.into()));
        self.needs_review.fetch_or(is_new, SeqCst);
        self.share_digests();
        if threads.is_empty() {
            self.is_stopping.store(false, SeqCst);
            for (name, run) in [
                ("store", Self::tend as fn(&Self)),
                ("leases", Self::keep_up),
                ("recovery", Self::recover),
            ] {
                let global = self.clone();
                let thread =
                    std::thread::Builder::new().name(name.to_owned()).spawn(move || run(&global));
                threads.push(thread.map_err(|error| Error::io("cannot start a thread", error))?);
            }
        }
        Ok(())
    }

    /// Gives every lease back, and lets go of the store.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        let threads = std::mem::take(&mut *self.threads.lock());
        self.setup.load().iter().for_each(|setup| setup.store.nudge());
        threads.into_iter().for_each(|thread| drop(thread.join()));
        self.setup.store(None);
    }

    /// Whether the zone called `name` is global.
    pub fn has(&self, name: &str) -> bool {
        self.setup.load().as_ref().is_some_and(|setup| setup.zones.contains_key(name))
    }

    /// What the store has for `key` in the global zone called `name`.
    pub fn identify(&self, name: &str, key: Key<'_>) -> Result<Identity> {
        let setup = self.setup.load_full().ok_or_else(|| not_global(name))?;
        Ok(setup.zone(name)?.policy.plan(&key, &Call::new(), None)?.identity)
    }

    /// The thread that keeps the connections and the root, and says when the store is down.
    fn tend(&self) {
        const ROOT_INTERVAL: Duration = Duration::from_secs(2);
        const FAILURE_LASTS: Duration = Duration::from_millis(1500);
        let (mut agreed_at, mut looked_at) = (Instant::now(), Instant::now());
        while let Some(setup) = self.setup.load_full().filter(|_| !self.is_stopping.load(SeqCst)) {
            setup.store.await_nudge();
            let (tended, has_lost) = (setup.store.tend(false), setup.store.take_loss());
            self.needs_review.fetch_or(has_lost, SeqCst);
            let is_due =
                has_lost || !self.root.load().is_agreed || agreed_at.elapsed() > ROOT_INTERVAL;
            let rooted = match is_due {
                true => self
                    .agree_on_root(&setup.store)
                    .and_then(|has_changed| self.rebuild_if(has_changed)),
                false => Ok(()),
            };
            if is_due {
                self.share_digests();
            }
            agreed_at = if is_due && rooted.is_ok() { Instant::now() } else { agreed_at };
            let outcome = tended.and(rooted);
            let passed = std::mem::replace(&mut looked_at, Instant::now()).elapsed();
            if outcome.is_err() || setup.store.is_settling() {
                for zone in setup.zones.keys().filter_map(|name| self.local.zone(name).ok()) {
                    zone.count_shared(
                        ratezone_core::Counter::DegradedMilliseconds,
                        passed.as_millis() as u64,
                    );
                }
            }
            // A store that answers, and fails every write, is not well.
            let recent = self
                .last_failure
                .lock()
                .clone()
                .filter(|failure| failure.0.elapsed() < FAILURE_LASTS);
            (self.report)(outcome.and(recent.map_or(Ok(()), |failure| Err(failure.1))));
        }
    }

    /// Has the workers, who report the refusals that they repeat, name keys as the store does.
    fn share_digests(&self) {
        let (Some(setup), root) = (self.setup.load_full(), self.root.load_full()) else { return };
        for config in setup.configs.iter().filter(|_| root.is_agreed) {
            let secret = root.secret_of(&config.settings.name);
            self.note_failure(self.local.adopt_digest_secret(config, secret).err());
        }
    }

    fn note_failure(&self, error: Option<Error>) {
        if let Some(error) = error {
            *self.last_failure.lock() = Some((Instant::now(), error));
        }
    }

    /// Names and digests follow the root.
    fn rebuild_if(&self, has_root_changed: bool) -> Result<()> {
        if has_root_changed {
            let _turn = self.threads.lock();
            if let Some(setup) = self.setup.load_full() {
                self.setup.store(Some(
                    Setup::new(setup.store.clone(), setup.configs.clone(), &self.root.load())?
                        .into(),
                ));
            }
        }
        Ok(())
    }
}
