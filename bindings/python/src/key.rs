//! Python values as keys. Text is borrowed from its `str` or `bytes`, and not copied.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyInt, PyString, PyTuple, PyType};
use ratezone::Key;
use smallvec::SmallVec;

use crate::bytecode;
use crate::error::wrong_type;
use crate::orders::Digest;

const KEY_TYPES: &str = "a key must be a str, bytes, int, ipaddress address or a tuple of those";
const PART_TYPES: &str = "a part of a key must be a str, bytes, int or ipaddress address";

enum Part<'a> {
    Borrowed(Key<'a>),
    Owned(Vec<u8>),
}

/// The parts of one key or of several, end to end.
#[derive(Default)]
pub(crate) struct Parts<'a>(SmallVec<Part<'a>, 4>);

impl<'a> Parts<'a> {
    /// Adds the parts of `key`, and says where they are.
    pub(crate) fn push(&mut self, key: Borrowed<'a, '_, PyAny>) -> PyResult<Range<usize>> {
        let start = self.0.len();
        match key.cast::<PyTuple>() {
            Ok(parts) => {
                for part in items(parts) {
                    self.0.push(Part::read(part, PART_TYPES)?);
                }
            }
            Err(_) => self.0.push(Part::read(key, KEY_TYPES)?),
        }
        Ok(start..self.0.len())
    }

    pub(crate) fn keys(&self) -> SmallVec<Key<'_>, 4> {
        self.0.iter().map(Part::key).collect()
    }
}

/// The items of `tuple`, which live as long as it does.
pub(crate) fn items<'a, 'py>(
    tuple: Borrowed<'a, 'py, PyTuple>,
) -> impl Iterator<Item = Borrowed<'a, 'py, PyAny>> {
    (0..tuple.len()).map(move |index| {
        // SAFETY: the index is in range, so the item is not null, and a tuple never drops an item.
        unsafe {
            let item = pyo3::ffi::PyTuple_GetItem(tuple.as_ptr(), index as pyo3::ffi::Py_ssize_t);
            Borrowed::from_ptr(tuple.py(), item)
        }
    })
}

/// The UTF-8 form of `value`, if it is just a `str` and has one.
#[inline(always)]
pub(crate) fn plain_text<'a>(value: Borrowed<'a, '_, PyAny>) -> Option<&'a [u8]> {
    if !value.is_exact_instance_of::<PyString>() {
        return None;
    }
    let mut length = 0;
    // SAFETY: `value` is a str, which keeps its UTF-8 form unchanged for as long as it lives.
    unsafe {
        let text = pyo3::ffi::PyUnicode_AsUTF8AndSize(value.as_ptr(), &mut length);
        if text.is_null() {
            pyo3::ffi::PyErr_Clear();
            return None;
        }
        Some(std::slice::from_raw_parts(text.cast(), length as usize))
    }
}

/// The key made of `parts`.
pub(crate) fn join<'a>(parts: &'a [Key<'a>]) -> Key<'a> {
    match parts {
        &[only] => only,
        _ => Key::Parts(parts),
    }
}

/// Runs `action` on `key`, of any type.
pub(crate) fn with_key<T>(
    key: Borrowed<'_, '_, PyAny>,
    action: impl FnOnce(Key<'_>) -> PyResult<T>,
) -> PyResult<T> {
    if !key.is_instance_of::<PyTuple>() {
        return action(Part::read(key, KEY_TYPES)?.key());
    }
    let mut parts = Parts::default();
    parts.push(key)?;
    action(join(&parts.keys()))
}

/// Runs `action` on a key of one part. `rule` says which types that may have.
pub(crate) fn with_part<T>(
    part: &Bound<'_, PyAny>,
    rule: &str,
    action: impl FnOnce(Key<'_>) -> PyResult<T>,
) -> PyResult<T> {
    action(Part::read(part.as_borrowed(), rule)?.key())
}

impl<'a> Part<'a> {
    fn read(value: Borrowed<'a, '_, PyAny>, rule: &str) -> PyResult<Self> {
        if value.is_instance_of::<PyString>() {
            return match value.extract::<&str>() {
                Ok(text) => Ok(Self::Borrowed(text.into())),
                // JSON from a client can hold a lone surrogate, which is no reason to fail.
                Err(_) => value
                    .py()
                    .get_type::<PyString>()
                    .call_method1("encode", (value, "utf-8", "surrogatepass"))?
                    .extract()
                    .map(Self::Owned),
            };
        }
        if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
            return match value.extract() {
                Ok(number) => Ok(Self::Borrowed(Key::Signed(number))),
                Err(_) => {
                    let digits =
                        value.py().get_type::<PyInt>().call_method1("__repr__", (value,))?;
                    Ok(Self::Owned(digits.extract::<String>()?.into()))
                }
            };
        }
        if value.is_instance_of::<PyBytes>() {
            return Ok(Self::Borrowed(Key::Text(value.extract()?)));
        }
        if let Ok(digest) = value.cast::<Digest>() {
            return Ok(Self::Borrowed(Key::Digest(digest.get().0)));
        }
        match address(&value)? {
            Some(address) => Ok(Self::Borrowed(Key::Ip(address))),
            None => Err(wrong_type(rule, &value)),
        }
    }

    fn key(&self) -> Key<'_> {
        match self {
            Self::Borrowed(key) => *key,
            Self::Owned(text) => Key::Text(text),
        }
    }
}

/// `IPv4Address` and `IPv6Address`.
pub(crate) fn address_classes(py: Python<'_>) -> PyResult<[&Bound<'_, PyType>; 2]> {
    static V4: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    static V6: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    Ok([V4.import(py, "ipaddress", "IPv4Address")?, V6.import(py, "ipaddress", "IPv6Address")?])
}

fn address(value: &Bound<'_, PyAny>) -> PyResult<Option<IpAddr>> {
    let [v4, v6] = address_classes(value.py())?;
    // Every public way to the number runs bytecode, so its slot is read, where there is one.
    let number = || value.getattr(intern!(value.py(), "_ip")).or_else(|_| bytecode::int(value));
    if value.is_instance(v4)? {
        return Ok(Some(Ipv4Addr::from_bits(number()?.extract()?).into()));
    }
    if value.is_instance(v6)? {
        return Ok(Some(Ipv6Addr::from_bits(number()?.extract()?).into()));
    }
    Ok(None)
}
