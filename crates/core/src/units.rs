//! Durations and sizes as people write them. Every duration in ratezone is in nanoseconds.

use std::fmt::NumBuffer;

use crate::suggest::quoted;
use crate::{Error, MAX_COST, Result};

/// One second.
pub const SECOND: u64 = 1_000_000_000;
/// One day of 24 hours.
pub const DAY: u64 = 86_400 * SECOND;
/// One mebibyte.
pub const MIB: u64 = 1 << 20;

/// A unit of time. Outside fixed windows a month is 30 days and a year 365.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
pub(crate) enum Unit {
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    /// Each unit with its length and its spellings, of which the first is the one shown.
    const TABLE: [(Self, u64, &[&str]); 8] = [
        (Self::Millisecond, SECOND / 1000, &["ms", "millisecond", "milliseconds"]),
        (Self::Second, SECOND, &["s", "second", "seconds", "sec", "secs"]),
        (Self::Minute, 60 * SECOND, &["m", "minute", "minutes", "min", "mins"]),
        (Self::Hour, 3600 * SECOND, &["h", "hour", "hours", "hr", "hrs"]),
        (Self::Day, DAY, &["day", "days", "d"]),
        (Self::Week, 7 * DAY, &["week", "weeks", "w"]),
        (Self::Month, 30 * DAY, &["month", "months", "mo"]),
        (Self::Year, 365 * DAY, &["year", "years", "y", "yr"]),
    ];

    pub(crate) fn parse(word: &str) -> Option<Self> {
        let matches = |spellings: &[&str]| spellings.iter().any(|s| s.eq_ignore_ascii_case(word));
        Self::TABLE.iter().find(|row| matches(row.2)).map(|row| row.0)
    }

    pub(crate) fn from_index(index: u64) -> Self {
        Self::TABLE[index as usize % Self::TABLE.len()].0
    }

    pub(crate) fn length(self) -> u64 {
        Self::TABLE[self as usize].1
    }

    pub(crate) fn word(self) -> &'static str {
        Self::TABLE[self as usize].2[0]
    }
}

/// A decimal number, held exactly as `digits / 10^places`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
pub(crate) struct Decimal {
    pub digits: u64,
    pub places: u8,
}

impl Decimal {
    pub(crate) const ONE: Self = Self { digits: 1, places: 0 };

    /// Splits `text` into the number that it starts with and the rest. `_` may group digits.
    pub(crate) fn split(text: &str) -> Option<(Self, &str)> {
        let end = text.find(|c: char| !matches!(c, '0'..='9' | '.' | '_')).unwrap_or(text.len());
        let (number, rest) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let fraction = fraction.trim_end_matches('0');
        if !number.contains(|c: char| c.is_ascii_digit()) || fraction.contains(['.', '_']) {
            return None;
        }
        let mut digits = whole.bytes().chain(fraction.bytes()).filter(|&byte| byte != b'_');
        let digits = digits
            .try_fold(0u64, |sum, byte| sum.checked_mul(10)?.checked_add(u64::from(byte - b'0')))?;
        let places = u8::try_from(fraction.len()).ok().filter(|&places| places <= 18)?;
        Some((Self { digits, places }, rest.trim_start()))
    }

    pub(crate) fn divisor(self) -> u64 {
        10u64.saturating_pow(self.places.into())
    }

    /// This many times `unit`, rounded down.
    pub(crate) fn times(self, unit: u64) -> Option<u64> {
        let product = u128::from(self.digits) * u128::from(unit);
        u64::try_from(if self.places == 0 { product } else { product / u128::from(self.divisor()) })
            .ok()
    }
}

impl std::fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (whole, fraction) = (self.digits / self.divisor(), self.digits % self.divisor());
        match usize::from(self.places) {
            0 => write!(formatter, "{whole}"),
            places => write!(formatter, "{whole}.{fraction:0places$}"),
        }
    }
}

/// Reads a cost or a capacity, which `name` calls it. `3.0` is whole, and `2.5` is not.
pub fn parse_count(name: &str, text: &str) -> Result<u64> {
    match Decimal::split(text.trim()) {
        Some((Decimal { digits: count @ ..=MAX_COST, places: 0 }, "")) => Ok(count),
        _ => Err(Error::argument(format!(
            "{name} {} is not allowed; write a whole number from 0 to {MAX_COST}",
            quoted(text)
        ))),
    }
}

/// Writes `number` with a comma between thousands.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Reads a duration such as `250ms`, `1.5s` or `2 hours`.
pub fn parse_duration(text: &str) -> Result<u64> {
    Decimal::split(text.trim())
        .and_then(|(number, unit)| number.times(Unit::parse(unit)?.length()))
        .ok_or_else(|| {
            Error::argument(format!(
                "{} is not a duration; write a number and a unit, such as \"250ms\", \"10s\" or \"1h\"",
                quoted(text)
            ))
        })
}

/// Reads seconds exactly, to the nanosecond: a float cannot hold a Unix time that finely.
pub fn parse_seconds(text: &str) -> Option<u64> {
    match Decimal::split(text) {
        Some((number, "")) => number.times(SECOND),
        _ => std::time::Duration::try_from_secs_f64(text.parse().ok()?)
            .ok()
            .and_then(|duration| duration.as_nanos().try_into().ok()),
    }
}

/// Reads a duration with a unit, or a bare number of seconds.
pub fn parse_time(text: &str) -> Result<u64> {
    parse_seconds(text).map_or_else(|| parse_duration(text), Ok)
}

/// Writes nanoseconds as exact decimal seconds.
pub fn format_seconds(nanoseconds: u64) -> String {
    seconds_text(nanoseconds).as_str().to_owned()
}

/// As [`format_seconds`], with no allocation.
pub fn seconds_text(nanoseconds: u64) -> arrayvec::ArrayString<21> {
    let (mut text, mut digits) = (arrayvec::ArrayString::new(), NumBuffer::new());
    text.push_str((nanoseconds / SECOND).format_into(&mut digits));
    text.push('.');
    // The second that is added keeps the leading zeros.
    match (SECOND + nanoseconds % SECOND).format_into(&mut digits)[1..].trim_end_matches('0') {
        "" => text.push('0'),
        fraction => text.push_str(fraction),
    }
    text
}

/// Writes a duration in the largest unit up to a day that divides it, as [`parse_duration`] reads it.
pub fn format_duration(nanoseconds: u64) -> String {
    let mut units = Unit::TABLE[..=Unit::Day as usize].iter().rev();
    match units.find(|row| nanoseconds.is_multiple_of(row.1) && nanoseconds > 0) {
        Some((_, length, words)) => format!("{}{}", nanoseconds / length, words[0]),
        None => format!("{}s", format_seconds(nanoseconds)),
    }
}

/// Reads a size such as `10MiB`, or nginx's `10m` and `32k`. Every prefix is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let unit = |word: &str| match word.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(MIB),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    Decimal::split(text.trim()).and_then(|(number, word)| number.times(unit(word)?)).ok_or_else(
        || {
            Error::argument(format!(
                "{} is not a size; write one such as \"512KiB\", \"10MiB\" or \"1GiB\"",
                quoted(text)
            ))
        },
    )
}

/// Writes a size in the largest unit that divides it, as [`parse_size`] reads it.
pub fn format_size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (MIB, "MiB"), (1 << 10, "KiB")];
    let (unit, word) =
        units.into_iter().find(|row| bytes.is_multiple_of(row.0)).unwrap_or((1, "B"));
    format!("{}{word}", bytes / unit)
}
