//! The calls on one zone.
#![expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]

use pyo3::prelude::*;
use ratezone::{Call, Key, Op};

use crate::arguments::{Arguments, Given, read_cost};
use crate::decision::Decision;
use crate::error::raise;
use crate::handle::Handle;
use crate::key::with_key;
use crate::origin::Origin;

/// One zone of a `Limiter`. Threads may share it, and it goes on working in a forked child.
#[pyclass(module = "ratezone", frozen)]
pub(crate) struct Zone {
    pub zone: Handle<ratezone::Zone>,
    /// The zone's name.
    #[pyo3(get)]
    name: &'static str,
    origin: Origin,
}

impl Zone {
    pub(crate) fn new(zone: ratezone::Zone, origin: Origin) -> Self {
        Self { name: zone.name(), zone: Handle::new(zone), origin }
    }

    pub(crate) fn closed() -> Self {
        Self { zone: Handle::closed(), name: "", origin: Origin::Sandbox }
    }

    /// Runs `work`, which may block, with the GIL released.
    fn detached<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&ratezone::Zone) -> ratezone::Result<T> + Send,
    ) -> PyResult<T> {
        let zone = self.zone.get(py)?;
        py.detach(|| work(&zone)).map_err(raise)
    }

    fn try_key(
        &self,
        py: Python<'_>,
        op: Op,
        key: Key<'_>,
        call: &Call<'_>,
    ) -> PyResult<Option<Decision>> {
        Ok(self.zone.with(py, |zone| zone.try_call(op, key, call))?.map_err(raise)?.map(Decision))
    }

    fn call(
        &self,
        op: Op,
        key: &Bound<'_, PyAny>,
        cost: u64,
        given: [Given<'_, '_>; 5],
    ) -> PyResult<Decision> {
        let (py, arguments) = (key.py(), Arguments::read(cost, given)?);
        let call = arguments.call();
        with_key(key.as_borrowed(), |key| match self.try_key(py, op, key, &call)? {
            Some(decision) => Ok(decision),
            None => self.detached(py, |zone| zone.call(op, key, &call)).map(Decision),
        })
    }
}

#[pymethods]
impl Zone {
    /// Charges `key` the cost if it fits, and says whether it did. This is the fastest call.
    #[pyo3(signature = (key, cost=1, *, tier=None, rate=None, capacity=None, color=None))]
    fn allow(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
        color: Given<'_, '_>,
    ) -> PyResult<bool> {
        Ok(self.call(Op::Check, key, cost, [tier, rate, capacity, None, color])?.0.allowed)
    }

    /// Charges `key` the cost if it fits. A refusal charges nothing.
    #[pyo3(signature = (key, cost=1, *, tier=None, rate=None, capacity=None, max_delay=None, color=None))]
    fn check(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
        max_delay: Given<'_, '_>,
        color: Given<'_, '_>,
    ) -> PyResult<Decision> {
        self.call(Op::Check, key, cost, [tier, rate, capacity, max_delay, color])
    }

    /// Says what `check` would decide, and changes nothing. `remaining` is what is left now.
    #[pyo3(signature = (key, cost=1, *, tier=None, rate=None, capacity=None, max_delay=None, color=None))]
    fn peek(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
        max_delay: Given<'_, '_>,
        color: Given<'_, '_>,
    ) -> PyResult<Decision> {
        self.call(Op::Peek, key, cost, [tier, rate, capacity, max_delay, color])
    }

    /// Records a cost known only afterwards. It is never refused, and may put the key in debt.
    #[pyo3(signature = (key, cost=1, *, tier=None, rate=None, capacity=None))]
    fn charge(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
    ) -> PyResult<Decision> {
        self.call(Op::Charge, key, cost, [tier, rate, capacity, None, None])
    }

    /// Gives a cost back, never above the limit.
    #[pyo3(signature = (key, cost=1, *, tier=None, rate=None, capacity=None))]
    fn refund(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
    ) -> PyResult<Decision> {
        self.call(Op::Refund, key, cost, [tier, rate, capacity, None, None])
    }

    /// Forgets the usage of `key`.
    fn reset(&self, key: &Bound<'_, PyAny>) -> PyResult<Decision> {
        self.call(Op::Reset, key, 1, [None; 5])
    }

    /// Forgets the usage of every key, and says how many there were.
    fn clear(&self, py: Python<'_>) -> PyResult<u64> {
        self.detached(py, ratezone::Zone::clear)
    }

    /// The call named `op`, or None, with nothing done, where it would block.
    #[pyo3(signature = (op, key, cost, tier=None, rate=None, capacity=None, max_delay=None, color=None, /))]
    fn _try(
        &self,
        op: &str,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
        max_delay: Given<'_, '_>,
        color: Given<'_, '_>,
    ) -> PyResult<Option<Decision>> {
        let (py, op) = (key.py(), op.parse().map_err(raise)?);
        let arguments = Arguments::read(cost, [tier, rate, capacity, max_delay, color])?;
        with_key(key.as_borrowed(), |key| self.try_key(py, op, key, &arguments.call()))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<impl IntoPyObject<'py>> {
        let find = py.import("ratezone._pickling")?.getattr("zone")?;
        Ok((find, (self.origin.for_pickle(py)?, self.name)))
    }

    fn __repr__(&self) -> String {
        format!("<ratezone.Zone '{}'>", self.name)
    }
}
