//! One thread's place in a store: its lane, its clock, and the view that it decides under.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use ratezone_core::algorithm::Now;
use ratezone_core::http::RuleSet;
use ratezone_core::{Error, Result};

use crate::clock::Clock;
use crate::control::{Header, SHARED_LANE};
use crate::journal::Lane;
use crate::memory::One;
use crate::report::Sampler;
use crate::view::View;
use crate::{ForkWitness, Guest, Store, Zone, crash, presence};

/// Lanes below this are kept by a thread for its life. The rest are borrowed, a call at a time,
/// by the threads that found none to keep, so there is no limit on threads.
const KEPT_LANES: u16 = SHARED_LANE - 64;
pub(crate) const BORROWED_LANES: std::ops::Range<u16> = KEPT_LANES..SHARED_LANE;

/// Decides calls for one thread of one process.
pub struct Worker {
    header: One<Header>,
    /// The catalog that this worker last tried to follow.
    catalog_at: u64,
    pub(crate) clock: Clock,
    /// The same if the worker keeps a lane, and else 0, as it is in a forked child.
    ready_at: ForkWitness,
    /// The lane that it keeps, or else the shared one, which it does not write through.
    pub(crate) own_number: u16,
    pub(crate) own_lane: One<Lane>,
    process: u64,
    pub(crate) thread: u64,
    /// The guest that it decides for just now.
    guest: Option<u64>,
    pub(crate) sampler: Sampler,
    /// The store that the caller opened, and the one that stands in its place.
    opened: Arc<Store>,
    pub(crate) store: Arc<Store>,
    /// Whether that has been replaced in its turn, by files that cannot be mapped.
    is_superseded: bool,
    pub(crate) view: Arc<View>,
}

impl Worker {
    /// Joins `store`. This is the only step of a check that opens a file or allocates.
    pub fn new(opened: Arc<Store>) -> Result<Self> {
        let (store, is_superseded) = opened.look();
        let (process, view) = (store.control.register()?, store.last_view());
        let mut worker = Self {
            header: store.control.header.clone(),
            catalog_at: view.catalog_at,
            clock: store.clock(&view),
            ready_at: ForkWitness::new().map_err(|error| Error::io("cannot map a page", error))?,
            own_number: SHARED_LANE,
            own_lane: store.control.lanes.one(SHARED_LANE.into()),
            process,
            thread: presence::this_thread(),
            guest: None,
            sampler: Sampler::default(),
            opened,
            is_superseded,
            store,
            view,
        };
        if let Some(lane) = worker.find_lane(0..KEPT_LANES) {
            (worker.own_number, worker.own_lane) =
                (lane, worker.store.control.lanes.one(lane.into()));
        }
        worker.follow(worker.catalog_at);
        Ok(worker)
    }

    fn kept_lane(&self) -> Option<u16> {
        Some(self.own_number).filter(|&lane| lane != SHARED_LANE)
    }

    fn follow(&mut self, catalog_at: u64) {
        self.catalog_at = catalog_at;
        self.ready_at.word().store(self.kept_lane().map_or(0, |_| catalog_at), Relaxed);
    }

    /// Whether the short path is open: the worker keeps a lane, and is neither inherited nor
    /// outdated.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        let ready_at = self.ready_at.word().load(Relaxed);
        ready_at != 0 && ready_at == self.header.catalog_at.load(Relaxed)
    }

    /// Whether this is a forked child's copy of its parent's worker. It must not be used.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        self.store.control.presence.number() != self.process
    }

    /// Whether a new catalog has been published since [`Worker::refresh`].
    #[inline(always)]
    pub fn is_outdated(&self) -> bool {
        self.header.catalog_at.load(Relaxed) != self.catalog_at
    }

    /// Follows the current catalog. If that fails, the worker goes on under the one it has.
    ///
    /// Nothing in old files tells a worker that they have been replaced. So once a second a call
    /// asks for a refresh all the same, and that one looks at the directory.
    pub fn refresh(&mut self) {
        if std::mem::take(&mut self.clock.is_review_due) {
            let current;
            (current, self.is_superseded) = self.opened.look();
            if !Arc::ptr_eq(&current, &self.store)
                && let Ok(successor) = Self::new(self.opened.clone())
            {
                *self = successor;
            }
            self.store.complete_view();
            self.sampler = Sampler::default();
            let now = self.now();
            self.view.zones.iter().for_each(|zone| zone.table.review_watch(now));
        }
        self.follow(self.header.catalog_at.load(Acquire));
        self.view = self.store.last_view();
    }

    /// Lets a call that was [`Progress::Outdated`](crate::Progress::Outdated) go on with the zones that
    /// it has, for a caller that is halfway through something. The refresh is still to come.
    pub fn defer_refresh(&mut self) {
        self.clock.is_review_due = false;
        self.view = self.store.last_view();
    }

    /// The runtime directory, if this worker cannot map `zone`, or else some zone, as it now is.
    pub fn stranded_from(&self, zone: Option<&str>) -> Option<&Path> {
        let is_mapped =
            zone.map_or(self.view.unmapped.is_empty(), |zone| self.view.is_mapped(zone));
        let is_stranded =
            !is_mapped || self.is_superseded || self.view.catalog_at < self.catalog_at;
        self.store.directory().filter(|_| is_stranded)
    }

    /// The runtime directory, unless the zones are private.
    pub fn directory(&self) -> Option<&Path> {
        self.store.directory()
    }

    /// Whether a second has passed, for a caller whose calls do not come through this worker.
    pub fn is_review_due(&mut self) -> bool {
        self.now();
        self.clock.is_review_due
    }

    /// The zone called `name`. It is this worker's to use until the next [`Worker::refresh`].
    pub fn zone(&self, name: &str) -> Result<Arc<Zone>> {
        self.view.zone(name).cloned()
    }

    /// The daemon's rules. They are at one address for as long as they stay the same.
    pub fn rules(&self) -> &Arc<RuleSet> {
        &self.view.rules
    }

    /// Runs `action` so that the slots that it takes are `guest`'s, who is admitted if need be.
    pub fn for_guest<T>(
        &mut self,
        guest: &mut Option<Guest>,
        action: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let control = &self.store.control;
        let known = guest.take().filter(|guest| control.presence.hosts(guest));
        self.guest = Some(guest.insert(known.map_or_else(|| control.admit_guest(), Ok)?).number);
        let result = action(self);
        self.guest = None;
        result
    }

    /// Whose a slot that is taken now is.
    pub(crate) fn owner(&self) -> u64 {
        self.guest.unwrap_or(self.process)
    }

    /// Whether the process or guest with `number` is certainly gone.
    pub(crate) fn is_dead(&self, number: u64) -> bool {
        number != self.process
            && Some(number) != self.guest
            && self.store.control.presence.is_dead(number)
    }

    /// The exact time, which a batch of calls that have all arrived may share.
    #[inline(always)]
    pub fn now(&mut self) -> Now {
        self.clock.exact(&self.header)
    }

    #[inline(always)]
    pub(crate) fn rough_now(&mut self) -> Option<Now> {
        self.clock.rough(&self.header)
    }

    #[inline(always)]
    pub(crate) fn now_unless_review(&mut self) -> Option<Now> {
        // Reading the clock is what makes a review due.
        let now = self.now();
        (!self.clock.is_review_due).then_some(now)
    }

    /// Runs `action` with a lane, unless every lane is in use just now.
    #[inline]
    pub(crate) fn with_lane<T>(&mut self, action: impl FnOnce(&mut Self, u16) -> T) -> Option<T> {
        let kept = self.kept_lane();
        let lane = kept.or_else(|| self.find_lane(BORROWED_LANES))?;
        let result = action(self, lane);
        if kept.is_none() {
            // Threads that wait for a lane then see that it has changed hands.
            self.lane(lane).stir();
            self.leave_lane(lane);
        }
        Some(result)
    }

    pub(crate) fn lane(&self, number: u16) -> &Lane {
        &self.store.control.lanes[usize::from(number)]
    }

    /// A free lane costs no system call, so those come first. The search for a dead process's
    /// starts at a different lane for each process.
    #[cold]
    fn find_lane(&self, lanes: std::ops::Range<u16>) -> Option<u16> {
        let start = lanes.start + (self.process % lanes.len() as u64) as u16;
        let mut free = lanes.clone().filter(|&lane| self.lane(lane).owner.load(Relaxed) == 0);
        free.find(|&lane| self.take_lane(lane)).or_else(|| {
            (start..lanes.end).chain(lanes.start..start).find(|&lane| self.take_lane(lane))
        })
    }

    /// Takes a lane that is free or whose process is dead, with its journal finished.
    pub(crate) fn take_lane(&self, number: u16) -> bool {
        let lane = self.lane(number);
        let owner = lane.owner.load(Acquire);
        if (owner != 0 && !self.is_dead(owner))
            || lane.owner.compare_exchange(owner, self.process, AcqRel, Relaxed).is_err()
        {
            return false;
        }
        lane.thread.store(self.thread, Relaxed);
        if owner != 0 {
            crash::point("lane-taken");
            let view = self.store.last_view();
            let is_behind = view.catalog_at != self.header.catalog_at.load(Acquire);
            let may_exist = |id| {
                (is_behind && id > view.newest_table)
                    || view.unmapped.iter().any(|(_, file)| file.id == id)
            };
            if lane.recover(number, |id| view.table(id)).into_iter().any(may_exist) {
                // It names a table that this process cannot map. Someone else must finish.
                lane.owner.store(owner, Release);
                return false;
            }
        }
        true
    }

    pub(crate) fn leave_lane(&self, number: u16) {
        self.lane(number).owner.store(0, Release);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A file that was replaced may have been cut short, and touching it then is a SIGBUS.
        let is_ours = !self.is_inherited() && !self.store.control.presence.is_replaced();
        if let Some(lane) = self.kept_lane().filter(|_| is_ours) {
            self.leave_lane(lane);
        }
    }
}
