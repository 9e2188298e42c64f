//! The steps of a wait. Python does the sleeping, so that signals and event loops work as usual.

use std::time::Duration;

use pyo3::prelude::*;
use ratezone::Next;

use crate::arguments::Given;
use crate::decision::Decision;
use crate::time::{duration, to_seconds};
use crate::zone::Zone;

/// One wait on a zone, of at most `timeout` seconds.
#[pyclass(module = "ratezone._native")]
pub(crate) struct Wait(ratezone::Wait);

#[pymethods]
impl Wait {
    #[new]
    fn new(zone: &Bound<'_, Zone>, timeout: Given<'_, '_>) -> PyResult<Self> {
        let timeout = timeout.map(|timeout| duration("timeout", timeout)).transpose()?;
        zone.get().zone.with(zone.py(), |zone| Self(ratezone::Wait::new(zone.limiter(), timeout)))
    }

    /// The `max_delay` of the next check.
    #[getter]
    fn left(&self) -> f64 {
        match self.0.left() {
            left if left < Duration::from_nanos(u64::MAX) => to_seconds(left),
            _ => f64::INFINITY,
        }
    }

    /// How long to sleep after a check gave `decision`, and then the result, or None to go again.
    fn after(&mut self, decision: &Decision) -> (f64, Option<Decision>) {
        match self.0.after(decision.0) {
            Next::Finish(pause, decision) => (to_seconds(pause), Some(Decision(decision))),
            Next::Retry(pause) => (to_seconds(pause), None),
        }
    }
}
