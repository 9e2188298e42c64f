//! Private zones on a manual clock, which `ratezone.testing` builds on.

use pyo3::prelude::*;

use crate::arguments::Given;
use crate::config::Source;
use crate::error::{invalid_argument, raise};
use crate::limiter::Limiter;
use crate::origin::Origin;
use crate::time::{duration, to_seconds};

/// The real engine, on private zones and a manual clock.
#[pyclass(module = "ratezone._native", frozen, subclass)]
pub(crate) struct Sandbox {
    sandbox: ratezone::testing::Sandbox,
    /// The limiter to hand to the code under test.
    #[pyo3(get)]
    limiter: Py<Limiter>,
}

#[pymethods]
impl Sandbox {
    #[new]
    #[pyo3(signature = (config, *, start=None))]
    fn new(config: &Bound<'_, PyAny>, start: Given<'_, '_>) -> PyResult<Self> {
        use ratezone::testing::Sandbox;
        let (py, source) = (config.py(), Source::read(config)?);
        let start = start.map_or(Ok(Sandbox::START), |start| duration("start", start))?;
        let sandbox = py.detach(|| Sandbox::starting_at(&source.load()?, start)).map_err(raise)?;
        let limiter = Py::new(py, Limiter::new(py, sandbox.limiter().clone(), Origin::Sandbox))?;
        Ok(Self { sandbox, limiter })
    }

    /// The clock, as Unix time.
    #[getter]
    fn time(&self) -> f64 {
        to_seconds(self.sandbox.time())
    }

    /// Moves the clock on by `seconds`.
    fn advance(&self, seconds: &Bound<'_, PyAny>) -> PyResult<()> {
        duration("the time", seconds).map(|time| self.sandbox.advance(time))
    }

    /// Moves the clock on to the Unix time `time`. It never goes back.
    fn advance_to(&self, time: &Bound<'_, PyAny>) -> PyResult<()> {
        duration("the time", time).map(|time| self.sandbox.advance_to(time))
    }

    /// Steps the wall clock alone, forward or back, as an operator or NTP might.
    fn step_wall_clock(&self, seconds: f64) -> PyResult<()> {
        if !seconds.is_finite() {
            return Err(invalid_argument(format!(
                "a step of {seconds} is not a number of seconds"
            )));
        }
        self.sandbox.step_wall_clock((seconds * 1e9).round() as i64);
        Ok(())
    }

    /// Has every call answered by its zone's `on_error`, or not.
    fn set_degraded(&self, degraded: bool) -> PyResult<()> {
        self.sandbox.set_degraded(degraded).map_err(raise)
    }
}
