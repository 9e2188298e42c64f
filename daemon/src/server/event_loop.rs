//! The daemon's one loop. With no client at work it sleeps in the kernel, with no timer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::net::UnixListener;
use mio::{Events, Interest, Poll, Token, Waker};
use ratezone_core::wire::Reply;
use ratezone_core::{Error, Result};
use ratezone_zone::{Store, Worker};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;
use slab::Slab;

use super::connection::{Buffers, Connection, Turn};
use super::engine::Engine;
use super::listener::Claim;

const LISTENER: Token = Token(usize::MAX);
const SIGNALS: Token = Token(usize::MAX - 1);
const REPORTS: Token = Token(usize::MAX - 2);

/// How soon to accept again after a failure, such as having no descriptor to spare.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// A connection's place, and the serial number that tells it from later ones there.
type ClientId = (usize, u64);

struct Client {
    connection: Connection,
    serial: u64,
    watches_writes: bool,
    /// Its next turn is in `due`, and events must not bring that forward.
    is_scheduled: bool,
}

pub(super) struct EventLoop {
    poll: Poll,
    listener: UnixListener,
    _signals: Signals,
    engine: Engine,
    buffers: Buffers,
    clients: Slab<Client>,
    serials: u64,
    due: BinaryHeap<Reverse<(Instant, usize)>>,
    accepts_at: Option<Instant>,
    stats_wanted: Sender<(ClientId, Option<String>)>,
    stats_gathered: Receiver<(ClientId, Reply)>,
}

impl EventLoop {
    pub(super) fn new(store: Arc<Store>, claim: &Claim) -> Result<Self> {
        let failed = |error| Error::io("cannot start the event loop", error);
        let engine = Engine::new(Worker::new(store.clone())?);
        let poll = Poll::new().map_err(failed)?;
        let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(failed)?;
        poll.registry().register(&mut signals, SIGNALS, Interest::READABLE).map_err(failed)?;

        // Statistics read whole tables. Each client has at most one request in these channels.
        let waker = Waker::new(poll.registry(), REPORTS).map_err(failed)?;
        let (stats_wanted, requests) = crossbeam_channel::unbounded::<(ClientId, Option<String>)>();
        let (replies, stats_gathered) = crossbeam_channel::unbounded();
        let gather = move || {
            for (client, zone) in requests {
                let reply = store.stats(zone.as_deref()).map_or_else(Reply::Error, Reply::Stats);
                let _ = replies.send((client, reply)).map(|()| waker.wake());
            }
        };
        std::thread::Builder::new().name("stats".into()).spawn(gather).map_err(failed)?;

        let mut listener = claim.listen()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE).map_err(failed)?;
        Ok(Self {
            poll,
            listener,
            _signals: signals,
            engine,
            buffers: Buffers::new(),
            clients: Slab::new(),
            serials: 0,
            due: BinaryHeap::new(),
            accepts_at: None,
            stats_wanted,
            stats_gathered,
        })
    }

    /// Serves until SIGINT or SIGTERM.
    pub(super) fn run(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(1024);
        loop {
            let wakes_at =
                self.due.peek().map(|Reverse(due)| due.0).into_iter().chain(self.accepts_at).min();
            match self.poll.poll(
                &mut events,
                wakes_at.map(|time| time.saturating_duration_since(Instant::now())),
            ) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            for event in &events {
                match event.token() {
                    SIGNALS => return Ok(()),
                    LISTENER => self.accept(),
                    REPORTS => self.deliver_stats(),
                    Token(place) => {
                        if let Some(client) = self.clients.get_mut(place) {
                            client.connection.has_hung_up |= event.is_read_closed();
                        }
                        self.serve(place);
                    }
                }
            }
            if wakes_at.is_some() {
                self.serve_due();
            }
        }
    }

    fn serve_due(&mut self) {
        let now = Instant::now();
        if self.accepts_at.is_some_and(|time| time <= now) {
            self.accept();
        }
        // Turns that are scheduled from here on wait for the next round.
        for _ in 0..self.due.len() {
            let Some(&Reverse((_, place))) = self.due.peek().filter(|Reverse(due)| due.0 <= now)
            else {
                break;
            };
            self.due.pop();
            self.clients[place].is_scheduled = false;
            self.serve(place);
        }
    }

    fn accept(&mut self) {
        let was_failing = self.accepts_at.take().is_some();
        loop {
            match self.listener.accept() {
                Ok((mut stream, _)) => {
                    let entry = self.clients.vacant_entry();
                    if self
                        .poll
                        .registry()
                        .register(&mut stream, Token(entry.key()), Interest::READABLE)
                        .is_ok()
                    {
                        self.serials += 1;
                        let connection = Connection::new(stream);
                        entry.insert(Client {
                            connection,
                            serial: self.serials,
                            watches_writes: false,
                            is_scheduled: false,
                        });
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => {
                    if !was_failing {
                        crate::report(format_args!(
                            "ratezoned: cannot accept connections for now: {error}"
                        ));
                    }
                    self.accepts_at = Some(Instant::now() + ACCEPT_RETRY);
                    return;
                }
            }
        }
    }

    fn deliver_stats(&mut self) {
        while let Ok(((place, serial), reply)) = self.stats_gathered.try_recv() {
            if let Some(client) =
                self.clients.get_mut(place).filter(|client| client.serial == serial)
            {
                client.connection.deliver(&reply);
                self.serve(place);
            }
        }
    }

    fn serve(&mut self, place: usize) {
        let Some(client) = self.clients.get_mut(place).filter(|client| !client.is_scheduled) else {
            return;
        };
        let turn = client.connection.turn(&mut self.engine, &mut self.buffers);
        // Watching for room all the time would wake the loop each time a client reads a reply.
        let is_congested = matches!(turn, Turn::Congested);
        let mut is_open = true;
        if client.watches_writes != is_congested {
            client.watches_writes = is_congested;
            let interest = if is_congested { Interest::WRITABLE } else { Interest::READABLE };
            is_open = self
                .poll
                .registry()
                .reregister(&mut client.connection.stream, Token(place), interest)
                .is_ok();
        }
        match turn {
            Turn::Idle | Turn::Congested if is_open => {}
            Turn::Again(pause) if is_open => {
                client.is_scheduled = true;
                self.due.push(Reverse((Instant::now() + pause, place)));
            }
            Turn::Stats(zone)
                if is_open
                    && self.stats_wanted.send(((place, client.serial), zone.clone())).is_ok() => {}
            _ => drop(self.clients.remove(place)),
        }
    }
}
