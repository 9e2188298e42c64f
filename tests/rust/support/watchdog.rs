//! Ends the test binary if a test hangs, and keeps the heaviest tests apart from the others.

use std::io::Write;
use std::sync::{PoisonError, RwLock, mpsc};
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(240);

static MACHINE: RwLock<()> = RwLock::new(());

/// Every test holds one.
pub struct Watchdog {
    _finished: mpsc::Sender<()>,
    _turn: Box<dyn std::any::Any>,
}

impl Watchdog {
    pub fn start() -> Self {
        Self::holding(MACHINE.read().unwrap_or_else(PoisonError::into_inner), DEADLINE)
    }

    /// For a test that takes all the processor time that it can get.
    pub fn alone() -> Self {
        Self::alone_with(Duration::ZERO)
    }

    /// As [`Watchdog::alone`], for a test that may be asked to run for `extra` longer.
    pub fn alone_with(extra: Duration) -> Self {
        Self::holding(MACHINE.write().unwrap_or_else(PoisonError::into_inner), DEADLINE + extra)
    }

    fn holding(turn: impl std::any::Any, deadline: Duration) -> Self {
        let (finished, wait) = mpsc::channel::<()>();
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        std::thread::spawn(move || {
            if wait.recv_timeout(deadline) == Err(mpsc::RecvTimeoutError::Timeout) {
                // Not `eprintln`, whose output the harness would keep.
                let _ = writeln!(std::io::stderr(), "{test} hangs");
                std::process::abort();
            }
        });
        Self { _finished: finished, _turn: Box::new(turn) }
    }
}
