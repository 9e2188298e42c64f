//! Typed views of mapped files. Under loom, the same types on the heap.

mod mapping;

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};
#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};

use std::ptr::NonNull;
use std::sync::Arc;

pub(crate) use self::mapping::{Mapping, reserve, use_huge_pages};
use crate::table::{Set, WAYS};

/// What may live in shared memory.
///
/// # Safety
/// The type is `repr(C)` and made of atomics alone, so any bytes are a value and any process may
/// write them at any time.
pub(crate) unsafe trait Shareable: Sync {}

macro_rules! shareable {
    ($($type:ty = $size:expr;)*) => {$(
        // SAFETY: each is declared `repr(C)` with only atomic fields.
        unsafe impl Shareable for $type {}
        #[cfg(not(loom))]
        const _: () = assert!(size_of::<$type>() == $size, "this changes the layout version");
    )*};
}

shareable! {
    AtomicU64 = 8;
    crate::control::Header = 128;
    crate::journal::Lane = 3904;
    crate::events::Ring = 327_808;
    crate::table::Set = 64;
    crate::table::SharedRecord = 16;
    crate::table::Slot = 48;
    [crate::zone::Counters; crate::control::LANES] = 65_536;
}

/// An array of `T` that other processes see too.
pub(crate) struct Region<T> {
    items: NonNull<[T]>,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: a region only hands out `&T`, `T` is `Sync`, and the owner keeps the memory alive.
unsafe impl<T: Shareable> Send for Region<T> {}
// SAFETY: as above.
unsafe impl<T: Shareable> Sync for Region<T> {}

impl<T: Shareable> Region<T> {
    /// `count` items at `offset` in `mapping`.
    ///
    /// # Panics
    /// If they do not lie, aligned, inside it. Callers size the mapping from the same numbers.
    pub(crate) fn within(mapping: &Mapping, offset: usize, count: usize) -> Self {
        let end = size_of::<T>().checked_mul(count).and_then(|bytes| bytes.checked_add(offset));
        assert!(end.is_some_and(|end| end <= mapping.length));
        let start = mapping.at(offset).cast::<T>();
        assert!(start.is_aligned());
        let start = NonNull::new(start).expect("nothing is mapped at address 0");
        Self { items: NonNull::slice_from_raw_parts(start, count), _owner: mapping.whole.clone() }
    }

    /// `count` zeroed items on the heap.
    #[cfg(all(test, loom))]
    pub(crate) fn on_heap(count: usize) -> Self
    where
        T: Default + Send + 'static,
    {
        let items: Arc<Vec<T>> = Arc::new((0..count).map(|_| T::default()).collect());
        Self { items: NonNull::from(items.as_slice()), _owner: items }
    }

    /// The item at `index` alone.
    pub(crate) fn one(&self, index: usize) -> One<T> {
        One(Self { items: NonNull::from(&self[index..=index]), _owner: self._owner.clone() })
    }
}

impl<T> Clone for Region<T> {
    fn clone(&self) -> Self {
        Self { items: self.items, _owner: self._owner.clone() }
    }
}

impl<T: Shareable> std::ops::Deref for Region<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the items are aligned, inside memory that `_owner` keeps, and `Shareable`.
        unsafe { self.items.as_ref() }
    }
}

/// A single `T` that other processes see too.
pub(crate) struct One<T>(Region<T>);

impl<T> Clone for One<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Shareable> std::ops::Deref for One<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `Region::one` made it from a slice of exactly one item.
        unsafe { self.0.items.cast().as_ref() }
    }
}

/// A bit for each way of `set` whose tag is `tag`.
#[cfg(not(loom))]
#[inline(always)]
pub(crate) fn ways_tagged(set: &Set, tag: u16) -> u32 {
    use wide::i16x16;
    // SAFETY: a `Set` is 64 bytes, aligned to 64, and any bytes are a vector. There is no atomic
    // vector load, so the read is volatile; a torn result is harmless, since every match is checked
    // against the slot and every miss against the gate.
    let half =
        |index| unsafe { std::ptr::from_ref(set).cast::<i16x16>().add(index).read_volatile() };
    let wanted = i16x16::splat(tag as i16);
    let (low, high) = (half(0).simd_eq(wanted).to_bitmask(), half(1).simd_eq(wanted).to_bitmask());
    (low | high << 16) & ((1 << WAYS) - 1)
}

#[cfg(loom)]
pub(crate) fn ways_tagged(set: &Set, tag: u16) -> u32 {
    let is_tagged = |&way: &usize| set.tags[way].load(std::sync::atomic::Ordering::Relaxed) == tag;
    (0..WAYS).filter(is_tagged).map(|way| 1 << way).sum()
}

/// Starts loading `count` of `items` from `index` on: as many cache lines as they would fill.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], index: usize, count: usize) {
    let start = items.as_ptr().wrapping_add(index).cast::<i8>();
    for line in 0..(count * size_of::<T>()).div_ceil(64) {
        let address = &start.wrapping_add(64 * line);
        // SAFETY: a prefetch is a hint and cannot fault.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch(*address, std::arch::x86_64::_MM_HINT_T0);
        }
        // SAFETY: as above.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) *address, options(nostack, readonly));
        }
        let _ = address;
    }
}
