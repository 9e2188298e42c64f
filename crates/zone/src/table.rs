//! A zone's hash table: its file, and finding a key in it.
//!
//! The file is a 64-byte header, then the sets, the slots and the records. A set is one cache line
//! with a 16-bit tag for each of its 30 slots. A key lives in one of two sets and never moves.
//!
//! A set's *gate* is the lock for inserting the keys whose first set it is. So a key that is in
//! neither set stays absent for as long as that gate's version stands.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ratezone_core::algorithm::{Head, Record, Records};
use ratezone_core::key::{Identity, Role, Secret};

use crate::Geometry;
use crate::lock::{Lock, Word};
use crate::memory::{self, AtomicU16, AtomicU32, AtomicU64, Mapping, One, Region, fence};

/// The slots of a set.
pub(crate) const WAYS: usize = if cfg!(loom) { 2 } else { 30 };
/// The tag of an empty slot.
pub(crate) const EMPTY: u16 = 0;

pub(crate) const HEADER_BYTES: usize = 64;
const CACHED_BYTES: usize = 16 << 20;

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Set {
    pub tags: [AtomicU16; WAYS],
    pub gate: Lock,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Slot {
    pub lock: Lock,
    /// An `evict::Mark`. Only a hint, so it is written without the lock.
    pub mark: AtomicU32,
    pub identity: [AtomicU64; 2],
    pub head: [AtomicU64; 3],
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct SharedRecord(pub [AtomicU64; 2]);

// Plain loops: the array and iterator adapters are not always inlined into a check.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(crate) fn load<const N: usize>(words: &[AtomicU64; N]) -> [u64; N] {
    let mut values = [0; N];
    for index in 0..N {
        values[index] = words[index].load(Relaxed);
    }
    values
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(crate) fn store<const N: usize>(words: &[AtomicU64; N], values: [u64; N]) {
    for index in 0..N {
        words[index].store(values[index], Relaxed);
    }
}

/// Where a key may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub identity: Identity,
    hash: u64,
}

impl Place {
    #[inline(always)]
    pub(crate) fn tag(&self) -> u16 {
        self.hash as u16 | 1
    }
}

/// A key's slot, as read at one version. Nothing in it is certain until that version is confirmed.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub slot: &'a Slot,
    pub index: usize,
    pub version: Word,
    pub head: Head,
}

impl Entry<'_> {
    #[inline(always)]
    pub(crate) fn identity(&self) -> Identity {
        load(&self.slot.identity)
    }
}

/// An [`Entry`] whose state is yet to be read.
#[derive(Clone, Copy)]
pub(crate) struct Hit<'a> {
    slot: &'a Slot,
    index: usize,
    pub version: Word,
}

impl<'a> Hit<'a> {
    #[inline(always)]
    pub(crate) fn read(self) -> Entry<'a> {
        let Self { slot, index, version } = self;
        Entry { slot, index, version, head: load(&slot.head) }
    }
}

/// A lock that someone else holds.
#[derive(Clone, Copy)]
pub(crate) struct Blocker<'a> {
    pub table: &'a Table,
    pub target: Target,
    pub word: Word,
}

/// One lock of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Slot(usize),
    Gate(usize),
}

pub(crate) enum Lookup<'a> {
    Found(Entry<'a>),
    /// Absent for as long as its gate has this word, which may be [`Word::SEALED`].
    Absent(Word),
    Blocked(Blocker<'a>),
}

#[derive(Clone)]
pub(crate) struct Table {
    /// Unique in the runtime directory, and greater than that of every earlier table.
    pub id: u32,
    pub sets: Region<Set>,
    pub slots: Region<Slot>,
    records: Region<SharedRecord>,
    pub records_per_slot: usize,
    /// The clock that `evict` orders uses by.
    pub age: One<AtomicU64>,
    /// See `watch`.
    pub watched: One<AtomicU64>,
    /// Whether the table is small enough to stay in the processor's caches.
    pub is_cached: bool,
    seed: Secret,
}

impl Table {
    pub(crate) fn open(file: &File, id: u32, geometry: Geometry, seed: Secret) -> io::Result<Self> {
        let expected = geometry.header(id);
        let mut header = vec![0; expected.len()];
        file.read_exact_at(&mut header, 0)?;
        if header != expected || geometry.sets == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its header is damaged"));
        }
        let mapping = Mapping::of(file, 0, geometry.file_bytes() as usize)?;
        Ok(Self::within(&mapping, id, geometry, seed))
    }

    /// Stands in for a table that cannot be mapped. No journal names its id.
    pub(crate) fn placeholder() -> io::Result<Self> {
        let geometry = Geometry::LEAST;
        let mapping = Mapping::anonymous(geometry.file_bytes() as usize)?;
        Ok(Self::within(&mapping, 0, geometry, Secret::default()))
    }

    fn within(mapping: &Mapping, id: u32, geometry: Geometry, seed: Secret) -> Self {
        let (sets, records_per_slot) = (geometry.sets as usize, geometry.records as usize);
        let slots_at = HEADER_BYTES + sets * size_of::<Set>();
        let records_at = slots_at + sets * WAYS * size_of::<Slot>();
        Self {
            id,
            sets: Region::within(mapping, HEADER_BYTES, sets),
            slots: Region::within(mapping, slots_at, sets * WAYS),
            records: Region::within(mapping, records_at, sets * WAYS * records_per_slot),
            records_per_slot,
            age: Region::within(mapping, HEADER_BYTES - size_of::<u64>(), 1).one(0),
            watched: Region::within(mapping, HEADER_BYTES - 2 * size_of::<u64>(), 1).one(0),
            is_cached: records_at <= CACHED_BYTES,
            seed,
        }
    }

    #[cfg(all(test, loom))]
    pub(crate) fn on_heap(id: u32) -> Self {
        let (sets, slots, records) =
            (Region::on_heap(1), Region::on_heap(WAYS), Region::on_heap(0));
        Self {
            id,
            sets,
            slots,
            records,
            records_per_slot: 0,
            age: Region::on_heap(1).one(0),
            watched: Region::on_heap(1).one(0),
            is_cached: true,
            seed: [1, 2],
        }
    }

    /// Identities are compared whole, so this seeded hash only has to spread them. One round of
    /// folded multiplication leaves patterns in consecutive addresses; two do not.
    #[inline(always)]
    pub(crate) fn place(&self, identity: Identity) -> Place {
        let mixed = fold(identity[0] ^ self.seed[0], identity[1] ^ self.seed[1]);
        Place { identity, hash: fold(mixed, 0x9e37_79b9_7f4a_7c15) }
    }

    #[inline(always)]
    pub(crate) fn first_set(&self, place: &Place) -> usize {
        scale(place.hash, self.sets.len())
    }

    #[inline(always)]
    pub(crate) fn second_set(&self, place: &Place) -> usize {
        // Never the first, which would leave small tables short of room.
        let (count, hash) = (self.sets.len(), fold(place.hash, 0xd6e8_feb8_6659_fd93));
        let set = self.first_set(place) + 1 + scale(hash, count - 1);
        if set < count { set } else { set - count }
    }

    /// The slot in its first set that the key takes if it is free, so that it can be fetched with
    /// no look at the tags. Of each pair of slots, that is the one within a single cache line.
    #[inline(always)]
    pub(crate) fn home(&self, place: &Place) -> usize {
        let pair = scale(place.hash, self.slots.len() / 2);
        2 * pair + pair % 2
    }

    /// Starts loading the tags of the key's first set, and the four slots around its home.
    #[inline(always)]
    pub(crate) fn prefetch(&self, place: &Place) {
        memory::prefetch(&self.sets, self.first_set(place), 1);
        memory::prefetch(&self.slots, self.home(place) & !3, 4);
    }

    /// Starts loading what an insertion of the key reads.
    #[inline(always)]
    pub(crate) fn prefetch_room(&self, place: &Place) {
        self.prefetch(place);
        memory::prefetch(&self.sets, self.second_set(place), 1);
    }

    /// Starts loading what [`Table::hit`] reads first.
    #[inline(always)]
    pub(crate) fn prefetch_home(&self, place: &Place) {
        if self.is_cached {
            memory::prefetch(&self.slots, self.home(place), 1)
        } else {
            self.prefetch(place)
        }
    }

    /// Starts loading what shows the key to be absent.
    #[inline(always)]
    pub(crate) fn prefetch_sets(&self, place: &Place) {
        memory::prefetch(&self.sets, self.first_set(place), 1);
        memory::prefetch(&self.sets, self.second_set(place), 1);
    }

    /// Starts loading the first records of the key's home, if slots have any.
    #[inline(always)]
    pub(crate) fn prefetch_records(&self, place: &Place) {
        match self.records_per_slot {
            0 => {}
            1 => memory::prefetch(&self.records, self.home(place) & !3, 4),
            count => memory::prefetch(&self.records, self.home(place) * count, 8),
        }
    }

    /// Starts loading all of the key's entry, if it is at home.
    #[inline(always)]
    pub(crate) fn prefetch_entry(&self, place: &Place) {
        self.prefetch_home(place);
        self.prefetch_records(place);
    }

    /// Starts loading the slot that the tags point to, or else the second set.
    #[inline(always)]
    pub(crate) fn prefetch_further(&self, place: &Place) {
        let set = self.first_set(place);
        match memory::ways_tagged(&self.sets[set], place.tag()) {
            0 => memory::prefetch(&self.sets, self.second_set(place), 1),
            ways => memory::prefetch(&self.slots, set * WAYS + ways.trailing_zeros() as usize, 2),
        }
    }

    /// The key's slot, if it is the first one looked at. Its lock may be held.
    #[inline(always)]
    pub(crate) fn hit(&self, place: &Place) -> Option<Hit<'_>> {
        // A wrong guess costs little within the caches, and a right one spares the tags. Beyond
        // them it would put two trips to memory in a row.
        if self.is_cached
            && let hit @ Some(_) = self.hit_at(self.home(place), place)
        {
            return hit;
        }
        let mut set = self.first_set(place);
        let mut ways = memory::ways_tagged(self.sets.get(set)?, place.tag());
        if ways == 0 {
            set = self.second_set(place);
            ways = memory::ways_tagged(self.sets.get(set)?, place.tag());
        }
        self.hit_at(set * WAYS + ways.lowest_one()? as usize, place)
    }

    #[inline(always)]
    fn hit_at(&self, index: usize, place: &Place) -> Option<Hit<'_>> {
        let slot = self.slots.get(index)?;
        let version = slot.lock.read();
        let [low, high] = &slot.identity;
        (low.load(Relaxed) == place.identity[0] && high.load(Relaxed) == place.identity[1])
            .then_some(Hit { slot, index, version })
    }

    /// The slot at `index`, as it is now.
    #[inline(always)]
    pub(crate) fn entry_at(&self, index: usize) -> Entry<'_> {
        let slot = &self.slots[index];
        let version = slot.lock.read();
        Entry { slot, index, version, head: load(&slot.head) }
    }

    #[inline(always)]
    pub(crate) fn entry(&self, set: usize, way: usize) -> Entry<'_> {
        self.entry_at(set * WAYS + way)
    }

    pub(crate) fn tag_at(&self, index: usize) -> u16 {
        self.sets[index / WAYS].tags[index % WAYS].load(Relaxed)
    }

    /// Every slot that has a tag, as it is when the pass reaches it.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.sample(1)
    }

    /// As [`Table::entries`], in one set of every `stride`.
    pub(crate) fn sample(&self, stride: usize) -> impl Iterator<Item = Entry<'_>> {
        self.sets.iter().enumerate().step_by(stride).flat_map(move |(set, tags)| {
            let empty = memory::ways_tagged(tags, EMPTY);
            (0..WAYS).filter(move |way| empty & 1 << way == 0).map(move |way| self.entry(set, way))
        })
    }

    /// Every slot that the key at `place` could have.
    pub(crate) fn neighbours(&self, place: &Place) -> impl Iterator<Item = Entry<'_>> + Clone {
        let sets = [self.first_set(place), self.second_set(place)];
        let sets = sets.into_iter().take(if sets[0] == sets[1] { 1 } else { 2 });
        sets.flat_map(move |set| (0..WAYS).map(move |way| self.entry(set, way)))
    }

    /// See `Ledger::take_shared_turn`. The counters are the last record of each slot, whoever has
    /// the slot, and each is the time at which all its turns are back.
    pub(crate) fn take_shared_turn(
        &self,
        place: &Place,
        burst: u64,
        interval: u64,
        now: u64,
    ) -> Option<u64> {
        let record = self
            .record(scale(place.hash, self.slots.len()), self.records_per_slot.checked_sub(1)?)?;
        let counter = &record[usize::from(Role::of(place.identity) == Role::Usage)];
        let most = burst.saturating_mul(interval);
        let owed = |back_at: u64| {
            Some(back_at.saturating_sub(now))
                .filter(|&owed| owed <= 2 * most.min(u64::MAX / 2))
                .unwrap_or(0)
                .saturating_add(interval)
        };
        let taken = counter.try_update(Relaxed, Relaxed, |back_at| {
            (owed(back_at) <= most).then(|| now.saturating_add(owed(back_at)))
        });
        taken.err().map(|back_at| owed(back_at) - most)
    }

    #[inline]
    pub(crate) fn find(&self, place: &Place) -> Lookup<'_> {
        let first = self.first_set(place);
        let gate = self.sets[first].gate.read();
        for set in [first, self.second_set(place)] {
            let mut ways = memory::ways_tagged(&self.sets[set], place.tag());
            while ways != 0 {
                let entry = self.entry(set, ways.trailing_zeros() as usize);
                if entry.version.is_held() {
                    return Lookup::Blocked(self.blocker(Target::Slot(entry.index), entry.version));
                } else if load(&entry.slot.identity) == place.identity {
                    return Lookup::Found(entry);
                }
                ways &= ways - 1;
            }
        }
        // Pairs with the fence in `Lock::replace`: who saw a key leave this table sees the locks
        // of the transaction that is moving it to the next.
        fence(Acquire);
        if gate.is_held() && gate != Word::SEALED {
            return Lookup::Blocked(self.blocker(Target::Gate(first), gate));
        }
        Lookup::Absent(gate)
    }

    pub(crate) fn blocker(&self, target: Target, word: Word) -> Blocker<'_> {
        Blocker { table: self, target, word }
    }

    /// `None` if the table has no such lock, as a damaged journal may claim.
    #[inline(always)]
    pub(crate) fn lock(&self, target: Target) -> Option<&Lock> {
        match target {
            Target::Slot(index) => self.slots.get(index).map(|slot| &slot.lock),
            Target::Gate(index) => self.sets.get(index).map(|set| &set.gate),
        }
    }

    #[inline(always)]
    pub(crate) fn record(&self, slot: usize, index: usize) -> Option<&[AtomicU64; 2]> {
        let record = self.records.get(slot * self.records_per_slot + index)?;
        (index < self.records_per_slot).then_some(&record.0)
    }

    /// Writes the leading records of an empty slot. Nothing reads them until it has a tenant.
    pub(crate) fn store_records(&self, slot: usize, records: &[Record]) {
        let words = (0..records.len()).filter_map(|index| self.record(slot, index));
        words.zip(records).for_each(|(words, record)| store(words, *record));
    }

    #[inline(always)]
    pub(crate) fn records(&self, slot: usize) -> impl Records {
        move |index| self.record(slot, index).map_or(Record::default(), load)
    }
}

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// Maps `hash` evenly onto `0..count`, by its high bits.
#[inline(always)]
fn scale(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}
