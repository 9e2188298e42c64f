//! A connection to the zones of one runtime directory.

use std::path::Path;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use ratezone::{Op, Transport, ZoneStats};

use crate::arguments::{Given, text};
use crate::batch::with_requests;
use crate::bytecode;
use crate::decision::Decision;
use crate::error::{raise, wrong_type};
use crate::handle::Handle;
use crate::hold::{self, Hold};
use crate::http::Gates;
use crate::orders;
use crate::origin::{Address, Origin};
use crate::zone::Zone;

/// Whether a call may sleep or do I/O.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blocking {
    Allowed,
    Never,
}

/// The zones of one runtime directory. Threads may share it, and it survives a fork.
#[pyclass(module = "ratezone", frozen)]
pub(crate) struct Limiter {
    pub limiter: Handle<ratezone::Limiter>,
    pub gates: Gates,
    /// Every zone handed out, by name.
    zones: Py<PyDict>,
    origin: Origin,
    transport: Transport,
}

impl Limiter {
    pub(crate) fn new(py: Python<'_>, limiter: ratezone::Limiter, origin: Origin) -> Self {
        let (transport, zones) = (limiter.transport(), PyDict::new(py).unbind());
        Self { limiter: Handle::new(limiter), gates: Gates::new(), zones, origin, transport }
    }

    pub(crate) fn open(
        py: Python<'_>,
        directory: Given<'_, '_>,
        open: impl FnOnce(Option<&Path>) -> PyResult<ratezone::Limiter>,
    ) -> PyResult<Self> {
        let read = |value: &Bound<'_, PyAny>| {
            bytecode::path(value).map_err(|_| wrong_type("directory must be a path", value))
        };
        let directory = directory.map(read).transpose()?;
        let limiter = open(directory.as_deref())?;
        let directory = directory.map(std::path::absolute).transpose()?;
        let origin =
            Origin::Directory(Py::new(py, Address { directory, transport: limiter.transport() })?);
        Ok(Self::new(py, limiter, origin))
    }

    pub(crate) fn known_zone<'py>(
        &self,
        name: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, Zone>>> {
        let found = self.zones.bind(name.py()).get_item(name)?;
        Ok(found.map(Bound::cast_into).transpose()?)
    }

    fn check_together(
        &self,
        requests: &Bound<'_, PyAny>,
        max_delay: Given<'_, '_>,
        blocking: Blocking,
    ) -> PyResult<Option<Decision>> {
        let py = requests.py();
        let decided = with_requests(self, requests, max_delay, blocking, |requests| {
            match self.limiter.with(py, |limiter| limiter.try_check_all(requests))? {
                Ok(None) if blocking == Blocking::Allowed => {
                    let limiter = self.limiter.get(py)?;
                    py.detach(|| limiter.check_all(requests)).map(Some)
                }
                decided => decided,
            }
            .map_err(raise)
        })?;
        Ok(decided.flatten().map(Decision))
    }

    fn hold_together<'py>(
        &self,
        op: Op,
        requests: &Bound<'py, PyAny>,
        max_delay: Given<'_, '_>,
        blocking: Blocking,
    ) -> PyResult<Option<Bound<'py, Hold>>> {
        let py = requests.py();
        let taken = with_requests(self, requests, max_delay, blocking, |requests| {
            hold::take(py, &self.limiter.get(py)?, &self.origin, op, requests, blocking)
        });
        taken.map(Option::flatten)
    }
}

#[pymethods]
impl Limiter {
    /// The zone called `name`.
    pub(crate) fn zone<'py>(&self, name: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Zone>> {
        let (py, text) = (name.py(), text("a zone's name", name)?);
        if let Some(zone) = self.known_zone(name)? {
            return Ok(zone);
        }
        let limiter = self.limiter.get(py)?;
        let zone = py.detach(|| limiter.zone(text)).map_err(raise)?;
        let zone = Bound::new(py, Zone::new(zone, self.origin.clone_ref(py)))?;
        // Another thread may have closed the limiter, or found the same zone, meanwhile.
        self.limiter.with(py, |_| ())?;
        Ok(self.zones.bind(py).call_method1("setdefault", (name, zone))?.cast_into()?)
    }

    /// Checks up to 16 requests as one: all are charged, or none. A refusal names the zone with
    /// the longest wait.
    #[pyo3(signature = (requests, *, max_delay=None))]
    fn check_all(
        &self,
        requests: &Bound<'_, PyAny>,
        max_delay: Given<'_, '_>,
    ) -> PyResult<Option<Decision>> {
        self.check_together(requests, max_delay, Blocking::Allowed)
    }

    /// As `check_all`, but None, with nothing done, where that would block.
    #[pyo3(signature = (requests, max_delay, /))]
    fn _try_check_all(
        &self,
        requests: &Bound<'_, PyAny>,
        max_delay: Given<'_, '_>,
    ) -> PyResult<Option<Decision>> {
        self.check_together(requests, max_delay, Blocking::Never)
    }

    /// As `check_all`, and keeps a hold on every charge. It takes a slot in each concurrency zone.
    #[pyo3(signature = (requests, *, max_delay=None))]
    fn reserve_all<'py>(
        &self,
        requests: &Bound<'py, PyAny>,
        max_delay: Given<'_, '_>,
    ) -> PyResult<Option<Bound<'py, Hold>>> {
        self.hold_together(Op::Reserve, requests, max_delay, Blocking::Allowed)
    }

    /// As `check_all`, and takes a slot in each concurrency zone. Only those are held.
    #[pyo3(signature = (requests, *, max_delay=None))]
    fn acquire_all<'py>(
        &self,
        requests: &Bound<'py, PyAny>,
        max_delay: Given<'_, '_>,
    ) -> PyResult<Option<Bound<'py, Hold>>> {
        self.hold_together(Op::Acquire, requests, max_delay, Blocking::Allowed)
    }

    /// `op` is "reserve" or "acquire". It gives None, with nothing done, where that would block.
    #[pyo3(signature = (op, requests, max_delay, /))]
    fn _try_hold_all<'py>(
        &self,
        op: &str,
        requests: &Bound<'py, PyAny>,
        max_delay: Given<'_, '_>,
    ) -> PyResult<Option<Bound<'py, Hold>>> {
        self.hold_together(op.parse().map_err(raise)?, requests, max_delay, Blocking::Never)
    }

    /// The hold that gave `token`, to settle, cancel or release.
    fn resume<'py>(&self, token: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Hold>> {
        self._resume(token, None)
    }

    #[pyo3(signature = (token, decision, /))]
    fn _resume<'py>(
        &self,
        token: &Bound<'py, PyAny>,
        decision: Option<&Decision>,
    ) -> PyResult<Bound<'py, Hold>> {
        let (py, token) = (token.py(), text("a token", token)?);
        let limiter = self.limiter.get(py)?;
        let hold = py.detach(|| limiter.resume(token)).map_err(raise)?;
        let decision = decision.map_or(hold.decision(), |decision| decision.0);
        Hold::resumed(hold, self.origin.clone_ref(py)).bind(py, decision)
    }

    /// The bans, overrides and grants in one zone or in all. It takes time in proportion to the
    /// keys held.
    #[pyo3(signature = (zone=None))]
    fn orders<'py>(
        &self,
        py: Python<'py>,
        zone: Given<'_, '_>,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let name = zone.map(|name| text("a zone's name", name)).transpose()?;
        let limiter = self.limiter.get(py)?;
        let orders = py.detach(|| limiter.orders(name)).map_err(raise)?;
        orders.into_iter().map(|order| orders::describe(py, order)).collect()
    }

    /// Checks each request by itself, and gives the decisions in order. If a zone rejects a
    /// request, the others are still checked, and the error's `results` has the whole list.
    #[pyo3(signature = (requests, *, max_delay=None))]
    fn check_many<'py>(
        &self,
        requests: &Bound<'py, PyAny>,
        max_delay: Given<'_, '_>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = requests.py();
        let limiter = self.limiter.get(py)?;
        let checked = with_requests(self, requests, max_delay, Blocking::Allowed, |requests| {
            Ok(py.detach(|| limiter.check_many(requests)))
        })?;
        let (results, mut first_error) = (PyList::empty(py), None);
        for (index, result) in checked.into_iter().flatten().enumerate() {
            match result {
                Ok(decision) => results.append(Decision(decision))?,
                Err(error) => {
                    first_error.get_or_insert_with(|| error.clone().at(format!("request {index}")));
                    results.append(raise(error))?;
                }
            }
        }
        let Some(error) = first_error.map(raise) else { return Ok(results) };
        error.value(py).setattr("results", results)?;
        Err(error)
    }

    /// The statistics of one zone or of all, by name. It takes time in proportion to the keys held.
    #[pyo3(signature = (zone=None))]
    fn stats<'py>(&self, py: Python<'py>, zone: Given<'_, '_>) -> PyResult<Bound<'py, PyDict>> {
        let name = zone.map(|name| text("a zone's name", name)).transpose()?;
        let (limiter, zones) = (self.limiter.get(py)?, PyDict::new(py));
        for stats in py.detach(|| limiter.stats(name)).map_err(raise)? {
            zones.set_item(&stats.name, describe(py, &stats)?)?;
        }
        Ok(zones)
    }

    /// "shared" or "socket".
    #[getter]
    fn transport(&self) -> &'static str {
        self.transport.as_str()
    }

    /// Whether `close` has been called.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        self.limiter.is_closed(py)
    }

    /// Lets go of the zones. Their usage stays. Later calls, on its zones too, raise ClosedError.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.limiter.close(py);
        self.gates.close(py);
        let zones = self.zones.bind(py);
        for zone in zones.values() {
            zone.cast::<Zone>()?.get().zone.close(py);
        }
        zones.clear();
        Ok(())
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().limiter.with(this.py(), |_| ())?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<impl IntoPyObject<'py>> {
        Ok((py.import("ratezone._pickling")?.getattr("limiter")?, (self.origin.for_pickle(py)?,)))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<ratezone.Limiter, {}>", if self.closed(py) { "closed" } else { self.transport() })
    }
}

fn describe<'py>(py: Python<'py>, stats: &ZoneStats) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("algorithm", &stats.algorithm)?;
    fields.set_item("rate", &stats.rate)?;
    fields.set_item("advised_size", stats.advised_size())?;
    fields.set_item("dry_run", stats.dry_run)?;
    fields.set_item("scope", stats.scope.as_str())?;
    for (name, number) in stats.figures() {
        fields.set_item(name, number)?;
    }
    Ok(fields)
}
