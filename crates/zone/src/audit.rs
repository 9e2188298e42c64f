//! The invariants of the tables, for tests to check when no process is at work.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use crate::lock::Word;
use crate::table::{EMPTY, WAYS, load};
use crate::{Store, Worker};

impl Worker {
    /// Finishes what dead processes left, and gives the number of their lanes.
    pub fn recover_all(&self) -> usize {
        let is_owned = |&lane: &u16| self.lane(lane).owner.load(Relaxed) != 0;
        let lanes = (0..crate::control::LANES as u16).filter(is_owned);
        lanes.filter(|&lane| self.take_lane(lane)).map(|lane| self.leave_lane(lane)).count()
    }
}

impl Store {
    /// Every broken invariant: a lock still held, a key stored twice, or one that cannot be found.
    pub fn audit(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for zone in &self.last_view().zones {
            let mut seen = HashSet::new();
            for table in zone.tables() {
                for (set, way) in (0..table.slots.len()).map(|index| (index / WAYS, index % WAYS)) {
                    let entry = table.entry(set, way);
                    let place = table.place(load(&entry.slot.identity));
                    let (tag, gate) = (table.tag_at(entry.index), table.sets[set].gate.read());
                    let is_used = tag != EMPTY;
                    let is_home =
                        [table.first_set(&place), table.second_set(&place)].contains(&set);
                    let may_be_sealed = gate == Word::SEALED && table.id != zone.table.id;
                    let checks = [
                        (entry.version.is_held(), "its lock is held"),
                        (way == 0 && gate.is_held() && !may_be_sealed, "its gate is held"),
                        (!is_used && place.identity != [0, 0], "it has a key and no tag"),
                        (is_used && tag != place.tag(), "its tag is not its key's"),
                        (is_used && !is_home, "its key belongs in other sets"),
                        (is_used && !seen.insert(place.identity), "its key is stored twice"),
                    ];
                    for (_, fault) in checks.iter().filter(|check| check.0) {
                        faults.push(format!(
                            "{} table {} slot {}: {fault}",
                            zone.name(),
                            table.id,
                            entry.index
                        ));
                    }
                }
            }
        }
        faults
    }
}
