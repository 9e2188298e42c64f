//! Reading an ASGI scope.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};
use pyo3::{ffi, intern};
use ratezone::http::{Header, Peer, Request, Rules};
use smallvec::SmallVec;

use super::text::{latin1, utf8};
use crate::bytecode;
use crate::key::items;

pub(super) fn with_request<T>(
    scope: &Bound<'_, PyDict>,
    rules: &Rules,
    action: impl FnOnce(Request<'_>) -> PyResult<T>,
) -> PyResult<T> {
    let py = scope.py();
    let mut lines = Lines::new();
    gather_headers(scope, rules, &mut lines)?;
    let mut headers: SmallVec<Header<'_>, 8> =
        lines.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
    let peer = true_peer(scope, &mut headers)?;

    // The application routes by `path`, so that is read and not `raw_path`.
    let (path, root) =
        (scope.get_item(intern!(py, "path"))?, scope.get_item(intern!(py, "root_path"))?);
    let target = whole_path(&utf8(root.as_ref()), utf8(path.as_ref()));
    let query = scope.get_item(intern!(py, "query_string"))?;
    let method = scope.get_item(intern!(py, "method"))?;
    action(Request {
        // A WebSocket's scope names none.
        method: &if method.is_some() { utf8(method.as_ref()) } else { b"GET".into() },
        target: &target,
        decoded: true,
        query: Some(&utf8(query.as_ref())),
        peer,
        headers: &headers,
        ..Request::default()
    })
}

/// An application takes a path with its root or without, and both must meet the same rules.
fn whole_path<'a>(root: &[u8], path: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
    match path.strip_prefix(root) {
        Some([] | [b'/', ..]) => path,
        _ if root.is_empty() => path,
        _ => [root, &path].concat().into(),
    }
}

type Lines<'py> = SmallVec<(Bound<'py, PyBytes>, Bound<'py, PyBytes>), 8>;

/// Adds the header lines that `rules` read.
fn gather_headers<'py>(
    scope: &Bound<'py, PyDict>,
    rules: &Rules,
    lines: &mut Lines<'py>,
) -> PyResult<()> {
    let py = scope.py();
    let Some(headers) = scope.get_item(intern!(py, "headers"))? else { return Ok(()) };
    let headers = headers.cast_into().or_else(|other| bytecode::list(&other.into_inner()))?;
    for index in 0..headers.len() {
        if is_unwanted(&headers, index, rules) {
            continue;
        }
        let line = as_tuple(headers.get_item(index)?)?;
        let name = line.get_item(0)?.cast_into::<PyBytes>()?;
        if rules.wants_header(name.as_bytes()) {
            lines.push((name, line.get_item(1)?.cast_into()?));
        }
    }
    Ok(())
}

/// Whether the line at `index` is the usual tuple of bytes, and not one that `rules` read. Most
/// are, and this takes no reference, each of which is a call in the stable ABI.
#[inline(always)]
fn is_unwanted(headers: &Bound<'_, PyList>, index: usize, rules: &Rules) -> bool {
    let (mut name, mut length) = (std::ptr::null_mut(), 0);
    // SAFETY: each function checks its argument, and raises if it is wrong. No Python code runs
    // meanwhile, so the list keeps its line and the line its name.
    unsafe {
        let line = ffi::PyList_GetItem(headers.as_ptr(), index as ffi::Py_ssize_t);
        if !line.is_null() && ffi::PyTuple_CheckExact(line) == 0 {
            return false;
        }
        let first = if line.is_null() { line } else { ffi::PyTuple_GetItem(line, 0) };
        if first.is_null() || ffi::PyBytes_AsStringAndSize(first, &mut name, &mut length) != 0 {
            ffi::PyErr_Clear();
            return false;
        }
        !rules.wants_header(std::slice::from_raw_parts(name.cast(), length as usize))
    }
}

/// ASGI allows any iterable for a pair.
fn as_tuple(pair: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyTuple>> {
    pair.cast_into().or_else(|other| bytecode::tuple(&other.into_inner()))
}

fn host_and_port<'py>(
    address: Option<Bound<'py, PyAny>>,
) -> PyResult<[Option<Bound<'py, PyAny>>; 2]> {
    let Some(address) = address.filter(|it| !it.is_none()) else { return Ok([None, None]) };
    let pair = as_tuple(address)?;
    let mut fields = items(pair.as_borrowed()).map(Borrowed::to_owned);
    Ok([fields.next(), fields.next()])
}

/// The other end of the connection.
///
/// uvicorn puts an entry of `X-Forwarded-For` in the place of a peer that it trusts, which by
/// default is any process of the host. That is undone here, so that `trusted_proxies` decides.
fn true_peer(scope: &Bound<'_, PyDict>, headers: &mut [Header<'_>]) -> PyResult<Peer> {
    let [client, port] = host_and_port(scope.get_item(intern!(scope.py(), "client"))?)?;
    let client = latin1(client.as_ref());
    let given = Peer::parse(&client);
    let is_forwarded = |line: &Header<'_>| line.0.eq_ignore_ascii_case(b"x-forwarded-for");
    if !headers.iter().any(|line| is_forwarded(line) && mentions(line.1, &client)) {
        return Ok(given);
    }
    let [server, _] = host_and_port(scope.get_item(intern!(scope.py(), "server"))?)?;
    let server = utf8(server.as_ref());
    match Peer::parse(&server) {
        Peer::Ip(IpAddr::V4(ip)) if ip.is_loopback() => Ok(Peer::Ip(Ipv4Addr::LOCALHOST.into())),
        Peer::Ip(ip) if ip.is_loopback() => Ok(Peer::Ip(ip)),
        Peer::Unix if server.contains(&b'/') || server.starts_with(b"\0") => Ok(Peer::Unix),
        // No real peer has port 0. The server was told to trust a proxy on another host, whose
        // address is lost, and only the last entry is that proxy's own word.
        _ if port.is_some_and(|port| matches!(port.extract(), Ok(0))) => {
            let last = headers.iter_mut().rfind(|line| is_forwarded(line)).expect("one was found");
            let comma = last.1.iter().rposition(|&byte| byte == b',');
            let peer = Peer::parse(last.1[comma.map_or(0, |at| at + 1)..].trim_ascii());
            last.1 = &last.1[..comma.unwrap_or(0)];
            Ok(peer)
        }
        _ => Ok(given),
    }
}

/// Whether an entry of `line` has `host` in it, and not as a part of a longer address.
fn mentions(line: &[u8], host: &[u8]) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|it| !it.is_ascii_alphanumeric());
    !host.is_empty()
        && memchr::memmem::find_iter(line, host)
            .any(|at| is_edge(line[..at].last()) && is_edge(line.get(at + host.len())))
}
