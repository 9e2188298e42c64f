//! A line in the common or combined format of nginx and Apache.
//!
//! ```text
//! [prefix] [host[:port]] address ident user [time] "request" status bytes "referer" "agent" more...
//! ```

use std::fmt::NumBuffer;

use memchr::{memchr, memchr_iter};

use super::fields::{ADDRESS, Fields, HOST, REQUEST, Slot, TOKEN, USER};
use super::time::{Stamp, Times};
use super::values::{Span, Values};
use super::{Fault, address_in};

/// A usual place gives way to a field that is mapped or named.
const BY_PLACE: u8 = 200;
/// The longest time that is looked for between brackets.
const MAX_TIME_BYTES: usize = 48;

pub(super) struct Common {
    referer: Option<Slot>,
    agent: Option<Slot>,
    forwarded: Option<Slot>,
    authorization: Option<Slot>,
    /// Whether the referer and the agent can be passed over.
    skips_two: bool,
}

impl Common {
    pub(super) fn new(fields: &Fields) -> Self {
        let unmapped = |name| fields.header(name).filter(|&slot| !fields.is_mapped(slot));
        Self {
            referer: unmapped("referer"),
            agent: unmapped("user-agent"),
            forwarded: unmapped("x-forwarded-for"),
            authorization: unmapped("authorization"),
            skips_two: ["referer", "user-agent", "authorization"]
                .iter()
                .all(|name| unmapped(name).is_none()),
        }
    }

    #[inline]
    pub(super) fn read(
        &self,
        line: &[u8],
        fields: &Fields,
        times: &mut Times,
        values: &mut Values,
    ) -> Result<Stamp, Fault> {
        // A user's name or a syslog prefix may have a bracket of its own.
        let mut fault = Fault::Format;
        let found = memchr_iter(b'[', line).find_map(|open| {
            let inside = &line[open + 1..line.len().min(open + MAX_TIME_BYTES)];
            let close = memchr(b']', inside)?;
            let after = &line[open + close + 2..];
            let request = after.trim_ascii_start().strip_prefix(b"\"")?;
            fault = Fault::Time;
            Some((open, times.read(&inside[..close])?, line.len() - request.len()))
        });
        let (open, stamp, request) = found.ok_or(fault)?;
        let (request, next) = values.quoted(line, request).ok_or(Fault::Cut)?;
        if !matches!(line[next..].trim_ascii_start(), [b'0'..=b'9' | b'-', ..]) {
            return Err(Fault::Cut);
        }
        values.offer(line, (REQUEST, BY_PLACE), request);
        self.head(line, open, values);
        if !(self.skips_two && ends_with_agent(&line[next..])) {
            self.tail(line, next, fields, values);
        }
        Ok(stamp)
    }

    /// What comes before the time, which starts at `end`.
    #[inline]
    fn head(&self, line: &[u8], end: usize, values: &mut Values) {
        match line[..end].strip_suffix(b" - - ") {
            Some(address) if !address.iter().any(|&byte| byte <= b' ') => {
                values.offer(line, (ADDRESS, BY_PLACE), Span::new(0, address.len()));
            }
            _ => self.any_head(line, end, values),
        }
    }

    fn any_head(&self, line: &[u8], end: usize, values: &mut Values) {
        let mut words = arrayvec::ArrayVec::<(usize, usize), 32>::new();
        let mut start = 0;
        for word in line[..end].split(u8::is_ascii_whitespace) {
            if !word.is_empty() && words.try_push((start, start + word.len())).is_err() {
                break;
            }
            start += word.len() + 1;
        }
        let text = |index: usize| &line[words[index].0..words[index].1];
        let span = |first: usize, last: usize| Span::new(words[first].0, words[last].1);
        // The ident and the user are never the address, whatever they hold.
        let candidates = words.len().saturating_sub(2).max(words.len().min(1));
        let is_list = |index| text(index).contains(&b',');
        let is_address = |index: usize| {
            let first = text(index).split(|&byte| byte == b',').next().unwrap_or_default();
            index < candidates && (address_in(first).is_some() || first == b"unix:")
        };
        let first = match (0..candidates).find(|&index| is_address(index)) {
            // A virtual host may be an address too.
            Some(index) if !is_list(index) && is_address(index + 1) => index + 1,
            Some(index) => index,
            None if (3..=4).contains(&words.len()) => words.len() - 3,
            None => return,
        };
        let last = (first..candidates).find(|&index| !text(index).ends_with(b",")).unwrap_or(first);
        let mut address = span(first, last);
        // X-Forwarded-For in the place of the address: its last entry is the nearest hop.
        let list = values.bytes(line, address);
        if let Some(comma) = memchr::memrchr(b',', list) {
            let (whole, length) = (address, list.len());
            address = whole.part(length - list[comma + 1..].trim_ascii_start().len(), length);
            if let Some(slot) = self.forwarded {
                values.offer(line, (slot, BY_PLACE), whole.part(0, comma));
            }
        }
        values.offer(line, (ADDRESS, BY_PLACE), address);
        if first == 1 {
            values.offer(line, (HOST, BY_PLACE), span(0, 0));
        }
        if last + 2 < words.len() && text(last + 2) != b"\"\"" {
            let user = values.unescape(&line[words[last + 2].0..words[words.len() - 1].1]);
            values.offer(line, (USER, BY_PLACE), user);
        }
    }

    /// The status and all after it. Fields past the combined format's are known by their number
    /// from 1, or by their name if they are written `name=value`.
    fn tail(&self, line: &[u8], mut at: usize, fields: &Fields, values: &mut Values) {
        for place in -3i32.. {
            at = line.len() - line[at..].trim_ascii_start().len();
            let rest = &line[at..];
            let word = rest.iter().position(|byte| matches!(byte, b' ' | b'\t' | b'"' | b'='));
            let name = word.filter(|&end| rest[end] == b'=').map(|end| &rest[..end]);
            at += name.map_or(0, |name| name.len() + 1);
            let value = match line.get(at) {
                None => return,
                Some(b'"') => values.quoted(line, at + 1),
                Some(_) => {
                    let length = line[at..].iter().position(u8::is_ascii_whitespace);
                    let end = length.map_or(line.len(), |length| at + length);
                    Some((Span::new(at, end), end))
                }
            };
            let Some((value, next)) = value else { return };
            at = next;
            let text = values.bytes(line, value);
            let usual = match (place, name) {
                (..=-2, _) | (_, Some(_)) => None,
                _ if is_credential(text) => self.authorization,
                (-1, _) => self.referer,
                (0, _) => self.agent,
                (1, _) => self.forwarded.filter(|_| is_address_list(text)),
                _ => None,
            };
            let named = name.and_then(|name| fields.use_of(name).fills);
            // The line has its own time, address and request, whatever else goes by those names.
            let named = named.filter(|&(slot, rank)| rank == 0 || matches!(slot, HOST | TOKEN..));
            let numbered = (place > 0 && fields.has_mappings())
                .then(|| fields.use_of(place.format_into(&mut NumBuffer::new()).as_bytes()).fills);
            for slot in [usual.map(|slot| (slot, BY_PLACE - 1)), named, numbered.flatten()] {
                slot.into_iter().for_each(|slot| values.offer(line, slot, value));
            }
        }
    }
}

/// Whether `tail` is that of a combined line, with no field after the user agent.
#[inline]
fn ends_with_agent(tail: &[u8]) -> bool {
    // Counted in bytes, which the compiler turns into vector code.
    let quotes = |part: &[u8]| part.iter().fold(0u8, |count, &byte| count + u8::from(byte == b'"'));
    let is_second = |at: usize| tail[..at].ends_with(b"\" ");
    let agent = tail.strip_suffix(b"\"").and_then(|inside| memchr::memrchr(b'"', inside));
    agent.is_some_and(|at| at < 256 && is_second(at) && quotes(&tail[..at]) == 2)
}

fn is_credential(text: &[u8]) -> bool {
    text.get(..7).is_some_and(|start| start.eq_ignore_ascii_case(b"bearer "))
}

/// The client writes all but the last entry. An upstream's address, logged here, has a port.
fn is_address_list(text: &[u8]) -> bool {
    let last = text.rsplit(|&byte| byte == b',').next().unwrap_or_default().trim_ascii();
    str::from_utf8(last).is_ok_and(|last| last.parse::<std::net::IpAddr>().is_ok())
}
