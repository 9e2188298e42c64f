//! The shared-memory transport: each thread decides through a worker of its own.

use std::cell::RefCell;
use std::sync::Arc;

use arrayvec::ArrayVec;
use ratezone_core::http::RuleSet;
use ratezone_core::{Counter, Limit, MAX_REQUESTS, Op, Result, Verdict};
use ratezone_zone::{Patience, Prepared, Progress, Store, Worker};

use crate::detour::Detour;
use crate::limiter::{Blocking, Link};
use crate::sessions::Sessions;
use crate::{Decision, Request, Zone};

/// How many calls of a batch have their memory on its way at once.
const BATCH: usize = 32;

thread_local! {
    static SESSIONS: RefCell<Sessions<Session>> = const { Sessions::new() };
}

struct Session {
    worker: Worker,
    /// The worker's zones, by the number of their name.
    zones: Bound,
    /// Whether the worker is stranded, and the socket has yet to be found out of reach.
    wants_detour: bool,
    detour: Option<Detour>,
    /// The way to the daemon for calls that need the store.
    referrals: Option<Detour>,
}

type Bound = Vec<Option<Arc<ratezone_zone::Zone>>>;

fn with_session<T>(
    link: &Arc<Link>,
    store: &Arc<Store>,
    action: impl FnMut(&mut Session) -> T,
) -> Result<T> {
    let start = || {
        let worker = Worker::new(store.clone())?;
        Ok(Session {
            wants_detour: worker.stranded_from(None).is_some(),
            worker,
            zones: Vec::new(),
            detour: None,
            referrals: None,
        })
    };
    Sessions::with(&SESSIONS, link, |session| !session.worker.is_inherited(), start, action)
}

/// Starts this thread's session, so that a failure to do so is an error of connecting.
pub(crate) fn join(link: &Arc<Link>, store: &Arc<Store>) -> Result<()> {
    with_session(link, store, |_| ())
}

pub(crate) fn with_rules<T>(
    link: &Arc<Link>,
    store: &Arc<Store>,
    read: impl Fn(&Arc<RuleSet>) -> T,
) -> Result<T> {
    with_session(link, store, |session| {
        if session.worker.is_outdated() {
            session.follow_catalog();
        }
        read(session.worker.rules())
    })
}

pub(crate) fn prune() {
    Sessions::prune(&SESSIONS);
}

/// Runs the short path, if this thread is set up for `zone`. `None`, with nothing changed, leaves
/// the call and any error in it to [`run`].
#[inline(always)]
pub(crate) fn at_once<T>(
    zone: &Zone,
    decide: impl FnOnce(&mut Worker, &ratezone_zone::Zone) -> Option<T>,
) -> Option<T> {
    let decided = SESSIONS.try_with(
        #[inline(always)]
        move |sessions| {
            let mut sessions = sessions.try_borrow_mut().ok()?;
            let Session { worker, zones, .. } = sessions.current(&zone.limiter.link)?;
            if !worker.is_ready() {
                return None;
            }
            decide(worker, bound(zones, zone)?)
        },
    );
    decided.ok().flatten()
}

#[inline(always)]
fn bound<'a>(zones: &'a Bound, zone: &Zone) -> Option<&'a ratezone_zone::Zone> {
    zones.get(zone.name.number)?.as_deref()
}

/// Decides `requests` as one.
#[inline(always)]
pub(crate) fn run(
    link: &Arc<Link>,
    store: &Arc<Store>,
    op: Op,
    requests: &[Request<'_>],
    blocking: Blocking,
) -> Result<Option<(Verdict, usize)>> {
    // Not passed back through the session's layers, each of which would copy it.
    let mut decided = Ok(None);
    match with_session(link, store, |session| decided = session.run(op, requests, blocking)) {
        Ok(()) => decided,
        Err(_) => without_session(store, op, requests).map(Some),
    }
}

/// A new thread or child could not join, for want of a descriptor or of memory.
#[cold]
fn without_session(
    store: &Arc<Store>,
    op: Op,
    requests: &[Request<'_>],
) -> Result<(Verdict, usize)> {
    let zones = requests
        .iter()
        .map(|request| store.zone(request.zone.name()))
        .collect::<Result<Vec<_>>>()?;
    let policies = requests.iter().zip(zones.iter().map(|zone| zone.policy()));
    let degraded = crate::decision::degrade(op, policies)?;
    zones.iter().for_each(|zone| zone.count_shared(Counter::Degraded, 1));
    Ok(degraded)
}

pub(crate) fn check_each(
    link: &Arc<Link>,
    store: &Arc<Store>,
    requests: &[Request<'_>],
    each: &mut impl FnMut(Result<Decision>),
) {
    for batch in requests.chunks(BATCH) {
        let mut verdicts = ArrayVec::<Verdict, BATCH>::new();
        // `each` runs outside the session, and may itself make calls.
        let mut done = 0;
        while done < batch.len() {
            let _ = with_session(link, store, |session| {
                session.check_at_once(&batch[done..], &mut verdicts)
            });
            for verdict in verdicts.drain(..) {
                each(Ok(Decision::new(verdict, batch[done].zone.name())));
                done += 1;
            }
            if let Some(request) = batch.get(done) {
                each(request.zone.check_with(request.key, request.call));
                done += 1;
            }
        }
    }
}

impl Session {
    fn follow_catalog(&mut self) {
        self.worker.refresh();
        self.zones.clear();
        self.wants_detour = self.worker.stranded_from(None).is_some();
        self.detour.take_if(|_| !self.wants_detour);
    }

    fn bind(&mut self, zone: &Zone) -> Result<()> {
        if bound(&self.zones, zone).is_none() {
            *zone.name.entry(&mut self.zones) = Some(self.worker.zone(zone.name())?);
        }
        Ok(())
    }

    #[inline(never)]
    fn run(
        &mut self,
        op: Op,
        requests: &[Request<'_>],
        blocking: Blocking,
    ) -> Result<Option<(Verdict, usize)>> {
        let mut patience = Patience::default();
        loop {
            if self.worker.is_outdated() {
                self.follow_catalog();
            }
            if self.wants_detour
                && let Some(decided) = self.go_round(op, requests, blocking)
            {
                return decided;
            }
            match self.attempt(op, requests, &mut patience)? {
                Progress::Done(verdict, index) => return Ok(Some((verdict, index))),
                Progress::Wait(_) | Progress::Referred if blocking == Blocking::Never => {
                    return Ok(None);
                }
                Progress::Wait(pause) => std::thread::sleep(pause),
                Progress::Outdated => self.follow_catalog(),
                Progress::Referred => match self.refer(op, requests) {
                    Some(decided) => return decided.map(Some),
                    None => patience.is_cut_off = true,
                },
            }
        }
    }

    fn refer(&mut self, op: Op, requests: &[Request<'_>]) -> Option<Result<(Verdict, usize)>> {
        if self.referrals.is_none() {
            self.referrals = Detour::unopened(self.worker.directory()?);
        }
        self.referrals.as_mut()?.ask(op, requests)
    }

    /// Decides on the socket, if the worker cannot map a zone of the call and that is in reach.
    #[cold]
    fn go_round(
        &mut self,
        op: Op,
        requests: &[Request<'_>],
        blocking: Blocking,
    ) -> Option<Result<Option<(Verdict, usize)>>> {
        if self.worker.is_review_due() {
            self.follow_catalog();
        }
        let directory = requests
            .iter()
            .find_map(|request| self.worker.stranded_from(Some(request.zone.name())))?;
        if blocking == Blocking::Never {
            return Some(Ok(None));
        } else if self.detour.is_none() {
            self.detour = Detour::open(directory);
            self.wants_detour = self.detour.is_some();
        }
        self.detour.as_mut().map(|detour| detour.run(op, requests))
    }

    #[inline(always)]
    fn attempt(
        &mut self,
        op: Op,
        requests: &[Request<'_>],
        patience: &mut Patience,
    ) -> Result<Progress> {
        requests.iter().try_for_each(|request| self.bind(request.zone))?;
        let zone =
            |request: &Request<'_>| bound(&self.zones, request.zone).expect("it was just bound");
        let mut own_limits = ArrayVec::<Option<Limit>, MAX_REQUESTS>::new();
        if requests.iter().any(|request| request.call.has_own_limit()) {
            for request in requests {
                own_limits.push(zone(request).policy().own_limit(&request.call)?);
            }
        }
        let mut calls = ArrayVec::<Prepared<'_>, MAX_REQUESTS>::new();
        for (index, request) in requests.iter().enumerate() {
            let own_limit = own_limits.get(index).and_then(Option::as_ref);
            calls.push(zone(request).prepare(op, &request.key, &request.call, own_limit)?);
        }
        if calls.len() > 1
            && self.worker.is_ready()
            && let Some((index, verdict)) = self.worker.pass_all_at_once(&calls)
        {
            return Ok(Progress::Done(verdict, index));
        }
        self.worker.transact(&calls, patience)
    }

    /// Checks leading `requests` with their memory fetched ahead, up to the first that needs more:
    /// a limit of its own, a wait, a new catalog, or an error.
    fn check_at_once(&mut self, requests: &[Request<'_>], verdicts: &mut ArrayVec<Verdict, BATCH>) {
        if self.worker.is_outdated() {
            return;
        }
        let mut calls = ArrayVec::<Prepared<'_>, BATCH>::new();
        for Request { zone, key, call } in requests {
            let zone =
                bound(&self.zones, zone).filter(|_| !call.has_own_limit() && !self.wants_detour);
            let Some(Ok(call)) = zone.map(|zone| zone.prepare(Op::Check, key, call, None)) else {
                break;
            };
            call.prefetch();
            calls.push(call);
        }
        calls.iter().for_each(Prepared::prefetch_further);
        let (now, mut patience) = (self.worker.now(), Patience::default());
        for call in &calls {
            match self.worker.decide(call, now, &mut patience) {
                Ok(Progress::Done(verdict, _)) => verdicts.push(verdict),
                _ => break,
            }
        }
    }
}
