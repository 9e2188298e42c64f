//! One client's socket, served a bounded turn at a time.
//!
//! Bytes pass through buffers that all connections share. A connection owns memory only while a
//! frame is incomplete or its client is slow to read, so an idle one costs almost nothing.
//!
//! The system calls are direct: in a process with threads, libc adds two atomic operations to each.

use std::io;
use std::time::Duration;

use mio::net::UnixStream;
use ratezone_core::wire::Reply;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::engine::{Caller, Engine};
use super::session::{Session, Stop};
use super::tasks::Task;

/// The most that one turn reads.
const TURN_BYTES: usize = 64 << 10;

pub(super) struct Buffers {
    input: Box<[u8]>,
    output: Vec<u8>,
}

impl Buffers {
    pub(super) fn new() -> Self {
        Self { input: vec![0; TURN_BYTES].into(), output: Vec::new() }
    }
}

/// What a connection needs after its turn.
pub(super) enum Turn {
    /// An event on its socket, or the reply to its task.
    Idle,
    /// Room to write.
    Congested,
    /// Another turn, after this pause.
    Again(Duration),
    /// The reply to a task, through [`Connection::deliver`].
    Task(Task),
    /// A desk, where it may wait for the store.
    Referred,
    Closed,
}

pub(super) struct Connection {
    pub stream: UnixStream,
    session: Session,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    /// Whether `unread` may hold whole frames, so that no more should be read yet.
    has_backlog: bool,
    /// Whether the client has sent all it will. No further event will say so.
    pub has_hung_up: bool,
    awaits_task: bool,
    is_ending: bool,
}

impl Connection {
    pub(super) fn new(stream: UnixStream, is_administrator: bool) -> Self {
        let mut session = Session::default();
        session.caller.is_administrator = is_administrator;
        Self {
            stream,
            session,
            unread: Vec::new(),
            unsent: Vec::new(),
            has_backlog: false,
            has_hung_up: false,
            awaits_task: false,
            is_ending: false,
        }
    }

    pub(super) fn caller(&self) -> &Caller {
        &self.session.caller
    }

    /// The memory that it holds for frames and replies.
    pub(super) fn buffered_bytes(&self) -> usize {
        self.unread.capacity() + self.unsent.capacity()
    }

    pub(super) fn deliver(&mut self, reply: &Reply) {
        reply.encode(&mut self.unsent);
        self.awaits_task = false;
    }

    pub(super) fn turn(&mut self, engine: &mut Engine, buffers: &mut Buffers) -> Turn {
        self.try_turn(engine, buffers).unwrap_or(Turn::Closed)
    }

    fn try_turn(&mut self, engine: &mut Engine, buffers: &mut Buffers) -> io::Result<Turn> {
        if !self.unsent.is_empty() {
            let unsent = std::mem::take(&mut self.unsent);
            self.send(&unsent)?;
        }
        if !self.unsent.is_empty() {
            return Ok(Turn::Congested);
        } else if self.is_ending {
            return Ok(Turn::Closed);
        } else if self.awaits_task {
            return Ok(Turn::Idle);
        }

        // A short read has drained the socket, which saves the read that would say so.
        let (mut length, mut may_have_more) = (0, true);
        if !self.has_backlog {
            length = match recv(&self.stream, &mut *buffers.input, RecvFlags::empty()) {
                Ok((0, _)) => return Ok(Turn::Closed),
                Ok((length, _)) => length,
                Err(Errno::AGAIN) => return Ok(Turn::Idle),
                Err(error) => return Err(error.into()),
            };
            may_have_more = length == TURN_BYTES || self.has_hung_up;
        }

        let mut joined = std::mem::take(&mut self.unread);
        let mut input = &buffers.input[..length];
        if !joined.is_empty() {
            joined.extend_from_slice(input);
            input = &joined;
        }
        buffers.output.clear();
        let stop = self.session.feed(engine, &mut input, &mut buffers.output);
        // A frame that trickles in is not copied again for each piece.
        self.unread = if input.len() == joined.len() { joined } else { input.to_vec() };
        self.has_backlog = !matches!(stop, Stop::NeedsInput);
        self.is_ending = matches!(stop, Stop::Ended);
        self.send(&buffers.output)?;

        Ok(match stop {
            Stop::Defers(task) => {
                self.awaits_task = true;
                Turn::Task(task)
            }
            _ if !self.unsent.is_empty() => Turn::Congested,
            Stop::Referred => Turn::Referred,
            Stop::Ended => Turn::Closed,
            Stop::Paused(pause) => Turn::Again(pause),
            Stop::NeedsInput if !may_have_more => Turn::Idle,
            Stop::NeedsInput | Stop::OutputFull => Turn::Again(Duration::ZERO),
        })
    }

    /// Writes what the socket takes, and keeps the rest.
    fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match send(&self.stream, bytes, SendFlags::NOSIGNAL) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        self.unsent = bytes.to_vec();
        Ok(())
    }
}
