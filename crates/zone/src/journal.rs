//! Crash-atomic writes to one slot or several.
//!
//! A writer first describes all its changes in the journal of its lane, then takes their locks at
//! the versions that it read, commits, and applies each change and releases its lock. Whoever
//! takes over a dead writer's lane finishes the changes whose locks that lane still holds: forward
//! if the journal is committed, back if not. That is safe to interrupt and repeat.
//!
//! A single change is journalled as committed from the start, so taking its lock is the commit.
//! A journal is never cleared: once its locks are released it describes nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arrayvec::ArrayVec;
use ratezone_core::algorithm::Write;
use ratezone_core::key::Identity;
use ratezone_core::transaction::MAX_WRITES;

use crate::crash;
use crate::evict::Mark;
use crate::lock::{Lock, Word};
use crate::memory::{AtomicU64, fence};
use crate::table::{Blocker, EMPTY, Entry, Slot, Table, Target, WAYS, load, store};

/// A slot and a gate for each entry.
pub(crate) const MAX_CHANGES: usize = if cfg!(loom) { 3 } else { 2 * MAX_WRITES };

// A phase is the count of changes, two flags and a sequence number.
const COUNT: u64 = 0x3f;
const COMMITTED: u64 = 1 << 6;
/// Set by a waiter that gave up on this very transaction.
const STALLED: u64 = 1 << 7;
const SEQUENCE: u64 = 1 << 8;

// An intent's `version` word has these above the version, and the record's index at the top.
const IS_GATE: u64 = 1 << 32;
const HAS_RECORD: u64 = 1 << 33;
const HAS_TENANT: u64 = 1 << 34;

/// The key that a slot is given to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tenant {
    pub identity: Identity,
    pub tag: u16,
    pub mark: Mark,
}

impl Tenant {
    /// Empties the slot.
    pub(crate) const NOBODY: Self = Self { identity: [0, 0], tag: EMPTY, mark: Mark(0) };
}

/// A write to a slot, or the passing of a gate, provided that its lock is still at `version`.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub table: &'a Table,
    pub target: Target,
    pub version: Word,
    pub write: Write,
    pub tenant: Option<Tenant>,
    /// `None` for a gate, or for a slot that a damaged journal has made up.
    slot: Option<&'a Slot>,
}

impl<'a> Change<'a> {
    #[inline(always)]
    pub(crate) fn slot(table: &'a Table, index: usize, version: Word, write: Write) -> Self {
        Self {
            table,
            target: Target::Slot(index),
            version,
            write,
            tenant: None,
            slot: table.slots.get(index),
        }
    }

    #[inline(always)]
    pub(crate) fn update(table: &'a Table, entry: &Entry<'a>, write: Write) -> Self {
        Self { slot: Some(entry.slot), ..Self::slot(table, entry.index, entry.version, write) }
    }

    pub(crate) fn gate(table: &'a Table, set: usize, version: Word) -> Self {
        Self {
            target: Target::Gate(set),
            slot: None,
            ..Self::slot(table, 0, version, Write::default())
        }
    }

    pub(crate) fn emptying(table: &'a Table, index: usize, version: Word) -> Self {
        Self::slot(table, index, version, Write::default()).for_tenant(Tenant::NOBODY)
    }

    pub(crate) fn for_tenant(self, tenant: Tenant) -> Self {
        Self { tenant: Some(tenant), ..self }
    }

    #[inline(always)]
    fn lock(&self) -> Option<&'a Lock> {
        match self.slot {
            Some(slot) => Some(&slot.lock),
            None => self.table.lock(self.target),
        }
    }

    #[inline(always)]
    fn try_lock(&self, lane: u16) -> bool {
        self.lock().is_some_and(|lock| lock.replace(self.version, self.version.held_by(lane)))
    }

    fn is_held_by(&self, lane: u16) -> bool {
        self.lock().is_some_and(|lock| lock.read() == self.version.held_by(lane))
    }

    #[inline(always)]
    fn release(&self, version: Word) {
        if let Some(lock) = self.lock() {
            lock.release(version);
        }
    }

    /// Makes the change and releases its lock, which the caller holds or nobody else can reach.
    #[inline(always)]
    pub(crate) fn apply(&self) {
        if let (Target::Slot(index), Some(slot)) = (self.target, self.slot) {
            slot.head[0].store(self.write.head[0], Relaxed);
            crash::point("head-torn");
            slot.head[1].store(self.write.head[1], Relaxed);
            slot.head[2].store(self.write.head[2], Relaxed);
            if let Some((at, record)) = self.write.record
                && let Some(words) = self.table.record(index, at as usize)
            {
                crash::point("record-pending");
                store(words, record);
            }
            if let Some(tenant) = self.tenant {
                store(&slot.identity, tenant.identity);
                slot.mark.store(tenant.mark.0, Relaxed);
                crash::point("tag-pending");
                self.table.sets[index / WAYS].tags[index % WAYS].store(tenant.tag, Relaxed);
            }
        }
        crash::point("applied");
        self.release(self.version.next());
        crash::point("released");
    }
}

/// A [`Change`] in a journal.
#[derive(Default)]
#[repr(C)]
struct Intent {
    /// The table's id above the index of the slot or set.
    target: AtomicU64,
    version: AtomicU64,
    head: [AtomicU64; 3],
    record: [AtomicU64; 2],
    tenant: [AtomicU64; 3],
}

impl Intent {
    #[inline(always)]
    fn write(&self, change: &Change<'_>) {
        let (index, mut version) = match change.target {
            Target::Slot(index) => (index, u64::from(change.version.0)),
            Target::Gate(index) => (index, u64::from(change.version.0) | IS_GATE),
        };
        self.target.store(u64::from(change.table.id) << 32 | index as u64, Relaxed);
        store(&self.head, change.write.head);
        if let Some((at, record)) = change.write.record {
            version |= HAS_RECORD | u64::from(at) << 48;
            store(&self.record, record);
        }
        if let Some(Tenant { identity: [low, high], tag, mark }) = change.tenant {
            version |= HAS_TENANT;
            store(&self.tenant, [low, high, u64::from(tag) << 32 | u64::from(mark.0)]);
        }
        self.version.store(version, Relaxed);
    }

    fn table_id(&self) -> u32 {
        (self.target.load(Relaxed) >> 32) as u32
    }

    fn read<'a>(&self, table: &'a Table) -> Change<'a> {
        let (index, version) =
            (self.target.load(Relaxed) as u32 as usize, self.version.load(Relaxed));
        let record =
            (version & HAS_RECORD != 0).then(|| ((version >> 48) as u32, load(&self.record)));
        let tenant = (version & HAS_TENANT != 0).then(|| {
            let [low, high, rest] = load(&self.tenant);
            Tenant { identity: [low, high], tag: (rest >> 32) as u16, mark: Mark(rest as u32) }
        });
        let (word, write) =
            (Word(version as u32 & i32::MAX as u32), Write { head: load(&self.head), record });
        match version & IS_GATE {
            0 => Change { tenant, ..Change::slot(table, index, word, write) },
            _ => Change::gate(table, index, word),
        }
    }
}

/// What one thread writes through. Its number is in every lock that it holds.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(64))]
pub(crate) struct Lane {
    /// The process that has it, or 0.
    pub owner: AtomicU64,
    phase: AtomicU64,
    intents: [Intent; MAX_CHANGES],
    /// The thread that has it, as `presence::this_thread` names it.
    pub thread: AtomicU64,
}

/// A live writer's journal, as seen by someone whom it keeps waiting.
pub(crate) struct Glimpse<'a> {
    phase: u64,
    /// What the writer is doing to the lock in question.
    pub change: Change<'a>,
}

impl Glimpse<'_> {
    pub(crate) fn is_committed(&self) -> bool {
        self.phase & COMMITTED != 0
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.phase & STALLED != 0
    }
}

impl Lane {
    /// Starts the next transaction. The phase changes before any intent does, which lets
    /// `is_still` tell that intents read in between belong together.
    #[inline(always)]
    fn begin(&self, count: usize, flags: u64) -> u64 {
        let sequence = (self.phase.load(Relaxed) & !(SEQUENCE - 1)).wrapping_add(SEQUENCE);
        let phase = sequence | flags | count as u64;
        self.phase.store(phase, Release);
        fence(Release);
        phase
    }

    /// Shows activity, with no change made.
    pub(crate) fn stir(&self) {
        self.begin(0, 0);
    }

    /// A number that changes with every transaction.
    pub(crate) fn activity(&self) -> u64 {
        self.phase.load(Relaxed) / SEQUENCE
    }

    /// Makes one change, unless its lock has moved on.
    #[inline(always)]
    pub(crate) fn commit_one(&self, number: u16, change: &Change<'_>) -> bool {
        self.begin(1, COMMITTED);
        self.intents[0].write(change);
        crash::point("journalled");
        if !change.try_lock(number) {
            return false;
        }
        crash::point("locked");
        change.apply();
        true
    }

    /// Makes all the changes, or none if any lock has moved on. `when_locked` runs once nothing
    /// but death can stop the commit.
    pub(crate) fn commit(
        &self,
        number: u16,
        changes: &[Change<'_>],
        when_locked: impl FnOnce(),
    ) -> bool {
        // One order for all writers, so that two cannot keep failing each other. Gates come last:
        // one must not open before the key that it admits can be found.
        let mut order = ArrayVec::<_, MAX_CHANGES>::new();
        changes.iter().for_each(|change| order.push(change));
        order.sort_unstable_by_key(|change| (change.target, change.table.id));
        let changes = &order[..];
        let phase = self.begin(changes.len(), 0);
        self.intents.iter().zip(changes).for_each(|(intent, change)| intent.write(change));
        crash::point("journalled");
        for (taken, change) in changes.iter().enumerate() {
            if !change.try_lock(number) {
                changes[..taken].iter().for_each(|change| change.release(change.version));
                return false;
            }
            crash::point("locked");
        }
        when_locked();
        crash::point("commit-pending");
        self.phase.store(phase | COMMITTED, Release);
        // No write to a slot may be seen before the commit is.
        fence(Release);
        crash::point("committed");
        for change in changes {
            change.apply();
        }
        true
    }

    fn intents(&self, phase: u64) -> &[Intent] {
        &self.intents[..MAX_CHANGES.min((phase & COUNT) as usize)]
    }

    /// Finishes the journal of a dead writer, for the tables that `table` finds. The caller must
    /// own the lane. Gives the ids of the tables that were not found.
    pub(crate) fn recover<'a>(
        &self,
        number: u16,
        table: impl Fn(u32) -> Option<&'a Table>,
    ) -> ArrayVec<u32, MAX_CHANGES> {
        let phase = self.phase.load(Acquire);
        let mut missing = ArrayVec::new();
        for intent in self.intents(phase) {
            match table(intent.table_id()).map(|table| intent.read(table)) {
                None => missing.push(intent.table_id()),
                Some(change) if !change.is_held_by(number) => {}
                Some(change) if phase & COMMITTED != 0 => change.apply(),
                Some(change) => change.release(change.version),
            }
            crash::point("recovering");
        }
        missing
    }

    /// The change for which this lane holds the lock of `blocker`. It counts only if `is_still`
    /// confirms it after use.
    pub(crate) fn glimpse<'a>(&self, blocker: &Blocker<'a>) -> Option<Glimpse<'a>> {
        let phase = self.phase.load(Acquire);
        // The lock is read after the phase, so it was not taken for an earlier transaction only.
        blocker.table.lock(blocker.target).filter(|lock| lock.read() == blocker.word)?;
        let intents =
            self.intents(phase).iter().filter(|intent| intent.table_id() == blocker.table.id);
        let mut changes = intents.map(|intent| intent.read(blocker.table));
        changes
            .find(|change| change.target == blocker.target)
            .map(|change| Glimpse { phase, change })
    }

    /// The slot of `table` that the journal, as far as can be told, gives to `identity`.
    pub(crate) fn slot_for(&self, table: &Table, identity: Identity) -> Option<usize> {
        let intents = self
            .intents(self.phase.load(Acquire))
            .iter()
            .filter(|intent| intent.table_id() == table.id);
        intents.map(|intent| intent.read(table)).find_map(|change| {
            match (change.target, change.tenant?) {
                (Target::Slot(index), tenant) if tenant.identity == identity => {
                    change.slot.and(Some(index))
                }
                _ => None,
            }
        })
    }

    /// Whether the lock of `blocker` names this lane though no transaction of the lane took it.
    pub(crate) fn disowns(&self, blocker: &Blocker<'_>) -> bool {
        let phase = self.phase.load(Acquire);
        let is_unlisted =
            !blocker.has_moved() && self.glimpse(blocker).is_none() && !blocker.has_moved();
        fence(Acquire);
        is_unlisted && self.phase.load(Relaxed) == phase
    }

    pub(crate) fn is_still(&self, glimpse: &Glimpse<'_>) -> bool {
        // Pairs with the fences in `begin` and `commit`.
        fence(Acquire);
        self.phase.load(Relaxed) | STALLED == glimpse.phase | STALLED
    }

    /// Tells other waiters not to wait. The writer's next step takes the notice down.
    pub(crate) fn mark_stalled(&self, glimpse: &Glimpse<'_>) {
        let _ =
            self.phase.compare_exchange(glimpse.phase, glimpse.phase | STALLED, Relaxed, Relaxed);
    }
}
