//! Turning writes to entries, present or not, into the changes of one commit.

use arrayvec::ArrayVec;
use ratezone_core::Counter;
use ratezone_core::algorithm::{Head, Now, Record, Write};
use ratezone_core::key::{Identity, Role};
use ratezone_core::transaction::{MAX_WRITES, Visit};

use crate::evict::{Mark, Search};
use crate::journal::{Change, MAX_CHANGES, Tenant};
use crate::lock::Word;
use crate::table::{Entry, Place, Slot, Table, Target};
use crate::transaction::Setback;
use crate::{Worker, Zone};

/// What a lookup found.
#[derive(Clone, Copy)]
pub(crate) enum Spot<'a> {
    Entry(Entry<'a>),
    /// No entry, and the version of the gate to insert one through.
    Gate(Word),
}

impl Spot<'_> {
    #[inline]
    pub(crate) fn head(&self) -> Head {
        match self {
            Self::Entry(entry) => entry.head,
            Self::Gate(_) => Head::default(),
        }
    }

    /// Whether the entry, or its absence, is still as it was read.
    #[inline]
    pub(crate) fn is_unchanged(&self, table: &Table, place: &Place) -> bool {
        match *self {
            Self::Entry(entry) => entry.slot.lock.is_still(entry.version),
            Self::Gate(gate) => table.sets[table.first_set(place)].gate.is_still(gate),
        }
    }
}

#[derive(Default)]
pub(crate) struct Batch<'a> {
    changes: ArrayVec<Change<'a>, MAX_CHANGES>,
    /// The zone of each live entry that is to be evicted.
    losses: ArrayVec<&'a Zone, MAX_WRITES>,
}

impl<'a> Batch<'a> {
    /// Adds a write, and says whether there was room. No slot that `is_read` is given away.
    #[inline]
    pub(crate) fn add(
        &mut self,
        (zone, place, spot): (&'a Zone, &Place, Spot<'a>),
        write: Write,
        visit: Visit,
        now: Now,
        is_read: impl Fn(&Slot) -> bool,
    ) -> Result<bool, Setback<'a>> {
        let table = &zone.table;
        table.watch(place.identity, write.head, now);
        let change = match spot {
            // Holds come and go by the million, and lookups are quickest where there is room.
            Spot::Entry(entry)
                if write == Write::default() && Role::of(place.identity) != Role::Usage =>
            {
                Change::emptying(table, entry.index, entry.version)
            }
            Spot::Entry(entry) => Change::update(table, &entry, write),
            Spot::Gate(gate) => {
                return self.insert((zone, place, gate), write, visit, now, is_read);
            }
        };
        self.changes.push(change);
        Ok(true)
    }

    fn insert(
        &mut self,
        (zone, place, gate): (&'a Zone, &Place, Word),
        write: Write,
        visit: Visit,
        now: Now,
        is_read: impl Fn(&Slot) -> bool,
    ) -> Result<bool, Setback<'a>> {
        let (table, shape) = (&zone.table, &zone.policy.settings.shape);
        let listed = |changes: &[Change<'_>], target| {
            let is_it =
                |change: &&Change<'_>| change.target == target && change.table.id == table.id;
            changes.iter().find(is_it).map(|change| change.version)
        };
        let is_taken = |slot| {
            listed(&self.changes, Target::Slot(slot)).is_some() || is_read(&table.slots[slot])
        };
        let search = Search { table, shape, place: *place, now, is_taken };
        let Some(vacancy) = search.run_to_admit(write.head).map_err(Setback::Blocked)? else {
            return Ok(false);
        };
        if vacancy.loses_state() {
            self.losses.push(zone);
        }
        table.note_insertion(place);
        let tenant = Tenant {
            identity: place.identity,
            tag: place.tag(),
            mark: Mark(0).after(visit, table),
        };
        self.changes
            .push(Change::slot(table, vacancy.index, vacancy.version, write).for_tenant(tenant));
        let gate = Change::gate(table, table.first_set(place), gate);
        match listed(&self.changes, gate.target) {
            None => self.changes.push(gate),
            Some(version) if version == gate.version => {}
            Some(_) => return Err(Setback::Conflict),
        }
        Ok(true)
    }

    #[inline]
    pub(crate) fn commit(&self, worker: &Worker, lane: u16) -> Result<(), Setback<'a>> {
        // Counted before the commit, so that a crash cannot hide a loss.
        let count_losses =
            || self.losses.iter().for_each(|zone| zone.count(lane, Counter::Evicted, 1));
        let committed = match &self.changes[..] {
            [] => true,
            [change] => worker.lane(lane).commit_one(lane, change),
            changes => worker.lane(lane).commit(lane, changes, count_losses),
        };
        if committed { Ok(()) } else { Err(Setback::Conflict) }
    }
}

impl Worker {
    /// Writes what `next` makes of the head of one entry. It may be asked more than once.
    pub fn revise(
        &mut self,
        zone: &Zone,
        identity: Identity,
        next: impl Fn(Head) -> Option<Write>,
    ) -> ratezone_core::Result<()> {
        self.insist(|worker, lane| worker.amend(zone, identity, lane, |head, _| next(head)))
    }

    /// Writes what `next` makes of one entry's state, outside any call. With no room, nothing is.
    pub(crate) fn amend<'a>(
        &mut self,
        zone: &'a Zone,
        identity: Identity,
        lane: u16,
        next: impl FnOnce(Head, &dyn Fn(usize) -> Record) -> Option<Write>,
    ) -> Result<(), Setback<'a>> {
        let place = zone.table.place(identity);
        let spot = self.locate(zone, &place, lane)?;
        let records = |index| match spot {
            Spot::Entry(entry) => zone.table.records(entry.index)(index),
            Spot::Gate(_) => Record::default(),
        };
        let mut batch = Batch::default();
        let write = next(spot.head(), &records);
        if write.is_none() && !spot.is_unchanged(&zone.table, &place) {
            return Err(Setback::Conflict);
        } else if let Some(write) = write {
            let visit = Visit { refused: true, ..Visit::default() };
            batch.add((zone, &place, spot), write, visit, self.now(), |_| false)?;
        }
        batch.commit(self, lane)
    }
}
