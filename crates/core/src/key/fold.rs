//! One spelling for each account name and mail address.

use arrayvec::ArrayString;
use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

/// Where [`simply_folded`] writes. It starts as zeros.
pub(super) type Room = [u8; 64];

/// Calls `then` with `name` trimmed and in the form of Unicode's compatibility caseless match.
/// For a `mailbox`, a plus-tag and a dot after the domain go too.
pub(super) fn with_folded<T>(name: &str, mailbox: bool, then: impl FnOnce(&[&str]) -> T) -> T {
    let (mut ascii, unicode);
    let folded: &str = match ArrayString::<320>::from(name) {
        Ok(copy) if name.is_ascii() => {
            ascii = copy;
            ascii.make_ascii_lowercase();
            &ascii
        }
        _ => {
            let once = name.nfd().default_case_fold().nfkd();
            unicode = once.default_case_fold().nfkd().collect::<String>();
            &unicode
        }
    };
    let folded = folded.trim();
    match mailbox.then(|| folded.rsplit_once('@')).flatten() {
        Some((local, domain)) => {
            let untagged = local.split('+').next().filter(|name| !name.is_empty());
            then(&[untagged.unwrap_or(local), "@", domain.trim_end_matches('.')])
        }
        None => then(&[folded]),
    }
}

/// As [`with_folded`] for a name that only needs lower case, as most do, in `room`.
#[inline(always)]
pub(super) fn simply_folded<'a>(
    name: &[u8],
    mailbox: bool,
    room: &'a mut Room,
) -> Option<&'a [u8]> {
    let (first, last) = (*name.first()?, *name.last()?);
    room.get_mut(..name.len())?.copy_from_slice(name);
    // Over all the room and with no early exit, these take a few vector steps.
    let is_odd = |byte: u8| !byte.is_ascii() | (mailbox & (byte == b'+'));
    let has_ends = first <= b' ' || last <= b' ' || (mailbox && last == b'.');
    let is_simple = !room.iter().fold(has_ends, |any, &byte| any | is_odd(byte));
    room.make_ascii_lowercase();
    is_simple.then_some(&room[..name.len()])
}
