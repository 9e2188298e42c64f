//! Reading a slot's committed state, even while someone holds its lock.
//!
//! Until the holder commits, that state is in the slot. From then on it is in the holder's journal.

use ratezone_core::algorithm::{Head, Log, Record, Records, Write};
use ratezone_core::key::Identity;
use ratezone_core::{Shape, Verdict};

use crate::table::{Blocker, Lookup, Table, Target, load};
use crate::{Prepared, Worker};

/// A slot's committed state.
pub(crate) struct State<R> {
    pub identity: Identity,
    pub head: Head,
    pub records: R,
}

/// State from a slot with `from` records, laid out for one with `to`. Unused records are left off.
pub(crate) fn relaid(
    shape: &Shape,
    head: Head,
    records: impl Records,
    from: usize,
    to: usize,
) -> (Head, Vec<Record>) {
    match shape.is_ring() {
        true => Log::repack(head, records, from as u32, to as u32),
        false => (head, (0..to).map(records).collect()),
    }
}

impl Worker {
    /// What `read` makes of the slot at `index`, and whether the slot stayed as it was meanwhile.
    /// `None` if its lock was changing hands.
    pub(crate) fn glance<T>(
        &self,
        table: &Table,
        index: usize,
        read: impl FnOnce(State<&dyn Fn(usize) -> Record>) -> T,
    ) -> Option<(T, bool)> {
        let entry = table.entry_at(index);
        let holder = match entry.version.is_held() {
            false => None,
            true => {
                let lane = self.store.control.lanes.get(usize::from(entry.version.lane()))?;
                Some((lane, lane.glimpse(&table.blocker(Target::Slot(index), entry.version))?))
            }
        };
        let change = holder
            .as_ref()
            .filter(|(_, glimpse)| glimpse.is_committed())
            .map(|(_, glimpse)| glimpse.change);
        let in_slot = || Write { head: load(&entry.slot.head), record: None };
        let Write { head, record } = change.map_or_else(in_slot, |change| change.write);
        let tenant = change.and_then(|change| change.tenant);
        let identity = tenant.map_or_else(|| load(&entry.slot.identity), |tenant| tenant.identity);
        let is_still = || {
            holder.as_ref().is_none_or(|(lane, glimpse)| lane.is_still(glimpse))
                && entry.slot.lock.is_still(entry.version)
        };
        let records = |at: usize| match record {
            Some((written, record)) if written as usize == at => record,
            _ => table.records(index)(at),
        };
        is_still().then(|| (read(State { identity, head, records: &records }), is_still()))
    }

    /// The verdict on a call that something holds up, if the key's committed state gives one with
    /// no write. So an offender is refused at once, whatever has become of the holder.
    pub(crate) fn decide_by_reading(&mut self, call: &Prepared<'_>) -> Option<Verdict> {
        let Prepared { zone, plan, ref place, ask } = *call;
        let (now, shape) = (self.now(), &zone.policy.settings.shape);
        zone.tables().find_map(|table| {
            let index = match table.find(place) {
                Lookup::Found(entry) => entry.index,
                Lookup::Blocked(Blocker { target: Target::Slot(index), .. }) => index,
                // The key may be on its way in, with no tag yet.
                Lookup::Blocked(gate) => self
                    .store
                    .control
                    .lanes
                    .get(usize::from(gate.word.lane()))?
                    .slot_for(table, place.identity)?,
                Lookup::Absent(_) => return None,
            };
            let (from, to) = (table.records_per_slot, zone.table.records_per_slot);
            let (step, is_whole) = self.glance(table, index, |state| {
                if state.identity != place.identity {
                    return None;
                } else if from == to {
                    return plan.limit.step(state.head, state.records, now, ask);
                }
                let (head, records) = relaid(shape, state.head, state.records, from, to);
                plan.limit.step(
                    head,
                    |at: usize| records.get(at).copied().unwrap_or_default(),
                    now,
                    ask,
                )
            })?;
            step.filter(|step| is_whole && step.write.is_none()).map(|step| step.verdict)
        })
    }
}
