//! The keeping of the zones: reloads, repairs and snapshots, one at a time and off the event loop.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use ratezone::{Config, Error, ErrorKind, Result};
use ratezone_core::Shape;
use ratezone_global::Global;
use ratezone_zone::directory::{self, Access};
use ratezone_zone::{Keeper, Publisher, Stewardship, Store};
use rustix::process::Signal;
use sd_notify::NotifyState;

use super::http::Endpoint;
use super::keeper::KeeperThread;
use super::listener::Lease;
use super::monitor::MonitorThread;
use super::{Arguments, log};

const BUILT_IN_CONFIG: &str = include_str!("../../dist/built-in.toml");
const SNAPSHOT: &str = "ratezone.snapshot";

pub(super) fn load_config(arguments: &Arguments) -> Result<Config> {
    arguments.config.as_deref().map_or_else(|| Config::parse(BUILT_IN_CONFIG), crate::load_config)
}

/// What the steward is asked to do.
pub(super) enum Errand {
    /// Reload, and hand the outcome to this.
    Reload(Box<dyn FnOnce(Result<Vec<String>>) + Send>),
    Stop,
}

/// The steward's duties.
#[derive(Clone, Copy)]
pub(super) enum Duty {
    Reload,
    Restore,
    Repair,
    Snapshot,
    Marks,
    Store,
}

/// Why each duty failed the last time that it ran.
#[derive(Clone, Default)]
pub(super) struct Problems(Arc<Mutex<[Option<String>; 6]>>);

impl Problems {
    pub(super) fn list(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().flatten().cloned().collect()
    }

    /// A duty that keeps failing in one way is logged once. A reload is someone's act, so each is.
    pub(super) fn record<T>(&self, duty: Duty, result: Result<T>) -> Result<T> {
        let problem = result.as_ref().err().map(Error::to_string);
        let before = std::mem::replace(
            &mut self.0.lock().unwrap_or_else(PoisonError::into_inner)[duty as usize],
            problem.clone(),
        );
        if let Some(problem) = problem
            .filter(|problem| matches!(duty, Duty::Reload) || before.as_ref() != Some(problem))
        {
            log::error(problem);
        } else if matches!((duty, before, &result), (Duty::Store, Some(_), Ok(_))) {
            log::notice("the store of the global zones is back");
        }
        result
    }
}

pub(super) struct Steward {
    pub config: Config,
    pub store: Arc<Store>,
    pub snapshot: Option<PathBuf>,
    pub problems: Problems,
    pub endpoint: Endpoint,
    pub global: Arc<Global>,
    arguments: Arguments,
    directory: PathBuf,
    /// The store's activity when its zones were last examined and saved.
    settled: Option<u64>,
    /// At work while there are budgets and a state directory.
    keeper: Option<KeeperThread>,
    monitor: Option<MonitorThread>,
    lease: Lease,
    _state_lock: Option<File>,
}

fn publish(
    arguments: &Arguments,
    directory: &Path,
    config: &Config,
    options: Stewardship<'_>,
    problems: &Problems,
) -> Result<Vec<String>> {
    let access = Access { group: arguments.group, is_private: arguments.socket_only };
    let options = Stewardship { manual_time: arguments.manual_clock, access, ..options };
    let snapshot = options.snapshot.filter(|path| path.exists());
    let notes = ratezone_zone::publish(directory, config.as_ref(), Publisher::Daemon(options))?;
    for note in &notes {
        if note.starts_with("restored ") { log::notice(note) } else { log::warning(note) }
    }
    if snapshot.is_some_and(|path| !path.exists()) {
        let message = "a damaged snapshot was set aside, and usage may have been lost with it; \
                       a reload clears this problem";
        let _ = problems.record::<()>(Duty::Restore, Err(Error::new(ErrorKind::Layout, message)));
    }
    Ok(notes)
}

impl Steward {
    /// Creates the zones, or takes up those that are there.
    pub(super) fn start(
        arguments: &Arguments,
        directory: &Path,
        config: Config,
        lease: Lease,
    ) -> Result<Self> {
        log::set_format(config.as_ref().monitoring.format);
        let state = arguments.state_directory(directory);
        let state_lock = state
            .as_deref()
            .map(claim_state)
            .transpose()
            .map_err(|error| error.at("--state-dir"))?;
        let snapshot = state.map(|state| state.join(SNAPSHOT));
        let options = Stewardship { snapshot: snapshot.as_deref(), ..Stewardship::default() };
        let problems = Problems::default();
        publish(arguments, directory, &config, options, &problems)?;
        let store = Store::open(directory)?;
        let reported = problems.clone();
        let global =
            Global::new(store.clone(), move |outcome| drop(reported.record(Duty::Store, outcome)))?;
        global.follow(config.as_ref())?;
        let mut steward = Self {
            global,
            keeper: None,
            monitor: Some(MonitorThread::start(&store, &config)?),
            config,
            store,
            snapshot,
            endpoint: Endpoint::new(arguments, directory, problems.clone()),
            problems,
            arguments: arguments.clone(),
            directory: directory.to_owned(),
            settled: None,
            lease,
            _state_lock: state_lock,
        };
        steward.keep_budgets().map(|()| steward)
    }

    fn keep_budgets(&mut self) -> Result<()> {
        let Some(snapshot) = &self.snapshot else { return Ok(()) };
        if !self
            .config
            .as_ref()
            .zones
            .iter()
            .any(|zone| matches!(zone.settings.shape, Shape::Budget { .. }))
        {
            self.keeper = None;
            return Keeper::remove_marks(snapshot);
        } else if self.keeper.is_none() {
            self.keeper = Some(KeeperThread::start(&self.store, snapshot, self.problems.clone())?);
        }
        Ok(())
    }

    /// Saves the last snapshot, which has the budgets exactly, so that their marks can go.
    fn stop(mut self) -> Result<()> {
        self.endpoint.stop();
        self.global.stop();
        self.keeper = None;
        let saved = self.round();
        self.monitor.take().into_iter().for_each(MonitorThread::stop);
        saved.and_then(|()| self.snapshot.as_deref().map_or(Ok(()), Keeper::remove_marks))
    }

    /// Carries out `errands`, and makes a round at each interval and at the end.
    pub(super) fn run(mut self, errands: &Receiver<Errand>) -> Result<()> {
        let mut last_round = Instant::now();
        loop {
            match errands.recv_deadline(
                last_round + Duration::from_nanos(self.config.as_ref().snapshot_interval),
            ) {
                Ok(Errand::Reload(done)) => done(self.reload()),
                // The socket has gone with the lock, and only a new daemon can bring both back.
                Err(RecvTimeoutError::Timeout) if self.lease.is_lost() => {
                    let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::TERM);
                    let message = format!(
                        "the files in {} have been removed; start ratezoned again",
                        self.directory.display()
                    );
                    return self.stop().and(Err(Error::new(ErrorKind::Io, message)));
                }
                Err(RecvTimeoutError::Timeout) => {
                    last_round = Instant::now();
                    let _ = self.problems.clone().record(Duty::Snapshot, self.round());
                }
                Ok(Errand::Stop) | Err(RecvTimeoutError::Disconnected) => return self.stop(),
            }
        }
    }

    fn reload(&mut self) -> Result<Vec<String>> {
        let now = NotifyState::monotonic_usec_now();
        log::notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
        let reloaded = load_config(&self.arguments).and_then(|config| {
            let options =
                Stewardship { refuses_losses: true, is_urgent: true, ..self.rebuilding() };
            let opened = self.endpoint.open(&config)?;
            self.problems.record(Duty::Restore, Ok(()))?;
            let mut notes = self.publish(&config, options)?;
            self.global.follow(config.as_ref())?;
            notes.extend(self.endpoint.serve(&config, opened)?);
            self.monitor.iter().for_each(|monitor| monitor.follow(&config));
            (self.config, self.settled) = (config, None);
            let kept = self.keep_budgets();
            let _ = self.problems.record(Duty::Marks, kept);
            log::notice("reloaded the configuration");
            Ok(notes)
        });
        log::notify(&[NotifyState::Ready]);
        self.problems.record(
            Duty::Reload,
            reloaded.map_err(|error| {
                error.at("the reload is refused, and the old configuration stays")
            }),
        )
    }

    fn publish(&self, config: &Config, options: Stewardship<'_>) -> Result<Vec<String>> {
        publish(&self.arguments, &self.directory, config, options, &self.problems)
    }

    /// Files that are lost are rebuilt from the last snapshot. It is not read otherwise.
    fn rebuilding(&self) -> Stewardship<'_> {
        Stewardship {
            snapshot: self.snapshot.as_deref().filter(|_| !self.store.is_in_order()),
            ..Stewardship::default()
        }
    }

    /// Repairs what is damaged, and saves a snapshot. With no call since the last, it reads no table.
    fn round(&mut self) -> Result<()> {
        // The files come first: touching a mapping whose file was cut short is a SIGBUS.
        let activity = self.store.is_in_order().then(|| self.store.activity());
        if activity.is_some()
            && activity == self.settled
            && self.snapshot.as_deref().is_none_or(Path::exists)
        {
            return Ok(());
        }
        // Files that were removed are still mapped, and whole.
        let is_evicted = self.lease.is_lost();
        let repaired = match !is_evicted && (activity.is_none() || self.store.is_garbled()) {
            true => self.publish(&self.config, self.rebuilding()).map(drop),
            false => Ok(()),
        };
        let repaired = self
            .problems
            .record(Duty::Repair, repaired.map_err(|error| error.at("cannot repair the zones")));
        if let Some(path) = &self.snapshot {
            if activity.is_none() {
                repaired.clone()?;
            }
            self.store.save(path)?;
        }
        self.settled = activity.filter(|_| repaired.is_ok());
        Ok(())
    }
}

/// Creates the state directory, and keeps other daemons out of it for as long as the file is open.
fn claim_state(state: &Path) -> Result<File> {
    directory::create(state)?;
    let (path, place) = (state.join("ratezone.snapshot.lock"), state.display());
    let lock = File::options().append(true).create(true).mode(0o600).open(path);
    let writable = lock.and_then(|lock| {
        Ok(rustix::fs::access(state, rustix::fs::Access::WRITE_OK).map(|()| lock)?)
    });
    let lock =
        writable.map_err(|error| Error::io(format_args!("cannot write in {place}"), error))?;
    lock.try_lock().map(|()| lock).map_err(|_| {
        Error::new(
            ErrorKind::AlreadyRunning,
            format!("another ratezoned keeps its snapshots in {place}; give each its own"),
        )
    })
}
