//! The short path of `allow` and `check`, and of their forms for asyncio.
//!
//! PyO3's entry into a method with keyword arguments costs more than the decision does. So these
//! methods get an entry of their own, which takes only a plain key and perhaps a cost, decided
//! at once. Every other call, and every error, goes on untouched to the method that PyO3 made.

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use arrayvec::ArrayVec;
use pyo3::exceptions::PyImportError;
use pyo3::ffi::{self, Py_ssize_t, PyCFunctionFastWithKeywords as Entry, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyInt, PyTuple};
use ratezone::{Call, Decision, Key, Op};

use crate::key::{items, join, plain_text};
use crate::recycling;
use crate::zone::Zone;

const NAMES: [&str; 4] = ["allow", "check", "_try_allow", "_try_check"];
const ALLOW: usize = 0;
const CHECK: usize = 1;
const TRY_ALLOW: usize = 2;
const TRY_CHECK: usize = 3;
const FLAGS: std::ffi::c_int = ffi::METH_FASTCALL | ffi::METH_KEYWORDS;

/// PyO3's entries, each set before its replacement can be called.
static GENERAL: [OnceLock<Entry>; NAMES.len()] = [const { OnceLock::new() }; _];

pub(crate) fn install(py: Python<'_>) -> PyResult<()> {
    replace::<ALLOW>(py)?;
    replace::<CHECK>(py)?;
    replace::<TRY_ALLOW>(py)?;
    replace::<TRY_CHECK>(py)
}

fn replace<const METHOD: usize>(py: Python<'_>) -> PyResult<()> {
    if GENERAL[METHOD].get().is_some() {
        return Ok(());
    }
    let (class, name) = (py.get_type::<Zone>(), NAMES[METHOD]);
    // The stable ABI shows the C function of a bound method only.
    let method = Bound::new(py, Zone::closed())?.into_any().getattr(name)?;
    // SAFETY: both functions check that they were given a built-in function, and the flags say
    // what its signature really is.
    let general = unsafe {
        ffi::PyCFunction_GetFunction(method.as_ptr())
            .filter(|_| ffi::PyCFunction_GetFlags(method.as_ptr()) == FLAGS)
            .map(|function| std::mem::transmute::<ffi::PyCFunction, Entry>(function))
    };
    let unexpected = || PyImportError::new_err(format!("Zone.{name} is not a fast-call method"));
    let _ = GENERAL[METHOD].set(general.ok_or_else(unexpected)?);

    let (signature, about) = (method.getattr("__text_signature__")?, method.getattr("__doc__")?);
    let definition = Box::new(ffi::PyMethodDef {
        ml_name: CString::new(name)?.into_raw(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: enter::<METHOD> },
        ml_flags: FLAGS,
        ml_doc: CString::new(format!("{name}{signature}\n--\n\n{about}"))?.into_raw(),
    });
    // SAFETY: the definition and its strings are never freed, and the result is a new reference.
    let descriptor = unsafe {
        let made = ffi::PyDescr_NewMethod(class.as_type_ptr(), Box::into_raw(definition));
        Bound::from_owned_ptr_or_err(py, made)?
    };
    class.setattr(name, descriptor)
}

/// # Safety
/// For the interpreter only, as a fast-call method of `Zone`.
unsafe extern "C" fn enter<const METHOD: usize>(
    zone: *mut PyObject,
    arguments: *const *mut PyObject,
    count: Py_ssize_t,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: the interpreter holds the GIL, has checked that `zone` is a `Zone`, and keeps it and
    // the arguments alive for the call.
    let short = unsafe {
        let py = Python::assume_attached();
        let zone = Borrowed::from_ptr(py, zone).cast_unchecked();
        key_and_cost::<METHOD>(py, arguments, count, keywords).map(|(key, cost)| (zone, key, cost))
    };
    if let Some((zone, key, cost)) = short
        && let Ok(Some(result)) = catch_unwind(AssertUnwindSafe(|| match METHOD {
            ALLOW | TRY_ALLOW => allow(zone, key, cost),
            _ => check(zone, key, cost),
        }))
    {
        return result;
    }
    // SAFETY: `replace` set the entry first, and it takes just what this function was given.
    unsafe { GENERAL[METHOD].get().unwrap_unchecked()(zone, arguments, count, keywords) }
}

/// Reads `(key)`, `(key, cost)` and `(key, cost=cost)`; and for asyncio `(key, cost, None, ...)`.
///
/// # Safety
/// The arguments are those of a fast call that lasts for `'a`: `count` values, and then one for
/// each name in the tuple `keywords`, if that is not null.
#[inline(always)]
unsafe fn key_and_cost<'a, const METHOD: usize>(
    py: Python<'a>,
    arguments: *const *mut PyObject,
    count: Py_ssize_t,
    keywords: *mut PyObject,
) -> Option<(Borrowed<'a, 'a, PyAny>, u64)> {
    // SAFETY: each arm reads only the values that `count` and `keywords` say are there.
    unsafe {
        let argument = |index| Borrowed::from_ptr(py, *arguments.add(index));
        let is_cost = || {
            ffi::PyTuple_Size(keywords) == 1
                && ffi::PyTuple_GetItem(keywords, 0) == intern!(py, "cost").as_ptr()
        };
        let has_only_cost = || (2..count as usize).all(|index| argument(index).is_none());
        let cost = match (count, keywords.is_null()) {
            (2.., true) if METHOD >= TRY_ALLOW && has_only_cost() => plain_count(argument(1))?,
            (1, true) => 1,
            (2, true) => plain_count(argument(1))?,
            (1, false) if is_cost() => plain_count(argument(1))?,
            _ => return None,
        };
        Some((argument(0), cost))
    }
}

fn plain_count(value: Borrowed<'_, '_, PyAny>) -> Option<u64> {
    plain_int(value)?.try_into().ok()
}

#[inline(always)]
fn plain_int(value: Borrowed<'_, '_, PyAny>) -> Option<i64> {
    if !value.is_exact_instance_of::<PyInt>() {
        return None;
    }
    let mut overflow = 0;
    // SAFETY: `value` is an int, so this raises nothing.
    let number = unsafe { ffi::PyLong_AsLongLongAndOverflow(value.as_ptr(), &mut overflow) };
    (overflow == 0).then_some(number)
}

/// The method's result, or `None` with nothing done.
#[inline(always)]
fn allow(
    zone: Borrowed<'_, '_, Zone>,
    key: Borrowed<'_, '_, PyAny>,
    cost: u64,
) -> Option<*mut PyObject> {
    let (py, text) = (zone.py(), plain_text(key).map(Key::Text).filter(|_| cost == 1));
    let allowed = zone.get().zone.if_open(py, |zone| match text {
        Some(text) => zone.try_allow(text, &Call::new()).ok()?,
        None => allow_other(zone, key, cost),
    })??;
    Some(PyBool::new(py, allowed).to_owned().into_ptr())
}

/// It is apart so that a `str` pays nothing.
#[inline(never)]
fn allow_other(zone: &ratezone::Zone, key: Borrowed<'_, '_, PyAny>, cost: u64) -> Option<bool> {
    with_plain_key(key, |key| zone.try_allow(key, &Call::from(cost)).ok()?)
}

/// As [`allow`].
#[inline(always)]
fn check(
    zone: Borrowed<'_, '_, Zone>,
    key: Borrowed<'_, '_, PyAny>,
    cost: u64,
) -> Option<*mut PyObject> {
    let (py, text) = (zone.py(), plain_text(key).map(Key::Text).filter(|_| cost == 1));
    let decision = zone.get().zone.if_open(py, |zone| match text {
        Some(text) => zone.try_call(Op::Check, text, &Call::new()).ok()?,
        None => check_other(zone, key, cost),
    })??;
    Some(recycling::object_of(py, decision).map_or_else(
        |error| {
            error.restore(py);
            std::ptr::null_mut()
        },
        Bound::into_ptr,
    ))
}

#[inline(never)]
fn check_other(zone: &ratezone::Zone, key: Borrowed<'_, '_, PyAny>, cost: u64) -> Option<Decision> {
    with_plain_key(key, |key| zone.try_call(Op::Check, key, &Call::from(cost)).ok()?)
}

/// Runs `action` on a str, an int, bytes or a short tuple of those.
#[inline(always)]
fn with_plain_key<T>(
    key: Borrowed<'_, '_, PyAny>,
    action: impl FnOnce(Key<'_>) -> Option<T>,
) -> Option<T> {
    let mut parts = ArrayVec::<_, 4>::new();
    action(match key.is_exact_instance_of::<PyTuple>() {
        true => {
            // SAFETY: it has just been found to be one.
            for item in items(unsafe { key.cast_unchecked() }) {
                parts.try_push(plain_part(item)?).ok()?;
            }
            join(&parts)
        }
        false => plain_part(key)?,
    })
}

#[inline(always)]
fn plain_part<'a>(part: Borrowed<'a, '_, PyAny>) -> Option<Key<'a>> {
    match part.is_exact_instance_of::<PyBytes>() {
        true => part.extract().ok().map(Key::Text),
        false => plain_text(part).map(Key::Text).or_else(|| plain_int(part).map(Key::Signed)),
    }
}
