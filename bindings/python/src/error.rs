//! Failures as Python exceptions. The classes are in `ratezone._errors`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

/// The exception for `kind`, which is an `ErrorKind`'s word or `closed`.
fn exception(kind: &str, message: &str) -> PyErr {
    Python::attach(|py| {
        let made = py
            .import("ratezone._errors")
            .and_then(|errors| errors.call_method1("of_kind", (kind, message)));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

#[cold]
pub(crate) fn raise(error: ratezone::Error) -> PyErr {
    exception(error.kind().as_str(), error.message())
}

#[cold]
pub(crate) fn invalid_argument(message: String) -> PyErr {
    raise(ratezone::Error::argument(message))
}

#[cold]
pub(crate) fn closed() -> PyErr {
    exception("closed", "the limiter is closed; call connect() or embedded() for a new one")
}

/// "`rule`, not TYPE", for a `value` of the wrong type.
#[cold]
pub(crate) fn wrong_type(rule: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(name) => PyTypeError::new_err(format!("{rule}, not {name}")),
        Err(failure) => failure,
    }
}
