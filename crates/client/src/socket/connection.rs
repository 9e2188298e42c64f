//! One connection to the daemon: bytes out, replies in, and never a SIGPIPE or an endless wait.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ratezone_core::Verdict;
use ratezone_core::wire::{self, Reply};
use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

/// How long the daemon may stay silent. It may itself wait half a second for a stopped worker.
const SILENCE: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 64 << 10;

/// The connection lasts as long as this does.
pub(crate) struct Socket {
    /// Taken only by `drop`.
    descriptor: Option<OwnedFd>,
    inode: u64,
}

impl Socket {
    fn descriptor(&self) -> &OwnedFd {
        self.descriptor.as_ref().expect("only drop takes it")
    }
}

pub(super) struct Connection {
    pub socket: Arc<Socket>,
    input: Vec<u8>,
    consumed: usize,
}

fn uninterrupted<T>(call: impl FnMut() -> rustix::io::Result<T>) -> io::Result<T> {
    Ok(rustix::io::retry_on_intr(call)?)
}

impl Connection {
    /// Connects and sends the hello.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // The send timeout also bounds a connect to a daemon whose backlog is full.
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(SILENCE))?;
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(SILENCE))?;
        let address = SocketAddrUnix::new(path)?;
        uninterrupted(|| net::connect(&socket, &address))?;
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        let socket = Socket { descriptor: Some(socket), inode }.into();
        let connection = Self { socket, input: Vec::new(), consumed: 0 };
        connection.send(&wire::HELLO).map(|()| connection)
    }

    fn socket(&self) -> &OwnedFd {
        self.socket.descriptor()
    }

    pub(super) fn receive_hello(&mut self) -> io::Result<()> {
        loop {
            if let Some(&hello) = self.input.first_chunk() {
                self.consumed = hello.len();
                return wire::check_hello(hello).map_err(io::Error::other);
            }
            self.fill()?;
        }
    }

    pub(super) fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes =
                &bytes[uninterrupted(|| net::send(self.socket(), bytes, SendFlags::NOSIGNAL))?..];
        }
        Ok(())
    }

    /// Takes the next reply if it has come, and is the decision of a single request.
    #[inline(always)]
    pub(super) fn take_verdict(&mut self) -> Option<Verdict> {
        let (verdict, 0) = wire::decode_decision(&self.input[self.consumed..])? else {
            return None;
        };
        self.consumed += wire::DECISION_BYTES;
        Some(verdict)
    }

    pub(super) fn receive(&mut self) -> io::Result<Reply> {
        loop {
            if let Some((reply, length)) =
                wire::decode_reply(&self.input[self.consumed..]).map_err(io::Error::other)?
            {
                self.consumed += length;
                return Ok(reply);
            }
            self.fill()?;
        }
    }

    /// Whether the daemon has neither written nor hung up since it fell silent.
    pub(super) fn is_silent(&self) -> bool {
        let peeked = net::recv(self.socket(), &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        matches!(peeked, Err(Errno::AGAIN))
    }

    fn fill(&mut self) -> io::Result<()> {
        self.input.drain(..std::mem::take(&mut self.consumed));
        self.input.reserve(READ_BYTES);
        let socket = self.socket.descriptor();
        // A signal restarts the socket's timeout, so a profiler's timer could stretch it for ever.
        let mut interrupted_at = None;
        loop {
            match net::recv(
                socket,
                rustix::buffer::spare_capacity(&mut self.input),
                RecvFlags::empty(),
            ) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => return Ok(()),
                Err(Errno::INTR)
                    if interrupted_at.get_or_insert_with(Instant::now).elapsed() < SILENCE => {}
                Err(Errno::INTR) => return Err(io::ErrorKind::WouldBlock.into()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A forked child may have closed every descriptor, and reused this number since.
        if !rustix::fs::fstat(self.descriptor()).is_ok_and(|found| found.st_ino == self.inode) {
            std::mem::forget(self.descriptor.take());
        }
    }
}
