//! An item of a frame: a zone, a key and a call's arguments.

use std::fmt::{NumBuffer, Write};
use std::net::IpAddr;
use std::num::NonZeroU64;

use arrayvec::{ArrayString, ArrayVec};

use super::{Fields, malformed};
use crate::config::MAX_NAME_BYTES;
use crate::key::{MAX_KEY_BYTES, MAX_KEY_PARTS};
use crate::suggest::quoted;
use crate::{Burst, Call, Color, Error, ErrorKind, Key, Result};

const FORM: u8 = 0b11;
const TEXT: u8 = 0;
const IP: u8 = 1;
const PARTS: u8 = 2;
const DIGEST: u8 = 3;
const COST: u8 = 1 << 2;
const MAX_DELAY: u8 = 1 << 3;
const TIER: u8 = 1 << 4;
const RATE: u8 = 1 << 5;
const CAPACITY: u8 = 1 << 6;
const MORE: u8 = 1 << 7;

// What follows `MORE` starts with 16 bits: the colour, and then these.
const COLOR: u16 = 0b11;
const DRY_RUN: u16 = 1 << 2;
const UNBANNABLE: u16 = 1 << 3;
const CHALLENGED: u16 = 1 << 4;
/// Each of the next bits is for a number that follows, in the order of [`numbers`].
const FIRST_NUMBER: u16 = 1 << 5;

/// The arguments that are sent only if they are not 0.
fn numbers(call: &Call<'_>) -> [u64; 5] {
    let level = |pick: fn(Burst) -> Option<NonZeroU64>| {
        call.burst.and_then(pick).map_or(0, NonZeroU64::get)
    };
    [call.risk.into(), call.hold, call.duration, level(|it| it.capacity), level(|it| it.undelayed)]
}

/// Room for the parts of a decoded key.
pub type KeyParts<'a> = ArrayVec<Key<'a>, MAX_KEY_PARTS>;

/// A zone, a key and a call's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    /// The zone's number on this connection.
    pub zone: u16,
    /// The key.
    pub key: Key<'a>,
    /// The arguments.
    pub call: Call<'a>,
}

/// Appends `item`, or nothing if it cannot be sent.
#[inline(always)]
pub fn encode_item(out: &mut Vec<u8>, item: &Item<'_>) -> Result<()> {
    match item.key {
        Key::Text(text)
            if text.len() <= MAX_KEY_BYTES && item.call.is_plain() && item.call.max_delay == 0 =>
        {
            out.extend_from_slice(&item.zone.to_le_bytes());
            encode_form(out, TEXT, |out| out.extend_from_slice(text));
            Ok(())
        }
        _ => encode_any_item(out, &{ *item }),
    }
}

fn encode_any_item(out: &mut Vec<u8>, item: &Item<'_>) -> Result<()> {
    let Call { cost, max_delay, tier, rate, capacity, color, .. } = item.call;
    let parts = item.key.parts()?;
    if let Some(tier) = tier.filter(|tier| tier.len() > MAX_NAME_BYTES) {
        return Err(Error::argument(format!("unknown tier {}; no name is so long", quoted(tier))));
    }
    out.extend_from_slice(&item.zone.to_le_bytes());
    let flags_at = out.len();
    if let [part] = parts {
        encode_part(out, *part);
    } else {
        encode_form(out, PARTS, |out| parts.iter().for_each(|&part| encode_part(out, part)));
    }
    let mut field = |flag: u8, pieces: &[&[u8]]| {
        out[flags_at] |= flag;
        pieces.iter().for_each(|piece| out.extend_from_slice(piece));
    };
    if cost != 1 {
        field(COST, &[&cost.to_le_bytes()]);
    }
    if max_delay != 0 {
        field(MAX_DELAY, &[&max_delay.to_le_bytes()]);
    }
    if let Some(tier) = tier {
        field(TIER, &[&[tier.len() as u8], tier.as_bytes()]);
    }
    if let Some(rate) = rate {
        let mut text = ArrayString::<96>::new();
        write!(text, "{rate}").expect("it is shorter");
        field(RATE, &[&[text.len() as u8], text.as_bytes()]);
    }
    if let Some(capacity) = capacity {
        field(CAPACITY, &[&capacity.to_le_bytes()]);
    }
    if color.is_some() || item.call.has_extras() {
        let Call { dry_run, unbannable, challenged, .. } = item.call;
        let numbers = numbers(&item.call);
        let switches = [(dry_run, DRY_RUN), (unbannable, UNBANNABLE), (challenged, CHALLENGED)];
        let present =
            numbers.iter().zip(0..).map(|(&number, at)| (number != 0, FIRST_NUMBER << at));
        let bits = switches.into_iter().chain(present).filter(|bit| bit.0).map(|bit| bit.1);
        field(
            MORE,
            &[&bits.fold(color.map_or(0, |it| it as u16), |all, bit| all | bit).to_le_bytes()],
        );
        numbers
            .iter()
            .filter(|&&number| number != 0)
            .for_each(|it| field(MORE, &[&it.to_le_bytes()]));
    }
    Ok(())
}

#[inline(always)]
fn encode_form(out: &mut Vec<u8>, form: u8, fill: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[form, 0, 0]);
    let start = out.len();
    fill(out);
    let length = (out.len() - start) as u16;
    out[start - 2..start].copy_from_slice(&length.to_le_bytes());
}

#[inline]
fn encode_part(out: &mut Vec<u8>, part: Key<'_>) {
    let mut bytes = |form, bytes: &[u8]| encode_form(out, form, |out| out.extend_from_slice(bytes));
    match part {
        Key::Text(text) => bytes(TEXT, text),
        Key::Ip(IpAddr::V4(address)) => bytes(IP, &address.octets()),
        Key::Ip(IpAddr::V6(address)) => bytes(IP, &address.octets()),
        Key::Unsigned(number) => bytes(TEXT, number.format_into(&mut NumBuffer::new()).as_bytes()),
        Key::Signed(number) => bytes(TEXT, number.format_into(&mut NumBuffer::new()).as_bytes()),
        Key::Digest(identity) => bytes(DIGEST, identity.map(u64::to_le_bytes).as_flattened()),
        Key::Parts(_) => unreachable!("Key::parts refuses nested parts"),
    }
}

/// Takes the item at the front of `body`.
///
/// An error of kind [`ErrorKind::Protocol`] ends the connection. After any other, `body` is at
/// the next item.
#[inline(always)]
pub fn decode_item<'a: 'b, 'b>(
    body: &mut &'a [u8],
    parts: &'b mut KeyParts<'a>,
) -> Result<Item<'b>> {
    let mut fields = Fields(body);
    let zone = fields.u16().ok_or_else(truncated)?;
    let (flags, key) = decode_form(&mut fields)?;
    let call = if flags & !FORM == 0 { Ok(Call::new()) } else { decode_call(&mut fields, flags)? };
    *body = fields.0;
    let key = match flags & FORM {
        PARTS => decode_parts(key, parts)?,
        form => decode_part(form, key)?,
    };
    Ok(Item { zone, key, call: call? })
}

/// Takes the item at the front of `body` if it has a key of one part and no arguments, as most do.
/// Gives its zone and its key.
#[inline(always)]
pub fn decode_plain_item<'a>(body: &mut &'a [u8]) -> Option<(u16, Key<'a>)> {
    let mut fields = Fields(body);
    let zone = fields.u16()?;
    let (form @ (TEXT | IP), key) = decode_form(&mut fields).ok()? else { return None };
    let key = decode_part(form, key).ok()?;
    *body = fields.0;
    Some((zone, key))
}

#[inline(always)]
fn decode_form<'a>(fields: &mut Fields<'a>) -> Result<(u8, &'a [u8])> {
    let mut read = || {
        let (form, length) = (fields.u8()?, fields.u16()?);
        Some((form, fields.bytes(length.into())?))
    };
    read().ok_or_else(truncated)
}

#[inline(always)]
fn decode_part(form: u8, bytes: &[u8]) -> Result<Key<'_>> {
    match (form, <[u8; 4]>::try_from(bytes), <[u8; 16]>::try_from(bytes)) {
        (TEXT, ..) => Ok(Key::Text(bytes)),
        (IP, Ok(octets), _) => Ok(Key::Ip(octets.into())),
        (IP, _, Ok(octets)) => Ok(Key::Ip(octets.into())),
        (DIGEST, _, Ok(bytes)) => {
            let bits = u128::from_le_bytes(bytes);
            Ok(Key::Digest([bits as u64, (bits >> 64) as u64]))
        }
        (DIGEST, ..) => Err(malformed("a digest is 16 bytes")),
        (IP, ..) => Err(malformed("an address is 4 or 16 bytes")),
        _ => Err(malformed(format!("unknown key form {form}"))),
    }
}

fn decode_parts<'a: 'b, 'b>(bytes: &'a [u8], parts: &'b mut KeyParts<'a>) -> Result<Key<'b>> {
    let mut fields = Fields(bytes);
    parts.clear();
    while !fields.0.is_empty() {
        let (form, bytes) = decode_form(&mut fields)?;
        parts.try_push(decode_part(form, bytes)?).map_err(|_| {
            Error::new(ErrorKind::InvalidKey, format!("the key has over {MAX_KEY_PARTS} parts"))
        })?;
    }
    Ok(Key::Parts(parts))
}

/// The outer error is a broken frame; the inner one is a wrong argument.
fn decode_call<'a>(fields: &mut Fields<'a>, flags: u8) -> Result<Result<Call<'a>>> {
    let mut number =
        |flag| (flags & flag != 0).then(|| fields.u64().ok_or_else(truncated)).transpose();
    let (cost, max_delay) = (number(COST)?.unwrap_or(1), number(MAX_DELAY)?.unwrap_or(0));
    let mut text = || {
        let bytes =
            fields.u8().and_then(|length| fields.bytes(length.into())).ok_or_else(truncated)?;
        str::from_utf8(bytes).map_err(|_| malformed("a tier or a rate is not UTF-8"))
    };
    let tier = (flags & TIER != 0).then(&mut text).transpose()?;
    let rate = (flags & RATE != 0).then(&mut text).transpose()?;
    let capacity =
        (flags & CAPACITY != 0).then(|| fields.u64().ok_or_else(truncated)).transpose()?;
    let more = if flags & MORE == 0 { Call::new() } else { decode_more(fields)? };
    let rate = rate.map(str::parse).transpose();
    Ok(rate.map(|rate| Call { cost, max_delay, tier, rate, capacity, ..more }))
}

fn decode_more(fields: &mut Fields<'_>) -> Result<Call<'static>> {
    let (bits, mut numbers) = (fields.u16().ok_or_else(truncated)?, [0; 5]);
    if bits >= FIRST_NUMBER << numbers.len() {
        return Err(malformed(format!("unknown arguments {bits:#06x}")));
    }
    for (number, _) in numbers.iter_mut().zip(0..).filter(|(_, at)| bits & FIRST_NUMBER << at != 0)
    {
        *number = fields.u64().ok_or_else(truncated)?;
    }
    let [risk, hold, duration, capacity, undelayed] = numbers;
    let burst =
        Burst { capacity: NonZeroU64::new(capacity), undelayed: NonZeroU64::new(undelayed) };
    Ok(Call {
        color: Color::from_code((bits & COLOR) as u8),
        burst: (capacity | undelayed != 0).then_some(burst),
        dry_run: bits & DRY_RUN != 0,
        unbannable: bits & UNBANNABLE != 0,
        challenged: bits & CHALLENGED != 0,
        risk: risk.try_into().unwrap_or(u8::MAX),
        hold,
        duration,
        ..Call::new()
    })
}

#[cold]
fn truncated() -> Error {
    malformed("an item runs past the end of its frame")
}
