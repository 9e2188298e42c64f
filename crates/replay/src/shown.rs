//! Numbers, times and the bytes of a log, as text that is safe to print.

use std::fmt::Write;

use ratezone_core::units::SECOND;
pub(crate) use ratezone_core::units::grouped;

/// `bytes` with nothing left that a terminal would act on, or that would turn the text around.
pub(crate) fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for piece in chunk.valid().split_inclusive(['"', '\'']) {
            let plain = piece.trim_end_matches(['"', '\'']);
            text.extend(plain.escape_debug());
            text.push_str(&piece[plain.len()..]);
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// At most `most` characters of `text`, and an ellipsis for the rest.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `1 line` or `2 lines`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// A share that is never rounded to none or to all.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        _ if part == 0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        ..0.1 => "<0.1%".to_owned(),
        share if share > 99.9 => ">99.9%".to_owned(),
        share => format!("{share:.1}%"),
    }
}

/// `12 (3.4%)`, or a bare 0.
pub(crate) fn with_share(part: u64, whole: u64) -> String {
    match part {
        0 => "0".to_owned(),
        _ => format!("{} ({})", grouped(part), percent(part, whole)),
    }
}

/// Nanoseconds of Unix time in UTC, by a `strftime` format.
pub(crate) fn utc(time: u64, format: &str) -> String {
    let time = jiff::Timestamp::from_nanosecond(time.into()).unwrap_or(jiff::Timestamp::MAX);
    time.strftime(format).to_string()
}

/// Nanoseconds as seconds, to the millisecond above.
pub(crate) fn seconds(time: u64) -> String {
    format!("{} s", time.div_ceil(SECOND / 1000) as f64 / 1000.0)
}
