//! One thread's conversation with the daemon.

use std::io;

use ratezone_core::config::MAX_NAME_BYTES;
use ratezone_core::key::MAX_KEY_BYTES;
use ratezone_core::wire::{self, FrameType, Item, Reply, ZoneInfo};
use ratezone_core::{Error, ErrorKind, Op, Result, Verdict, unknown};

use super::Endpoint;
use super::connection::Connection;
use crate::{Request, Zone};

/// The most items in one frame of a batch. Their replies fit the socket's buffer.
const BATCH: usize = 1024;
/// A frame is closed at this size, which leaves room for one more item of any size.
const FULL_FRAME_BYTES: usize = wire::MAX_FRAME_BYTES - 2 * MAX_KEY_BYTES;
/// How many of a connection's timeouts a slow command, such as a resize, may take: ten minutes.
const COMMAND_TIMEOUTS: usize = 300;

#[derive(Default)]
pub(super) struct Session {
    pub generation: u64,
    pub connection: Option<Connection>,
    /// A connection that timed out. While it stays silent, no call waits again.
    silent: Option<Connection>,
    /// Each zone's number on the present connection, by the number of its name.
    zones: Vec<Option<u16>>,
    output: Vec<u8>,
}

pub(super) fn checked_name(name: &str) -> Result<&str> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name),
        _ => Err(Error::new(
            ErrorKind::UnknownZone,
            unknown("zone", name, ["a name from the configuration"]),
        )),
    }
}

/// The error in `reply`. The outer one means that the connection cannot go on.
pub(super) fn failure(reply: Reply) -> io::Result<Error> {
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
    pub(super) fn new(generation: u64) -> Self {
        Self { generation, ..Self::default() }
    }

    /// Runs `exchange` on a connection, and again on a new one if the old one was found closed.
    pub(super) fn talk<T>(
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
            self.zones.clear();
            self.silent =
                self.connection.take().filter(|_| error.kind() == io::ErrorKind::WouldBlock);
            if is_new || error.kind() != io::ErrorKind::BrokenPipe {
                return Err(error);
            }
        }
    }

    /// Connects if need be, and reports the calls that were degraded for want of the daemon.
    fn connect(&mut self, endpoint: &Endpoint) -> io::Result<()> {
        if self.connection.is_none() {
            self.connection.insert(Connection::open(&endpoint.socket)?).receive_hello()?;
        }
        endpoint.report_degraded(|name, calls| {
            let Ok(info) = self.open(name)? else { return Ok(()) };
            self.ask(
                FrameType::Degraded,
                &[&info.number.to_le_bytes()[..], &calls.to_le_bytes()].concat(),
            )
            .map(drop)
        })
    }

    /// Sends what is in `output`.
    fn flush(&mut self) -> io::Result<&mut Connection> {
        let connection = self.connection.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        connection.send(&self.output).map(|()| connection)
    }

    pub(super) fn ask(&mut self, kind: FrameType, body: &[u8]) -> io::Result<Reply> {
        self.output.clear();
        wire::encode_frame(&mut self.output, kind, |out| out.extend_from_slice(body));
        self.flush()?.receive()
    }

    /// As `ask`, for a command that may take long. A daemon that is not running at all is still
    /// found out in the usual time, by the question before it.
    pub(super) fn ask_patiently(&mut self, kind: FrameType, body: &[u8]) -> io::Result<Reply> {
        self.ask(FrameType::Open, &[])?;
        let mut reply = self.ask(kind, body);
        for _ in 1..COMMAND_TIMEOUTS {
            match (&reply, &mut self.connection) {
                (Err(error), Some(connection)) if error.kind() == io::ErrorKind::WouldBlock => {
                    reply = connection.receive()
                }
                _ => break,
            }
        }
        reply
    }

    pub(super) fn open(&mut self, name: &str) -> io::Result<Result<ZoneInfo>> {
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
        *self.zones.get(zone.name.number)?
    }

    /// Opens `zone` on this connection.
    fn bind(&mut self, zone: &Zone) -> io::Result<Result<()>> {
        if self.number_of(zone).is_some() {
            return Ok(Ok(()));
        }
        Ok(self
            .open(zone.name())?
            .map(|info| *zone.name.entry(&mut self.zones) = Some(info.number)))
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

    /// Sends `requests` as one frame, and gives the reply.
    #[inline]
    pub(super) fn exchange(
        &mut self,
        kind: FrameType,
        requests: &[Request<'_>],
    ) -> io::Result<Reply> {
        for request in requests {
            if let Err(error) = self.bind(request.zone)? {
                return Ok(Reply::Error(error));
            }
        }
        match self.encode(kind, requests) {
            (_, Ok(())) => self.flush()?.receive(),
            (_, Err(error)) => Ok(Reply::Error(error)),
        }
    }

    pub(super) fn run(
        &mut self,
        op: Op,
        requests: &[Request<'_>],
    ) -> io::Result<Result<(Verdict, usize)>> {
        let kind = if requests.len() == 1 { FrameType::Each(op) } else { FrameType::All(op) };
        verdict_in(self.exchange(kind, requests)?, requests.len())
    }

    /// Answers at least the first of `requests`, and as many more as fit one frame.
    pub(super) fn check_batch(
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
                    answer(match connection.take_verdict() {
                        Some(verdict) => Ok((verdict, 0)),
                        None => verdict_in(connection.receive()?, 1)?,
                    });
                }
            }
        }
        Ok(())
    }
}
