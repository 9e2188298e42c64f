//! The processes that call. Each has a launcher, which gives it its namespaces and buries it.

use std::fs::File;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ratezone::Transport;
use rustix::process::{self, Pid, WaitOptions};

use super::ledger::{Handles, Ledger};
use crate::support::{Child, SharedCount, Site, fork, panic_text, shared_words};

/// Enough to refill every key, if a worker took its own clock for the others'.
const CLOCK_SHIFT_SECONDS: u64 = 1000 * 86_400;
const CALLS_AS_AN_ORPHAN: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Mapped,
    Socket,
    OtherPids,
    OtherPidsAndClock,
    /// Mapped, with a forked child that goes on calling after its death.
    Parent,
    Daemon,
}

/// What the successive processes of one role tell the test.
#[derive(Clone, Copy)]
pub struct Pulse {
    /// The present one's id, or 0 until it has one.
    pub pid: &'static AtomicU64,
    pub answers: SharedCount,
}

impl Pulse {
    pub fn new() -> Self {
        Self { pid: &shared_words(1)[0], answers: SharedCount::new() }
    }

    pub fn set_pid(self, pid: Pid) {
        self.pid.store(pid.as_raw_nonzero().get() as u64, SeqCst);
    }
}

/// What all processes of the test share.
pub struct Stage {
    pub ledger: Ledger,
    /// Made once, so that a socket worker can start while the daemon is down.
    pub socket: Handles,
    pub daemon: Pulse,
    pub degraded_mapped: SharedCount,
    pub degraded_socket: SharedCount,
    pub orphans: SharedCount,
    pub is_over: SharedCount,
    /// Panics, which a process that is about to be killed cannot hand to its parent.
    pub faults: File,
}

impl Stage {
    pub fn reporting(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            let line = panic_text(panic).unwrap_or_default() + "\n";
            (&self.faults).write_all(line.as_bytes()).unwrap();
        }
    }

    /// Starts a worker, and gives its launcher, which ends once the worker and its child have.
    pub fn launch(&self, site: &Site, role: Role, pulse: Pulse, seed: u64) -> Child<()> {
        pulse.pid.store(0, SeqCst);
        fork(|| {
            self.reporting(|| {
                process::set_child_subreaper(Some(process::getpid())).unwrap();
                match role {
                    Role::OtherPids => unshare(libc::CLONE_NEWPID),
                    Role::OtherPidsAndClock => {
                        unshare(libc::CLONE_NEWPID | libc::CLONE_NEWTIME);
                        let offset = format!("monotonic {CLOCK_SHIFT_SECONDS} 0");
                        std::fs::write("/proc/self/timens_offsets", offset).unwrap();
                    }
                    _ => {}
                }
                pulse.set_pid(
                    fork(|| self.reporting(|| self.work(site, role, pulse, seed))).detach(),
                );
                while let Ok(Some((_, status))) = process::wait(WaitOptions::empty()) {
                    let signal = status.terminating_signal();
                    assert!(
                        matches!(signal, None | Some(libc::SIGKILL)),
                        "{role:?}: signal {signal:?}"
                    );
                }
            })
        })
    }

    fn work(&self, site: &Site, role: Role, pulse: Pulse, seed: u64) {
        let (mut random, pid) = (fastrand::Rng::with_seed(seed), process::getpid());
        assert_eq!(pid.is_init(), matches!(role, Role::OtherPids | Role::OtherPidsAndClock));
        let mapped =
            (role != Role::Socket).then(|| self.ledger.open(&site.connect(Transport::Shared)));
        let call = |random: &mut fastrand::Rng| {
            let decision = self.ledger.call(mapped.as_ref().unwrap_or(&self.socket), random);
            match (role, decision.degraded()) {
                (Role::Socket, true) => {
                    self.degraded_socket.add(1);
                    // The daemon needs the processor to start again.
                    std::thread::sleep(Duration::from_millis(2));
                }
                (Role::Socket, false) => self.daemon.answers.add(1),
                (_, degraded) => self.degraded_mapped.add(degraded.into()),
            }
        };
        call(&mut random);
        if role == Role::Parent {
            let mut random = random.fork();
            let outlive = || {
                process::set_parent_process_death_signal(None).unwrap();
                while process::getppid() == Some(pid) {
                    call(&mut random);
                    std::thread::sleep(Duration::from_millis(1));
                }
                (0..CALLS_AS_AN_ORPHAN).for_each(|_| call(&mut random));
                self.orphans.add(1);
            };
            fork(|| self.reporting(outlive)).detach();
        }
        while self.is_over.get() == 0 {
            call(&mut random);
            pulse.answers.add(1);
        }
    }
}

/// Gives this process's children new namespaces, inside a user namespace if that is the only way.
fn unshare(namespaces: libc::c_int) {
    // SAFETY: this process has one thread, and neither call unshares its descriptors.
    let enter = |flags| unsafe { libc::unshare(flags) } == 0;
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    if !enter(namespaces) {
        let is_entered = enter(namespaces | libc::CLONE_NEWUSER);
        assert!(is_entered, "this test needs user namespaces: {}", std::io::Error::last_os_error());
        std::fs::write("/proc/self/setgroups", "deny").unwrap();
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1")).unwrap();
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1")).unwrap();
    }
}
