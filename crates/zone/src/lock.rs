//! The lock word of a slot or a gate. It doubles as a version, so readers need not take it.
//!
//! Free, it is a 31-bit version that every write raises. Held, its top bit is set, and the number
//! of the holder's lane takes the place of the version's high bits. Locks are only ever tried:
//! nobody waits while holding one, so there is no deadlock and no queue behind a stopped process.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::memory::{AtomicU32, fence};

const HELD: u32 = 1 << 31;

/// A value of a [`Lock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word(pub u32);

impl Word {
    /// A gate closed for good: its keys now enter the zone's next table.
    pub(crate) const SEALED: Self = Self(u32::MAX);

    #[inline(always)]
    pub(crate) fn is_held(self) -> bool {
        self.0 & HELD != 0
    }

    #[inline(always)]
    pub(crate) fn held_by(self, lane: u16) -> Self {
        Self(HELD | u32::from(lane) << 16 | self.0 & 0xffff)
    }

    /// The lane of a held word.
    pub(crate) fn lane(self) -> u16 {
        ((self.0 & !HELD) >> 16) as u16
    }

    /// The next version.
    #[inline(always)]
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1) & !HELD)
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Lock(AtomicU32);

impl Lock {
    /// Acquires from `release`, so that the data read next is at least this version's.
    #[inline(always)]
    pub(crate) fn read(&self) -> Word {
        Word(self.0.load(Acquire))
    }

    /// Whether the data read since `read` gave `word` is all of one version.
    #[inline(always)]
    pub(crate) fn is_still(&self, word: Word) -> bool {
        // Pairs with the fence in `replace`: who saw a holder's write sees its lock here.
        fence(Acquire);
        self.0.load(Relaxed) == word.0
    }

    /// Changes the word if it is still `from`. This releases the caller's journal to whoever
    /// finds the lock held.
    #[inline(always)]
    pub(crate) fn replace(&self, from: Word, to: Word) -> bool {
        let replaced = self.0.compare_exchange(from.0, to.0, AcqRel, Relaxed).is_ok();
        fence(Release);
        replaced
    }

    #[inline(always)]
    pub(crate) fn release(&self, version: Word) {
        self.0.store(version.0, Release);
    }
}
