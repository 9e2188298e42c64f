//! Where the daemon's HTTP endpoint listens.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use crate::config::reader::{Table, Value};
use crate::suggest::quoted;
use crate::units::SECOND;
use crate::{Error, Result};

const MAX_PLACES: usize = 8;

/// The settings of the daemon's HTTP endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Where it listens. With none, it is off.
    pub listen: Vec<Listen>,
    /// The nanoseconds after which an idle connection is closed.
    pub idle_timeout: u64,
}

impl Default for Endpoint {
    /// Longer than proxies keep an idle connection, so that none is closed as they use it.
    fn default() -> Self {
        Self { listen: Vec::new(), idle_timeout: 150 * SECOND }
    }
}

pub(super) fn read(http: &Table<'_>) -> Result<Endpoint> {
    let mut endpoint = Endpoint::default();
    for item in http.get("listen").iter().flat_map(Value::items) {
        let place = item.parse("127.0.0.1:9180", str::parse)?;
        if endpoint.listen.contains(&place) || endpoint.listen.len() == MAX_PLACES {
            return Err(item.error(format!("list at most {MAX_PLACES} places, each once")));
        }
        endpoint.listen.push(place);
    }
    let timeout = http.read("idle_timeout", |value| value.duration("150s", "100ms", "1day"))?;
    Ok(Endpoint { idle_timeout: timeout.unwrap_or(endpoint.idle_timeout), ..endpoint })
}

/// One item of `http.listen`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    /// A Unix socket. A relative path starts at the runtime directory.
    Unix(PathBuf),
    /// A port on a loopback address.
    Tcp(SocketAddr),
}

impl std::str::FromStr for Listen {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let path = text.strip_prefix("unix:").or(text.starts_with('/').then_some(text));
        if let Some(path) = path.filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.into()));
        }
        let local = || Some((Ipv4Addr::LOCALHOST, text.strip_prefix("localhost:")?.parse().ok()?));
        match text.parse().ok().or_else(|| local().map(SocketAddr::from)) {
            Some(address) if address.ip().is_loopback() => Ok(Self::Tcp(address)),
            Some(address) => Err(Error::argument(format!(
                "the endpoint believes whoever reaches it, so it listens only on loopback; write \
                 \"127.0.0.1:{}\"",
                address.port()
            ))),
            None => Err(Error::argument(format!(
                "cannot listen on {}; write \"unix:http.sock\" or \"127.0.0.1:9180\"",
                quoted(text)
            ))),
        }
    }
}

impl std::fmt::Display for Listen {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unix(path) => write!(formatter, "unix:{}", path.to_string_lossy().escape_debug()),
            Self::Tcp(address) => address.fmt(formatter),
        }
    }
}
