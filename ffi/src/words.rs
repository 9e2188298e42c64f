//! The engine's words and the version, as C strings.

use std::ffi::c_char;

use ratezone::{Color, Outcome, Reason};

use crate::decision::{AnyColor, AnyOutcome, AnyReason};

/// `text` with NULs after it, cut short if it leaves no room for one.
pub(crate) const fn terminated<const N: usize>(text: &str) -> [c_char; N] {
    let (mut array, mut index) = ([0; N], 0);
    while index < text.len() && index < N - 1 {
        array[index] = text.as_bytes()[index] as c_char;
        index += 1;
    }
    array
}

/// The word of the value of `$type` that has the number `$code`, or "".
macro_rules! word {
    ($type:ty, $code:expr) => {{
        static WORDS: [[c_char; 32]; <$type>::ALL.len()] = {
            let (mut words, mut index) = ([[0; 32]; <$type>::ALL.len()], 0);
            while index < words.len() {
                words[index] = terminated(<$type>::ALL[index].as_str());
                index += 1;
            }
            words
        };
        let index = <$type>::ALL.iter().position(|&value| value as u32 == $code);
        index.map_or(c"".as_ptr(), |index| WORDS[index].as_ptr())
    }};
}

/// The word for `outcome` in JSON and the other languages, such as "deny"; "" if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn ratezone_outcome_name(outcome: AnyOutcome) -> *const c_char {
    word!(Outcome, outcome)
}

/// The word for `reason`, such as "over_limit"; "" if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn ratezone_reason_name(reason: AnyReason) -> *const c_char {
    word!(Reason, reason)
}

/// The word for `color`, such as "green"; "" if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn ratezone_color_name(color: AnyColor) -> *const c_char {
    word!(Color, color)
}

/// The library's version, as "MAJOR.MINOR.PATCH".
#[unsafe(no_mangle)]
pub extern "C" fn ratezone_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
