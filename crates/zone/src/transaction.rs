//! The general path: any call on one key or several, all or nothing.
//!
//! An attempt reads every entry without a lock, decides, and commits at the versions that it read.
//! If any has moved, nothing was written and it starts over. It never sleeps: when a live process
//! is in the way, the caller is told how long to pause, and can serve others meanwhile.

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use ratezone_core::algorithm::{Ask, Head, Now, Step};
use ratezone_core::{Counter, Error, MAX_COST, MAX_REQUESTS, Op, Reason, Result, Verdict};

use crate::control::SHARED_LANE;
use crate::evict::{Mark, Search};
use crate::journal::{Change, MAX_CHANGES, Tenant};
use crate::lock::Word;
use crate::table::{Blocker, Entry, Lookup, Target};
use crate::wait::{Obstacle, back_off};
use crate::{Patience, Prepared, Worker};

/// How far a call has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is decided. The index is that of the request that the verdict comes from.
    Done(Verdict, usize),
    /// A live process holds what it needs. Try again after this pause.
    Wait(Duration),
    /// The zone may have moved. Refresh the worker and try again.
    Outdated,
}

/// Why an attempt ended with nothing done.
pub(crate) enum Setback<'a> {
    /// Someone else wrote first.
    Conflict,
    Blocked(Blocker<'a>),
    /// The table is being replaced.
    Sealed,
}

/// One key of a transaction.
struct Item<'a> {
    call: &'a Prepared<'a>,
    /// The arguments of all requests on this key, together.
    ask: Ask,
    /// The index of the first of them.
    index: usize,
    /// Whether a list, or a lock that will not move, has given the verdict. State has no more say.
    is_ruled: bool,
    /// The entry, or else the version of the gate to insert it through.
    found: std::result::Result<Entry<'a>, Word>,
    step: Step,
}

impl Item<'_> {
    fn rule(&mut self, verdict: Verdict) {
        (self.is_ruled, self.step.verdict, self.step.write) = (true, verdict, None);
    }

    #[cold]
    fn degrade(&mut self) {
        self.rule(self.call.zone.policy.degraded(self.call.plan.limit));
    }

    /// Whether the entry, or its absence, is still as it was read.
    fn is_unchanged(&self) -> bool {
        let table = &self.call.zone.table;
        match self.found {
            Ok(entry) => entry.slot.lock.is_still(entry.version),
            Err(gate) => table.sets[table.first_set(&self.call.place)].gate.is_still(gate),
        }
    }

    fn is_dry_run(&self) -> bool {
        self.call.zone.policy.settings.dry_run
    }
}

type Items<'a> = ArrayVec<Item<'a>, MAX_REQUESTS>;

/// Requests on one key become one, with their costs added.
#[inline(always)]
fn gather<'a>(calls: &'a [Prepared<'a>], items: &mut Items<'a>) -> Result<()> {
    if !(1..=MAX_REQUESTS).contains(&calls.len()) {
        return Err(ratezone_core::wrong_request_count(calls.len()));
    }
    for (index, call) in calls.iter().enumerate() {
        call.zone.table.prefetch_home(&call.place);
        let ruling = call.plan.ruling(call.ask.op);
        let same_key = |item: &&mut Item<'a>| {
            std::ptr::eq(item.call.zone, call.zone)
                && item.call.place.identity == call.place.identity
                && !item.is_ruled
                && ruling.is_none()
        };
        match items.iter_mut().find(same_key) {
            None => {
                let verdict = ruling.unwrap_or(Verdict::allow(Reason::WithinLimit, 0));
                let step = Step { verdict, write: None, was_new: false, spent: false };
                items.push(Item {
                    call,
                    ask: call.ask,
                    index,
                    is_ruled: ruling.is_some(),
                    found: Err(Word(0)),
                    step,
                });
            }
            Some(Item { call: first, ask, .. }) if first.plan.limit == call.plan.limit => {
                ask.cost = ask.cost.saturating_add(call.ask.cost).min(MAX_COST);
                ask.max_delay = ask.max_delay.min(call.ask.max_delay);
                ask.color = ask.color.max(call.ask.color);
                ask.oversized |= call.ask.oversized;
            }
            Some(_) => {
                return Err(Error::argument(format!(
                    "one key of zone {:?} is named twice, with different limits; a key has one usage \
                     in a zone, so give each limit a zone or a key of its own",
                    call.zone.name()
                )));
            }
        }
    }
    Ok(())
}

impl Worker {
    /// Decides `calls`, which share one op, as one: all are charged or none.
    pub fn transact(
        &mut self,
        calls: &[Prepared<'_>],
        patience: &mut Patience,
    ) -> Result<Progress> {
        let mut items = Items::new();
        gather(calls, &mut items)?;
        let progress = self.with_lane(|worker, lane| worker.persist(&mut items, lane, patience));
        Ok(progress.unwrap_or_else(|| match self.pause_for_lane(patience) {
            Some(pause) => Progress::Wait(pause),
            None => {
                items.iter_mut().filter(|item| !item.is_ruled).for_each(Item::degrade);
                conclude(&mut items, SHARED_LANE)
            }
        }))
    }

    fn persist(&mut self, items: &mut Items<'_>, lane: u16, patience: &mut Patience) -> Progress {
        items
            .iter_mut()
            .filter(|item| item.call.zone.is_degraded && !item.is_ruled)
            .for_each(Item::degrade);
        let mut conflicts = 0;
        loop {
            let Err((index, setback)) = self.attempt(items, lane) else {
                return conclude(items, lane);
            };
            let item = &mut items[index];
            match setback {
                Setback::Conflict if self.clock.is_review_due => return Progress::Outdated,
                Setback::Conflict => {
                    back_off(conflicts);
                    conflicts += 1;
                }
                Setback::Sealed if !Arc::ptr_eq(&self.view, &self.store.last_view()) => {
                    return Progress::Outdated;
                }
                // The gate is garbage, or the catalog that replaces this table cannot be read.
                Setback::Sealed => item.degrade(),
                Setback::Blocked(blocker) if blocker.moves_soon() => {}
                Setback::Blocked(blocker) => {
                    match self.decide_by_reading(&Prepared { ask: item.ask, ..*item.call }) {
                        Some(verdict) => item.rule(verdict),
                        None => match self.face(&blocker, patience) {
                            Obstacle::Gone => {}
                            Obstacle::Wait(pause) => return Progress::Wait(pause),
                            Obstacle::Stalled => item.degrade(),
                        },
                    }
                }
            }
        }
    }

    /// A setback comes with the index of the item that met it.
    fn attempt<'a>(
        &mut self,
        items: &mut Items<'a>,
        lane: u16,
    ) -> std::result::Result<(), (usize, Setback<'a>)> {
        let open = |(_, item): &(usize, &mut Item<'a>)| !item.is_ruled;
        for (index, item) in items.iter_mut().enumerate().filter(open) {
            let Prepared { zone, place, .. } = item.call;
            if let Some(previous) = &zone.previous {
                self.bring_over(zone, previous, place, lane).map_err(|setback| (index, setback))?;
            }
            item.found = match zone.table.find(place) {
                Lookup::Found(entry) => Ok(entry),
                Lookup::Absent(Word::SEALED) => return Err((index, Setback::Sealed)),
                Lookup::Absent(gate) => Err(gate),
                Lookup::Blocked(blocker) => return Err((index, Setback::Blocked(blocker))),
            };
        }
        // The time is read after the entries. An earlier one could predate the eviction of a key
        // that had recovered only since, and start it afresh too early.
        let now = self.now();
        if self.clock.is_review_due {
            return Err((0, Setback::Conflict));
        }
        let mut passes = true;
        for item in items.iter_mut() {
            if !item.is_ruled {
                let (table, limit) = (&item.call.zone.table, item.call.plan.limit);
                // A new key's head is zero, so what is in the records does not count.
                let (head, slot) =
                    item.found.map_or((Head::default(), 0), |entry| (entry.head, entry.index));
                let now = Now { latest: now.earliest, ..now };
                match limit.step(head, table.records(slot), now, item.ask) {
                    Some(step) => item.step = step,
                    None => item.degrade(),
                }
            }
            passes &= item.step.verdict.allowed() || item.is_dry_run();
        }
        for (index, item) in items.iter().enumerate() {
            let is_written = passes && item.step.write.is_some();
            if !item.is_ruled && !is_written && !item.is_unchanged() {
                return Err((index, Setback::Conflict));
            }
        }
        if passes {
            self.write(items, lane, now)?;
        }
        for item in items.iter().filter(|item| !item.is_ruled && item.ask.op != Op::Peek) {
            if let (Ok(entry), true) = (&item.found, passes || !item.step.verdict.allowed()) {
                entry.touch(&item.step, &item.call.zone.table);
            }
        }
        Ok(())
    }

    fn write<'a>(
        &self,
        items: &Items<'a>,
        lane: u16,
        now: Now,
    ) -> std::result::Result<(), (usize, Setback<'a>)> {
        let mut changes = ArrayVec::<Change<'a>, MAX_CHANGES>::new();
        let mut evictions = 0u32;
        for (index, item) in items.iter().enumerate() {
            let step @ Step { write: Some(write), .. } = &item.step else { continue };
            let (zone, place) = (item.call.zone, &item.call.place);
            let table = &zone.table;
            let gate = match item.found {
                Ok(entry) => {
                    changes.push(Change::update(table, &entry, *write));
                    continue;
                }
                Err(gate) => Change::gate(table, table.first_set(place), gate),
            };
            let is_listed = |changes: &[Change<'_>], target| {
                changes.iter().any(|change| change.target == target && change.table.id == table.id)
            };
            let is_taken = |slot| {
                let is_ours = |other: &Item<'_>| {
                    other.found.is_ok_and(|entry| std::ptr::eq(entry.slot, &table.slots[slot]))
                };
                items.len() > 1
                    && (is_listed(&changes, Target::Slot(slot)) || items.iter().any(is_ours))
            };
            let search =
                Search { table, shape: &zone.policy.settings.shape, place: *place, now, is_taken };
            let vacancy = search.run().map_err(|blocker| (index, Setback::Blocked(blocker)))?;
            evictions |= u32::from(vacancy.loses_state()) << index;
            let mark = Mark(0).after(step, table);
            table.note_insertion(place);
            let tenant = Tenant { identity: place.identity, tag: place.tag(), mark };
            changes.push(
                Change::slot(table, vacancy.index, vacancy.version, *write).for_tenant(tenant),
            );
            match changes
                .iter()
                .find(|change| change.target == gate.target && change.table.id == table.id)
            {
                None => changes.push(gate),
                Some(listed) if listed.version == gate.version => {}
                Some(_) => return Err((index, Setback::Conflict)),
            }
        }
        // Counted before the commit, so that a crash cannot hide a loss.
        let count_evictions = || {
            for (_, item) in
                items.iter().enumerate().filter(|(index, _)| evictions & 1 << index != 0)
            {
                item.call.zone.count(lane, Counter::Evicted, 1);
            }
        };
        let committed = match &mut changes[..] {
            [] => true,
            [change] => self.lane(lane).commit_one(lane, change),
            changes => self.lane(lane).commit(lane, changes, count_evictions),
        };
        if committed { Ok(()) } else { Err((0, Setback::Conflict)) }
    }
}

/// Counts the call and gives its verdict. A refused call counts only in the zones that refused it.
fn conclude(items: &mut Items<'_>, lane: u16) -> Progress {
    for item in items.iter_mut().filter(|item| item.is_dry_run()) {
        item.step.verdict = item.call.zone.policy.enforce(item.step.verdict);
    }
    let verdicts = items.iter().map(|item| (&item.step.verdict, !item.is_dry_run()));
    let (index, verdict) = Verdict::combine(verdicts).expect("gather refuses an empty call");
    for item in items.iter().filter(|item| verdict.allowed() || !item.step.verdict.allowed()) {
        item.call.zone.count_call(lane, item.ask.op, &item.step.verdict);
    }
    Progress::Done(verdict, items[index].index)
}
