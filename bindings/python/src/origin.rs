//! How another process reaches the same zones.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use ratezone::Transport;

/// A limiter and its zones hold the same one, so that one pickle of them makes one connection.
#[pyclass(module = "ratezone._native", frozen)]
pub(crate) struct Address {
    pub directory: Option<PathBuf>,
    pub transport: Transport,
}

#[pymethods]
impl Address {
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<impl IntoPyObject<'py>> {
        let connect = py.import("ratezone._native")?.getattr("connect")?;
        let directory = self.directory.clone().map(PathBuf::into_os_string);
        Ok((connect, (directory, self.transport.as_str())))
    }
}

pub(crate) enum Origin {
    Directory(Py<Address>),
    Sandbox,
}

impl Origin {
    pub(crate) fn clone_ref(&self, py: Python<'_>) -> Self {
        match self {
            Self::Directory(address) => Self::Directory(address.clone_ref(py)),
            Self::Sandbox => Self::Sandbox,
        }
    }

    pub(crate) fn for_pickle(&self, py: Python<'_>) -> PyResult<Py<Address>> {
        match self {
            Self::Directory(address) => Ok(address.clone_ref(py)),
            Self::Sandbox => Err(PyTypeError::new_err(
                "a sandbox's zones are private and cannot be pickled; fork, or use embedded()",
            )),
        }
    }
}
