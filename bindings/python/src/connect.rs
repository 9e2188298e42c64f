//! The functions that give a limiter.

use std::time::{Duration, Instant};

use pyo3::prelude::*;
use ratezone::{ErrorKind, Transport};

use crate::arguments::Given;
use crate::config::Source;
use crate::error::raise;
use crate::limiter::Limiter;

/// Connects to the zones in `directory`; else in RATEZONE_DIR, /run/ratezone if it exists, or the
/// per-user directory. "auto" is shared memory if the zone files are open to us, else the socket.
#[pyfunction]
#[pyo3(signature = (directory=None, transport="auto"))]
pub(crate) fn connect(
    py: Python<'_>,
    directory: Given<'_, '_>,
    transport: &str,
) -> PyResult<Limiter> {
    let transport = transport.parse().map_err(raise)?;
    let (patience, started) = (ratezone::Limiter::patience().map_err(raise)?, Instant::now());
    Limiter::open(py, directory, |directory| {
        loop {
            // Python handles signals only between these turns.
            let turn = patience.saturating_sub(started.elapsed()).min(Duration::from_millis(50));
            match py.detach(|| ratezone::Limiter::connect_within(directory, transport, turn)) {
                Err(error)
                    if error.kind() == ErrorKind::NoDaemon && started.elapsed() < patience =>
                {
                    py.check_signals()?;
                }
                connected => return connected.map_err(raise),
            }
        }
    })
}

/// As `connect`, but it never waits for a daemon to start.
#[pyfunction]
pub(crate) fn connect_now(py: Python<'_>, directory: Given<'_, '_>) -> PyResult<Limiter> {
    Limiter::open(py, directory, |directory| {
        py.detach(|| ratezone::Limiter::connect_within(directory, Transport::Auto, Duration::ZERO))
            .map_err(raise)
    })
}

/// Creates the zones of `config`, a TOML file's path or a dict, with no daemon, or joins them if
/// another process has. Processes that name one directory share its zones.
#[pyfunction]
#[pyo3(signature = (config, directory=None))]
pub(crate) fn embedded(config: &Bound<'_, PyAny>, directory: Given<'_, '_>) -> PyResult<Limiter> {
    let (py, source) = (config.py(), Source::read(config)?);
    Limiter::open(py, directory, |directory| {
        py.detach(|| ratezone::embedded(&source.load()?, directory)).map_err(raise)
    })
}
