//! The requests of `check_all` and `check_many`.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};
use ratezone::Request;
use smallvec::SmallVec;

use crate::arguments::{Arguments, Given};
use crate::bytecode;
use crate::error::{invalid_argument, wrong_type};
use crate::key::{Parts, items, join};
use crate::limiter::{Blocking, Limiter};
use crate::zone::Zone;

const SHAPES: &str = "(zone, key), (zone, key, cost) or (zone, key, {\"tier\": ...})";

type Few<T> = SmallVec<T, 4>;

/// Runs `action` on `requests`. It gives `None` if finding a zone would block, and may not.
pub(crate) fn with_requests<T>(
    limiter: &Limiter,
    requests: &Bound<'_, PyAny>,
    max_delay: Given<'_, '_>,
    blocking: Blocking,
    action: impl FnOnce(&[Request<'_>]) -> PyResult<T>,
) -> PyResult<Option<T>> {
    let requests = snapshot(requests)?;
    let mut parts = Parts::default();
    let (mut zones, mut calls) = (Few::<ratezone::Zone>::new(), Few::with_capacity(requests.len()));
    let mut last_zone: Option<Borrowed<'_, '_, PyAny>> = None;
    for request in items(requests.as_borrowed()) {
        let Ok(request) = request.cast::<PyTuple>() else {
            return Err(wrong_type(&format!("a request must be a tuple, {SHAPES}"), &request));
        };
        let mut fields = items(request);
        let (Some(zone), Some(key), call, None) =
            (fields.next(), fields.next(), fields.next(), fields.next())
        else {
            let length = request.len();
            return Err(invalid_argument(format!("a request has {length} items; write {SHAPES}")));
        };
        if !last_zone.replace(zone).is_some_and(|last| last.is(zone)) {
            let Some(zone) = find_zone(limiter, &zone, blocking)? else { return Ok(None) };
            zones.push(zone);
        }
        let mut arguments = Arguments::default();
        max_delay.map(|value| arguments.set("max_delay", value)).transpose()?;
        call.map(|value| arguments.update(&value)).transpose()?;
        calls.push((zones.len() - 1, parts.push(key)?, arguments));
    }
    let keys = parts.keys();
    let requests = calls.iter().map(|(zone, key, arguments)| Request {
        zone: &zones[*zone],
        key: join(&keys[key.clone()]),
        call: arguments.call(),
    });
    action(&requests.collect::<Few<_>>()).map(Some)
}

/// A tuple, which no other thread can change while keys are borrowed from it.
fn snapshot<'py>(requests: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
    if let Ok(list) = requests.cast::<PyList>() {
        return Ok(list.to_tuple());
    }
    if let Ok(tuple) = requests.cast::<PyTuple>() {
        return Ok(tuple.clone());
    }
    let is_text = requests.is_instance_of::<PyString>() || requests.is_instance_of::<PyBytes>();
    match bytecode::iterator(requests) {
        Ok(each) if !is_text => bytecode::tuple(&each),
        _ => Err(wrong_type(&format!("requests must be a list of {SHAPES}"), requests)),
    }
}

fn find_zone(
    limiter: &Limiter,
    zone: &Bound<'_, PyAny>,
    blocking: Blocking,
) -> PyResult<Option<ratezone::Zone>> {
    let open = |zone: &Bound<'_, Zone>| zone.get().zone.get(zone.py());
    if let Ok(name) = zone.cast::<PyString>() {
        return match blocking {
            Blocking::Allowed => open(&limiter.zone(name)?).map(Some),
            Blocking::Never => limiter.known_zone(name)?.as_ref().map(open).transpose(),
        };
    }
    match zone.cast::<Zone>() {
        Ok(zone) => open(zone).map(Some),
        Err(_) => Err(wrong_type("the zone of a request must be a name or a Zone", zone)),
    }
}
