//! The strings of a scope or an environ, as bytes. Nothing that a client sends makes this fail.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::key::plain_text;

/// A `str` as UTF-8, or `bytes`. Anything else is empty.
#[inline(always)]
pub(super) fn utf8<'a>(value: Option<&'a Bound<'_, PyAny>>) -> Cow<'a, [u8]> {
    let Some(value) = value else { return Cow::default() };
    match value.cast_exact::<PyBytes>() {
        Ok(bytes) => bytes.as_bytes().into(),
        Err(_) => plain_text(value.as_borrowed()).map_or_else(|| any_utf8(value), Cow::Borrowed),
    }
}

#[cold]
fn any_utf8<'a>(value: &'a Bound<'_, PyAny>) -> Cow<'a, [u8]> {
    match value.cast::<PyString>().map(PyStringMethods::to_string_lossy) {
        Ok(Cow::Borrowed(text)) => text.as_bytes().into(),
        Ok(Cow::Owned(text)) => text.into_bytes().into(),
        Err(_) => value.cast::<PyBytes>().map_or(&[][..], PyBytesMethods::as_bytes).into(),
    }
}

/// The bytes that a server decoded as Latin-1. Text that cannot have come that way is UTF-8.
pub(super) fn latin1<'a>(value: Option<&'a Bound<'_, PyAny>>) -> Cow<'a, [u8]> {
    let text = utf8(value);
    if text.is_ascii() || value.is_some_and(|value| value.is_instance_of::<PyBytes>()) {
        return text;
    }
    let narrowed: Result<Vec<u8>, _> =
        String::from_utf8_lossy(&text).chars().map(u8::try_from).collect();
    narrowed.map_or(text, Cow::Owned)
}
