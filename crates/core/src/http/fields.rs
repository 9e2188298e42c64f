//! The values of a request's headers, cookies and query parameters.

use std::borrow::Cow;
use std::ops::ControlFlow;

use super::Request;
use super::path::percent_decode;

/// A named value that the client sends.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub enum Field {
    /// A header, named in lower case.
    Header(String),
    /// A cookie.
    Cookie(String),
    /// A query parameter.
    Query(String),
}

impl Field {
    /// The header that carries it.
    pub(super) fn header(&self) -> Option<&str> {
        match self {
            Self::Header(name) => Some(name),
            Self::Cookie(_) => Some("cookie"),
            Self::Query(_) => None,
        }
    }

    /// Gives `visit` each value that is not empty, until it breaks.
    #[inline]
    pub(super) fn each<'a>(
        &self,
        request: &Request<'a>,
        query: &'a [u8],
        mut visit: impl FnMut(Cow<'a, [u8]>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut visit = |value: Cow<'a, [u8]>| match value.is_empty() {
            true => ControlFlow::Continue(()),
            false => visit(value),
        };
        match self {
            Self::Header(name) => request.header(name).try_for_each(|value| visit(value.into())),
            Self::Cookie(name) => request
                .header("cookie")
                .flat_map(|line| pairs(line, b';'))
                .filter(|pair| pair.0.trim_ascii() == name.as_bytes())
                .try_for_each(|pair| visit(percent_decode(unquoted(pair.1.trim_ascii()), b'+'))),
            Self::Query(name) => readings(query)
                .flat_map(|query| pairs(query, b'&'))
                .filter(|pair| *percent_decode(pair.0, b' ') == *name.as_bytes())
                .try_for_each(|pair| visit(percent_decode(pair.1, b' '))),
        }
    }

    /// The identity that the field holds. Values that differ are none: frameworks disagree on which
    /// they take, so the client could have one counted and the other used.
    #[inline]
    pub(super) fn identity<'a>(
        &self,
        request: &Request<'a>,
        query: &'a [u8],
    ) -> Option<Cow<'a, [u8]>> {
        let mut first = None;
        let agreed = self.each(request, query, |value| match &first {
            Some(first) if *first != value => ControlFlow::Break(()),
            _ => {
                first = Some(value);
                ControlFlow::Continue(())
            }
        });
        match (self, first.filter(|_| agreed.is_continue())?) {
            // The scheme's letter case and the spaces after it are the client's to vary.
            (Self::Header(name), Cow::Borrowed(value)) if name.ends_with("authorization") => {
                let scheme = value.iter().position(u8::is_ascii_whitespace).unwrap_or(0);
                Some(value[scheme..].trim_ascii().into())
            }
            (_, value) => Some(value),
        }
    }
}

/// Some servers end a query at a `#`, and some read on.
fn readings(query: &[u8]) -> impl Iterator<Item = &[u8]> {
    let cut = query.contains(&b'#').then(|| query.split(|&byte| byte == b'#').next());
    [query].into_iter().chain(cut.flatten())
}

fn pairs(text: &[u8], separator: u8) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split(move |&byte| byte == separator).filter_map(split_pair)
}

pub(super) fn split_pair(pair: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = pair.iter().position(|&byte| byte == b'=')?;
    Some((&pair[..equals], &pair[equals + 1..]))
}

pub(super) fn unquoted(value: &[u8]) -> &[u8] {
    value.strip_circumfix(b"\"", b"\"").unwrap_or(value)
}
