//! The socket transport: each thread has a connection of its own, made again when it breaks.
//!
//! A request is sent twice only if the daemon cannot have seen it. Otherwise a broken or silent
//! connection gives a degraded decision, which the daemon is told of once it is back.

mod connection;

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use connection::Connection;
use ratezone_core::config::MAX_NAME_BYTES;
use ratezone_core::key::MAX_KEY_BYTES;
use ratezone_core::wire::{self, FrameType, Item, Reply, ZoneInfo};
use ratezone_core::{Error, ErrorKind, Op, Policy, Result, Verdict, ZoneStats, unknown};
use ratezone_zone::{ForkWitness, directory};

use crate::decision::degrade;
use crate::limiter::Link;
use crate::sessions::Sessions;
use crate::{Decision, Request, Zone};

/// The most items in one frame of a batch. Their replies fit the socket's buffer.
const BATCH: usize = 1024;
/// A frame is closed at this size, which leaves room for one more item of any size.
const FULL_FRAME_BYTES: usize = wire::MAX_FRAME_BYTES - 2 * MAX_KEY_BYTES;

thread_local! {
    static SESSIONS: RefCell<Sessions<Session>> = const { Sessions::new() };
}

pub(crate) struct Endpoint {
    directory: PathBuf,
    socket: PathBuf,
    /// This process's generation, once it has taken one.
    process: ForkWitness,
}

impl Endpoint {
    /// A number that differs between a process and every ancestor that used this endpoint.
    fn generation(&self) -> u64 {
        static GENERATIONS: AtomicU64 = AtomicU64::new(1);
        if self.process.word().load(Relaxed) == 0 {
            let _ = self.process.word().compare_exchange(
                0,
                GENERATIONS.fetch_add(1, Relaxed),
                Relaxed,
                Relaxed,
            );
        }
        self.process.word().load(Relaxed)
    }

    fn explain(&self, error: io::Error) -> Error {
        match error.downcast::<Error>() {
            Ok(error) => error.at(self.socket.display()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Error::new(
                ErrorKind::NoDaemon,
                format!("the daemon on {} does not answer", self.socket.display()),
            ),
            Err(error) => directory::unreachable(&self.directory, directory::SOCKET, error),
        }
    }
}

/// What a session knows of one zone.
#[derive(Default)]
struct Opened {
    /// Its number on the present connection.
    number: Option<u16>,
    /// Calls answered by `on_error` that the daemon has not heard of.
    degraded: u64,
}

#[derive(Default)]
struct Session {
    generation: u64,
    connection: Option<Connection>,
    /// A connection that timed out. While it stays silent, no call waits again.
    silent: Option<Connection>,
    zones: Vec<Opened>,
    output: Vec<u8>,
}

fn with_session<T>(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    mut action: impl FnMut(&mut Session) -> T,
) -> T {
    let generation = endpoint.generation();
    let start = || Ok::<_, Infallible>(Session { generation, ..Session::default() });
    let Ok(result) = Sessions::with(
        &SESSIONS,
        link,
        |_| true,
        start,
        |session| {
            if session.generation != generation {
                *session = Session { generation, ..Session::default() };
            }
            action(session)
        },
    );
    result
}

pub(crate) fn prune() {
    Sessions::prune(&SESSIONS);
}

/// Connects this thread, so that a missing daemon is an error of connecting.
pub(crate) fn connect(directory: &Path) -> Result<Arc<Link>> {
    let process = ForkWitness::new().map_err(|error| Error::io("cannot map a page", error))?;
    let socket = directory.join(directory::SOCKET);
    let link =
        Arc::new(Link::Socket(Endpoint { directory: directory.to_owned(), socket, process }));
    if let Link::Socket(endpoint) = &*link {
        let greeted = with_session(&link, endpoint, |session| session.talk(endpoint, |_| Ok(())));
        greeted.map_err(|error| endpoint.explain(error))?;
    }
    Ok(link)
}

/// The policy of the zone called `name`, without its lists.
pub(crate) fn describe(link: &Arc<Link>, endpoint: &Endpoint, name: &str) -> Result<Arc<Policy>> {
    let opened = with_session(link, endpoint, |session| {
        session.talk(endpoint, |session| session.open(name))
    });
    let info = opened.map_err(|error| endpoint.explain(error))??;
    Ok(Arc::new(Policy::new(&(*info.settings).into(), Default::default())?))
}

pub(crate) fn stats(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    zone: Option<&str>,
) -> Result<Vec<ZoneStats>> {
    let name = zone.map(checked_name).transpose()?.unwrap_or_default();
    let reply = with_session(link, endpoint, |session| {
        session.talk(endpoint, |session| session.ask(FrameType::Stats, name.as_bytes()))
    });
    match reply.map_err(|error| endpoint.explain(error))? {
        Reply::Stats(stats) => Ok(stats),
        other => Err(failure(other).map_err(|error| endpoint.explain(error))?),
    }
}

/// Decides `requests` as one.
pub(crate) fn run(
    link: &Arc<Link>,
    endpoint: &Endpoint,
    op: Op,
    requests: &[Request<'_>],
) -> Result<(Verdict, usize)> {
    with_session(link, endpoint, |session| {
        let decided = session.talk(endpoint, |session| session.run(op, requests));
        decided.unwrap_or_else(|_| session.degrade(op, requests))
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
        with_session(link, endpoint, |session| {
            let sent = session.talk(endpoint, |session| {
                session.check_batch(requests, |result| answer(result, &mut done))
            });
            while sent.is_err() && done < requests.len() {
                answer(session.degrade(Op::Check, &requests[done..=done]), &mut done);
            }
        });
        requests = &requests[done..];
    }
}

fn checked_name(name: &str) -> Result<&str> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name),
        _ => Err(Error::new(
            ErrorKind::UnknownZone,
            unknown("zone", name, ["a name from the configuration"]),
        )),
    }
}

/// The error in `reply`. The outer one means that the connection cannot go on.
fn failure(reply: Reply) -> io::Result<Error> {
    match reply {
        Reply::Error(error) if error.kind() != ErrorKind::Protocol => Ok(error),
        Reply::Error(error) => Err(io::Error::other(error)),
        _ => Err(io::Error::other(wire::malformed("the daemon sent a reply of the wrong type"))),
    }
}

#[inline]
fn verdict_in(reply: Reply, requests: usize) -> io::Result<Result<(Verdict, usize)>> {
    match reply {
        Reply::Decision(verdict, index) if usize::from(index) < requests => {
            Ok(Ok((verdict, index.into())))
        }
        other => failure(other).map(Err),
    }
}

impl Session {
    /// Runs `exchange` on a connection, and again on a new one if the old one was found closed.
    fn talk<T>(
        &mut self,
        endpoint: &Endpoint,
        mut exchange: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.silent.as_ref().is_some_and(Connection::is_silent) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.silent = None;
        loop {
            let is_new = self.connection.is_none();
            let error = match self.connect(endpoint).and_then(|()| exchange(self)) {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            self.zones.iter_mut().for_each(|zone| zone.number = None);
            self.silent =
                self.connection.take().filter(|_| error.kind() == io::ErrorKind::WouldBlock);
            if is_new || error.kind() != io::ErrorKind::BrokenPipe {
                return Err(error);
            }
        }
    }

    fn connect(&mut self, endpoint: &Endpoint) -> io::Result<()> {
        match self.connection {
            Some(_) => Ok(()),
            None => self.connection.insert(Connection::open(&endpoint.socket)?).receive_hello(),
        }
    }

    /// Sends what is in `output`.
    fn flush(&mut self) -> io::Result<&mut Connection> {
        let connection = self.connection.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        connection.send(&self.output).map(|()| connection)
    }

    fn ask(&mut self, kind: FrameType, body: &[u8]) -> io::Result<Reply> {
        self.output.clear();
        wire::encode_frame(&mut self.output, kind, |out| out.extend_from_slice(body));
        self.flush()?.receive()
    }

    fn open(&mut self, name: &str) -> io::Result<Result<ZoneInfo>> {
        if let Err(error) = checked_name(name) {
            return Ok(Err(error));
        }
        match self.ask(FrameType::Open, name.as_bytes())? {
            Reply::Zone(info) => Ok(Ok(info)),
            other => failure(other).map(Err),
        }
    }

    #[inline]
    fn number_of(&self, zone: &Zone) -> Option<u16> {
        self.zones.get(zone.name.number)?.number
    }

    /// Opens `zone` on this connection, and reports the calls that were degraded without one.
    fn bind(&mut self, zone: &Zone) -> io::Result<Result<()>> {
        if self.number_of(zone).is_some() {
            return Ok(Ok(()));
        }
        let number = match self.open(zone.name())? {
            Ok(info) => info.number,
            Err(error) => return Ok(Err(error)),
        };
        if let degraded @ 1.. = zone.name.entry(&mut self.zones).degraded {
            self.ask(
                FrameType::Degraded,
                &[&number.to_le_bytes()[..], &degraded.to_le_bytes()].concat(),
            )?;
        }
        *zone.name.entry(&mut self.zones) = Opened { number: Some(number), degraded: 0 };
        Ok(Ok(()))
    }

    /// Puts one frame in `output`, of leading `requests` up to the first that cannot be sent.
    fn encode(&mut self, kind: FrameType, requests: &[Request<'_>]) -> (usize, Result<()>) {
        let mut output = std::mem::take(&mut self.output);
        output.clear();
        let encoded = wire::encode_frame(&mut output, kind, |out| {
            for (count, &Request { zone, key, call }) in requests.iter().enumerate() {
                let Some(zone) = self.number_of(zone).filter(|_| out.len() < FULL_FRAME_BYTES)
                else {
                    return (count, Ok(()));
                };
                if let Err(error) = wire::encode_item(out, &Item { zone, key, call }) {
                    return (count, Err(error));
                }
            }
            (requests.len(), Ok(()))
        });
        self.output = output;
        encoded
    }

    fn run(&mut self, op: Op, requests: &[Request<'_>]) -> io::Result<Result<(Verdict, usize)>> {
        for request in requests {
            if let Err(error) = self.bind(request.zone)? {
                return Ok(Err(error));
            }
        }
        let kind = if requests.len() == 1 { FrameType::Each(op) } else { FrameType::CheckAll };
        match self.encode(kind, requests) {
            (_, Ok(())) => verdict_in(self.flush()?.receive()?, requests.len()),
            (_, Err(error)) => Ok(Err(error)),
        }
    }

    /// Answers at least the first of `requests`, and as many more as fit one frame.
    fn check_batch(
        &mut self,
        requests: &[Request<'_>],
        mut answer: impl FnMut(Result<(Verdict, usize)>),
    ) -> io::Result<()> {
        let bound = self.bind(requests[0].zone)?;
        match (
            bound,
            self.encode(FrameType::Each(Op::Check), &requests[..requests.len().min(BATCH)]),
        ) {
            (Err(error), _) | (_, (0, Err(error))) => answer(Err(error)),
            (_, (count, _)) => {
                let connection = self.flush()?;
                for _ in 0..count {
                    answer(verdict_in(connection.receive()?, 1)?);
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn degrade(&mut self, op: Op, requests: &[Request<'_>]) -> Result<(Verdict, usize)> {
        let policies =
            requests.iter().filter_map(|request| Some((request, request.zone.policy.as_deref()?)));
        let degraded = degrade(op, policies)?;
        requests.iter().for_each(|request| request.zone.name.entry(&mut self.zones).degraded += 1);
        Ok(degraded)
    }
}
