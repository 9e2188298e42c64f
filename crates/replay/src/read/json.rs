//! A line of a JSON Lines log.
//!
//! This is a scanner and not a JSON library because it skips what is not wanted without reading
//! it, and takes what nginx writes without `escape=json`: `\x22`, and bytes that are not UTF-8.

use super::fields::{Fields, HEADERS, Slot, Use};
use super::values::{Span, Values, closing_quote};

/// How many of a line's field names are remembered, and up to what length.
const REMEMBERED: usize = 256;
/// The most items of a list that are joined.
const MAX_ITEMS: usize = 32;

#[derive(Default)]
pub(super) struct Json {
    /// The fields of the last line, in order. The next line nearly always has the same.
    known: Vec<Known>,
    position: usize,
}

struct Known {
    /// The dotted path.
    path: Vec<u8>,
    /// The name, and its closing quote.
    spelling: Vec<u8>,
    parent: Option<usize>,
    purpose: Use,
}

struct Scan<'a> {
    line: &'a [u8],
    at: usize,
    fields: &'a Fields,
    values: &'a mut Values,
}

impl Json {
    /// Fills `values`, unless the line is not one whole object.
    pub(super) fn read(&mut self, line: &[u8], fields: &Fields, values: &mut Values) -> Option<()> {
        let mut scan = Scan { line, at: 0, fields, values };
        self.position = 0;
        self.object(&mut scan, None)?;
        matches!(line[scan.at..].trim_ascii(), b"" | b",").then_some(())
    }

    /// Only an object with a wanted field is entered, so the mapping bounds the depth.
    fn object(&mut self, scan: &mut Scan<'_>, parent: Option<usize>) -> Option<()> {
        scan.at += 1;
        while scan.peek()? == b'"' {
            let (purpose, place) = self.name(scan, parent)?;
            scan.take(b':')?;
            match (scan.peek()?, purpose.fills) {
                (b'{', _) if purpose.is_parent => self.object(scan, Some(place))?,
                (b'[', Some(slot)) => scan.list(slot)?,
                (b'{', _) | (_, None) => scan.skip()?,
                (_, Some(slot)) => {
                    let span = scan.scalar()?;
                    scan.values.offer(scan.line, slot, span);
                }
            }
            if scan.take(b',').is_none() {
                break;
            }
        }
        scan.take(b'}')
    }

    /// Takes the name of a field of `parent`. Gives what to do with it, and its place in `known`.
    #[inline(always)]
    fn name(&mut self, scan: &mut Scan<'_>, parent: Option<usize>) -> Option<(Use, usize)> {
        let (place, start) = (self.position, scan.at + 1);
        let purpose = match self.known.get(place) {
            Some(known)
                if known.parent == parent && scan.line[start..].starts_with(&known.spelling) =>
            {
                scan.at = start + known.spelling.len();
                known.purpose
            }
            _ => {
                scan.at = closing_quote(scan.line, start)?.0 + 1;
                self.learn(&scan.line[start..scan.at], parent, scan.fields)
            }
        };
        self.position += usize::from(place < REMEMBERED || purpose.is_parent);
        Some((purpose, place))
    }

    #[cold]
    fn learn(&mut self, spelling: &[u8], parent: Option<usize>, fields: &Fields) -> Use {
        let mut path = parent.map_or(Vec::new(), |at| [&self.known[at].path[..], b"."].concat());
        path.extend_from_slice(&spelling[..(spelling.len() - 1).min(REMEMBERED)]);
        // No line has a line feed in it, so a name that is too long to keep is never met again.
        let spelling = if spelling.len() > REMEMBERED { b"\n" } else { spelling }.to_vec();
        let known = Known { purpose: fields.use_of(&path), path, spelling, parent };
        let purpose = known.purpose;
        // What was learned inside the field that had this place does not hold for this one.
        if self.known.get(self.position).is_none_or(|old| old.purpose.is_parent) {
            self.known.truncate(self.position);
            self.known.push(known);
        } else {
            self.known[self.position] = known;
        }
        purpose
    }
}

impl Scan<'_> {
    /// The next byte that is not space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.line.get(self.at)? {
                b' ' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// A string, or the text of a number. `null` is empty.
    #[inline(always)]
    fn scalar(&mut self) -> Option<Span> {
        let start = self.at;
        if self.line[start] == b'"' {
            let (span, next) = self.values.quoted(self.line, start + 1)?;
            self.at = next;
            return Some(span);
        }
        let rest = &self.line[start..];
        let length = rest.iter().position(|byte| matches!(byte, b',' | b'}' | b']' | b' '))?;
        self.at += length;
        Some(Span::new(start, if &rest[..length] == b"null" { start } else { self.at }))
    }

    /// A header's lines, as Caddy logs them, are joined. Of anything else the first counts.
    fn list(&mut self, slot: (Slot, u8)) -> Option<()> {
        let (mut joined, mut items) = (None, 0);
        self.at += 1;
        while self.peek()? != b']' {
            items += 1;
            if matches!(self.peek()?, b'{' | b'[') || items > MAX_ITEMS {
                self.skip()?;
            } else {
                let item = self.scalar()?;
                joined = Some(match joined {
                    Some(first) if slot.0 >= HEADERS => {
                        self.values.join(self.line, first, b", ", item)
                    }
                    first => first.unwrap_or(item),
                });
            }
            if self.take(b',').is_none() {
                break;
            }
        }
        self.values.offer(self.line, slot, joined.unwrap_or_default());
        self.take(b']')
    }

    #[inline(always)]
    fn skip(&mut self) -> Option<()> {
        match self.line[self.at] {
            b'"' => return closing_quote(self.line, self.at + 1).map(|(end, _)| self.at = end + 1),
            b'{' | b'[' => {}
            _ => return self.scalar().map(drop),
        }
        let mut depth = 0usize;
        loop {
            match *self.line.get(self.at)? {
                b'"' => self.at = closing_quote(self.line, self.at + 1)?.0,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Some(());
            }
        }
    }
}
