//! Waiting until a call passes.

use std::time::{Duration, Instant};

use ratezone_core::{Call, Key, Outcome, Result};

use crate::{Decision, Limiter, Zone};

/// The steps of [`Zone::wait`], for callers that sleep in their own way, as async code does.
#[derive(Debug)]
pub struct Wait {
    limiter: Limiter,
    started: Instant,
    /// What was left of the timeout at the start, less the time skipped on a manual clock.
    timeout: Duration,
}

/// What follows a decision in a [`Wait`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Sleep this long, and then give the caller this decision.
    Finish(Duration, Decision),
    /// Sleep this long, and check again.
    Retry(Duration),
}

impl Wait {
    /// Starts a wait of at most `timeout`, or with no end.
    pub fn new(limiter: &Limiter, timeout: Option<Duration>) -> Self {
        Self {
            limiter: limiter.clone(),
            started: Instant::now(),
            timeout: timeout.unwrap_or(Duration::MAX),
        }
    }

    /// The time that the wait has left, which is the `max_delay` of the next check.
    pub fn left(&self) -> Duration {
        match self.limiter.manual_clock() {
            Some(_) => self.timeout,
            None => self.timeout.saturating_sub(self.started.elapsed()),
        }
    }

    /// What to do after a check gave `decision`. A wait that cannot end in time ends at once.
    pub fn after(&mut self, decision: Decision) -> Next {
        if decision.allowed {
            let served = Decision {
                outcome: Outcome::Allow,
                delay: Duration::ZERO,
                reset_after: decision.reset_after.saturating_sub(decision.delay),
                ..decision
            };
            return Next::Finish(self.pause(decision.delay), served);
        }
        match decision.retry_after.filter(|&wait| wait <= self.left()) {
            Some(wait) => Next::Retry(self.pause(wait)),
            None => Next::Finish(Duration::ZERO, decision),
        }
    }

    fn pause(&mut self, pause: Duration) -> Duration {
        let sleep = self.limiter.pass_time(pause);
        self.timeout = self.timeout.saturating_sub(pause - sleep);
        sleep
    }
}

impl Zone {
    /// Sleeps until the call passes, and gives that decision. If it cannot pass within `timeout`,
    /// this gives the refusal at once, with nothing charged.
    pub fn wait<'k, 'c>(
        &self,
        key: impl Into<Key<'k>>,
        call: impl Into<Call<'c>>,
        timeout: Option<Duration>,
    ) -> Result<Decision> {
        let (key, call, mut wait) = (key.into(), call.into(), Wait::new(&self.limiter, timeout));
        loop {
            let decision = self.check_with(key, call.max_delay(wait.left()))?;
            match wait.after(decision) {
                Next::Retry(pause) => std::thread::sleep(pause),
                Next::Finish(pause, decision) => {
                    std::thread::sleep(pause);
                    return Ok(decision);
                }
            }
        }
    }
}
