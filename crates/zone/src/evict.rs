//! Finding room for a new key.
//!
//! An empty slot comes first, then a recovered entry, whose loss changes no decision. If both of
//! the key's sets are full of live entries, the least recently used of the lowest standing goes.

use std::sync::atomic::Ordering::Relaxed;

use ratezone_core::Shape;
use ratezone_core::algorithm::{Now, Step};

use crate::lock::Word;
use crate::memory::ways_tagged;
use crate::table::{Blocker, EMPTY, Entry, Place, Table, Target, WAYS};

/// A key stays in its first set while that has this much room, so most lookups read one set.
/// With less it takes the emptier of the two, which keeps any set from filling.
const SPARE: u32 = if cfg!(loom) { 1 } else { 5 };

/// A table's age moves on about this often while each of its sets takes one new key.
const TICKS_PER_ROUND: usize = 16;

/// An entry's standing, in the low two bits, below its table's age when it was last used.
///
/// Age goes by insertions. That orders uses as finely as eviction can matter, under any clock, and
/// a refusal need not write while it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark(pub u32);

impl Mark {
    /// The key has nothing left: its next call would be refused.
    const SPENT: u32 = 1;
    /// The key has been refused since it was last as good as new.
    const REFUSED: u32 = 2;
    const STANDING: u32 = 3;

    /// The mark of an entry that had this one before `step`.
    #[inline(always)]
    pub(crate) fn after(self, step: &Step, table: &Table) -> Self {
        let standing = match (step.was_new, step.verdict.allowed()) {
            (true, _) => u32::from(step.spent) * Self::SPENT,
            (false, true) => self.0 & Self::REFUSED | (u32::from(step.spent) * Self::SPENT),
            (false, false) => Self::REFUSED,
        };
        Self(standing).used_in(table)
    }

    /// The same standing, used just now.
    #[inline(always)]
    pub(crate) fn used_in(self, table: &Table) -> Self {
        Self(self.0 & Self::STANDING | (table.age.load(Relaxed) as u32) << 2)
    }

    pub(crate) fn is_refused(self) -> bool {
        self.0 & Self::REFUSED != 0
    }

    /// 0 in good standing, 1 spent, and 2 refused. Snapshots store this.
    pub(crate) fn standing(self) -> u8 {
        (self.0 & Self::STANDING).min(Self::REFUSED) as u8
    }

    pub(crate) fn of_standing(standing: u8) -> Self {
        Self(u32::from(standing).min(Self::REFUSED))
    }

    /// The least is evicted first. A use after `now` was read is the most recent of all.
    #[inline(always)]
    fn rank(self, now: Self) -> u32 {
        let idle = ((now.0 | Self::STANDING).wrapping_sub(self.0) as i32).max(0) as u32 >> 2;
        u32::from(self.standing()) << 30 | (!idle & u32::MAX >> 2)
    }
}

impl Table {
    /// Every check reads the age, so only a share of the insertions write it, picked by their hash.
    pub(crate) fn note_insertion(&self, place: &Place) {
        if self.second_set(place) < TICKS_PER_ROUND {
            self.age.fetch_add(1, Relaxed);
        }
    }
}

impl Entry<'_> {
    #[inline(always)]
    pub(crate) fn mark(&self) -> Mark {
        Mark(self.slot.mark.load(Relaxed))
    }

    /// Notes a use of the entry. Refusals on several cores leave its cache line shared.
    #[inline(always)]
    pub(crate) fn touch(&self, step: &Step, table: &Table) {
        let before = self.mark();
        let mark = before.after(step, table);
        if step.write.is_some() || mark != before {
            self.slot.mark.store(mark.0, Relaxed);
        }
    }
}

/// A slot that a new key may take, if it is still at `version`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vacancy {
    pub index: usize,
    pub version: Word,
    /// 0 if it is empty, 1 if its entry has recovered, and more by the entry's mark.
    rank: u32,
}

impl Vacancy {
    pub(crate) fn is_empty(&self) -> bool {
        self.rank == 0
    }

    /// Whether its entry has a better claim to stay than one with `mark` that is being moved in.
    pub(crate) fn outranks(&self, mark: Mark) -> bool {
        self.loses_state() && (self.rank - 2) >> 30 > mark.standing().into()
    }

    /// Whether taking it forgets usage.
    pub(crate) fn loses_state(&self) -> bool {
        self.rank > 1
    }
}

/// The search for one key's slot.
pub(crate) struct Search<'a, F> {
    pub table: &'a Table,
    pub shape: &'a Shape,
    pub place: Place,
    pub now: Now,
    /// Says which slots the caller's transaction already uses.
    pub is_taken: F,
}

impl<'a, F: Fn(usize) -> bool> Search<'a, F> {
    /// The best slot, or one of the locks in the way if every slot is held.
    pub(crate) fn run(&self) -> Result<Vacancy, Blocker<'a>> {
        let sets = [self.table.first_set(&self.place), self.table.second_set(&self.place)];
        if let Some(vacancy) = self.in_roomy_set(sets) {
            return Ok(vacancy);
        }
        let (first_room, first) = self.scan(sets[0], SPARE);
        let best = match first {
            Some(vacancy) if first_room >= SPARE => Some(vacancy),
            _ => match self.scan(sets[1], first_room + 1) {
                (room, second) if room > first_room => second,
                (_, second) if first_room == 0 => {
                    first.into_iter().chain(second).min_by_key(|v| v.rank)
                }
                _ => first,
            },
        };
        best.ok_or_else(|| {
            let entries = sets.into_iter().flat_map(|set| (0..WAYS).map(move |way| (set, way)));
            let mut entries = entries.map(|(set, way)| self.table.entry(set, way));
            let held = entries.find(|entry| entry.version.is_held());
            let entry = held.unwrap_or_else(|| self.table.entry(sets[0], 0));
            self.table.blocker(Target::Slot(entry.index), entry.version)
        })
    }

    /// An empty slot, by the tags alone, while the zone is still filling.
    fn in_roomy_set(&self, sets: [usize; 2]) -> Option<Vacancy> {
        let empty_ways = |set: usize| (ways_tagged(&self.table.sets[set], EMPTY), set);
        let mut best = empty_ways(sets[0]);
        if best.0.count_ones() < SPARE {
            let second = empty_ways(sets[1]);
            best = if second.0.count_ones() > best.0.count_ones() { second } else { best };
        }
        let (ways, set) = best;
        if ways.count_ones() < SPARE.min(3) {
            return None;
        }
        // Its home, else the slot beside that, else one that is no other key's home.
        let home = self.table.home(&self.place) % WAYS;
        let others_homes = 0x9999_9999u32.rotate_left((set * WAYS % 4) as u32);
        let wishes = [
            u32::from(set == sets[0]) << home,
            u32::from(set == sets[0]) << (home ^ 1),
            !others_homes,
            !0,
        ];
        let ways = wishes.into_iter().map(|wish| wish & ways).find(|&ways| ways != 0)?;
        self.consider(set, ways.trailing_zeros() as usize, Mark(0)).filter(Vacancy::is_empty)
    }

    /// Counts the set's empty and recovered slots, up to `enough`, and finds the best seen.
    fn scan(&self, set: usize, enough: u32) -> (u32, Option<Vacancy>) {
        let (mut room, mut best) = (0, None::<Vacancy>);
        let (home, now) = (self.table.home(&self.place) % WAYS, Mark(0).used_in(self.table));
        for way in (home..WAYS).chain(0..home) {
            let Some(vacancy) = self.consider(set, way, now) else { continue };
            if best.is_none_or(|best| vacancy.rank < best.rank) {
                best = Some(vacancy);
            }
            room += u32::from(!vacancy.loses_state());
            if room == enough {
                break;
            }
        }
        (room, best)
    }

    #[inline(always)]
    fn consider(&self, set: usize, way: usize, now: Mark) -> Option<Vacancy> {
        let entry = self.table.entry(set, way);
        let rank = if self.table.sets[set].tags[way].load(Relaxed) == EMPTY {
            0
        } else if self.shape.has_recovered(entry.head, self.now) {
            1
        } else {
            2 + entry.mark().rank(now)
        };
        let usable = !entry.version.is_held() && !(self.is_taken)(entry.index);
        usable.then_some(Vacancy { index: entry.index, version: entry.version, rank })
    }
}
