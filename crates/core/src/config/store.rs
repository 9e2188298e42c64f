//! The `[store]` table, and which zones may be global.

use super::reader::{Table, Value};
use super::{AlgorithmName, ReadFile, Settings};
use crate::units::SECOND;
use crate::vocabulary::vocabulary;
use crate::{Error, Result, Shape};

/// Each change sends a key's whole state to the store.
const MAX_GLOBAL_RECORDS: u32 = 2048;

vocabulary! {
    /// Who shares a zone's limits.
    pub enum Scope ("scope") {
        /// The processes of one host.
        Local = 0, "local";
        /// All hosts that use one store.
        Global = 1, "global";
    }
}

/// Where global zones keep their usage.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreSettings {
    /// One server, a primary and its replicas, or some nodes of a cluster. They may hold passwords.
    pub urls: Vec<String>,
    /// The user to log in as.
    pub username: Option<String>,
    /// The password, or why its file cannot be read. Only the daemon needs to.
    pub password: Option<Result<String>>,
    /// The certificates to trust in place of the system's, in PEM.
    pub authorities: Option<Result<String>>,
    /// The nanoseconds that a call may wait for the store.
    pub timeout: u64,
    /// Without the store, each host takes one part in this many of what a key has left.
    pub hosts: u64,
    /// What the names of all keys in the store start with.
    pub prefix: String,
}

impl std::fmt::Debug for StoreSettings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("StoreSettings")
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}

/// No message here quotes a URL or a password.
pub(super) fn read(store: &Value<'_>, read_file: ReadFile<'_>) -> Result<StoreSettings> {
    let table = store.table()?;
    table.allow_only(&[
        "url",
        "username",
        "password",
        "password_file",
        "ca_file",
        "timeout",
        "hosts",
        "prefix",
    ])?;
    let example = "redis://127.0.0.1:6379";
    let urls = table
        .get("url")
        .iter()
        .flat_map(Value::items)
        .map(|item| item.parse(example, url))
        .collect::<Result<Vec<_>>>()?;
    if urls.is_empty() {
        return Err(table.error(format!("the url is missing; write one such as url = {example:?}")));
    } else if table.get("password").is_some() && table.get("password_file").is_some() {
        return Err(table.error("password and password_file contradict each other; keep one"));
    } else if let Some(file) =
        table.get("ca_file").filter(|_| !urls.iter().all(|url| url.starts_with("rediss:")))
    {
        return Err(file.error("it applies to TLS; write a url that starts with rediss://"));
    }
    let text = |name| table.read(name, |value| value.text("ratezone").map(str::to_owned));
    let file = |name| {
        table.read(name, |value| {
            let path = value.text("secrets/store")?;
            let read = read_file(path)
                .map_err(|error| value.error(format_args!("cannot read {path:?}: {error}")));
            Ok(read.map(|text| {
                text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']).to_owned()
            }))
        })
    };
    Ok(StoreSettings {
        urls,
        username: text("username")?,
        password: text("password")?.map(Ok).or(file("password_file")?),
        authorities: file("ca_file")?,
        // A worker gives its daemon 2 seconds.
        timeout: table
            .read("timeout", |value| value.duration("500ms", "10ms", "1.5s"))?
            .unwrap_or(SECOND / 2),
        hosts: table.read("hosts", |value| value.number(1, 100_000))?.unwrap_or(4),
        prefix: table
            .read("prefix", |value| value.parse("ratezone", prefix))?
            .unwrap_or_else(|| "ratezone".into()),
    })
}

fn url(text: &str) -> Result<String> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        "redis" | "valkey" => "redis",
        "rediss" | "valkeys" => "rediss",
        "unix" | "redis+unix" | "valkey+unix" => "unix",
        _ => {
            return Err(Error::argument(
                "write a URL that starts with redis://, rediss:// or unix://",
            ));
        }
    };
    Ok(format!("{scheme}://{rest}"))
}

/// A brace would choose the slot in a cluster.
fn prefix(text: &str) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"{}".contains(&byte);
    match (1..=64).contains(&text.len()) && text.bytes().all(is_plain) {
        true => Ok(text.to_owned()),
        false => Err(Error::argument("write 1 to 64 ASCII characters, with no space or brace")),
    }
}

/// Makes the zone global if its `table` says so and it can be.
pub(super) fn apply_scope(
    table: &Table<'_>,
    settings: &mut Settings,
    has_store: bool,
) -> Result<()> {
    let Some(scope) = table.get("scope") else { return Ok(()) };
    if scope.parse("global", str::parse::<Scope>)? == Scope::Local {
        return Ok(());
    }
    let reason = if settings.algorithm == AlgorithmName::Concurrency {
        "a concurrency zone cannot be global, since no other host can tell that a holder has died"
    } else if settings.ban.is_some() {
        "a zone with ban cannot be global, since hosts repeat a refusal without telling the store; \
         put ban on a local zone"
    } else if settings.shape.records() > MAX_GLOBAL_RECORDS {
        "a log of over 2048 charges cannot be global, since each call would send it whole; write \
         algorithm = \"sliding-window\""
    } else if !has_store {
        "a global zone needs a store; write store.url = \"redis://127.0.0.1:6379\" above the first table"
    } else {
        settings.shape = Shape::Global(settings.shape.clone().into());
        return Ok(());
    };
    Err(scope.error(reason))
}
