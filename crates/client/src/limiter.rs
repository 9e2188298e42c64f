//! A connection to the zones of one runtime directory, by either transport.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ratezone_core::http::RuleSet;
use ratezone_core::units::parse_time;
use ratezone_core::{Error, ErrorKind, MAX_REQUESTS, Op, Result, Verdict, ZoneStats, unknown};
use ratezone_zone::{Publisher, Store, directory};

use crate::socket::Endpoint;
use crate::{Config, Decision, Request, Zone, shared, socket};

/// How calls reach the zones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// Shared memory if this process can map the zone files, and else the socket.
    #[default]
    Auto,
    /// Shared memory: the decision is made in this process, with no system call.
    Shared,
    /// The daemon's Unix socket.
    Socket,
}

impl Transport {
    const ALL: [Self; 3] = [Self::Auto, Self::Shared, Self::Socket];

    /// The word for it on command lines and in the bindings.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Shared => "shared",
            Self::Socket => "socket",
        }
    }
}

impl std::str::FromStr for Transport {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(text));
        found
            .ok_or_else(|| Error::argument(unknown("transport", text, Self::ALL.map(Self::as_str))))
    }
}

pub(crate) enum Link {
    Shared(Arc<Store>),
    Socket(Endpoint),
}

impl Drop for Link {
    fn drop(&mut self) {
        shared::prune();
        socket::prune();
    }
}

/// Whether a call may sleep or do I/O.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blocking {
    Allowed,
    Never,
}

/// The zones of one runtime directory.
#[derive(Clone)]
pub struct Limiter {
    pub(crate) link: Arc<Link>,
    /// The rules of an embedded configuration.
    pub(crate) own_rules: Option<Arc<RuleSet>>,
}

impl Limiter {
    /// Connects to `directory`; else to `RATEZONE_DIR`, `/run/ratezone` if it exists, or the
    /// per-user directory. Shared memory needs the zones to exist, and no daemon to be running.
    ///
    /// If `RATEZONE_WAIT` is set, as to `30s`, this waits that long for a daemon to start.
    pub fn connect(directory: Option<&Path>, transport: Transport) -> Result<Self> {
        Self::connect_within(directory, transport, Self::patience()?)
    }

    /// How long [`Limiter::connect`] waits for a daemon to start. For bindings that wait in turns.
    #[doc(hidden)]
    pub fn patience() -> Result<Duration> {
        let text = std::env::var("RATEZONE_WAIT").ok().filter(|text| !text.is_empty());
        let time = text.map_or(Ok(0), |text| parse_time(&text));
        time.map(Duration::from_nanos).map_err(|error| error.at("RATEZONE_WAIT"))
    }

    /// As [`Limiter::connect`], for a worker that may start up to `timeout` before its daemon.
    pub fn connect_within(
        directory: Option<&Path>,
        transport: Transport,
        timeout: Duration,
    ) -> Result<Self> {
        let started = Instant::now();
        loop {
            match Self::connect_once(&directory::locate(directory)?, transport) {
                Err(error)
                    if error.kind() == ErrorKind::NoDaemon && started.elapsed() < timeout =>
                {
                    std::thread::sleep(Duration::from_millis(20));
                }
                connected => return connected,
            }
        }
    }

    fn connect_once(directory: &Path, transport: Transport) -> Result<Self> {
        let socket = || socket::connect(directory).map(|link| Self { link, own_rules: None });
        if transport == Transport::Socket {
            return socket();
        }
        let error = match Store::open(directory) {
            Ok(store) => return Self::on(store),
            Err(error) => error,
        };
        // Under socket activation, connecting is what starts the daemon and brings the files.
        let fallback = socket()
            .map_err(|other| if other.kind() == ErrorKind::NoDaemon { error } else { other })?;
        match Store::open(directory) {
            // They are closed to us, of a newer layout, or not in this container.
            Err(_) if transport == Transport::Auto => Ok(fallback),
            store => Self::on(store?),
        }
    }

    /// Creates the zones of `config` with no daemon, or joins them if another process has.
    ///
    /// Processes that name one directory share its zones, and may start at the same time. The
    /// last to start sets each zone's limits, as a reload would, and usage carries over.
    pub fn embedded(config: &Config, directory: Option<&Path>) -> Result<Self> {
        let directory = directory::locate(directory)?;
        ratezone_zone::publish(&directory, config.as_ref(), Publisher::Embedded)?;
        Ok(Self::on(Store::open(&directory)?)?.with_rules_of(config))
    }

    pub(crate) fn with_rules_of(self, config: &Config) -> Self {
        Self { own_rules: Some(config.as_ref().rules.clone().into()), ..self }
    }

    /// The HTTP rules, unless they are still `known`. Those of a daemon follow its reloads: at once
    /// in shared memory, and within a second on the socket, where asking may block.
    #[doc(hidden)]
    pub fn rules_unless(&self, known: Option<&Arc<RuleSet>>) -> Result<Option<Arc<RuleSet>>> {
        let if_new = |rules: &Arc<RuleSet>| {
            known.is_none_or(|known| !Arc::ptr_eq(known, rules)).then(|| rules.clone())
        };
        match (&self.own_rules, &*self.link) {
            (Some(rules), _) => Ok(if_new(rules)),
            (_, Link::Shared(store)) => shared::with_rules(&self.link, store, if_new),
            (_, Link::Socket(endpoint)) => Ok(if_new(&socket::rules(&self.link, endpoint)?)),
        }
    }

    pub(crate) fn on(store: Arc<Store>) -> Result<Self> {
        let link = Arc::new(Link::Shared(store.clone()));
        shared::join(&link, &store)?;
        Ok(Self { link, own_rules: None })
    }

    /// The transport in use, which is never [`Transport::Auto`].
    pub fn transport(&self) -> Transport {
        match *self.link {
            Link::Shared(_) => Transport::Shared,
            Link::Socket(_) => Transport::Socket,
        }
    }

    /// The zone called `name`. Keep it: finding it costs more than a check.
    pub fn zone(&self, name: &str) -> Result<Zone> {
        Ok(match &*self.link {
            Link::Shared(store) => {
                Zone::new(self.clone(), name, &store.zone(name)?.policy().settings, None)
            }
            Link::Socket(endpoint) => {
                let fallback = socket::describe(&self.link, endpoint, name)?;
                Zone::new(self.clone(), name, &fallback.settings(), Some(fallback))
            }
        })
    }

    /// Checks up to [`MAX_REQUESTS`] requests as one: all are charged, or none.
    ///
    /// A refusal names the zone with the longest wait. A pass names the one with the longest
    /// delay, or else the least remaining. Requests on one key of one zone add their costs.
    pub fn check_all(&self, requests: &[Request<'_>]) -> Result<Decision> {
        self.check_together(requests, Blocking::Allowed).map(blocked_until_done)
    }

    /// As [`Limiter::check_all`], but gives `None`, with nothing done, where that would block.
    pub fn try_check_all(&self, requests: &[Request<'_>]) -> Result<Option<Decision>> {
        self.check_together(requests, Blocking::Never)
    }

    fn check_together(
        &self,
        requests: &[Request<'_>],
        blocking: Blocking,
    ) -> Result<Option<Decision>> {
        self.admit(requests)?;
        self.run(Op::Check, requests, blocking)
    }

    /// An error unless `requests` can be one call.
    pub(crate) fn admit(&self, requests: &[Request<'_>]) -> Result<()> {
        if !(1..=MAX_REQUESTS).contains(&requests.len()) {
            return Err(ratezone_core::wrong_request_count(requests.len()));
        }
        requests.iter().try_for_each(|request| self.owns(request))
    }

    /// Checks each request by itself, and gives their results in order. For many keys this is
    /// faster than single checks: memory is fetched ahead, and the socket makes fewer round trips.
    pub fn check_many(&self, requests: &[Request<'_>]) -> Vec<Result<Decision>> {
        let mut results = Vec::with_capacity(requests.len());
        self.check_each(requests, |result| results.push(result));
        results
    }

    /// As [`Limiter::check_many`], but hands each result to `each`, and allocates nothing.
    pub fn check_each(&self, requests: &[Request<'_>], mut each: impl FnMut(Result<Decision>)) {
        for run in requests.chunk_by(|a, b| Arc::ptr_eq(&a.zone.limiter.link, &b.zone.limiter.link))
        {
            let link = &run[0].zone.limiter.link;
            match &**link {
                Link::Shared(store) => shared::check_each(link, store, run, &mut each),
                Link::Socket(endpoint) => socket::check_each(link, endpoint, run, &mut each),
            }
        }
    }

    /// The statistics of one zone, or of all. It takes time in proportion to the keys held.
    pub fn stats(&self, zone: Option<&str>) -> Result<Vec<ZoneStats>> {
        match &*self.link {
            Link::Shared(store) => store.stats(zone),
            Link::Socket(endpoint) => socket::stats(&self.link, endpoint, zone),
        }
    }

    /// The store, if its clock is a manual one.
    pub(crate) fn manual_clock(&self) -> Option<&Store> {
        match &*self.link {
            Link::Shared(store) if store.has_manual_clock() => Some(store),
            _ => None,
        }
    }

    /// How long to really sleep for `pause` to pass. A manual clock is moved on instead.
    pub(crate) fn pass_time(&self, pause: Duration) -> Duration {
        let Some(store) = self.manual_clock() else { return pause };
        store
            .set_time(store.time().saturating_add(pause.as_nanos().try_into().unwrap_or(u64::MAX)));
        Duration::ZERO
    }

    /// Decides `requests` as one.
    pub(crate) fn run(
        &self,
        op: Op,
        requests: &[Request<'_>],
        blocking: Blocking,
    ) -> Result<Option<Decision>> {
        let decided = self.decide(op, requests, blocking)?;
        Ok(decided.map(|(verdict, index)| Decision::new(verdict, requests[index].zone.name())))
    }

    /// As [`Limiter::run`], by the short way if there is one request.
    #[inline(always)]
    pub(crate) fn run_any(
        &self,
        op: Op,
        requests: &[Request<'_>],
        blocking: Blocking,
    ) -> Result<Option<Decision>> {
        if let [Request { zone, key, call }] = requests
            && let Some(verdict) = zone.call_any(op, key, call)
        {
            return Ok(Some(Decision::new(verdict, zone.name())));
        }
        self.run(op, requests, blocking)
    }

    /// The verdict, and the index of the request that it comes from.
    #[inline(always)]
    pub(crate) fn decide(
        &self,
        op: Op,
        requests: &[Request<'_>],
        blocking: Blocking,
    ) -> Result<Option<(Verdict, usize)>> {
        match &*self.link {
            Link::Shared(store) => shared::run(&self.link, store, op, requests, blocking),
            Link::Socket(_) if blocking == Blocking::Never => Ok(None),
            Link::Socket(endpoint) => socket::run(&self.link, endpoint, op, requests).map(Some),
        }
    }

    fn owns(&self, request: &Request<'_>) -> Result<()> {
        if Arc::ptr_eq(&self.link, &request.zone.limiter.link) {
            return Ok(());
        }
        let zone = request.zone.name();
        Err(Error::argument(format!(
            "zone {zone:?} is another limiter's; take all zones of a call from one"
        )))
    }
}

pub(crate) fn blocked_until_done<T>(decision: Option<T>) -> T {
    decision.expect("a call that may block always decides")
}

impl std::fmt::Debug for Limiter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Limiter")
            .field("transport", &self.transport())
            .finish_non_exhaustive()
    }
}
