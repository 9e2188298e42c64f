//! The daemon's side of the zones: requests from the wire, decided on the shared memory.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use arrayvec::ArrayVec;
use ratezone_core::algorithm::Now;
use ratezone_core::config::{AlgorithmName, MAX_ZONES};
use ratezone_core::transaction::Question;
use ratezone_core::wire::{self, Frame, FrameType, Item, KeyParts, Reply, ZoneInfo};
use ratezone_core::{Call, Counter, Error, ErrorKind, Limit, MAX_REQUESTS, Op, Result};
use ratezone_global::Global;
use ratezone_zone::{Guest, Patience, Prepared, Progress, Store, Worker, Zone};

use super::session::Cursor;

/// How many calls of a pipeline have their memory on its way at once.
pub(super) const LOOKAHEAD: usize = 32;

const PLAIN: Call<'static> = Call::new();

/// A name keeps its number for the daemon's life, whether or not its zone stays.
#[derive(Default)]
struct Numbering {
    names: Mutex<Vec<String>>,
    /// How many there are, for a look that takes no lock.
    count: AtomicUsize,
}

/// What the engine keeps for one connection.
#[derive(Default)]
pub(super) struct Caller {
    pub patience: Patience,
    pub is_administrator: bool,
    /// The owner of its slots, once it has asked for one. They come back when this is dropped.
    pub guest: Option<Guest>,
}

impl Caller {
    /// Decides a call with the store. Its local requests are decided here, whatever wait that takes.
    #[inline(never)]
    fn consult(
        &mut self,
        global: &Global,
        worker: &mut Worker,
        calls: &[Prepared<'_>],
    ) -> Result<Progress> {
        self.patience.is_cut_off = true;
        let mut local = |worker: &mut Worker, calls: &[Prepared<'_>]| loop {
            match self.transact(worker, calls)? {
                Progress::Done(verdict, index) => return Ok((verdict, index)),
                Progress::Wait(pause) => std::thread::sleep(pause),
                Progress::Outdated | Progress::Referred => worker.defer_refresh(),
            }
        };
        global
            .decide(worker, calls, &mut local)
            .map(|(verdict, index)| Progress::Done(verdict, index))
    }

    fn transact(&mut self, worker: &mut Worker, calls: &[Prepared<'_>]) -> Result<Progress> {
        let questions = || calls.iter().map(Prepared::question);
        if questions().any(|it| it.ask.op.is_order()) && !self.is_administrator {
            return Err(super::tasks::not_administrator());
        }
        let mut transact = |worker: &mut Worker| worker.transact(calls, &mut self.patience);
        let takes_slot = |it: &Question<'_>| {
            it.ask.op.counts() && it.policy.settings.algorithm == AlgorithmName::Concurrency
        };
        if questions().any(takes_slot) {
            worker.for_guest(&mut self.guest, transact)
        } else {
            transact(worker)
        }
    }
}

/// A worker of the daemon, and the numbers that connections know zones by.
pub(super) struct Engine {
    pub worker: Worker,
    numbering: Arc<Numbering>,
    zones: Vec<(String, Option<Arc<Zone>>)>,
    store: Arc<Store>,
    global: Arc<Global>,
    /// Whether it may wait for the store, as a desk's may and the event loop's may not.
    may_wait: bool,
}

impl Engine {
    pub(super) fn new(store: Arc<Store>, global: Arc<Global>) -> Result<Self> {
        let (worker, numbering) = (Worker::new(store.clone())?, Arc::default());
        Ok(Self { worker, numbering, zones: Vec::new(), store, global, may_wait: false })
    }

    /// One for a desk.
    pub(super) fn sibling(&self) -> Result<Self> {
        let numbering = self.numbering.clone();
        Ok(Self {
            numbering,
            may_wait: true,
            ..Self::new(self.store.clone(), self.global.clone())?
        })
    }

    /// Follows whatever has changed since the last turn.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        if self.worker.is_outdated() {
            self.follow_catalog();
        }
        // A client has a number only by a reply, which was sent after the count was stored.
        if self.numbering.count.load(Relaxed) != self.zones.len() {
            self.follow_numbering(None);
        }
    }

    /// Takes up the numbers that other engines have given out, and gives one to `name` if need be.
    fn follow_numbering(&mut self, name: Option<&str>) {
        let mut names = self.numbering.names.lock().unwrap_or_else(PoisonError::into_inner);
        let new = name.filter(|name| names.iter().all(|known| known != name));
        names.extend(new.map(str::to_owned));
        self.numbering.count.store(names.len(), Relaxed);
        let news = names[self.zones.len()..].iter();
        self.zones.extend(news.map(|name| (name.clone(), self.worker.zone(name).ok())));
    }

    pub(super) fn follow_catalog(&mut self) {
        self.worker.refresh();
        self.zones.iter_mut().for_each(|(name, zone)| *zone = self.worker.zone(name).ok());
    }

    pub(super) fn open(&mut self, name: &[u8]) -> Result<Reply> {
        let zone = self.worker.zone(&String::from_utf8_lossy(name))?;
        self.follow_numbering(Some(zone.name()));
        let number =
            self.zones.iter().position(|known| known.0 == zone.name()).unwrap_or(usize::MAX);
        let number = u16::try_from(number).map_err(|_| {
            Error::argument(format!(
                "far over {MAX_ZONES} zones have come and gone; restart ratezoned"
            ))
        })?;
        let policy = zone.policy();
        Ok(Reply::Zone(ZoneInfo {
            number,
            limit: policy.limit().limit(),
            settings: policy.settings.clone().into(),
        }))
    }

    pub(super) fn rules(&self) -> Reply {
        Reply::Rules(Box::new((**self.worker.rules()).clone()))
    }

    pub(super) fn count_degraded(&mut self, body: &[u8]) -> Result<Reply> {
        let Ok([low, high, calls @ ..]) = <[u8; 10]>::try_from(body) else {
            return Err(wire::malformed(
                "a DEGRADED frame holds a zone and a count, 10 bytes in all",
            ));
        };
        let zone = zone_at(&self.zones, u16::from_le_bytes([low, high]))?;
        zone.count_shared(Counter::Degraded, u64::from_le_bytes(calls));
        Ok(Reply::Done)
    }

    /// Answers the checks with no arguments at `cursor`, with their memory fetched ahead, up to the
    /// first that needs more: a wait, the store or an error. Says whether it answered any.
    #[inline(never)]
    pub(super) fn check_plain(
        &mut self,
        cursor: &mut Cursor<'_>,
        now: Now,
        output: &mut Vec<u8>,
    ) -> bool {
        let (mut checks, mut ahead) = (ArrayVec::<_, LOOKAHEAD>::new(), *cursor);
        while !checks.is_full()
            && let Some((zone, key)) = ahead.take_plain_check()
            && let Some((_, Some(zone))) = self.zones.get(usize::from(zone))
        {
            checks.push((zone, key, ahead));
        }
        let mut calls = ArrayVec::<_, LOOKAHEAD>::new();
        for (zone, key, after) in &checks {
            let Ok(call) = zone.prepare(Op::Check, key, &PLAIN, None) else { break };
            call.prefetch();
            calls.push((call, after));
        }
        let before = output.len();
        for (call, after) in &calls {
            let progress = self.worker.decide(call, now, &mut Patience::default());
            let Ok(Progress::Done(verdict, _)) = &progress else { break };
            wire::encode_decision(output, verdict, 0);
            *cursor = **after;
        }
        output.len() > before
    }

    /// Decides the item at the front of `body`, and takes it.
    #[inline(always)]
    pub(super) fn decide_one(
        &mut self,
        op: Op,
        body: &mut &[u8],
        now: Now,
        caller: &mut Caller,
    ) -> Result<Progress> {
        let mut parts = KeyParts::new();
        let Item { zone, key, call } = wire::decode_item(body, &mut parts)?;
        let zone = zone_at(&self.zones, zone)?;
        let own_limit = zone.policy().own_limit(&call)?;
        let call = zone.prepare(op, &key, &call, own_limit.as_ref())?;
        let progress = match op.is_basic() {
            true => self.worker.decide(&call, now, &mut caller.patience)?,
            false => caller.transact(&mut self.worker, &[call])?,
        };
        match progress {
            Progress::Referred if self.may_wait => {
                caller.consult(&self.global, &mut self.worker, &[call])
            }
            progress => Ok(progress),
        }
    }

    pub(super) fn identify(&self, mut body: &[u8]) -> Result<Reply> {
        let mut parts = KeyParts::new();
        let Item { zone, key, call } = wire::decode_item(&mut body, &mut parts)?;
        let policy = zone_at(&self.zones, zone)?.policy();
        Ok(Reply::Digest(match policy.settings.is_global() {
            true => self.global.identify(&policy.settings.name, key)?,
            false => policy.plan(&key, &call, None)?.identity,
        }))
    }

    pub(super) fn decide_all(
        &mut self,
        op: Op,
        mut body: &[u8],
        caller: &mut Caller,
    ) -> Result<Progress> {
        let mut parts: [KeyParts<'_>; MAX_REQUESTS] = Default::default();
        let mut items = ArrayVec::<(&Zone, Item<'_>, Option<Limit>), MAX_REQUESTS>::new();
        for parts in &mut parts {
            if !body.is_empty() {
                let item = wire::decode_item(&mut body, parts)?;
                let zone = zone_at(&self.zones, item.zone)?;
                items.push((zone, item, zone.policy().own_limit(&item.call)?));
            }
        }
        if !body.is_empty() {
            return Err(Error::argument(format!(
                "check_all takes at most {MAX_REQUESTS} requests"
            )));
        }
        let calls = items
            .iter()
            .map(|(zone, item, own)| zone.prepare(op, &item.key, &item.call, own.as_ref()));
        let calls = calls.collect::<Result<ArrayVec<_, MAX_REQUESTS>>>()?;
        match caller.transact(&mut self.worker, &calls)? {
            Progress::Referred if self.may_wait => {
                caller.consult(&self.global, &mut self.worker, &calls)
            }
            progress => Ok(progress),
        }
    }

    /// Starts fetching the memory of the calls in `body` and then `frames`, up to [`LOOKAHEAD`].
    pub(super) fn prefetch<'a>(&self, mut body: &'a [u8], mut frames: &'a [u8]) {
        let mut parts = KeyParts::new();
        for _ in 0..LOOKAHEAD {
            if body.is_empty() {
                let Ok(Some(frame @ Frame { kind: FrameType::Each(_), .. })) =
                    wire::decode_frame(frames)
                else {
                    return;
                };
                (body, frames) = (frame.body, &frames[frame.length()..]);
            }
            let Ok(item) = wire::decode_item(&mut body, &mut parts) else { return };
            let Ok(zone) = zone_at(&self.zones, item.zone) else { return };
            zone.prefetch(&item.key);
        }
    }
}

#[inline(always)]
fn zone_at(zones: &[(String, Option<Arc<Zone>>)], number: u16) -> Result<&Zone> {
    match zones.get(usize::from(number)) {
        Some((_, Some(zone))) => Ok(zone),
        Some((name, None)) => Err(Error::new(
            ErrorKind::UnknownZone,
            format!("zone {name:?} is no longer configured"),
        )),
        None => Err(Error::new(
            ErrorKind::UnknownZone,
            format!("no zone has number {number}; open it by name first"),
        )),
    }
}
