//! The general path: any call on one key or several, all or nothing.
//!
//! An attempt reads every entry without a lock, has `core` decide, and commits at the versions that
//! it read. If any has moved, nothing was written and it starts over. It never sleeps: when a live
//! process is in the way, the caller is told how long to pause, and can serve others meanwhile.

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use ratezone_core::algorithm::{Head, Now, Record, Records};
use ratezone_core::key::Role;
use ratezone_core::transaction::{Cell, Item, Ledger, MAX_CELLS, Transaction};
use ratezone_core::{Counter, Happening, Op, Result, Verdict};

use crate::control::SHARED_LANE;
use crate::journal::Change;
use crate::keeper::Keeping;
use crate::lock::Word;
use crate::memory;
use crate::table::{Blocker, Entry, Lookup, Place};
use crate::wait::{Obstacle, back_off};
use crate::write::{Batch, Spot};
use crate::{Patience, Prepared, Worker, Zone};

/// How far a call has got.
// With its tag among the verdict's bytes, each copy would be in odd pieces that stall the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Progress {
    /// It is decided. The index is that of the request that the verdict comes from.
    Done(Verdict, usize),
    /// A live process holds what it needs. Try again after this pause.
    Wait(Duration),
    /// The zone may have moved. Refresh the worker and try again.
    Outdated,
    /// Only the daemon can decide it, with the store. Nothing has been done.
    Referred,
}

/// Why an attempt ended with nothing done.
pub(crate) enum Setback<'a> {
    /// Someone else wrote first.
    Conflict,
    Blocked(Blocker<'a>),
    /// The table is being replaced.
    Sealed,
    /// A budget's spending must first be covered by a mark on disk.
    Unmarked,
    /// A global key needs the store.
    Referred,
}

/// A setback, and the index of the cell that met it.
type Attempt<'a> = std::result::Result<(), (usize, Setback<'a>)>;

/// Where a cell's entry is. `spot` is `None` if it is out of reach or [`Frozen`].
struct Site<'a> {
    zone: &'a Zone,
    place: Place,
    spot: Option<Spot<'a>>,
}

/// The committed state of an entry whose lock is held. It serves a call that need not write it, so
/// an offender is refused at once, whatever has become of the holder.
struct Frozen<'a> {
    cell: usize,
    blocker: Blocker<'a>,
    head: Head,
    records: Vec<Record>,
}

/// The entries of one transaction, as this attempt has found them.
#[derive(Default)]
struct Sites<'a> {
    sites: ArrayVec<Site<'a>, MAX_CELLS>,
    frozen: Vec<Frozen<'a>>,
    /// Whether spending is recorded with no mark, because it has happened already.
    waives_marks: bool,
}

impl<'a> Sites<'a> {
    fn frozen(&self, cell: usize) -> Option<&Frozen<'a>> {
        self.frozen.iter().find(|frozen| frozen.cell == cell)
    }
}

struct Books<'b, 'a>(&'b Sites<'a>, &'b Worker);

impl Ledger for Books<'_, '_> {
    #[inline]
    fn records(&self, cell: usize) -> impl Records {
        let site = &self.0.sites[cell];
        move |index| match &site.spot {
            Some(Spot::Entry(entry)) => site.zone.table.records(entry.index)(index),
            Some(Spot::Gate(_)) => Record::default(),
            None => self
                .0
                .frozen(cell)
                .and_then(|it| it.records.get(index).copied())
                .unwrap_or_default(),
        }
    }

    fn owner(&self) -> u64 {
        self.1.owner()
    }

    fn is_dead(&self, owner: u64) -> bool {
        self.1.is_dead(owner)
    }

    fn take_shared_turn(&self, cell: usize, burst: u64, interval: u64, now: u64) -> Option<u64> {
        let Site { zone, place, .. } = &self.0.sites[cell];
        zone.table.take_shared_turn(place, burst, interval, now)
    }
}

impl Worker {
    /// Decides `calls`, which share one op, as one: all are charged or none.
    pub fn transact(
        &mut self,
        calls: &[Prepared<'_>],
        patience: &mut Patience,
    ) -> Result<Progress> {
        let (mut transaction, mut sites) = (Transaction::default(), Sites::default());
        calls.iter().for_each(|call| call.zone.table.prefetch_entry(&call.place));
        transaction.gather(calls.iter().map(|call| &call.question), |index| {
            let Prepared { zone, place, .. } = &calls[index];
            zone.tables().any(|table| table.is_watching(place.identity))
        })?;
        for cell in &mut transaction.cells {
            let zone = calls[cell.question].zone;
            cell.is_out_of_reach =
                zone.is_degraded || (patience.is_cut_off && zone.policy.settings.is_global());
            let place = zone.table.place(cell.identity);
            if place.identity != calls[cell.question].place.identity {
                zone.table.prefetch_sets(&place);
                memory::prefetch(&zone.table.slots, zone.table.home(&place), 1);
            }
            sites.sites.push(Site { zone, place, spot: None });
        }
        let progress = self.with_lane(|worker, lane| {
            worker
                .persist(&mut transaction, &mut sites, lane, patience)
                .unwrap_or_else(|| worker.conclude(&transaction, calls, lane))
        });
        Ok(progress.unwrap_or_else(|| match self.pause_for_lane(patience) {
            Some(pause) => Progress::Wait(pause),
            None => {
                transaction.cells.iter_mut().for_each(|cell| cell.is_out_of_reach = true);
                let now = self.now();
                transaction.decide(&Books(&sites, self), now);
                self.conclude(&transaction, calls, SHARED_LANE)
            }
        }))
    }

    /// Makes attempts until one succeeds, which is `None`.
    fn persist<'a>(
        &mut self,
        transaction: &mut Transaction<'_>,
        sites: &mut Sites<'a>,
        lane: u16,
        patience: &mut Patience,
    ) -> Option<Progress> {
        let mut conflicts = 0;
        loop {
            let (index, setback) = self.attempt(transaction, sites, lane).err()?;
            let is_lost = match setback {
                Setback::Conflict if self.clock.is_review_due => return Some(Progress::Outdated),
                Setback::Conflict => {
                    back_off(conflicts);
                    conflicts += 1;
                    false
                }
                Setback::Sealed if !Arc::ptr_eq(&self.view, &self.store.last_view()) => {
                    return Some(Progress::Outdated);
                }
                // The gate is garbage, or the catalog that replaces this table cannot be read.
                Setback::Sealed => true,
                Setback::Referred => return Some(Progress::Referred),
                Setback::Unmarked => match self.await_keeper(patience) {
                    Keeping::Wait(pause) => return Some(Progress::Wait(pause)),
                    Keeping::Absent => false,
                    Keeping::Failed => {
                        sites.waives_marks =
                            matches!(transaction.items[0].ask.op, Op::Charge | Op::Settle);
                        !sites.waives_marks
                    }
                },
                Setback::Blocked(blocker) if blocker.moves_soon() => false,
                Setback::Blocked(blocker) => {
                    let Site { zone, place, .. } = &sites.sites[index];
                    if sites.frozen(index).is_none()
                        && let Some((head, records)) =
                            self.committed_state(zone, place).or_else(|| {
                                self.is_absent_behind(zone, place, &blocker).then(Default::default)
                            })
                    {
                        sites.frozen.push(Frozen { cell: index, blocker, head, records });
                        continue;
                    }
                    let is_strike = Role::of(place.identity) == Role::Ban
                        && transaction.items[0].ask.op.counts()
                        && !transaction.cells[index].has_no_room;
                    match self.face(&blocker, patience) {
                        Obstacle::Gone => false,
                        Obstacle::Wait(pause) => return Some(Progress::Wait(pause)),
                        // A refusal stands, though it cannot be counted toward a ban.
                        Obstacle::Stalled if is_strike && sites.frozen(index).is_some() => {
                            transaction.cells[index].has_no_room = true;
                            continue;
                        }
                        Obstacle::Stalled => true,
                    }
                }
            };
            if is_lost {
                transaction.cells[index].is_out_of_reach = true;
            }
            sites.frozen.clear();
        }
    }

    #[inline]
    fn attempt<'a>(
        &mut self,
        transaction: &mut Transaction<'_>,
        sites: &mut Sites<'a>,
        lane: u16,
    ) -> Attempt<'a> {
        for (index, cell) in transaction.cells.iter_mut().enumerate() {
            let (frozen, site) = (sites.frozen(index).map(|it| it.head), &mut sites.sites[index]);
            if frozen.is_some() || cell.is_out_of_reach {
                (site.spot, cell.head) = (None, frozen.unwrap_or_default());
                continue;
            }
            match self.locate(site.zone, &site.place, lane).map_err(|it| (index, it))? {
                spot @ Spot::Entry(Entry { head, .. }) => {
                    (site.spot, cell.head, cell.has_no_room) = (Some(spot), head, false)
                }
                spot => (site.spot, cell.head) = (Some(spot), Head::default()),
            }
        }
        // The time is read after the entries. An earlier one could predate the eviction of a key
        // that had recovered only since, and start it afresh too early.
        let now = self.now();
        if self.clock.is_review_due {
            return Err((0, Setback::Conflict));
        }
        transaction.decide(&Books(sites, self), now);
        if transaction.is_referred() {
            return Err((0, Setback::Referred));
        }
        self.write(&mut transaction.cells, sites, lane, now)?;
        for (cell, site) in transaction.cells.iter().zip(&sites.sites) {
            if let (Some(visit), Some(Spot::Entry(entry))) = (cell.visit, &site.spot) {
                entry.touch(visit, cell.write.is_some(), &site.zone.table);
            }
        }
        Ok(())
    }

    /// The entry at `place`, or else the gate to insert it through.
    #[inline]
    pub(crate) fn locate<'a>(
        &mut self,
        zone: &'a Zone,
        place: &Place,
        lane: u16,
    ) -> std::result::Result<Spot<'a>, Setback<'a>> {
        if let Some(previous) = &zone.previous {
            self.bring_over(zone, previous, place, lane)?;
        }
        match zone.table.find(place) {
            Lookup::Found(entry) => Ok(Spot::Entry(entry)),
            Lookup::Absent(Word::SEALED) => Err(Setback::Sealed),
            Lookup::Absent(gate) => Ok(Spot::Gate(gate)),
            Lookup::Blocked(blocker) => Err(Setback::Blocked(blocker)),
        }
    }

    /// Makes the writes in `cells`, provided that every entry is still as it was read.
    #[inline]
    fn write<'a>(&self, cells: &mut [Cell], sites: &Sites<'a>, lane: u16, now: Now) -> Attempt<'a> {
        let (mut batch, mut unmarked) = (Batch::default(), None);
        let is_read = |slot: &crate::table::Slot| {
            let is_it = |site: &Site<'_>| matches!(site.spot, Some(Spot::Entry(Entry { slot: ours, .. })) if std::ptr::eq(ours, slot));
            sites.sites.len() > 1 && sites.sites.iter().any(is_it)
        };
        for (index, (cell, Site { zone, place, spot })) in
            cells.iter_mut().zip(&sites.sites).enumerate()
        {
            match (&cell.write, spot) {
                (None, Some(spot)) if !spot.is_unchanged(&zone.table, place) => {
                    return Err((index, Setback::Conflict));
                }
                (None, _) => {}
                (Some(_), None) => {
                    let blocker = sites.frozen(index).map(|frozen| frozen.blocker);
                    return Err((index, blocker.map_or(Setback::Sealed, Setback::Blocked)));
                }
                (&Some(write), Some(spot)) => {
                    let (visit, entry) = (cell.visit.unwrap_or_default(), (*zone, place, *spot));
                    if !batch.add(entry, write, visit, now, is_read).map_err(|it| (index, it))? {
                        cell.has_no_room = !self.free_abandoned(zone, place, lane);
                        return Err((index, Setback::Conflict));
                    }
                    if let Some(wish) = &cell.wish
                        && self.ask_for_mark(zone, cell.identity, *wish, now)
                    {
                        unmarked = (!sites.waives_marks).then_some(index);
                    }
                }
            }
        }
        match unmarked {
            Some(index) => Err((index, Setback::Unmarked)),
            None => batch.commit(self, lane).map_err(|setback| (0, setback)),
        }
    }

    /// Empties the slots around `place` whose keys only dead processes have in flight.
    #[cold]
    fn free_abandoned(&self, zone: &Zone, place: &Place, lane: u16) -> bool {
        let (table, shape) = (&zone.table, &zone.policy.settings.shape);
        let abandoned = table.neighbours(place).filter(|entry| {
            let (records, is_dead) = (table.records(entry.index), |owner| self.is_dead(owner));
            !entry.version.is_held()
                && entry.head[0] != 0
                && shape.is_abandoned(entry.identity(), entry.head, records, is_dead)
        });
        let empty = |entry: &Entry<'_>| {
            self.lane(lane).commit_one(lane, &Change::emptying(table, entry.index, entry.version))
        };
        abandoned.filter(empty).count() > 0
    }

    /// Counts and reports the call. A refused one counts only in the zones that refused it.
    #[inline(always)]
    fn conclude(
        &mut self,
        transaction: &Transaction<'_>,
        calls: &[Prepared<'_>],
        lane: u16,
    ) -> Progress {
        if let [item] = &transaction.items[..]
            && item.verdict.allowed()
            && !item.is_dry_run()
            && item.news.is_none()
            && item.news_of_total.is_none()
        {
            calls[0].zone.count_call(lane, item.ask.op, &item.verdict);
            return Progress::Done(item.verdict, 0);
        }
        let (verdict, index) = transaction.verdict();
        for item in &transaction.items {
            self.account_in(lane, calls[item.index].zone, item, verdict.allowed());
        }
        Progress::Done(verdict, index)
    }

    /// Counts and reports an item that was decided elsewhere, in a call that `passed` or not.
    pub fn account(&mut self, zone: &Zone, item: &Item<'_>, passed: bool) {
        self.account_in(self.own_number, zone, item, passed);
    }

    #[inline]
    fn account_in(&mut self, lane: u16, zone: &Zone, item: &Item<'_>, passed: bool) {
        let answer = item.answer();
        if passed || !answer.allowed() {
            zone.count_call(lane, item.ask.op, &answer);
            if !item.verdict.allowed() && item.ask.op.counts() {
                self.report_refusal(zone, item);
            }
        }
        if item.news.is_some() || item.news_of_total.is_some() {
            if matches!(item.news, Some(Happening::Banned { .. })) {
                zone.count_shared(Counter::Bans, 1);
            }
            self.report_news(zone, item, lane);
        }
    }
}
