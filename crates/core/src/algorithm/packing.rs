//! A count of units and a rough span of time in one word.
//!
//! The span lets eviction tell when an entry has recovered without knowing which limit it was
//! charged under, and lets an algorithm notice that the limit has changed.

const UNIT_BITS: u32 = 50;

/// The most units that a word holds.
pub(super) const MAX_UNITS: u64 = (1 << UNIT_BITS) - 1;

const _: () = assert!(crate::MAX_COUNT < MAX_UNITS);

/// Nanoseconds as a 14-bit float, rounded up by less than 1%. It sits above the units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span(u64);

impl Span {
    #[inline(always)]
    pub(super) fn at_least(nanoseconds: u64) -> Self {
        let below = nanoseconds.saturating_sub(1);
        let shift = (below | 0xff).ilog2() - 7;
        Self((u64::from(shift) << 8 | below >> shift) << UNIT_BITS)
    }

    #[inline(always)]
    pub(super) fn get(self) -> u64 {
        let code = self.0 >> UNIT_BITS;
        ((code & 0xff) + 1).saturating_mul(1 << (code >> 8))
    }
}

#[inline(always)]
pub(super) fn pack(units: u64, span: Span) -> u64 {
    units | span.0
}

#[inline(always)]
pub(super) fn unpack(word: u64) -> (u64, Span) {
    (word & MAX_UNITS, Span(word & !MAX_UNITS))
}

/// The units in `word`, if it has this span.
#[inline(always)]
pub(super) fn units_under(word: u64, span: Span) -> Option<u64> {
    Some(word ^ span.0).filter(|&units| units <= MAX_UNITS)
}
