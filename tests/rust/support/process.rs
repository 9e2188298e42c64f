//! Closures that run in forked processes.
//!
//! The test binary has threads, so a child must not start one or print: the locks behind those may
//! have been held at the fork.

use std::fs::File;
use std::io::Seek;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, waitpid,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wait_until;

/// A forked process, which is killed if it is dropped while it runs.
pub struct Child<T> {
    pid: Option<Pid>,
    result: File,
    _gives: PhantomData<T>,
}

/// What became of a child.
#[derive(Debug, PartialEq, Eq)]
pub enum Fate<T> {
    Finished(T),
    /// With this status, and no result.
    Exited(i32),
    Killed(i32),
    Stopped,
}

pub fn panic_text(panic: Box<dyn std::any::Any + Send>) -> Option<String> {
    let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
    text.or_else(|| panic.downcast_ref::<String>().cloned())
}

/// Runs `work` in a new process, which dies with this thread.
pub fn fork<T: Serialize>(work: impl FnOnce() -> T) -> Child<T> {
    let result = tempfile::tempfile().unwrap();
    // SAFETY: the child keeps to the rule above, and glibc makes `malloc` safe across a fork.
    match unsafe { libc::fork() } {
        -1 => panic!("cannot fork: {}", std::io::Error::last_os_error()),
        0 => {
            let _ = set_parent_process_death_signal(Some(Signal::KILL));
            let outcome = catch_unwind(AssertUnwindSafe(work)).map_err(panic_text);
            let written = serde_json::to_writer(std::io::BufWriter::new(&result), &outcome);
            // SAFETY: it ends the process without running the parent's destructors.
            unsafe { libc::_exit(written.is_err().into()) }
        }
        pid => Child { pid: Pid::from_raw(pid), result, _gives: PhantomData },
    }
}

impl<T: DeserializeOwned> Child<T> {
    /// Waits until it ends or stops. A panic in it is passed on.
    #[track_caller]
    pub fn fate(&mut self) -> Fate<T> {
        let pid = self.pid.expect("it has ended already");
        let wait = || waitpid(Some(pid), WaitOptions::UNTRACED);
        let (_, status) = rustix::io::retry_on_intr(wait).unwrap().unwrap();
        if status.stopped() {
            return Fate::Stopped;
        }
        self.pid = None;
        if let Some(signal) = status.terminating_signal() {
            return Fate::Killed(signal);
        }
        if self.result.stream_position().unwrap() == 0 {
            return Fate::Exited(status.exit_status().unwrap());
        }
        self.result.rewind().unwrap();
        let outcome: Result<T, Option<String>> =
            serde_json::from_reader(std::io::BufReader::new(&self.result)).unwrap();
        Fate::Finished(outcome.unwrap_or_else(|text| panic!("a child panicked: {text:?}")))
    }

    #[track_caller]
    pub fn join(mut self) -> T {
        match self.fate() {
            Fate::Finished(result) => result,
            Fate::Killed(signal) => panic!("a child was killed by signal {signal}"),
            Fate::Exited(status) => panic!("a child exited with status {status}"),
            Fate::Stopped => panic!("a child stopped"),
        }
    }

    /// Whether it has ended, in any way. It does not wait.
    pub fn has_ended(&mut self) -> bool {
        self.pid.take_if(|pid| waitpid(Some(*pid), WaitOptions::NOHANG).unwrap().is_some());
        self.pid.is_none()
    }

    /// Lets it run on unwatched, and gives its id.
    pub fn detach(mut self) -> Pid {
        self.pid.take().expect("it has ended already")
    }

    /// Lets a stopped child finish.
    #[track_caller]
    pub fn resume(self) -> T {
        kill_process(self.pid.expect("it has ended already"), Signal::CONT).unwrap();
        self.join()
    }
}

impl<T> Drop for Child<T> {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill_process(pid, Signal::KILL);
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }
}

/// Zeroed words that forked children share with their parent. They take memory once touched.
pub fn shared_words(count: usize) -> &'static [AtomicU64] {
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
    // SAFETY: the pages are new, zeroed, aligned, and never unmapped.
    unsafe {
        let pages = mmap_anonymous(std::ptr::null_mut(), 8 * count, access, flags).unwrap();
        std::slice::from_raw_parts(pages.cast(), count)
    }
}

/// A number that forked children share with their parent.
#[derive(Clone, Copy)]
pub struct SharedCount(&'static AtomicU64);

impl SharedCount {
    pub fn new() -> Self {
        Self(&shared_words(1)[0])
    }

    pub fn get(self) -> u64 {
        self.0.load(SeqCst)
    }

    pub fn add(self, amount: u64) {
        self.0.fetch_add(amount, SeqCst);
    }

    #[track_caller]
    pub fn wait_for(self, least: u64) {
        wait_until("the other processes get there", || self.get() >= least);
    }
}

/// Forks `count` processes. Each calls `prepare` with its number, and then, once all have, `work`.
#[track_caller]
pub fn race<S, T: Serialize + DeserializeOwned>(
    count: u64,
    prepare: impl Fn(u64) -> S,
    work: impl Fn(u64, S) -> T,
) -> Vec<T> {
    let ready = SharedCount::new();
    let racer = |number| {
        // A racer that fails here must not keep the others waiting.
        let state = catch_unwind(AssertUnwindSafe(|| prepare(number)));
        ready.add(1);
        ready.wait_for(count);
        work(number, state.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    };
    let children: Vec<_> = (0..count).map(|number| fork(|| racer(number))).collect();
    children.into_iter().map(Child::join).collect()
}
