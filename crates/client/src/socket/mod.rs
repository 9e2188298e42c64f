//! The socket transport: each thread has a connection of its own, made again when it breaks.
//!
//! A request is sent twice only if the daemon cannot have seen it. Otherwise a broken or silent
//! connection gives a degraded decision, which the daemon is told of once it is back.

mod connection;
mod endpoint;
mod observe;
mod session;

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use connection::Socket;
pub(crate) use endpoint::{Endpoint, Fallback};
use ratezone_core::http::RuleSet;
use ratezone_core::key::Identity;
use ratezone_core::wire::{self, FrameType, Reply};
use ratezone_core::{Op, Order, Result, Verdict, ZoneStats};
use session::{Session, checked_name, failure};

use crate::limiter::Link;
use crate::sessions::Sessions;
use crate::{Decision, Request};

const RULES_INTERVAL: Duration = Duration::from_secs(1);

thread_local! {
    static SESSIONS: RefCell<Sessions<Session>> = const { Sessions::new() };
}

fn with_session<T>(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    mut action: impl FnMut(&mut Session) -> T,
) -> T {
    let generation = endpoint.generation();
    let start = || Ok::<_, Infallible>(Session::new(generation));
    let act = |session: &mut Session| {
        if session.generation != generation {
            *session = Session::new(generation);
        }
        action(session)
    };
    let Ok(result) = Sessions::with(&SESSIONS, link, |_| true, start, act);
    result
}

pub(crate) fn prune() {
    Sessions::prune(&SESSIONS);
}

/// Connects this thread, so that a missing daemon is an error of connecting.
pub(crate) fn connect(directory: &Path) -> Result<Arc<Link>> {
    let link = Arc::new(Link::Socket(Endpoint::new(directory)?));
    if let Link::Socket(endpoint) = &*link {
        let greeted = with_session(&link, endpoint, |session| session.talk(endpoint, |_| Ok(())));
        greeted.map_err(|error| endpoint.explain(error))?;
    }
    Ok(link)
}

/// Finds the zone called `name`.
pub(crate) fn describe(link: &Arc<Link>, endpoint: &Endpoint, name: &str) -> Result<Arc<Fallback>> {
    let opened = with_session(link, endpoint, |session| {
        session.talk(endpoint, |session| session.open(name))
    });
    endpoint.remember(*opened.map_err(|error| endpoint.explain(error))??.settings)
}

/// The body that names `zone`, or all zones.
fn named(zone: Option<&str>) -> Result<&str> {
    Ok(zone.map(checked_name).transpose()?.unwrap_or_default())
}

/// Asks for something that the daemon does off its event loop, which may take long.
fn command<T>(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    kind: FrameType,
    body: &[u8],
    expected: impl FnOnce(Reply) -> std::result::Result<T, Reply>,
) -> Result<T> {
    let reply = with_session(link, endpoint, |session| {
        session.talk(endpoint, |session| session.ask_patiently(kind, body))
    });
    expected(reply.map_err(|error| endpoint.explain(error))?)
        .map_err(|other| failure(other).unwrap_or_else(|error| endpoint.explain(error)))
}

pub(crate) fn stats(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    zone: Option<&str>,
) -> Result<Vec<ZoneStats>> {
    command(link, endpoint, FrameType::Stats, named(zone)?.as_bytes(), |reply| match reply {
        Reply::Stats(stats) => Ok(stats),
        other => Err(other),
    })
}

/// The daemon's rules, as of a second ago at most. While it is away, those that it last gave.
pub(crate) fn rules(link: &Arc<Link>, endpoint: &Endpoint) -> Result<Arc<RuleSet>> {
    let known = endpoint.rules.load_full();
    if let Some((asked_at, rules)) = known.as_deref()
        && asked_at.elapsed() < RULES_INTERVAL
    {
        return Ok(rules.clone());
    }
    let reply = with_session(link, endpoint, |session| {
        session.talk(endpoint, |session| session.ask(FrameType::Rules, &[]))
    });
    let rules = match (reply, known.as_deref()) {
        (Ok(Reply::Rules(rules)), known) if known.is_none_or(|known| *known.1 != *rules) => {
            rules.into()
        }
        (_, Some((_, rules))) => rules.clone(),
        (reply, None) => {
            return Err(reply.and_then(failure).unwrap_or_else(|error| endpoint.explain(error)));
        }
    };
    endpoint.rules.store(Some((Instant::now(), rules.clone()).into()));
    Ok(rules)
}

pub(crate) fn orders(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    zone: Option<&str>,
    key: Option<Identity>,
) -> Result<Vec<Order>> {
    let zone = named(zone)?;
    let body = key.map_or_else(|| zone.into(), |key| wire::encode_subject(zone, key));
    command(link, endpoint, FrameType::Orders, &body, |reply| match reply {
        Reply::Orders(orders) => Ok(orders),
        other => Err(other),
    })
}

pub(crate) fn identify(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    request: Request<'_>,
) -> Result<Identity> {
    let reply = with_session(link, endpoint, |session| {
        session.talk(endpoint, |session| session.exchange(FrameType::Identify, &[request]))
    });
    match reply {
        Ok(Reply::Digest(identity)) => Ok(identity),
        other => Err(other.and_then(failure).unwrap_or_else(|error| endpoint.explain(error))),
    }
}

/// This thread's connection.
pub(crate) fn connection(link: &Arc<Link>, endpoint: &Endpoint) -> Option<Arc<Socket>> {
    with_session(link, endpoint, |session| session.connection.as_ref().map(|it| it.socket.clone()))
}

pub(crate) fn clear(link: &Arc<Link>, endpoint: &Endpoint, zone: &str) -> Result<u64> {
    command(link, endpoint, FrameType::Clear, checked_name(zone)?.as_bytes(), |reply| match reply {
        Reply::Count(count) => Ok(count),
        other => Err(other),
    })
}

/// Sends `kind` to the daemon of `directory`, on a connection of its own, and gives its notes.
pub(crate) fn notes(directory: &Path, kind: FrameType) -> Result<Vec<String>> {
    let link = connect(directory)?;
    let Link::Socket(endpoint) = &*link else { unreachable!("connect makes a socket link") };
    command(&link, endpoint, kind, &[], |reply| match reply {
        Reply::Notes(notes) => Ok(notes),
        other => Err(other),
    })
}

/// Decides `requests` as one.
pub(crate) fn run(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    op: Op,
    requests: &[Request<'_>],
) -> Result<(Verdict, usize)> {
    ask(link, endpoint, op, requests).unwrap_or_else(|_| endpoint.degrade(op, requests))
}

/// As [`run`], with the outer error for a daemon that does not answer.
#[inline]
pub(crate) fn ask(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    op: Op,
    requests: &[Request<'_>],
) -> std::io::Result<Result<(Verdict, usize)>> {
    with_session(link, endpoint, |session| {
        session.talk(endpoint, |session| session.run(op, requests))
    })
}

pub(crate) fn check_each(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    mut requests: &[Request<'_>],
    each: &mut impl FnMut(Result<Decision>),
) {
    while !requests.is_empty() {
        let mut done = 0;
        let mut answer = |result: Result<(Verdict, usize)>, done: &mut usize| {
            each(result.map(|(verdict, _)| Decision::new(verdict, requests[*done].zone.name())));
            *done += 1;
        };
        let sent = with_session(link, endpoint, |session| {
            session.talk(endpoint, |session| {
                session.check_batch(requests, |result| answer(result, &mut done))
            })
        });
        while sent.is_err() && done < requests.len() {
            answer(endpoint.degrade(Op::Check, &requests[done..=done]), &mut done);
        }
        requests = &requests[done..];
    }
}
