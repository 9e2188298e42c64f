//! What a client sends: frames, most of which hold one or more items.

use super::{Fields, MAX_FRAME_BYTES, malformed};
use crate::key::Identity;
use crate::{Error, Op, Result};

/// What a frame asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameType {
    /// One call and one reply for each item.
    Each(Op),
    /// One call of all the items, and one reply. The op is one that [`Op::joins`].
    All(Op),
    /// The number of the zone that the body names.
    Open,
    /// The statistics of the zone that the body names, or of all.
    Stats,
    /// Adds to a zone's count the calls that the client had to answer by `on_error`.
    Degraded,
    /// Forgets every key of the zone that the body names.
    Clear,
    /// Reads the configuration again.
    Reload,
    /// What is wrong with the daemon, if anything.
    Health,
    /// The HTTP rules.
    Rules,
    /// The bans, overrides and grants of the zone that the body names, or of all; or those of one
    /// key, as [`encode_subject`] names it.
    Orders,
    /// What the item's zone stores for its key.
    Identify,
    /// The zones' figures and, from the number that the body gives in decimal, the refusals.
    Observe,
}

impl FrameType {
    const OTHERS: [(u8, Self); 15] = [
        (16, Self::All(Op::Check)),
        (17, Self::All(Op::Reserve)),
        (18, Self::All(Op::Acquire)),
        (19, Self::All(Op::Settle)),
        (20, Self::All(Op::Release)),
        (32, Self::Open),
        (33, Self::Stats),
        (34, Self::Degraded),
        (35, Self::Clear),
        (36, Self::Reload),
        (37, Self::Health),
        (38, Self::Rules),
        (39, Self::Orders),
        (40, Self::Identify),
        (41, Self::Observe),
    ];

    fn code(self) -> u8 {
        match self {
            Self::Each(op) => op as u8,
            _ => Self::OTHERS.iter().find(|row| row.1 == self).map_or(0, |row| row.0),
        }
    }

    #[inline(always)]
    fn from_code(code: u8) -> Option<Self> {
        if code == Op::Check as u8 {
            return Some(Self::Each(Op::Check));
        }
        let other = || Self::OTHERS.iter().find(|row| row.0 == code).map(|row| row.1);
        Op::from_code(code).map(Self::Each).or_else(other)
    }
}

/// One whole frame.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// What it asks for.
    pub kind: FrameType,
    /// What follows the type.
    pub body: &'a [u8],
}

impl Frame<'_> {
    /// The bytes of the whole frame.
    #[inline]
    pub fn length(&self) -> usize {
        size_of::<u32>() + 1 + self.body.len()
    }
}

/// The frame at the front of `input`, or `None` until all of it is there.
#[inline(always)]
pub fn decode_frame(input: &[u8]) -> Result<Option<Frame<'_>>> {
    let mut fields = Fields(input);
    let Some(length) = fields.u32().map(|length| length as usize) else { return Ok(None) };
    if !(1..=MAX_FRAME_BYTES).contains(&length) {
        return Err(wrong_length(length));
    }
    let Some(code) = fields.u8() else { return Ok(None) };
    let kind = FrameType::from_code(code).ok_or_else(|| unknown_type(code))?;
    Ok(fields.bytes(length - 1).map(|body| Frame { kind, body }))
}

/// Appends a frame whose body `fill` writes.
#[inline]
pub fn encode_frame<T>(
    out: &mut Vec<u8>,
    kind: FrameType,
    fill: impl FnOnce(&mut Vec<u8>) -> T,
) -> T {
    let start = out.len();
    out.extend_from_slice(&[0, 0, 0, 0, kind.code()]);
    let filled = fill(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
    filled
}

/// The body that names one key of `zone`: the name, a NUL, and what the zone stores for the key.
pub fn encode_subject(zone: &str, key: Identity) -> Vec<u8> {
    [zone.as_bytes(), &[0], key.map(u64::to_le_bytes).as_flattened()].concat()
}

/// The zone's name and the key, if `body` is from [`encode_subject`].
pub fn decode_subject(body: &[u8]) -> Option<(&[u8], Identity)> {
    let (name, key) = body.split_last_chunk::<{ size_of::<Identity>() }>()?;
    let mut fields = Fields(key);
    Some((name.strip_suffix(&[0])?, [fields.u64()?, fields.u64()?]))
}

#[cold]
fn wrong_length(length: usize) -> Error {
    malformed(format!(
        "a frame of {length} bytes is not allowed; its size is from 1 to {MAX_FRAME_BYTES}"
    ))
}

#[cold]
fn unknown_type(code: u8) -> Error {
    malformed(format!("unknown frame type {code}"))
}
