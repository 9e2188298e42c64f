//! The calls on one zone.
#![expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]

use pyo3::prelude::*;
use ratezone::{Call, Key, Op, Request};

use crate::arguments::{Arguments, Given, count, read_cost};
use crate::decision::Decision;
use crate::error::raise;
use crate::handle::Handle;
use crate::hold::{self, Hold};
use crate::key::with_key;
use crate::limiter::Blocking;
use crate::login::{read_risk, with_login};
use crate::orders::Digest;
use crate::origin::Origin;
use crate::time;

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
        with_key(key.as_borrowed(), |key| self.call_key(py, op, key, &arguments.call()))
    }

    fn call_key(
        &self,
        py: Python<'_>,
        op: Op,
        key: Key<'_>,
        call: &Call<'_>,
    ) -> PyResult<Decision> {
        match self.try_key(py, op, key, call)? {
            Some(decision) => Ok(decision),
            None => self.detached(py, |zone| zone.call(op, key, call)).map(Decision),
        }
    }

    fn hold<'py>(
        &self,
        op: Op,
        key: &Bound<'py, PyAny>,
        arguments: Arguments,
        blocking: Blocking,
    ) -> PyResult<Option<Bound<'py, Hold>>> {
        let (py, zone) = (key.py(), &self.zone.get(key.py())?);
        with_key(key.as_borrowed(), |key| {
            let requests = [Request { zone, key, call: arguments.call() }];
            hold::take(py, zone.limiter(), &self.origin, op, &requests, blocking)
        })
    }

    fn order<T: Send>(
        &self,
        key: &Bound<'_, PyAny>,
        order: impl FnOnce(&ratezone::Zone, Key<'_>) -> ratezone::Result<T> + Send,
    ) -> PyResult<T> {
        with_key(key.as_borrowed(), |it| self.detached(key.py(), |zone| order(zone, it)))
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

    /// Asks whether the password of `account` may be checked. If so, that counts as a failure until
    /// `success` says otherwise.
    #[pyo3(signature = (account, address, *, device=None, challenged=false, risk=0.0))]
    fn attempt(
        &self,
        account: &Bound<'_, PyAny>,
        address: &Bound<'_, PyAny>,
        device: Given<'_, '_>,
        challenged: bool,
        #[pyo3(from_py_with = read_risk)] risk: f64,
    ) -> PyResult<Decision> {
        with_login(self, account, address, (device, challenged, risk), |key, call| {
            self.call_key(account.py(), Op::Attempt, key, call)
        })
    }

    /// Says that the password was right. This source's failures are cleared, and it is trusted.
    #[pyo3(signature = (account, address, *, device=None))]
    fn success(
        &self,
        account: &Bound<'_, PyAny>,
        address: &Bound<'_, PyAny>,
        device: Given<'_, '_>,
    ) -> PyResult<Decision> {
        with_login(self, account, address, (device, false, 0.0), |key, call| {
            self.call_key(account.py(), Op::Success, key, call)
        })
    }

    /// Charges an estimate if it fits, to be settled once the actual cost is known.
    #[pyo3(signature = (key, estimate=1, *, tier=None, rate=None, capacity=None, max_delay=None))]
    fn reserve<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = read_cost)] estimate: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
        max_delay: Given<'_, '_>,
    ) -> PyResult<Option<Bound<'py, Hold>>> {
        let arguments = Arguments::read(estimate, [tier, rate, capacity, max_delay, None])?;
        self.hold(Op::Reserve, key, arguments, Blocking::Allowed)
    }

    /// Takes one of the key's slots in a concurrency zone.
    #[pyo3(signature = (key, cost=1, *, tier=None, capacity=None))]
    fn acquire<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        capacity: Given<'_, '_>,
    ) -> PyResult<Option<Bound<'py, Hold>>> {
        let arguments = Arguments::read(cost, [tier, None, capacity, None, None])?;
        self.hold(Op::Acquire, key, arguments, Blocking::Allowed)
    }

    /// Refuses every call on `key` for `duration`.
    fn ban(&self, key: &Bound<'_, PyAny>, duration: &Bound<'_, PyAny>) -> PyResult<()> {
        let duration = time::duration("duration", duration)?;
        self.order(key, |zone, key| zone.ban(key, duration))
    }

    /// Ends the ban of `key` and forgets earlier ones. Says whether it was banned.
    fn unban(&self, key: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.order(key, |zone, key| zone.unban(key))
    }

    /// For `duration`, gives `key` a tier or a rate, or in a concurrency zone a capacity.
    #[pyo3(name = "override", signature = (key, duration, *, tier=None, rate=None, capacity=None))]
    fn override_limit(
        &self,
        key: &Bound<'_, PyAny>,
        duration: &Bound<'_, PyAny>,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
    ) -> PyResult<()> {
        let limit = Arguments::read(1, [tier, rate, capacity, None, None])?;
        let (limit, duration) = (limit.call(), time::duration("duration", duration)?);
        self.order(key, |zone, key| zone.override_limit(key, limit, duration))
    }

    /// Lets every call on `key` pass uncharged for `duration`.
    fn exempt(&self, key: &Bound<'_, PyAny>, duration: &Bound<'_, PyAny>) -> PyResult<()> {
        let duration = time::duration("duration", duration)?;
        self.order(key, |zone, key| zone.exempt(key, duration))
    }

    /// Ends the override or exemption of `key`. Says whether it had one.
    fn restore(&self, key: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.order(key, |zone, key| zone.restore(key))
    }

    /// Adds `amount` to the budget of `key`, or of `ratezone.TOTAL`, until the period ends.
    fn grant(&self, key: &Bound<'_, PyAny>, amount: &Bound<'_, PyAny>) -> PyResult<Decision> {
        let amount = count("amount", amount)?;
        self.order(key, |zone, key| zone.grant(key, amount)).map(Decision)
    }

    /// What the zone stores for `key`.
    fn digest(&self, key: &Bound<'_, PyAny>) -> PyResult<Digest> {
        self.order(key, |zone, key| zone.digest(key)).map(|digest| Digest(digest.0))
    }

    /// As `_try`, for "attempt" and "success".
    #[pyo3(signature = (op, account, address, device, challenged=false, risk=0.0, /))]
    fn _try_login(
        &self,
        op: &str,
        account: &Bound<'_, PyAny>,
        address: &Bound<'_, PyAny>,
        device: Given<'_, '_>,
        challenged: bool,
        #[pyo3(from_py_with = read_risk)] risk: f64,
    ) -> PyResult<Option<Decision>> {
        with_login(self, account, address, (device, challenged, risk), |key, call| {
            self.try_key(account.py(), op.parse().map_err(raise)?, key, call)
        })
    }

    /// As `_try`, for "reserve" and "acquire".
    #[pyo3(signature = (op, key, cost, tier, rate, capacity, max_delay, /))]
    fn _try_hold<'py>(
        &self,
        op: &str,
        key: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
        max_delay: Given<'_, '_>,
    ) -> PyResult<Option<Bound<'py, Hold>>> {
        let arguments = Arguments::read(cost, [tier, rate, capacity, max_delay, None])?;
        self.hold(op.parse().map_err(raise)?, key, arguments, Blocking::Never)
    }

    /// `allow`, or None, with nothing done, where it would block.
    #[pyo3(signature = (key, cost, tier, rate, capacity, color, /))]
    fn _try_allow(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
        color: Given<'_, '_>,
    ) -> PyResult<Option<bool>> {
        Ok(self._try_check(key, cost, tier, rate, capacity, None, color)?.map(|it| it.0.allowed))
    }

    /// As `_try_allow`, for `check`.
    #[pyo3(signature = (key, cost, tier, rate, capacity, max_delay, color, /))]
    fn _try_check(
        &self,
        key: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = read_cost)] cost: u64,
        tier: Given<'_, '_>,
        rate: Given<'_, '_>,
        capacity: Given<'_, '_>,
        max_delay: Given<'_, '_>,
        color: Given<'_, '_>,
    ) -> PyResult<Option<Decision>> {
        self._try(Op::Check.as_str(), key, cost, tier, rate, capacity, max_delay, color)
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
