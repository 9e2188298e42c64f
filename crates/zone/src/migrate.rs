//! Resizing: moving entries from a zone's previous table to its new one, under load.
//!
//! Before a key is used in the new table, its gate in the previous one is sealed and its entry, if
//! any, is moved in one transaction. A worker still on the old catalog either charges the entry
//! before it moves, or misses it, meets the seal, and follows. So no charge is lost, and a key is
//! never in both tables.

use std::cell::Cell;

use ratezone_core::algorithm::Write;
use ratezone_core::{Counter, Result, Tenure};

use crate::evict::{Claim, Search};
use crate::journal::{Change, Tenant};
use crate::lock::Word;
use crate::table::{Entry, Lookup, Place, Table, Target, load};
use crate::transaction::Setback;
use crate::{Worker, Zone, crash};

/// How many slots ahead of a pass the entries have their new place on its way from memory.
const LOOKAHEAD: usize = 16;

type Attempt<'a> = std::result::Result<(), Setback<'a>>;

fn seal(table: &Table, set: usize) -> Attempt<'_> {
    let gate = &table.sets[set].gate;
    match gate.read() {
        Word::SEALED => Ok(()),
        word if word.is_held() => Err(Setback::Blocked(table.blocker(Target::Gate(set), word))),
        word => gate.replace(word, Word::SEALED).ok_or(Setback::Conflict),
    }
}

impl Worker {
    /// Makes sure that the key at `place` is not in `previous`, and never will be again.
    pub(crate) fn bring_over<'a>(
        &mut self,
        zone: &'a Zone,
        previous: &'a Table,
        place: &Place,
        lane: u16,
    ) -> Attempt<'a> {
        seal(previous, previous.first_set(place))?;
        crash::point("sealed");
        match previous.find(place) {
            Lookup::Found(entry) => self.move_entry(zone, previous, entry, lane),
            Lookup::Absent(_) => Ok(()),
            Lookup::Blocked(blocker) => Err(Setback::Blocked(blocker)),
        }
    }

    fn move_entry<'a>(
        &mut self,
        zone: &'a Zone,
        previous: &'a Table,
        entry: Entry<'a>,
        lane: u16,
    ) -> Attempt<'a> {
        let (table, shape, now) = (&zone.table, &zone.policy.settings.shape, self.now());
        let place = table.place(load(&entry.slot.identity));
        let leave = Change::emptying(previous, entry.index, entry.version);
        let commit = |changes: &[Change<'_>], when_locked: &dyn Fn()| {
            self.lane(lane).commit(lane, changes, when_locked).ok_or(Setback::Conflict)
        };
        let tenure = shape.tenure(place.identity, entry.head, now);
        if tenure == Tenure::Recovered || !previous.is_sound(&entry, shape, now) {
            return commit(&[leave], &|| ());
        }
        let gate = match table.find(&place) {
            Lookup::Absent(Word::SEALED) => return Err(Setback::Sealed),
            Lookup::Absent(gate) => Change::gate(table, table.first_set(&place), gate),
            // Someone has moved it since it was read, and this fails; or the old table is damaged.
            Lookup::Found(twin) if twin.slot.lock.is_still(twin.version) => {
                return commit(&[leave], &|| ());
            }
            Lookup::Found(_) => return Err(Setback::Conflict),
            Lookup::Blocked(blocker) => return Err(Setback::Blocked(blocker)),
        };
        let search = Search { table, shape, place, now, is_taken: |_| false };
        let claim = Claim::of(tenure, entry.mark());
        let Some(vacancy) =
            search.run_for(claim).map_err(Setback::Blocked)?.filter(|it| !it.outranks(claim))
        else {
            return commit(&[leave], &|| zone.count(lane, Counter::Evicted, 1));
        };
        table.watch(place.identity, entry.head, now);
        let mut version = vacancy.version;
        // Records are too many to journal. They are written before the commit, which only an
        // empty slot can bear.
        if !vacancy.is_empty() {
            let count_loss = || zone.count(lane, Counter::Evicted, vacancy.loses_state().into());
            commit(&[Change::emptying(table, vacancy.index, version)], &count_loss)?;
            version = version.next();
        }
        let sizes = (previous.records_per_slot, table.records_per_slot);
        let (head, records) =
            shape.relaid(place.identity, entry.head, previous.records(entry.index), sizes);
        let copy_records = || table.store_records(vacancy.index, &records);
        let mark = entry.mark().used_in(table);
        let tenant = Tenant { identity: place.identity, tag: place.tag(), mark };
        let arrive = Change::slot(table, vacancy.index, version, Write { head, record: None });
        commit(&[leave, arrive.for_tenant(tenant), gate], &copy_records)?;
        crash::point("moved");
        Ok(())
    }

    /// Empties the previous table of `zone` for good.
    pub(crate) fn drain_previous(&mut self, zone: &Zone) -> Result<()> {
        let Some(previous) = &zone.previous else { return Ok(()) };
        // Every gate first: a key may enter its second set through the gate of its first.
        for set in 0..previous.sets.len() {
            self.insist(|_, _| seal(previous, set))?;
        }
        let (table, fetched) = (&zone.table, Cell::new(0));
        self.sweep(previous, |worker, entry, lane| {
            let end = previous.slots.len().min(entry.index + LOOKAHEAD);
            for slot in &previous.slots[fetched.replace(end).max(entry.index)..end] {
                table.prefetch_room(&table.place(load(&slot.identity)));
            }
            worker.move_entry(zone, previous, entry, lane).map(|()| 1)
        })
        .map(drop)
    }
}
