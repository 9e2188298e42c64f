//! The answer to a request, in the forms that ASGI and WSGI take.

use std::net::Ipv4Addr;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use ratezone::http::{HeaderName, Refusal};

use super::text::latin1;
use crate::bytecode;
use crate::decision::Decision;
use crate::handle::Handle;
use crate::time::to_seconds;

type Line = (&'static str, String);

/// The answer to an HTTP request.
#[pyclass(module = "ratezone", frozen)]
pub(crate) struct Verdict {
    /// Empty once its slots have been given back by a call that blocks.
    verdict: Handle<ratezone::http::Verdict>,
    decision: Option<ratezone::Decision>,
    address: Option<std::net::IpAddr>,
    /// The status of the refusal, or None if the request is allowed.
    #[pyo3(get)]
    status: Option<u16>,
    /// Whether it passes with no delay, no slots and no warning.
    #[pyo3(get, name = "_is_plain")]
    is_plain: bool,
    #[pyo3(get, name = "_has_headers")]
    has_headers: bool,
    #[pyo3(get, name = "_holds_slots")]
    holds_slots: bool,
    /// A fault in the configuration, to be logged.
    #[pyo3(get, name = "_warning")]
    warning: Option<String>,
}

impl Verdict {
    #[inline(always)]
    pub(super) fn new(mut verdict: ratezone::http::Verdict) -> Self {
        let (warning, holds_slots) = (verdict.take_warning(), verdict.holds_slots());
        let passes_at_once = verdict.allowed() && verdict.delay().is_zero();
        Self {
            decision: verdict.decision().copied(),
            address: verdict.client_address(),
            status: verdict.status(),
            is_plain: passes_at_once && !holds_slots && warning.is_none(),
            has_headers: verdict.has_headers(),
            holds_slots,
            warning,
            verdict: Handle::new(verdict),
        }
    }
}

/// Each name as WSGI and as ASGI spell it.
fn names(py: Python<'_>, name: HeaderName) -> &(Py<PyString>, Py<PyBytes>) {
    static NAMES: PyOnceLock<[(Py<PyString>, Py<PyBytes>); HeaderName::ALL.len()]> =
        PyOnceLock::new();
    let spell = |name: HeaderName| {
        let lower = PyBytes::new(py, name.as_str().to_ascii_lowercase().as_bytes());
        (PyString::new(py, name.as_str()).unbind(), lower.unbind())
    };
    &NAMES.get_or_init(py, || HeaderName::ALL.map(spell))[name as usize]
}

#[pymethods]
impl Verdict {
    /// The verdict on a request that `decision` has decided.
    #[staticmethod]
    fn _of(decision: &Decision) -> Self {
        Self::new(decision.0.into())
    }

    /// Whether the request may go ahead.
    #[getter]
    fn allowed(&self) -> bool {
        self.status.is_none()
    }

    /// The decision, or None if no limit applies to the request.
    #[getter]
    fn decision(&self) -> Option<Decision> {
        self.decision.map(Decision)
    }

    /// The client's address. Requests that have none share "0.0.0.0".
    #[getter]
    fn client_address(&self) -> String {
        self.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()).to_string()
    }

    /// The seconds to hold the request.
    #[getter]
    fn _delay(&self, py: Python<'_>) -> f64 {
        self.verdict.if_open(py, |verdict| to_seconds(verdict.delay())).unwrap_or(0.0)
    }

    fn _end_delay(&self, py: Python<'_>) {
        self.verdict.change(py, ratezone::http::Verdict::end_delay);
    }

    /// The headers for a response whose status is `status`.
    #[pyo3(signature = (status, /))]
    fn _headers<'py>(&self, py: Python<'py>, status: u16) -> PyResult<Bound<'py, PyList>> {
        let mut lines = smallvec::SmallVec::<_, 6>::new();
        self.verdict.if_open(py, |verdict| {
            verdict.headers(status, |name, value| lines.push((name, PyString::new(py, value))));
        });
        PyList::new(py, lines.into_iter().map(|(name, value)| (&names(py, name).0, value)))
    }

    /// The ASGI `message` that starts a response, with the headers added. Neither it nor its
    /// headers are changed, since an application may send the same ones again.
    #[pyo3(signature = (message, /))]
    fn _with_headers<'py>(&self, message: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
        let py = message.py();
        let status = message.get_item(intern!(py, "status"))?;
        let status = status.and_then(|status| status.extract().ok()).unwrap_or(200);
        let headers = match message.get_item(intern!(py, "headers"))? {
            Some(headers) if !headers.is_none() => bytecode::list(&headers)?,
            _ => PyList::empty(py),
        };
        let mut lines = smallvec::SmallVec::<_, 6>::new();
        self.verdict.if_open(py, |verdict| {
            verdict.headers(status, |name, it| lines.push((name, PyBytes::new(py, it.as_bytes()))));
        });
        for (name, value) in lines {
            if name != HeaderName::RetryAfter || !has_retry_after(&headers)? {
                headers.append((&names(py, name).1, value))?;
            }
        }
        let message = message.copy()?;
        message.set_item(intern!(py, "headers"), headers)?;
        Ok(message)
    }

    /// The status, its phrase, the headers and the body of the refusal, for a client that sent
    /// `accept`.
    #[pyo3(signature = (accept, /))]
    fn _refusal(
        &self,
        accept: &Bound<'_, PyAny>,
    ) -> Option<(u16, &'static str, Vec<Line>, Vec<u8>)> {
        let (py, accept) = (accept.py(), latin1(Some(accept)));
        let refusal = self.verdict.if_open(py, |verdict| verdict.refusal(&accept))??;
        let headers = refusal.headers.into_iter().map(|(name, value)| (name.as_str(), value));
        let status = refusal.status;
        Some((status, Refusal::phrase(status), headers.collect(), refusal.body.into()))
    }

    /// Gives the slots back. It is False, with nothing done, where that would block.
    fn _try_release(&self, py: Python<'_>) -> bool {
        self.verdict.change(py, ratezone::http::Verdict::try_release).unwrap_or(true)
    }

    fn _release(&self, py: Python<'_>) {
        if !self._try_release(py) {
            let verdict = self.verdict.take(py);
            py.detach(|| drop(verdict));
        }
    }

    fn __bool__(&self) -> bool {
        self.allowed()
    }

    fn __repr__(&self) -> String {
        let outcome = self.decision.map_or("no limit", |decision| decision.outcome.as_str());
        format!("<ratezone.Verdict for {}: {outcome}>", self.client_address())
    }
}

// A framework may let go of a response without ending it, and on its event loop.
impl Drop for Verdict {
    fn drop(&mut self) {
        if let Some(verdict) = self.verdict.get_mut().take_if(|verdict| !verdict.try_release()) {
            let _ = std::thread::Builder::new().spawn(move || drop(verdict));
        }
    }
}

fn has_retry_after(headers: &Bound<'_, PyList>) -> PyResult<bool> {
    for line in headers {
        let name = bytecode::tuple(&line)?.get_item(0)?;
        if latin1(Some(&name)).eq_ignore_ascii_case(b"retry-after") {
            return Ok(true);
        }
    }
    Ok(false)
}
