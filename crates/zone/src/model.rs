//! The lock protocol, checked by loom over every interleaving and every stale read that it models:
//!
//! ```text
//! RUSTFLAGS="--cfg loom" cargo test -p ratezone-zone --lib --target-dir target/loom
//! ```
//!
//! The locks, journals, lookup and search are the real ones, on a table of one set of two slots.
//! A key's state is a count, kept in all three words of its head so that a torn read shows. Each
//! thread makes one attempt, since a failed attempt must change nothing.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use loom::thread::{self, JoinHandle};
use ratezone_core::Shape;
use ratezone_core::algorithm::{Head, Now, Write};

use crate::evict::{Mark, Search};
use crate::journal::{Change, Lane, Tenant};
use crate::table::{Entry, Lookup, Place, Table, Target, WAYS, load};

const A: u64 = 1;
const B: u64 = 2;
const C: u64 = 3;

loom::thread_local! {
    static DIES_AT: Cell<Option<(&'static str, u32)>> = Cell::new(None);
}

/// Ends this thread's work at the crash point that it is to die at.
pub(crate) fn reach(name: &'static str) {
    if let Some((point, skip)) = DIES_AT.with(Cell::get).filter(|death| death.0 == name) {
        DIES_AT.with(|death| death.set(skip.checked_sub(1).map(|skip| (point, skip))));
        if skip == 0 {
            resume_unwind(Box::new(()));
        }
    }
}

fn die_at(point: &'static str, skip: u32, work: impl FnOnce()) {
    DIES_AT.with(|death| death.set(Some((point, skip))));
    let _ = catch_unwind(AssertUnwindSafe(work));
    assert_eq!(DIES_AT.with(Cell::get), None, "it never got there");
}

#[track_caller]
fn count_in(head: Head) -> u64 {
    assert_eq!(head, [head[0]; 3], "a torn state was confirmed");
    head[0]
}

fn write(count: u64) -> Write {
    Write { head: [count; 3], record: None }
}

struct World {
    table: Table,
    lanes: [Lane; 2],
}

impl World {
    /// Each of `keys` starts with a count of ten times its number.
    fn with(keys: &[u64]) -> Arc<Self> {
        let world = Self { table: Table::on_heap(1), lanes: Default::default() };
        keys.iter().for_each(|&key| assert!(world.add(0, key, 10 * key)));
        Arc::new(world)
    }

    fn spawn<T: 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + 'static,
    ) -> JoinHandle<T> {
        let world = self.clone();
        thread::spawn(move || work(&world))
    }

    fn place(&self, key: u64) -> Place {
        self.table.place([key, key])
    }

    fn raised(&self, entry: &Entry<'_>, amount: u64) -> Change<'_> {
        let write = Write { head: entry.head.map(|count| count + amount), record: None };
        Change::slot(&self.table, entry.index, entry.version, write)
    }

    /// Adds to the count of `key`, and inserts it if need be.
    fn add(&self, lane: u16, key: u64, amount: u64) -> bool {
        let (table, place, journal) =
            (&self.table, self.place(key), &self.lanes[usize::from(lane)]);
        let gate = match table.find(&place) {
            Lookup::Found(entry) => return journal.commit_one(lane, &self.raised(&entry, amount)),
            Lookup::Absent(gate) => Change::gate(table, 0, gate),
            Lookup::Blocked(_) => return false,
        };
        let (shape, now) = (&Shape::Bucket, Now::at(0));
        let Ok(Some(vacancy)) = Search { table, shape, place, now, is_taken: |_| false }.run()
        else {
            return false;
        };
        let tenant = Tenant { identity: place.identity, tag: place.tag(), mark: Mark(0) };
        let slot = Change::slot(table, vacancy.index, vacancy.version, write(amount));
        journal.commit(lane, &[gate, slot.for_tenant(tenant)], || ())
    }

    /// Adds to the counts of both `keys`, or of neither.
    fn add_to_both(&self, lane: u16, keys: [u64; 2], amount: u64) -> bool {
        let [Lookup::Found(first), Lookup::Found(second)] =
            keys.map(|key| self.table.find(&self.place(key)))
        else {
            return false;
        };
        let changes = [first, second].map(|entry| self.raised(&entry, amount));
        self.lanes[usize::from(lane)].commit(lane, &changes, || ())
    }

    /// The count of `key`, if a read with no lock confirms one.
    fn read(&self, key: u64) -> Option<u64> {
        let Lookup::Found(entry) = self.table.find(&self.place(key)) else { return None };
        entry.slot.lock.is_still(entry.version).then(|| count_in(entry.head))
    }

    /// The committed count of `key`, if its slot is held and the holder's journal confirms one.
    fn read_past(&self, key: u64) -> Option<u64> {
        let Lookup::Blocked(blocker) = self.table.find(&self.place(key)) else { return None };
        let Target::Slot(index) = blocker.target else { return None };
        let (lane, slot) =
            (&self.lanes[usize::from(blocker.word.lane())], &self.table.slots[index]);
        let glimpse = lane.glimpse(&blocker)?;
        let head =
            if glimpse.is_committed() { glimpse.change.write.head } else { load(&slot.head) };
        (lane.is_still(&glimpse) && slot.lock.is_still(blocker.word)).then(|| count_in(head))
    }

    fn recover(&self, lane: u16) {
        assert!(self.lanes[usize::from(lane)].recover(lane, |_| Some(&self.table)).is_empty());
    }

    /// Every key and its count, once all threads have ended. No lock may be left held.
    fn contents(&self) -> Vec<(u64, u64)> {
        assert!(!self.table.sets[0].gate.read().is_held());
        let mut contents = Vec::new();
        for entry in (0..WAYS).map(|way| self.table.entry(0, way)) {
            assert!(!entry.version.is_held());
            if let key @ 1.. = load(&entry.slot.identity)[0] {
                assert_eq!(self.table.tag_at(entry.index), self.place(key).tag());
                contents.push((key, count_in(entry.head)));
            }
        }
        contents.sort_unstable();
        contents
    }
}

/// Explores every schedule with up to `preemptions` switches away from a thread that could go on.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}

#[test]
fn two_writers_of_one_key_lose_no_charge() {
    check(4, || {
        let world = World::with(&[A]);
        let other = world.spawn(|world| world.add(1, A, 1));
        let charges = u64::from(world.add(0, A, 1)) + u64::from(other.join().unwrap());
        assert!(charges > 0);
        assert_eq!(world.contents(), [(A, 10 + charges)]);
    });
}

#[test]
fn a_reader_with_no_lock_never_confirms_a_torn_state() {
    check(4, || {
        let world = World::with(&[A]);
        let reader = world.spawn(|world| world.read(A));
        assert!(world.add(0, A, 1));
        std::assert_matches!(reader.join().unwrap(), None | Some(10 | 11));
    });
}

#[test]
fn racing_insertions_of_one_key_make_one_entry() {
    check(2, || {
        let world = World::with(&[]);
        let other = world.spawn(|world| world.add(1, A, 1));
        let charges = u64::from(world.add(0, A, 1)) + u64::from(other.join().unwrap());
        assert_eq!(world.contents(), [(A, charges)]);
    });
}

#[test]
fn a_charge_to_a_key_that_is_being_evicted_never_lands_on_the_new_one() {
    check(1, || {
        let world = World::with(&[A, B]);
        let evictor = world.spawn(|world| world.add(1, C, 30));
        world.add_to_both(0, [A, B], 1);
        let evicted = evictor.join().unwrap();
        assert_eq!(world.contents().contains(&(C, 30)), evicted);
    });
}

#[test]
fn two_commits_of_two_entries_in_opposite_orders_are_each_whole_and_one_succeeds() {
    check(2, || {
        let world = World::with(&[A, B]);
        let other = world.spawn(|world| world.add_to_both(1, [B, A], 1));
        let charges = u64::from(world.add_to_both(0, [A, B], 1)) + u64::from(other.join().unwrap());
        assert!(charges > 0);
        assert_eq!(world.contents(), [(A, 10 + charges), (B, 20 + charges)]);
    });
}

#[test]
fn a_commit_that_loses_its_second_lock_gives_back_its_first() {
    for key in [A, B] {
        check(2, move || {
            let world = World::with(&[A, B]);
            let other = world.spawn(move |world| world.add(1, key, 5));
            let both = u64::from(world.add_to_both(0, [A, B], 1));
            let single = 5 * u64::from(other.join().unwrap());
            let count = |of: u64| (of, 10 * of + both + if of == key { single } else { 0 });
            assert_eq!(world.contents(), [A, B].map(count));
        });
    }
}

#[test]
fn a_glimpse_of_a_live_journal_confirms_only_a_committed_state_of_that_key() {
    check(2, || {
        let world = World::with(&[A, B]);
        let reader = world.spawn(|world| world.read_past(A));
        // The second transaction overwrites the journal of the first.
        assert!(world.add(0, A, 1) && world.add(0, B, 1));
        std::assert_matches!(reader.join().unwrap(), None | Some(11));
    });
    check(2, || {
        let world = World::with(&[A, B]);
        let reader = world.spawn(|world| world.read_past(A));
        assert!(world.add_to_both(0, [A, B], 1));
        std::assert_matches!(reader.join().unwrap(), None | Some(10 | 11));
    });
}

#[test]
fn recovery_beside_a_live_writer_makes_a_dead_commit_whole_or_void() {
    let deaths = [
        ("locked", 0, 0),
        ("commit-pending", 0, 0),
        ("committed", 0, 1),
        ("head-torn", 0, 1),
        ("released", 0, 1),
        ("applied", 1, 1),
    ];
    for ((point, skip, both), key) in deaths.into_iter().flat_map(|death| [(death, A), (death, B)])
    {
        check(2, move || {
            let world = World::with(&[A, B]);
            die_at(point, skip, || _ = world.add_to_both(0, [A, B], 1));
            let other = world.spawn(move |world| world.add(1, key, 5));
            // The first to recover dies too.
            die_at("recovering", 0, || world.recover(0));
            world.recover(0);
            let single = 5 * u64::from(other.join().unwrap());
            let count = |of: u64| (of, 10 * of + both + if of == key { single } else { 0 });
            assert_eq!(world.contents(), [A, B].map(count));
        });
    }
}

#[test]
fn recovery_of_an_insertion_beside_another_of_the_same_key_makes_one_entry() {
    for (point, first) in [("commit-pending", 0), ("committed", 10), ("tag-pending", 10)] {
        check(2, move || {
            let world = World::with(&[]);
            die_at(point, 0, || _ = world.add(0, A, 10));
            let other = world.spawn(|world| world.add(1, A, 1));
            world.recover(0);
            let count = first + u64::from(other.join().unwrap());
            assert_eq!(world.contents(), Vec::from_iter((count > 0).then_some((A, count))));
        });
    }
}
