//! Bytes into the two words of an identity: whole if they are few, and else as a digest.

use std::hash::Hasher;

use arrayvec::ArrayVec;
use siphasher::sip128::{Hash128, SipHasher13};

use super::Identity;

pub(super) const INLINE_BYTES: usize = 15;

/// Bytes on their way to an identity: kept while they are few, hashed once they are many.
pub(super) struct Bytes {
    pending: ArrayVec<u8, 128>,
    hasher: SipHasher13,
    hashed: bool,
    /// Whether any part is not empty.
    pub(super) has_text: bool,
}

impl Bytes {
    pub(super) fn new(hasher: SipHasher13, always_hashed: bool) -> Self {
        Self { pending: ArrayVec::new(), hasher, hashed: always_hashed, has_text: false }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        if self.pending.try_extend_from_slice(bytes).is_err() {
            self.spill(bytes);
        }
    }

    #[cold]
    fn spill(&mut self, bytes: &[u8]) {
        self.hasher.write(&self.pending);
        self.hasher.write(bytes);
        self.pending.clear();
        self.hashed = true;
    }

    /// Adds one part after its length, so that parts cannot run together.
    #[inline(always)]
    pub(super) fn push_part(&mut self, pieces: &[&[u8]]) {
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        self.has_text |= length > 0;
        match u8::try_from(length) {
            Ok(short) if short < u8::MAX => self.push(&[short]),
            _ => self.push(&((length as u64) << 8 | 0xff).to_le_bytes()),
        }
        pieces.iter().for_each(|piece| self.push(piece));
    }

    #[inline(always)]
    pub(super) fn finish(&self, form: u64) -> Identity {
        if !self.hashed && self.pending.len() <= INLINE_BYTES {
            return inline(&self.pending, form);
        }
        digest(self.hasher.hash(&self.pending))
    }
}

/// Packs 1 to 15 bytes with overlapping loads, which is faster than a copy of unknown length.
#[inline(always)]
pub(super) fn inline(bytes: &[u8], form: u64) -> Identity {
    let length = bytes.len();
    let top = (form + length as u64) << 56;
    if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let rest = u64::from_le_bytes(last) >> 8 >> (8 * (INLINE_BYTES - length));
        [u64::from_le_bytes(first), rest | top]
    } else if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let word = |half| u64::from(u32::from_le_bytes(half));
        [word(first) | word(last) << (8 * (length - 4)), top]
    } else {
        let byte = |at: usize| bytes.get(at).map_or(0, |&byte| u64::from(byte) << (8 * at));
        [byte(0) | byte(1) | byte(2), top]
    }
}

#[inline]
pub(super) fn digest(hash: Hash128) -> Identity {
    [hash.h1, hash.h2 | 1 << 63]
}
