//! Handles that are safe to get wrong.
//!
//! A handle is not an address. It is a slot's number and a serial number, and it is good
//! while its slot holds that very word. So a freed handle, a copy of one, and one of another type
//! are all found out without reading freed memory. No lock is taken, which a `fork` could leave
//! held. The tables are zeroed statics, so a slot costs memory only once it is used.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::error::ratezone_status::{RATEZONE_ERROR_BAD_HANDLE, RATEZONE_ERROR_IO};
use crate::error::{Failure, Result};

const SLOTS: usize = 1 << 16;

/// A slot's word is its handle with every bit flipped, so that NULL never matches a vacant one.
const VACANT: usize = 0;
/// Being filled or emptied.
const BUSY: usize = 1;

/// Shared by all tables, so that no handle is good in two.
static SERIAL: AtomicUsize = AtomicUsize::new(0);

/// What a handle stands for.
pub(crate) trait Held: Send + Sync {
    /// The C type that a handle pretends to point to.
    type Opaque;
    /// The word for it in errors.
    const WHAT: &str;
}

struct Slot<T> {
    word: AtomicUsize,
    value: UnsafeCell<MaybeUninit<T>>,
}

pub(crate) struct Handles<T>([Slot<T>; SLOTS]);

// SAFETY: a value is written only while its slot is `BUSY`, and read only while it is not.
unsafe impl<T: Held> Sync for Handles<T> {}

impl<T: Held> Handles<T> {
    pub(crate) const fn new() -> Self {
        // SAFETY: zero is `VACANT`, and any bytes are a `MaybeUninit`.
        unsafe { std::mem::zeroed() }
    }

    pub(crate) fn insert(&self, value: T) -> Result<*mut T::Opaque> {
        let claim = |slot: &Slot<T>| {
            // Pairs with the last store of `remove`.
            slot.word.load(Relaxed) == VACANT
                && slot.word.compare_exchange(VACANT, BUSY, Acquire, Relaxed).is_ok()
        };
        let Some(index) = self.0.iter().position(claim) else {
            let what = T::WHAT;
            let message = format_args!("{SLOTS} {what} handles are open; free those not in use");
            return Err(Failure::new(RATEZONE_ERROR_IO, message));
        };
        // Never 0, nor so high that the word would be `VACANT` or `BUSY`.
        let serial = 1 + SERIAL.fetch_add(1, Relaxed) % (usize::MAX / SLOTS - 1);
        let handle = serial * SLOTS + index;
        // SAFETY: the slot is `BUSY`, by this thread.
        unsafe { (*self.0[index].value.get()).write(value) };
        // Pairs with the load of `get`.
        self.0[index].word.store(!handle, Release);
        Ok(std::ptr::without_provenance_mut(handle))
    }

    /// The slot that `handle` is good for. -1 and -2 would match the two words that are no handle.
    #[inline(always)]
    fn slot(&self, handle: *const T::Opaque) -> Result<&Slot<T>> {
        let (slot, word) = (&self.0[handle.addr() % SLOTS], !handle.addr());
        if slot.word.load(Acquire) == word && word > BUSY {
            return Ok(slot);
        }
        Err(Self::refuse(handle))
    }

    /// Safety: no thread removes `handle` while the result is in use.
    #[inline(always)]
    pub(crate) unsafe fn get(&self, handle: *const T::Opaque) -> Result<&T> {
        let slot = self.slot(handle)?;
        // SAFETY: `insert` wrote it before it published the word, and the caller keeps it there.
        Ok(unsafe { (*slot.value.get()).assume_init_ref() })
    }

    /// Drops the value of `handle`. NULL is no error, as for `free`.
    pub(crate) fn remove(&self, handle: *const T::Opaque) -> Result<()> {
        if handle.is_null() {
            return Ok(());
        }
        let slot = self.slot(handle)?;
        let claimed = slot.word.compare_exchange(!handle.addr(), BUSY, Acquire, Relaxed);
        claimed.map_err(|_| Self::refuse(handle))?;
        // SAFETY: the slot held a value, and is now `BUSY`, by this thread.
        let value = unsafe { (*slot.value.get()).assume_init_read() };
        slot.word.store(VACANT, Release);
        drop(value);
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn refuse(handle: *const T::Opaque) -> Failure {
        let what = T::WHAT;
        if handle.is_null() {
            return Failure::null(what);
        }
        let message = format_args!(
            "the {what} handle was freed, or never was a {what}; open the {what} again"
        );
        Failure::new(RATEZONE_ERROR_BAD_HANDLE, message)
    }
}
