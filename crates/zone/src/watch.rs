//! Which keys of a table may have a ban or an override, so that the rest need not look.
//!
//! One word says it: until when, above 32 bits of which each stands for a share of the keys. It is
//! raised before any such entry is committed, and is 0 in a zone that has had none of late.

use std::sync::atomic::Ordering::Relaxed;

use ratezone_core::algorithm::{Head, Now};
use ratezone_core::key::{Identity, Role};

use crate::lock::Word;
use crate::table::{Lookup, Table};

const KEYS: u64 = u32::MAX as u64;

/// The same for a key and for its ban and override, which differ in their top byte alone.
#[inline(always)]
fn bit_of([low, high]: Identity) -> u64 {
    1 << ((low ^ high << 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59)
}

impl Table {
    /// Takes note of an entry that is about to be written.
    #[inline]
    pub(crate) fn watch(&self, identity: Identity, head: Head, now: Now) {
        let until = Role::of(identity).in_force_until(head);
        if until > now.earliest {
            let raised =
                |word: u64| (word & !KEYS).max(until & !KEYS) | word & KEYS | bit_of(identity);
            self.watched.update(Relaxed, Relaxed, raised);
        }
    }

    #[inline(always)]
    pub(crate) fn is_watching(&self, key: Identity) -> bool {
        let word = self.watched.load(Relaxed);
        word != 0 && word & bit_of(key) != 0
    }

    /// Whether a call on `key` is for the general path, because it has a ban or an override.
    #[inline(always)]
    pub(crate) fn has_orders(&self, [low, high]: Identity) -> bool {
        self.watched.load(Relaxed) != 0 && self.finds_orders(low, high)
    }

    #[cold]
    #[inline(never)]
    fn finds_orders(&self, low: u64, high: u64) -> bool {
        // Behind a sealed gate it may have moved to a newer table.
        let is_absent = |identity| matches!(self.find(&self.place(identity)), Lookup::Absent(gate) if gate != Word::SEALED);
        let key = [low, high];
        self.is_watching(key) && !(is_absent(Role::ban(key)) && is_absent(Role::overriding(key)))
    }

    /// Ends the watch if all that it was for has lapsed. Whoever raises it meanwhile wins.
    pub(crate) fn review_watch(&self, now: Now) {
        let word = self.watched.load(Relaxed);
        if word != 0 && word | KEYS < now.earliest {
            let _ = self.watched.compare_exchange(word, 0, Relaxed, Relaxed);
        }
    }
}
