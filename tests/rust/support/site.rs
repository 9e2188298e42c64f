//! A temporary runtime directory, with or without a daemon.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use ratezone::testing::Sandbox;
use ratezone::{Limiter, Transport, Zone};
use ratezone_zone::{Publisher, Stewardship, Store, Worker};
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};
use tempfile::TempDir;

use super::{config, wait_until};

pub struct Site {
    directory: TempDir,
    /// Where the manual clock starts, unless the clock is the real one.
    start: Option<Duration>,
    daemon: Option<std::process::Child>,
}

impl Site {
    /// A directory with no zones yet, for the real clock.
    pub fn empty() -> Self {
        let directory = tempfile::Builder::new().prefix("rz-test").tempdir_in("/dev/shm").unwrap();
        Self { directory, start: None, daemon: None }
    }

    /// A directory with no zones yet, for a manual clock.
    pub fn starting_at(start: Duration) -> Self {
        let mut site = Self::empty();
        site.start = Some(start);
        site
    }

    /// Zones on a manual clock, with no daemon.
    pub fn new(text: &str) -> Self {
        let site = Self::starting_at(Sandbox::START);
        site.publish(text);
        site
    }

    /// Zones on a manual clock, with a daemon.
    pub fn served(text: &str) -> Self {
        let mut site = Self::starting_at(Sandbox::START);
        site.start_daemon(text);
        site
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Does what the daemon does with a new configuration, and gives its notes.
    pub fn publish(&self, text: &str) -> Vec<String> {
        self.restore(text, None)
    }

    /// As [`Site::publish`], with new zones filled from `snapshot`.
    pub fn restore(&self, text: &str, snapshot: Option<&Path>) -> Vec<String> {
        let manual_time = self.start.map(|start| start.as_nanos() as u64);
        let publisher =
            Publisher::Daemon(Stewardship { manual_time, snapshot, ..Default::default() });
        ratezone_zone::publish(self.path(), config(text).as_ref(), publisher).unwrap()
    }

    /// Replaces the daemon's configuration file, whole.
    pub fn configure(&self, text: &str) {
        let draft = self.path().join("zones.new");
        std::fs::write(&draft, text).unwrap();
        std::fs::rename(draft, self.path().join("zones.toml")).unwrap();
    }

    /// Starts a daemon on the configuration file, and does not wait for it.
    pub fn spawn_daemon(&mut self, adjust: impl FnOnce(&mut Command)) -> Pid {
        let file = self.path().join("zones.toml");
        let mut command = Command::new(env!("CARGO_BIN_EXE_test-ratezoned"));
        command.arg("--config").arg(file).arg("--runtime-dir").arg(self.path());
        if let Some(start) = self.start {
            command.args(["--manual-clock", &start.as_secs().to_string()]);
        }
        // SAFETY: the hook makes one system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        adjust(command.stdout(Stdio::null()));
        Pid::from_child(self.daemon.insert(command.spawn().unwrap()))
    }

    pub fn start_daemon(&mut self, text: &str) {
        self.configure(text);
        self.spawn_daemon(|_| ());
        self.await_daemon();
    }

    pub fn await_daemon(&mut self) {
        let daemon = self.daemon.as_mut().unwrap();
        wait_until("the daemon answers", || {
            assert_eq!(daemon.try_wait().unwrap(), None, "the daemon has exited");
            Limiter::connect(Some(self.directory.path()), Transport::Socket).is_ok()
        });
    }

    /// Sends the daemon `signal`, and waits for it to end.
    pub fn end_daemon(&mut self, signal: Signal) -> ExitStatus {
        let mut daemon = self.daemon.take().unwrap();
        rustix::process::kill_process(Pid::from_child(&daemon), signal).unwrap();
        daemon.wait().unwrap()
    }

    pub fn kill_daemon(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
    }

    /// Runs `action` while the daemon is stopped.
    pub fn with_daemon_stopped(&self, action: impl FnOnce()) {
        let pid = Pid::from_child(self.daemon.as_ref().unwrap());
        rustix::process::kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        action();
        rustix::process::kill_process(pid, Signal::CONT).unwrap();
    }

    pub fn connect(&self, transport: Transport) -> Limiter {
        Limiter::connect(Some(self.path()), transport).unwrap()
    }

    /// The zone called `z`.
    pub fn zone(&self, transport: Transport) -> Zone {
        self.connect(transport).zone("z").unwrap()
    }

    pub fn store(&self) -> Arc<Store> {
        Store::open(self.path()).unwrap()
    }

    pub fn advance(&self, time: Duration) {
        let store = self.store();
        store.set_time(store.time() + time.as_nanos() as u64);
    }

    pub fn table_files(&self) -> Vec<PathBuf> {
        let files = std::fs::read_dir(self.path()).unwrap().map(|file| file.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|end| end == "zone")).collect()
    }

    /// Finishes what dead processes left.
    pub fn recover(&self) {
        Worker::new(self.store()).unwrap().recover_all();
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        assert_eq!(self.store().audit(), [""; 0]);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill_daemon();
    }
}
