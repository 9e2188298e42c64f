//! Reading a WSGI environ.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use ratezone::http::{Header, Peer, Request, Rules};
use smallvec::SmallVec;

use super::text::latin1;

/// The environ's key for each header that one version of the rules reads. The lock is held only
/// with the GIL, so never across a fork.
#[derive(Default)]
pub(super) struct Keys(Mutex<Option<(u64, Names)>>);

type Names = Arc<[Py<PyString>]>;

impl Keys {
    fn of(&self, py: Python<'_>, rules: &Rules) -> Names {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, keys)) = lock().as_ref().filter(|known| known.0 == rules.version()) {
            return keys.clone();
        }
        let key = |name: &String| {
            let is_bare = matches!(&**name, "content-length" | "content-type");
            let (prefix, name) = (if is_bare { "" } else { "HTTP_" }, name.replace('-', "_"));
            PyString::new(py, &format!("{prefix}{}", name.to_ascii_uppercase())).unbind()
        };
        let keys: Names = rules.header_names().iter().map(key).collect();
        *lock() = Some((rules.version(), keys.clone()));
        keys
    }
}

pub(super) fn with_request<T>(
    environ: &Bound<'_, PyDict>,
    rules: &Rules,
    keys: &Keys,
    action: impl FnOnce(Request<'_>) -> PyResult<T>,
) -> PyResult<T> {
    let py = environ.py();
    let mut found = SmallVec::<_, 8>::new();
    for (name, key) in rules.header_names().iter().zip(&*keys.of(py, rules)) {
        found.extend(environ.get_item(key)?.map(|value| (name.as_bytes(), value)));
    }
    let values: SmallVec<_, 8> = found.iter().map(|line| latin1(Some(&line.1))).collect();
    let lines = found.iter().zip(&values).map(|(line, value)| (line.0, &**value));
    // A server may give an absent `Content-Length` as empty.
    let headers: SmallVec<Header<'_>, 8> = lines.filter(|line| !line.1.is_empty()).collect();

    let method = environ.get_item(intern!(py, "REQUEST_METHOD"))?;
    let root = environ.get_item(intern!(py, "SCRIPT_NAME"))?;
    let path = environ.get_item(intern!(py, "PATH_INFO"))?;
    let query = environ.get_item(intern!(py, "QUERY_STRING"))?;
    let peer = environ.get_item(intern!(py, "REMOTE_ADDR"))?;
    let (root, path) = (latin1(root.as_ref()), latin1(path.as_ref()));
    action(Request {
        method: &latin1(method.as_ref()),
        target: &if root.is_empty() { path } else { [root, path].concat().into() },
        decoded: true,
        query: Some(&latin1(query.as_ref())),
        peer: Peer::parse(&latin1(peer.as_ref())),
        headers: &headers,
        ..Request::default()
    })
}
