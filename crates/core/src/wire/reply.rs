//! What the daemon sends: one reply for each item or frame, in order.

use super::{Fields, malformed};
use crate::config::Settings;
use crate::http::RuleSet;
use crate::key::Identity;
use crate::{Color, Error, ErrorKind, Order, Outcome, Reason, Result, Verdict, ZoneStats};

const DECISION: u8 = 0;
const ERROR: u8 = 1;
const ZONE: u8 = 2;
const STATS: u8 = 3;
const DONE: u8 = 4;
const COUNT: u8 = 5;
const NOTES: u8 = 6;
const RULES: u8 = 7;
const ORDERS: u8 = 8;
const DIGEST: u8 = 9;
const OBSERVATION: u8 = 10;

/// The length of a [`Reply::Decision`].
pub const DECISION_BYTES: usize = 48;
const MAX_PAYLOAD_BYTES: usize = 64 << 20;

fn payload_format() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_PAYLOAD_BYTES>()
}

fn serialize(value: &impl bincode::Encode) -> Vec<u8> {
    bincode::encode_to_vec(value, payload_format()).expect("plain data encodes into a Vec")
}

fn deserialize<T: bincode::Decode<()>>(bytes: &[u8]) -> Option<T> {
    // A wrong length in a small reply must not ask for the memory of the largest.
    let small = bincode::config::standard().with_limit::<{ 4 << 20 }>();
    let decoded = match bytes.len() {
        ..0x1_0000 => bincode::decode_from_slice(bytes, small),
        _ => bincode::decode_from_slice(bytes, payload_format()),
    };
    decoded.ok().map(|decoded| decoded.0)
}

/// What a client learns when it opens a zone: enough to answer if the daemon goes away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneInfo {
    /// The zone's number on this connection.
    pub number: u16,
    /// The most at once.
    pub limit: u64,
    /// The zone's settings.
    pub settings: Box<Settings>,
}

/// One reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A verdict, and the index of the `check_all` item that it comes from.
    Decision(Verdict, u8),
    /// The request failed and changed nothing.
    Error(Error),
    /// A zone is open.
    Zone(ZoneInfo),
    /// Statistics.
    Stats(Vec<ZoneStats>),
    /// A request that has no answer was carried out.
    Done,
    /// How many keys were cleared.
    Count(u64),
    /// Lines for an operator.
    Notes(Vec<String>),
    /// The HTTP rules.
    Rules(Box<RuleSet>),
    /// Bans, overrides and grants.
    Orders(Vec<Order>),
    /// What a zone stores for a key.
    Digest(Identity),
    /// A quick look at the zones.
    Observation(Box<crate::Observation>),
}

impl Reply {
    /// Appends the reply.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut framed = |kind: u8, code: u8, payload: &[u8]| {
            out.extend_from_slice(&[kind, code, 0, 0]);
            out.extend_from_slice(&(payload.len() as u32).to_le_bytes());
            out.extend_from_slice(payload);
        };
        match self {
            Self::Decision(verdict, index) => encode_decision(out, verdict, *index),
            Self::Error(error) => framed(ERROR, error.kind() as u8, error.message().as_bytes()),
            Self::Zone(zone) => {
                let flags = [zone.settings.on_error as u8, zone.settings.dry_run.into()];
                let (number, limit) = (zone.number.to_le_bytes(), zone.limit.to_le_bytes());
                framed(
                    ZONE,
                    0,
                    &[&number[..], &flags, &limit, &serialize(&zone.settings)].concat(),
                );
            }
            Self::Stats(stats) => framed(STATS, 0, &serialize(stats)),
            Self::Rules(rules) => framed(RULES, 0, &serialize(rules)),
            Self::Orders(orders) => framed(ORDERS, 0, &serialize(orders)),
            Self::Digest(identity) => {
                framed(DIGEST, 0, identity.map(u64::to_le_bytes).as_flattened())
            }
            Self::Observation(seen) => framed(OBSERVATION, 0, &serialize(seen)),
            Self::Done => framed(DONE, 0, &[]),
            Self::Count(count) => framed(COUNT, 0, &count.to_le_bytes()),
            Self::Notes(notes) => framed(NOTES, 0, notes.join("\n").as_bytes()),
        }
    }
}

/// Appends a [`Reply::Decision`].
#[inline(always)]
pub fn encode_decision(out: &mut Vec<u8>, verdict: &Verdict, index: u8) {
    let Verdict { limit, remaining, retry_after, reset_after, delay, threshold, .. } = *verdict;
    let (outcome, reason) = (verdict.outcome as u8, verdict.reason as u8);
    let color = verdict.color.map_or(0, |color| color as u8);
    let start = [DECISION, outcome, reason, color, verdict.would_deny.into(), index, threshold, 0];
    let words = [u64::from_le_bytes(start), limit, remaining, retry_after, reset_after, delay];
    out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
}

/// The [`Reply::Decision`] at the front of `input`, if a whole one is there. It has
/// [`DECISION_BYTES`].
#[inline(always)]
pub fn decode_decision(input: &[u8]) -> Option<(Verdict, u8)> {
    let mut fields = Fields(input.get(..DECISION_BYTES)?);
    let [DECISION, outcome, reason, color, flags, index, threshold, _] = fields.array()? else {
        return None;
    };
    let verdict = Verdict {
        outcome: Outcome::from_code(outcome)?,
        reason: Reason::from_code(reason)?,
        color: Color::from_code(color),
        would_deny: flags & 1 != 0,
        threshold,
        limit: fields.u64()?,
        remaining: fields.u64()?,
        retry_after: fields.u64()?,
        reset_after: fields.u64()?,
        delay: fields.u64()?,
    };
    Some((verdict, index))
}

/// The reply at the front of `input` and its length, or `None` until all of it is there.
pub fn decode_reply(input: &[u8]) -> Result<Option<(Reply, usize)>> {
    if let Some((verdict, index)) = decode_decision(input) {
        return Ok(Some((Reply::Decision(verdict, index), DECISION_BYTES)));
    }
    let mut fields = Fields(input);
    let Some(start) = fields.array::<8>() else { return Ok(None) };
    let length = match start {
        [DECISION, ..] => DECISION_BYTES - start.len(),
        [_, _, _, _, length @ ..] => u32::from_le_bytes(length) as usize,
    };
    let unreadable = || malformed("the daemon sent a reply that cannot be read");
    if length > MAX_PAYLOAD_BYTES {
        return Err(unreadable());
    }
    let Some(payload) = fields.bytes(length) else { return Ok(None) };
    Ok(Some((decode_payload(start, payload).ok_or_else(unreadable)?, start.len() + length)))
}

fn decode_payload(start: [u8; 8], payload: &[u8]) -> Option<Reply> {
    let mut fields = Fields(payload);
    Some(match start {
        [ERROR, code, ..] => {
            let kind = ErrorKind::from_code(code).unwrap_or(ErrorKind::Io);
            Reply::Error(Error::new(kind, String::from_utf8_lossy(payload)))
        }
        [ZONE, ..] => {
            let (number, _flags, limit) = (fields.u16()?, fields.u16()?, fields.u64()?);
            Reply::Zone(ZoneInfo { number, limit, settings: deserialize(fields.0)? })
        }
        [STATS, ..] => Reply::Stats(deserialize(payload)?),
        [RULES, ..] => Reply::Rules(deserialize(payload)?),
        [ORDERS, ..] => Reply::Orders(deserialize(payload)?),
        [DIGEST, ..] => Reply::Digest([fields.u64()?, fields.u64()?]),
        [OBSERVATION, ..] => Reply::Observation(deserialize(payload)?),
        [DONE, ..] => Reply::Done,
        [COUNT, ..] => Reply::Count(fields.u64()?),
        [NOTES, ..] => {
            Reply::Notes(String::from_utf8_lossy(payload).lines().map(str::to_owned).collect())
        }
        _ => return None,
    })
}
