//! Handles that are safe to get wrong.
//!
//! A handle is not an address. It is a slot's number, its table's and a serial number, and it is
//! good while its slot holds that very word. So a freed handle, a copy of one, and one of another
//! type are all found out without reading freed memory. No lock is taken, which a `fork` could
//! leave held. The tables are zeroed statics, so a slot costs memory only once it is used.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::error::ratezone_status::{RATEZONE_ERROR_BAD_HANDLE, RATEZONE_ERROR_IO};
use crate::error::{Failure, Result};

/// The slots of a table whose handles a program opens as it starts.
const FEW: usize = 1 << 16;
/// The slots of a table with a handle for each request in flight.
pub(crate) const MANY: usize = 1 << 18;

/// A slot's word is its handle with every bit flipped, so that NULL never matches a vacant one.
const VACANT: usize = 0;

/// The tables, so that no handle is good in two. None is 0 or 7, so no handle is NULL or -1.
pub(crate) enum Kind {
    Limiter = 1,
    Zone,
    Hold,
    Gate,
    Verdict,
}

/// What a handle stands for.
pub(crate) trait Held: Send + Sync {
    /// The C type that a handle pretends to point to.
    type Opaque;
    const KIND: Kind;
    /// The word for it in errors.
    const WHAT: &str;
    /// What to do about one that is bad.
    const REMEDY: &str;
}

struct Slot<T> {
    word: AtomicUsize,
    /// How many handles it has had.
    serial: AtomicU32,
    /// While it is free, how far beyond its neighbour the next free slot is. So in a zeroed table
    /// each leads to the one after it.
    skip: AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

pub(crate) struct Handles<T, const SLOTS: usize = FEW> {
    slots: [Slot<T>; SLOTS],
    /// The first free slot, and above it a count of changes, without which a slot that was taken
    /// and freed again would pass for untouched.
    free: AtomicU64,
}

// SAFETY: a value is written only by the thread that has its `Place`, and read only after that.
unsafe impl<T: Held, const SLOTS: usize> Sync for Handles<T, SLOTS> {}

/// A slot that is neither free nor filled. Dropping it frees it.
pub(crate) struct Place<'a, T, const SLOTS: usize> {
    table: &'a Handles<T, SLOTS>,
    index: u32,
}

fn with_first(free: u64, index: u32) -> u64 {
    (free >> 32).wrapping_add(1) << 32 | u64::from(index)
}

impl<T: Held, const SLOTS: usize> Place<'_, T, SLOTS> {
    pub(crate) fn fill(self, value: T) -> *mut T::Opaque {
        let (index, slot) = (self.index as usize, &self.table.slots[self.index as usize]);
        std::mem::forget(self);
        let serial = slot.serial.load(Relaxed).wrapping_add(1);
        slot.serial.store(serial, Relaxed);
        let handle = ((serial as usize) << 3 | T::KIND as usize).wrapping_mul(MANY) | index;
        // SAFETY: no other thread has this slot, and its word matches no handle.
        unsafe { (*slot.value.get()).write(value) };
        // Pairs with the load of `Handles::slot`.
        slot.word.store(!handle, Release);
        std::ptr::without_provenance_mut(handle)
    }
}

impl<T, const SLOTS: usize> Drop for Place<'_, T, SLOTS> {
    fn drop(&mut self) {
        // Pairs with the loads of `Handles::claim`.
        self.table.free.update(Release, Relaxed, |free| {
            let skip = (free as u32).wrapping_sub(self.index + 1);
            self.table.slots[self.index as usize].skip.store(skip, Relaxed);
            with_first(free, self.index)
        });
    }
}

impl<T: Held, const SLOTS: usize> Handles<T, SLOTS> {
    pub(crate) const fn new() -> Self {
        assert!(MANY.is_multiple_of(SLOTS));
        // SAFETY: zero is `VACANT`, and any bytes are a `MaybeUninit`.
        unsafe { std::mem::zeroed() }
    }

    /// A call that charges takes its place first, so that a full table costs no quota.
    pub(crate) fn claim(&self) -> Result<Place<'_, T, SLOTS>> {
        let claimed = self.free.try_update(Acquire, Acquire, |free| {
            let skip = self.slots.get(free as u32 as usize)?.skip.load(Relaxed);
            Some(with_first(free, (free as u32 + 1).wrapping_add(skip)))
        });
        claimed.map(|free| Place { table: self, index: free as u32 }).map_err(|_| {
            let what = T::WHAT;
            let message = format_args!("{SLOTS} {what} handles are open; free those not in use");
            Failure::new(RATEZONE_ERROR_IO, message)
        })
    }

    pub(crate) fn insert(&self, value: T) -> Result<*mut T::Opaque> {
        Ok(self.claim()?.fill(value))
    }

    /// The slot that `handle` is good for. -1 would match a vacant one.
    #[inline(always)]
    fn slot(&self, handle: *const T::Opaque) -> Result<&Slot<T>> {
        let (slot, word) = (&self.slots[handle.addr() % SLOTS], !handle.addr());
        if slot.word.load(Acquire) == word && word != VACANT {
            return Ok(slot);
        }
        Err(Self::refuse(handle))
    }

    /// Safety: no thread removes `handle` while the result is in use.
    #[inline(always)]
    pub(crate) unsafe fn get(&self, handle: *const T::Opaque) -> Result<&T> {
        let slot = self.slot(handle)?;
        // SAFETY: `fill` wrote it before it published the word, and the caller keeps it there.
        Ok(unsafe { (*slot.value.get()).assume_init_ref() })
    }

    /// Drops the value of `handle`. NULL is no error, as for `free`.
    pub(crate) fn remove(&self, handle: *const T::Opaque) -> Result<()> {
        if handle.is_null() {
            return Ok(());
        }
        let slot = self.slot(handle)?;
        let claimed = slot.word.compare_exchange(!handle.addr(), VACANT, Acquire, Relaxed);
        claimed.map_err(|_| Self::refuse(handle))?;
        let _place = Place { table: self, index: (handle.addr() % SLOTS) as u32 };
        // SAFETY: the slot held a value, which only this thread can now reach.
        drop(unsafe { (*slot.value.get()).assume_init_read() });
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn refuse(handle: *const T::Opaque) -> Failure {
        let (what, remedy) = (T::WHAT, T::REMEDY);
        if handle.is_null() {
            return Failure::null(what);
        }
        let message = format_args!("the {what} handle was freed, or never was a {what}; {remedy}");
        Failure::new(RATEZONE_ERROR_BAD_HANDLE, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Held for u64 {
        type Opaque = ();
        const KIND: Kind = Kind::Hold;
        const WHAT: &str = "number";
        const REMEDY: &str = "";
    }

    #[test]
    fn racing_threads_never_share_a_slot_nor_lose_one() {
        let table = &Handles::<u64, 8>::new();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    for turn in 0..100_000 {
                        let values = [0, 1].map(|low| turn << 3 | thread << 1 | low);
                        let handles = values.map(|value| table.insert(value).unwrap());
                        // SAFETY: only this thread removes them.
                        assert_eq!(handles.map(|it| unsafe { *table.get(it).unwrap() }), values);
                        handles.into_iter().for_each(|handle| table.remove(handle).unwrap());
                    }
                });
            }
        });
        let places: Vec<_> = (0..8).map(|_| table.claim().unwrap()).collect();
        assert_eq!(table.insert(0).unwrap_err().0, RATEZONE_ERROR_IO);
        drop(places);
        assert!(table.insert(0).is_ok());
    }
}
