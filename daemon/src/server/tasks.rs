//! The requests that take too long for the event loop, and the threads that carry them out.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};
use mio::Waker;
use ratezone_core::Order;
use ratezone_core::key::Identity;
use ratezone_core::wire::Reply;
use ratezone_core::{Error, ErrorKind, Result};
use ratezone_global::Global;

use super::clients::ClientId;
use super::steward::{Errand, Problems, Steward};

/// A request that is answered later.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Task {
    Stats(Option<String>),
    /// Of a zone or of all, and of one key or of all.
    Orders(Option<String>, Option<Identity>),
    /// With the number of the first refusal wanted, or nothing.
    Observe(String),
    Clear(String),
    Reload,
    Health,
}

/// Takes replies back to the event loop. Each client has at most one task, which bounds the queues.
#[derive(Clone)]
struct Courier(Sender<(ClientId, Reply)>, Arc<Waker>);

impl Courier {
    fn deliver(&self, client: ClientId, reply: Result<Reply>) {
        let _ = self.0.send((client, reply.unwrap_or_else(Reply::Error))).map(|()| self.1.wake());
    }
}

type Pass = Box<dyn FnOnce(&Arc<ratezone_zone::Store>) + Send>;

pub(super) struct Tasks {
    pub replies: Receiver<(ClientId, Reply)>,
    errands: Sender<Errand>,
    courier: Courier,
    /// Passes over whole tables have their own thread, so that a long snapshot does not delay them.
    passes: Sender<Pass>,
    problems: Problems,
    global: Arc<Global>,
    steward: JoinHandle<Result<()>>,
}

impl Tasks {
    pub(super) fn start(steward: Steward, waker: Arc<Waker>) -> io::Result<Self> {
        let (store, problems) = (steward.store.clone(), steward.problems.clone());
        let global = steward.global.clone();
        let (passes, waiting) = crossbeam_channel::unbounded::<Pass>();
        let (errands, taken) = crossbeam_channel::unbounded();
        let (sent, replies) = crossbeam_channel::unbounded();
        let thread = |name: &str| std::thread::Builder::new().name(name.to_owned());
        thread("passes").spawn(move || waiting.into_iter().for_each(|pass| pass(&store)))?;
        let steward = thread("steward").spawn(move || steward.run(&taken))?;
        Ok(Self {
            replies,
            errands,
            courier: Courier(sent, waker),
            passes,
            problems,
            global,
            steward,
        })
    }

    pub(super) fn submit(&self, client: ClientId, task: Task, is_administrator: bool) {
        let (courier, global) = (self.courier.clone(), self.global.clone());
        let is_sent = match task {
            Task::Clear(_) | Task::Reload | Task::Orders(..) if !is_administrator => {
                return courier.deliver(client, Err(not_administrator()));
            }
            Task::Orders(zone, key) => self.pass(move |store| {
                let zone = zone.as_deref();
                let all = store.orders(zone, key).and_then(|mut all| {
                    let is_wanted = |it: &Order| key.is_none_or(|key| it.is_about(key));
                    all.extend(global.orders(zone)?.into_iter().filter(is_wanted));
                    Ok(all)
                });
                courier.deliver(client, all.map(Reply::Orders))
            }),
            Task::Observe(from) => self.pass(move |store| {
                let seen = store.observe(from.parse().ok().filter(|_| is_administrator));
                courier.deliver(client, seen.map(|seen| Reply::Observation(seen.into())))
            }),
            Task::Health if self.steward.is_finished() => false,
            Task::Health => return courier.deliver(client, Ok(Reply::Notes(self.problems.list()))),
            Task::Stats(zone) => self.pass(move |store| {
                courier.deliver(client, store.stats(zone.as_deref()).map(Reply::Stats))
            }),
            Task::Clear(zone) => self.pass(move |store| {
                let cleared = if global.has(&zone) { global.clear(&zone) } else { Ok(()) };
                courier.deliver(client, cleared.and_then(|()| store.clear(&zone)).map(Reply::Count))
            }),
            Task::Reload => {
                let done = move |notes: Result<_>| courier.deliver(client, notes.map(Reply::Notes));
                self.errands.send(Errand::Reload(Box::new(done))).is_ok()
            }
        };
        if !is_sent {
            self.courier.deliver(client, Err(failed_thread()));
        }
    }

    /// Asks for a reload that no client waits for. The event loop is still woken at its end, so that
    /// it lets go of tables that have been replaced.
    pub(super) fn reloader(&self) -> impl Fn() + Send + use<> {
        let (errands, waker) = (self.errands.clone(), self.courier.1.clone());
        move || {
            let waker = waker.clone();
            let _ = errands.send(Errand::Reload(Box::new(move |_| drop(waker.wake()))));
        }
    }

    fn pass(&self, pass: impl FnOnce(&Arc<ratezone_zone::Store>) + Send + 'static) -> bool {
        self.passes.send(Box::new(pass)).is_ok()
    }

    /// Waits for the last snapshot.
    pub(super) fn stop(self) -> Result<()> {
        let _ = self.errands.send(Errand::Stop);
        self.steward.join().unwrap_or_else(|_| Err(failed_thread()))
    }
}

pub(super) fn not_administrator() -> Error {
    let message =
        "permission denied: only root, the daemon's user and its --admin-group may do this";
    Error::new(ErrorKind::PermissionDenied, message)
}

fn failed_thread() -> Error {
    Error::new(ErrorKind::Io, "a thread of the daemon has failed; see its log, and restart it")
}
