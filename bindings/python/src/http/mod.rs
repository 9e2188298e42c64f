//! The request-level call, for the middleware: a scope or an environ in, and a verdict out.

mod asgi;
mod text;
mod verdict;
mod wsgi;

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use ratezone::Key;
use ratezone::http::{Delays, Request, Rules};
pub(crate) use verdict::Verdict;

use crate::arguments::{Given, text};
use crate::error::{closed, raise};
use crate::handle::Handle;
use crate::key::with_part;
use crate::limiter::Limiter;

/// A limiter's gates, one for each of [`Delays`] and each made on first use. All its front doors
/// share them, and so the cap on delayed requests and the warnings.
pub(crate) struct Gates([Handle<Arc<Open>>; 2]);

pub(crate) struct Open {
    gate: ratezone::http::Gate,
    environ_keys: wsgi::Keys,
}

impl Gates {
    pub(crate) fn new() -> Self {
        Self([Handle::closed(), Handle::closed()])
    }

    pub(crate) fn close(&self, py: Python<'_>) {
        self.0.iter().for_each(|gate| gate.close(py));
    }
}

/// Applies a limiter's rules to the requests of one protocol, "asgi" or "wsgi".
#[pyclass(module = "ratezone._native", frozen)]
pub(crate) struct Gate {
    limiter: Py<Limiter>,
    is_asgi: bool,
    delays: Delays,
}

impl Gate {
    /// `None` where this would block, and may not.
    fn rules(&self, py: Python<'_>, may_block: bool) -> PyResult<Option<(Arc<Open>, Rules)>> {
        let limiter = self.limiter.get();
        let place = &limiter.gates.0[usize::from(self.delays == Delays::Hold)];
        if place.is_closed(py) {
            let inner = limiter.limiter.get(py)?;
            if !may_block && inner.transport() == ratezone::Transport::Socket {
                return Ok(None);
            }
            let make = || ratezone::http::Gate::with_delays(&inner, self.delays);
            let gate = py.detach(make).map_err(raise)?;
            // Another thread may have closed the limiter, or made the gate, meanwhile.
            if limiter.limiter.is_closed(py) {
                return Err(closed());
            }
            place.fill(py, Arc::new(Open { gate, environ_keys: wsgi::Keys::default() }));
        }
        let open = place.get(py)?;
        let rules = open.gate.try_rules();
        let rules = rules.or_else(|| may_block.then(|| py.detach(|| open.gate.rules())));
        Ok(rules.map(|rules| (open, rules)))
    }

    /// Runs `action` on what `request`, a scope or an environ, says.
    fn read<T>(
        &self,
        request: &Bound<'_, PyDict>,
        may_block: bool,
        action: impl FnOnce(&Rules, Request<'_>) -> PyResult<Option<T>>,
    ) -> PyResult<Option<T>> {
        let Some((open, rules)) = self.rules(request.py(), may_block)? else { return Ok(None) };
        let action = |request: Request<'_>| action(&rules, request);
        match self.is_asgi {
            true => asgi::with_request(request, &rules, action),
            false => wsgi::with_request(request, &rules, &open.environ_keys, action),
        }
    }
}

#[pymethods]
impl Gate {
    #[new]
    fn new(limiter: Py<Limiter>, protocol: &str, holds_delayed: bool) -> Self {
        let delays = if holds_delayed { Delays::Hold } else { Delays::PassAtOnce };
        Self { limiter, is_asgi: protocol == "asgi", delays }
    }

    /// Decides a request. It gives None, with nothing done, where that would block and may not.
    #[pyo3(signature = (request, may_block, user=None, tier=None, route=None, /))]
    fn check<'py>(
        &self,
        request: &Bound<'py, PyDict>,
        may_block: bool,
        user: Given<'_, '_>,
        tier: Given<'_, '_>,
        route: Given<'_, '_>,
    ) -> PyResult<Option<Bound<'py, Verdict>>> {
        let py = request.py();
        let user = user.map(user_id).transpose()?;
        let tier = tier.map(|tier| text("a tier", tier)).transpose()?;
        let route = route.map(|route| text("a route", route)).transpose()?.map(str::as_bytes);
        self.read(request, may_block, |rules, request| {
            let request = Request { user: user.as_deref(), tier, route, ..request };
            let verdict = rules.try_check(&request);
            let verdict =
                verdict.or_else(|| may_block.then(|| py.detach(|| rules.check(&request))));
            verdict.map(|verdict| Bound::new(py, Verdict::new(verdict))).transpose()
        })
    }

    /// The client's address and a warning to log, or None as from `check`.
    #[pyo3(signature = (request, may_block, /))]
    fn client_address(
        &self,
        request: &Bound<'_, PyDict>,
        may_block: bool,
    ) -> PyResult<Option<(String, Option<String>)>> {
        self.read(request, may_block, |rules, request| {
            let (address, warning) = rules.client_address(&request);
            Ok(Some((address.to_string(), warning)))
        })
    }

    /// Whether any key has the user in it and whether any has the route, or None as from `check`.
    #[pyo3(signature = (may_block, /))]
    fn wants(&self, py: Python<'_>, may_block: bool) -> PyResult<Option<(bool, bool)>> {
        Ok(self.rules(py, may_block)?.map(|(_, rules)| (rules.wants_user(), rules.wants_route())))
    }
}

fn user_id(user: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    const RULE: &str = "a user id must be a str, bytes, int or None";
    with_part(user, RULE, |key| match key {
        Key::Text(text) => Ok(text.to_vec()),
        Key::Signed(number) => Ok(number.to_string().into()),
        _ => Err(crate::error::wrong_type(RULE, user)),
    })
}
