//! One load generator for every server on a Unix socket, and a server that only echoes.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};

const ROUND: Duration = Duration::from_millis(300);

/// How to talk to one server.
pub struct Target {
    pub connections: Vec<UnixStream>,
    /// One request for each key, all of one length.
    pub requests: Vec<Vec<u8>>,
    /// How much of a reply these bytes are, in units of which a whole reply has `reply_units`.
    pub units: fn(&[u8]) -> usize,
    pub reply_units: usize,
}

impl Target {
    /// Requests a second, with `depth` of them in flight on each of the first `connections`.
    pub fn rate(&self, connections: usize, depth: usize) -> f64 {
        let bursts: Vec<Vec<u8>> = self.requests.chunks_exact(depth).map(<[_]>::concat).collect();
        let mut bursts = bursts.iter().cycle();
        let mut send = |mut stream: &UnixStream| {
            stream.write_all(bursts.next().expect("a cycle")).expect("it listens")
        };
        let (mut poll, mut events) =
            (Poll::new().expect("epoll"), Events::with_capacity(connections));
        let (mut buffer, mut owed) =
            (vec![0; 1 << 16], vec![depth * self.reply_units; connections]);
        let (start, mut open, mut answered) = (Instant::now(), connections, 0);
        for (index, stream) in self.connections[..connections].iter().enumerate() {
            let source = &mut mio::unix::SourceFd(&std::os::fd::AsRawFd::as_raw_fd(stream));
            poll.registry().register(source, Token(index), Interest::READABLE).expect("epoll");
            send(stream);
        }
        while open > 0 {
            poll.poll(&mut events, Some(Duration::from_secs(10))).expect("epoll");
            assert!(!events.is_empty(), "the server has stopped answering");
            let goes_on = start.elapsed() < ROUND;
            for Token(index) in events.iter().map(mio::event::Event::token) {
                let mut stream = &self.connections[index];
                let length = match stream.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    length => length.expect("it answers"),
                };
                owed[index] -= (self.units)(&buffer[..length]);
                if owed[index] == 0 {
                    answered += depth;
                    owed[index] = depth * self.reply_units;
                    if goes_on { send(stream) } else { open -= 1 }
                }
            }
        }
        answered as f64 / start.elapsed().as_secs_f64()
    }
}

/// Writes back what it reads, with one read and one write an event: the least that a server can do.
pub fn echo(path: &Path) {
    let mut listener = mio::net::UnixListener::bind(path).expect("a free path");
    let (mut poll, mut events) = (Poll::new().expect("epoll"), Events::with_capacity(1024));
    poll.registry().register(&mut listener, Token(usize::MAX), Interest::READABLE).expect("epoll");
    let (mut streams, mut buffer) = (Vec::<mio::net::UnixStream>::new(), vec![0; 1 << 16]);
    loop {
        poll.poll(&mut events, None).expect("epoll");
        for event in &events {
            if let Some(stream) = streams.get_mut(event.token().0) {
                let _ =
                    stream.read(&mut buffer).and_then(|length| stream.write_all(&buffer[..length]));
                continue;
            }
            while let Ok((mut stream, _)) = listener.accept() {
                poll.registry()
                    .register(&mut stream, Token(streams.len()), Interest::READABLE)
                    .expect("epoll");
                streams.push(stream);
            }
        }
    }
}
