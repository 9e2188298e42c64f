//! The values found on one line, with their escapes undone.

use memchr::memchr;
use wide::u8x16;

use super::fields::Slot;

/// Some bytes of the line, or of the scratch space.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    start: u32,
    end: u32,
    is_copied: bool,
}

impl Span {
    #[inline(always)]
    pub(super) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32, is_copied: false }
    }

    /// Its bytes from `start` to `end`.
    #[inline(always)]
    pub(super) fn part(self, start: usize, end: usize) -> Self {
        Self { start: self.start + start as u32, end: self.start + end as u32, ..self }
    }
}

pub(super) struct Values {
    /// Each slot's value, and how much it is preferred: 0 for none.
    slots: Vec<(Span, u8)>,
    scratch: Vec<u8>,
}

impl Values {
    pub(super) fn new(slots: usize) -> Self {
        Self { slots: vec![Default::default(); slots], scratch: Vec::new() }
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.slots.fill(Default::default());
        self.scratch.clear();
    }

    #[inline(always)]
    pub(super) fn bytes<'a>(&'a self, line: &'a [u8], span: Span) -> &'a [u8] {
        &(if span.is_copied { &self.scratch } else { line })[span.start as usize..span.end as usize]
    }

    #[inline(always)]
    pub(super) fn span(&self, slot: Slot) -> Option<Span> {
        Some(self.slots[slot]).filter(|value| value.1 != 0).map(|value| value.0)
    }

    #[inline(always)]
    pub(super) fn get<'a>(&'a self, line: &'a [u8], slot: Slot) -> Option<&'a [u8]> {
        self.span(slot).map(|span| self.bytes(line, span))
    }

    /// Fills `slot`, unless a lower rank has. Servers write `-` for what a request lacks, and
    /// Caddy and Traefik `REDACTED` for what they hide.
    #[inline(always)]
    pub(super) fn offer(&mut self, line: &[u8], (slot, rank): (Slot, u8), span: Span) {
        if !rank > self.slots[slot].1 && !matches!(self.bytes(line, span), b"" | b"-" | b"REDACTED")
        {
            self.slots[slot] = (span, !rank);
        }
    }

    /// Replaces the value of `slot`.
    pub(super) fn set(&mut self, slot: Slot, span: Span) {
        self.slots[slot] = (span, u8::MAX);
    }

    /// `first`, `between` and `second` as one value.
    pub(super) fn join(&mut self, line: &[u8], first: Span, between: &[u8], second: Span) -> Span {
        let append = |scratch: &mut Vec<u8>, span: Span| {
            let range = span.start as usize..span.end as usize;
            match span.is_copied {
                true => scratch.extend_from_within(range),
                false => scratch.extend_from_slice(&line[range]),
            }
        };
        let start = self.scratch.len();
        append(&mut self.scratch, first);
        self.scratch.extend_from_slice(between);
        append(&mut self.scratch, second);
        Span { is_copied: true, ..Span::new(start, self.scratch.len()) }
    }

    /// The quoted text that starts at `start`, after its opening quote, and where it is over.
    #[inline(always)]
    pub(super) fn quoted(&mut self, line: &[u8], start: usize) -> Option<(Span, usize)> {
        let (end, has_escapes) = closing_quote(line, start)?;
        Some((
            if has_escapes { self.unescape(&line[start..end]) } else { Span::new(start, end) },
            end + 1,
        ))
    }

    /// Undoes the escapes of JSON, of Apache and of nginx, which never disagree. nginx writes its
    /// own into JSON unless it is told otherwise.
    #[cold]
    pub(super) fn unescape(&mut self, mut text: &[u8]) -> Span {
        let start = self.scratch.len();
        while let Some(at) = memchr(b'\\', text) {
            self.scratch.extend_from_slice(&text[..at]);
            text = &text[at..];
            if let Some((letter, length)) = unicode_escape(text) {
                self.scratch.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
                text = &text[length..];
                continue;
            }
            let (byte, length) = match text.get(1) {
                Some(b'x') => hex(text.get(2..4)).map_or((b'\\', 1), |byte| (byte as u8, 4)),
                Some(&byte @ (b'"' | b'\\' | b'/')) => (byte, 2),
                Some(b'b') => (8, 2),
                Some(b't') => (b'\t', 2),
                Some(b'n') => (b'\n', 2),
                Some(b'v') => (11, 2),
                Some(b'f') => (12, 2),
                Some(b'r') => (b'\r', 2),
                _ => (b'\\', 1),
            };
            self.scratch.push(byte);
            text = &text[length..];
        }
        self.scratch.extend_from_slice(text);
        Span { is_copied: true, ..Span::new(start, self.scratch.len()) }
    }
}

/// Where the quoted text that starts at `start` ends, and whether it has escapes.
#[inline(always)]
pub(super) fn closing_quote(line: &[u8], start: usize) -> Option<(usize, bool)> {
    let (mut at, mut has_escapes) = (start, false);
    loop {
        at = quote_or_backslash(line, at)?;
        if line[at] == b'"' {
            return Some((at, has_escapes));
        }
        (at, has_escapes) = (at + 2, true);
    }
}

/// The first from `at` on. Most strings end before a call to `memchr` would have started.
#[inline(always)]
fn quote_or_backslash(line: &[u8], mut at: usize) -> Option<usize> {
    while let Some(&chunk) = line.get(at..)?.first_chunk() {
        let chunk = u8x16::from_array(chunk);
        match (chunk.simd_eq(u8x16::splat(b'"')) | chunk.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
        {
            0 => at += size_of::<u8x16>(),
            found => return Some(at + found.trailing_zeros() as usize),
        }
    }
    line[at..].iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|found| at + found)
}

fn hex(digits: Option<&[u8]>) -> Option<u32> {
    digits?.iter().try_fold(0, |sum, &digit| Some(sum * 16 + char::from(digit).to_digit(16)?))
}

/// The character that `text` starts with, as `\uXXXX` or a pair of those, and its length.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| hex(text.get(at..at + 6)?.strip_prefix(b"\\u")).map(|unit| unit as u16);
    let letter = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
    Some((letter, 6 * letter.len_utf16()))
}
