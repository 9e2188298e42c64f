//! The one spelling of a request's host and path, so that no other spelling slips past a rule.

use std::borrow::Cow;

use super::Request;

/// The parts of a request's target.
pub(super) struct Target<'a> {
    /// Without port or final dot, in the letter case that was sent.
    pub host: &'a [u8],
    /// Decoded, with runs of `/` merged and `.` and `..` resolved.
    pub path: Cow<'a, [u8]>,
    /// What some servers take the path for, where that differs.
    pub readings: Vec<Vec<u8>>,
    /// All that follows the `?`.
    pub query: &'a [u8],
}

impl<'a> Target<'a> {
    #[inline]
    pub(super) fn of(request: &Request<'a>, wants_host: bool) -> Self {
        let (authority, rest) = split_authority(request.target);
        let (path, query, is_plain) = split_query(rest, request.decoded);
        let host = match wants_host {
            true => request.host.or(authority).or_else(|| request.header("host").next()),
            false => None,
        };
        let (path, readings) =
            if is_plain { (path.into(), Vec::new()) } else { respell(path, request.decoded) };
        let query = request.query.unwrap_or(query);
        Self { host: host.map_or(&[], bare_host), path, readings, query }
    }
}

/// A path of the configuration, spelt as those of requests are.
pub(crate) fn normalize(path: &str) -> Vec<u8> {
    respell(path.as_bytes(), false).0.into_owned()
}

/// Takes the host off a target such as `http://example.com/login`.
#[inline]
fn split_authority(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    if target.starts_with(b"/") {
        return (None, target);
    }
    let scheme = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let Some(rest) = target[scheme..].strip_prefix(b"://") else { return (None, target) };
    let end = rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len());
    (rest[..end].rsplit(|&byte| byte == b'@').next(), &rest[end..])
}

/// The path, the query, and whether the path is normal as it stands.
#[inline]
fn split_query(target: &[u8], decoded: bool) -> (&[u8], &[u8], bool) {
    let mut is_plain = target.first() == Some(&b'/');
    for (at, &byte) in target.iter().enumerate() {
        match byte {
            // Most of a path is lower-case letters, and none of the rest is as high.
            b']'.. => {}
            b'/' if matches!(target.get(at + 1), Some(b'/' | b'.')) => is_plain = false,
            b'%' | b';' | b'\\' => is_plain = false,
            b'?' | b'#' if !decoded => {
                let query = target[at..].splitn(2, |&byte| byte == b'?').nth(1);
                return (&target[..at], query.unwrap_or_default(), is_plain);
            }
            _ => {}
        }
    }
    (target, &[], is_plain)
}

#[cold]
fn respell(path: &[u8], decoded: bool) -> (Cow<'static, [u8]>, Vec<Vec<u8>>) {
    let path = if decoded { path.into() } else { percent_decode(path, b'+') };
    // Many frameworks route by the path with its `..` left in.
    let (resolved, unresolved) = resolve(&path);
    let mut readings = Vec::from_iter((unresolved != resolved).then_some(unresolved));
    // Servlet containers drop `;` and the rest of its segment, and Node's URL takes `\` for `/`.
    if path.iter().any(|byte| b";\\".contains(byte)) {
        let segments = path.split(|byte| b"/\\".contains(byte));
        let bare = segments.filter_map(|segment| segment.split(|&byte| byte == b';').next());
        readings.push(resolve(&bare.collect::<Vec<_>>().join(&b'/')).0);
    }
    (resolved.into(), readings)
}

/// The path with runs of `/` merged: with `.` and `..` resolved, and with those left in.
fn resolve(path: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (mut resolved, mut unresolved) = (vec![b'/'], vec![b'/']);
    for segment in path.split_inclusive(|&byte| byte == b'/').filter(|segment| segment != b"/") {
        unresolved.extend_from_slice(segment);
        match segment {
            b"." | b"./" => {}
            b".." | b"../" => {
                let parent = resolved[..resolved.len() - 1].iter().rposition(|&byte| byte == b'/');
                resolved.truncate(parent.map_or(1, |slash| slash + 1));
            }
            _ => resolved.extend_from_slice(segment),
        }
    }
    (resolved, unresolved)
}

/// Decodes `%` escapes once, and `+` as `plus`. A broken escape stays as it is.
pub(super) fn percent_decode(text: &[u8], plus: u8) -> Cow<'_, [u8]> {
    if !text.iter().any(|&byte| byte == b'%' || byte == b'+') {
        return text.into();
    }
    let digit = |at: usize| char::from(*text.get(at)?).to_digit(16);
    let (mut decoded, mut at) = (Vec::with_capacity(text.len()), 0);
    while let Some(&byte) = text.get(at) {
        let (byte, length) = match (byte, digit(at + 1), digit(at + 2)) {
            (b'%', Some(high), Some(low)) => ((high << 4 | low) as u8, 3),
            (b'+', ..) => (plus, 1),
            _ => (byte, 1),
        };
        decoded.push(byte);
        at += length;
    }
    decoded.into()
}

fn bare_host(host: &[u8]) -> &[u8] {
    let host = host.trim_ascii();
    let end = match host.first() {
        Some(b'[') => host.iter().position(|&byte| byte == b']').map(|bracket| bracket + 1),
        _ => host.iter().position(|&byte| byte == b':' || byte == b','),
    };
    let host = &host[..end.unwrap_or(host.len())];
    host.trim_suffix(b".")
}
