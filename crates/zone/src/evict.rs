//! Finding room for a new key.
//!
//! An empty slot comes first, then a recovered entry, whose loss changes no decision. If both of
//! the key's sets are full of live entries, the least recently used of the lowest standing goes.
//! A pinned entry never does, so there may be no room at all.

use std::sync::atomic::Ordering::Relaxed;

use ratezone_core::algorithm::{Head, Now};
use ratezone_core::transaction::Visit;
use ratezone_core::{Shape, Tenure};

use crate::lock::Word;
use crate::memory::{self, ways_tagged};
use crate::table::{Blocker, EMPTY, Entry, Place, Slot, Table, Target, WAYS, load};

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

    /// The mark of an entry that had this one before `visit`.
    #[inline(always)]
    pub(crate) fn after(self, visit: Visit, table: &Table) -> Self {
        let standing = match (visit.was_new, visit.refused) {
            (true, _) => u32::from(visit.spent) * Self::SPENT,
            (false, false) => self.0 & Self::REFUSED | (u32::from(visit.spent) * Self::SPENT),
            (false, true) => Self::REFUSED,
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
    pub(crate) fn touch(&self, visit: Visit, is_written: bool, table: &Table) {
        let before = self.mark();
        let mark = before.after(visit, table);
        if is_written || mark != before {
            self.slot.mark.store(mark.0, Relaxed);
        }
    }
}

const RECOVERED: u32 = 1;
const PINNED: u32 = u32::MAX;

/// In a login zone, the entries of accounts that nobody has logged in to, and of addresses, are
/// *strange*. Of the slots that a key could have, they may take this many while there is room,
const MOST_STRANGE: usize = 4 * WAYS / 3;
/// and this many from accounts that trust a source. So no flood of names takes all trust away.
const STRANGE_BY_FORCE: usize = 2 * WAYS / 3;

/// The standing of an entry that is moving in from another table or a snapshot.
#[derive(Clone, Copy)]
pub(crate) struct Claim(u8);

impl Claim {
    pub(crate) fn of(tenure: Tenure, mark: Mark) -> Self {
        Self(if tenure == Tenure::Pinned { 3 } else { mark.standing() })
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

    /// Whether its entry has a better claim to stay than one that is being moved in.
    pub(crate) fn outranks(&self, claim: Claim) -> bool {
        self.loses_state() && (self.rank - RECOVERED - 1) >> 30 > claim.0.into()
    }

    /// Whether taking it forgets usage.
    pub(crate) fn loses_state(&self) -> bool {
        self.rank > RECOVERED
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
    /// As [`Search::run`], for a new entry with `head`.
    #[inline]
    pub(crate) fn run_to_admit(&self, head: Head) -> Result<Option<Vacancy>, Blocker<'a>> {
        let is_roomy = || {
            let empty = ways_tagged(&self.table.sets[self.table.first_set(&self.place)], EMPTY);
            WAYS - (empty.count_ones() as usize) < MOST_STRANGE / 2
        };
        match self.shape {
            Shape::Login(_) if !is_roomy() => {
                self.among_accounts(self.shape.is_trusted(self.place.identity, head))
            }
            _ => self.run(),
        }
    }

    fn among_accounts(&self, is_trusted: bool) -> Result<Option<Vacancy>, Blocker<'a>> {
        let (age, mut strange) = (Mark(0).used_in(self.table), 0);
        // The best free slot, strange entry and trusting account.
        let mut best = [None::<(u32, usize)>; 3];
        for entry in self.table.neighbours(&self.place) {
            let rank =
                self.rank(self.shape, entry.slot, self.table.tag_at(entry.index) == EMPTY, age);
            let kind = if rank <= RECOVERED {
                0
            } else {
                1 + usize::from(self.shape.is_trusted(entry.identity(), entry.head))
            };
            strange += usize::from(kind == 1);
            if rank != PINNED && self.is_usable(entry.index, entry.version) {
                best[kind] = best[kind].into_iter().chain([(rank, entry.index)]).min();
            }
        }
        let [free, stranger, account] = best;
        let found = match (is_trusted, strange) {
            (false, MOST_STRANGE..) => stranger,
            (false, STRANGE_BY_FORCE..) => free.or(stranger),
            (true, STRANGE_BY_FORCE..) => free.or(stranger).or(account),
            _ => free.or(account).or(stranger),
        };
        found.map(|found| self.confirm(found)).transpose()
    }

    /// The scan read no versions. If the slot has been used since, it may be the best no more.
    fn confirm(&self, (rank, index): (u32, usize)) -> Result<Vacancy, Blocker<'a>> {
        let class = |rank: u32| (rank.min(RECOVERED + 1), rank.saturating_sub(RECOVERED + 1) >> 30);
        let vacancy = self.consider(index).filter(|vacancy| class(vacancy.rank) <= class(rank));
        vacancy.ok_or_else(|| {
            self.table.blocker(Target::Slot(index), self.table.entry_at(index).version)
        })
    }

    /// The best slot, if any may be taken; or else a lock that is in the way or has just moved.
    pub(crate) fn run(&self) -> Result<Option<Vacancy>, Blocker<'a>> {
        let sets = [self.table.first_set(&self.place), self.table.second_set(&self.place)];
        if let Some(vacancy) = self.in_roomy_set(sets) {
            return Ok(Some(vacancy));
        }
        // Its reads decide nothing, and each would multiply the schedules that the model explores.
        if !cfg!(loom) {
            self.prefetch(sets);
        }
        let (first_room, first) = self.scan(sets[0], SPARE);
        let best = match first_room {
            SPARE.. => first,
            _ => match self.scan(sets[1], first_room + 1) {
                (room, second) if room > first_room => second,
                (_, second) if first_room == 0 => first.into_iter().chain(second).min(),
                _ => first,
            },
        };
        if let Some(best) = best {
            return self.confirm(best).map(Some);
        }
        let mut others =
            self.table.neighbours(&self.place).filter(|entry| !(self.is_taken)(entry.index));
        match others.find(|entry| {
            self.shape.tenure(entry.identity(), entry.head, self.now) != Tenure::Pinned
        }) {
            Some(entry) => Err(self.table.blocker(Target::Slot(entry.index), entry.version)),
            None => Ok(None),
        }
    }

    /// A live entry at the key's home is a sign that the second set will be read too.
    fn prefetch(&self, sets: [usize; 2]) {
        memory::prefetch(&self.table.slots, sets[0] * WAYS, WAYS);
        let home = self.table.entry_at(self.table.home(&self.place));
        if !self.shape.has_recovered(home.identity(), home.head, self.now) {
            memory::prefetch(&self.table.slots, sets[1] * WAYS, WAYS);
        }
    }

    /// As [`Search::run`], for an entry that is moving into a smaller table. A refused or pinned one
    /// takes the set with fewer of its kind, so that no set fills with them while others have room.
    pub(crate) fn run_for(&self, claim: Claim) -> Result<Option<Vacancy>, Blocker<'a>> {
        let vacancy = self.run()?;
        if u32::from(claim.0) < Mark::REFUSED || !vacancy.is_some_and(|it| it.loses_state()) {
            return Ok(vacancy);
        }
        let is_kept = |entry: &Entry<'_>| {
            entry.mark().is_refused()
                || self.shape.tenure(entry.identity(), entry.head, self.now) == Tenure::Pinned
        };
        let kept_in =
            |&set: &usize| (0..WAYS).map(|way| self.table.entry(set, way)).filter(is_kept).count();
        let sets = [self.table.first_set(&self.place), self.table.second_set(&self.place)];
        let best = sets.into_iter().min_by_key(kept_in).and_then(|set| self.scan(set, 1).1);
        Ok(best.and_then(|(_, index)| self.consider(index)).or(vacancy))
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
        // Its home, else the slot beside that, else one that is fetched with them; and among
        // equals, one that is no other key's home.
        let (home, start) = (self.table.home(&self.place) % WAYS, set * WAYS % 4);
        let near = |ways: u32| if set == sets[0] { ways } else { 0 };
        let (four, spare) =
            (near(0xf << ((home + start) & !3) >> start), 0x6666_6666u32.rotate_left(start as u32));
        let wishes = [near(1 << home), near(1 << (home ^ 1)), four & spare, four, spare, !0];
        let ways = wishes.into_iter().map(|wish| wish & ways).find(|&ways| ways != 0)?;
        self.consider(set * WAYS + ways.trailing_zeros() as usize).filter(Vacancy::is_empty)
    }

    /// Counts the set's empty and recovered slots, up to `enough`. Gives the rank and index of the
    /// best slot seen.
    fn scan(&self, set: usize, enough: u32) -> (u32, Option<(u32, usize)>) {
        // A loop for each shape: in a full zone this is most of the cost of a new key.
        match self.shape {
            Shape::Bucket | Shape::Srtcm => self.scan_as(&Shape::Bucket, set, enough),
            shape => self.scan_as(shape, set, enough),
        }
    }

    #[inline(always)]
    fn scan_as(&self, shape: &Shape, set: usize, enough: u32) -> (u32, Option<(u32, usize)>) {
        let (slots, empty) =
            (&self.table.slots[set * WAYS..][..WAYS], ways_tagged(&self.table.sets[set], EMPTY));
        let (mut room, mut best, age) = (0, (PINNED, 0), Mark(0).used_in(self.table));
        let home = self.table.home(&self.place) % WAYS;
        'scan: for ways in [home..WAYS, 0..home] {
            for way in ways {
                let rank = self.rank(shape, &slots[way], empty & 1 << way != 0, age);
                if rank < best.0.max(RECOVERED + 1)
                    && self.is_usable(set * WAYS + way, slots[way].lock.read())
                {
                    best = if rank < best.0 { (rank, set * WAYS + way) } else { best };
                    room += u32::from(rank <= RECOVERED);
                    if room == enough {
                        break 'scan;
                    }
                }
            }
        }
        (room, Some(best).filter(|best| best.0 != PINNED))
    }

    #[inline(always)]
    fn rank(&self, shape: &Shape, slot: &Slot, is_empty: bool, age: Mark) -> u32 {
        if is_empty {
            return 0;
        }
        match shape.tenure([0, slot.identity[1].load(Relaxed)], load(&slot.head), self.now) {
            Tenure::Recovered => RECOVERED,
            Tenure::Live => RECOVERED + 1 + Mark(slot.mark.load(Relaxed)).rank(age),
            Tenure::Pinned => PINNED,
        }
    }

    #[inline(always)]
    fn is_usable(&self, index: usize, version: Word) -> bool {
        !version.is_held() && !(self.is_taken)(index)
    }

    /// The slot as a vacancy, ranked after its version is read.
    fn consider(&self, index: usize) -> Option<Vacancy> {
        let slot = &self.table.slots[index];
        let version = slot.lock.read();
        let rank = self.rank(
            self.shape,
            slot,
            self.table.tag_at(index) == EMPTY,
            Mark(0).used_in(self.table),
        );
        (rank != PINNED && self.is_usable(index, version)).then_some(Vacancy {
            index,
            version,
            rank,
        })
    }
}
