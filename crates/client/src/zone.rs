//! The calls on one zone.

use std::sync::Arc;

use ratezone_core::{Call, Key, Op, Policy, Result};
use ratezone_zone::Timing;

use crate::limiter::{Blocking, blocked_until_done};
use crate::names::Name;
use crate::{Decision, Limiter, shared};

/// One zone of a [`Limiter`].
///
/// Where a method takes a `call`, pass a [`Call`], or just a cost.
#[derive(Clone)]
pub struct Zone {
    pub(crate) limiter: Limiter,
    pub(crate) name: Name,
    /// On the socket, what the zone was when it was found: enough to answer without the daemon.
    pub(crate) policy: Option<Arc<Policy>>,
}

/// A zone, a key and a call's arguments, for [`Limiter::check_all`] and [`Limiter::check_many`].
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The zone.
    pub zone: &'a Zone,
    /// The key.
    pub key: Key<'a>,
    /// The arguments.
    pub call: Call<'a>,
}

impl<'a> Request<'a> {
    /// The same request with these arguments.
    #[must_use]
    pub fn with(self, call: impl Into<Call<'a>>) -> Self {
        Self { call: call.into(), ..self }
    }
}

impl Zone {
    pub(crate) fn new(limiter: Limiter, name: &str, policy: Option<Arc<Policy>>) -> Self {
        Self { limiter, name: Name::of(name), policy }
    }

    /// The zone's name.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.name.text
    }

    /// The limiter that the zone came from.
    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// Charges `key` one unit if it fits, and says whether it did. This is the fastest call.
    #[inline]
    pub fn allow<'k>(&self, key: impl Into<Key<'k>>) -> Result<bool> {
        self.allow_with(key, Call::new())
    }

    /// As [`Zone::allow`], with arguments. A bool cannot carry a delay, so `max_delay` is ignored.
    #[inline(always)]
    pub fn allow_with<'k, 'c>(
        &self,
        key: impl Into<Key<'k>>,
        call: impl Into<Call<'c>>,
    ) -> Result<bool> {
        let allowed = self.allow_by(key.into(), call.into(), Blocking::Allowed)?;
        Ok(allowed.expect("a call that may block always decides"))
    }

    /// Charges `key` one unit if it fits.
    #[inline]
    pub fn check<'k>(&self, key: impl Into<Key<'k>>) -> Result<Decision> {
        self.call_by(Op::Check, key.into(), &Call::new(), Blocking::Allowed).map(blocked_until_done)
    }

    /// Charges `key` the call's cost if it fits.
    #[inline]
    pub fn check_with<'k, 'c>(
        &self,
        key: impl Into<Key<'k>>,
        call: impl Into<Call<'c>>,
    ) -> Result<Decision> {
        self.call(Op::Check, key.into(), &call.into())
    }

    /// Says what a check would decide, and changes nothing. `remaining` is what is left now.
    pub fn peek<'k, 'c>(
        &self,
        key: impl Into<Key<'k>>,
        call: impl Into<Call<'c>>,
    ) -> Result<Decision> {
        self.call(Op::Peek, key.into(), &call.into())
    }

    /// Records a cost known only afterwards. It is never refused, and may put the key in debt.
    pub fn charge<'k, 'c>(
        &self,
        key: impl Into<Key<'k>>,
        call: impl Into<Call<'c>>,
    ) -> Result<Decision> {
        self.call(Op::Charge, key.into(), &call.into())
    }

    /// Gives a cost back, never above the limit.
    pub fn refund<'k, 'c>(
        &self,
        key: impl Into<Key<'k>>,
        call: impl Into<Call<'c>>,
    ) -> Result<Decision> {
        self.call(Op::Refund, key.into(), &call.into())
    }

    /// Forgets the usage of `key`.
    pub fn reset<'k>(&self, key: impl Into<Key<'k>>) -> Result<Decision> {
        self.call(Op::Reset, key.into(), &Call::new())
    }

    /// Any call on one key.
    #[inline(never)]
    pub fn call(&self, op: Op, key: Key<'_>, call: &Call<'_>) -> Result<Decision> {
        self.call_by(op, key, call, Blocking::Allowed).map(blocked_until_done)
    }

    /// As [`Zone::call`], for an event loop: where that would block, this does nothing and gives
    /// `None`. That is always on the socket, and in shared memory only while the key's lock is
    /// with a process that is not running.
    #[inline(always)]
    pub fn try_call(&self, op: Op, key: Key<'_>, call: &Call<'_>) -> Result<Option<Decision>> {
        self.call_by(op, key, call, Blocking::Never)
    }

    /// As [`Zone::allow_with`], but never blocks. See [`Zone::try_call`].
    #[inline(always)]
    pub fn try_allow(&self, key: Key<'_>, call: &Call<'_>) -> Result<Option<bool>> {
        self.allow_by(key, *call, Blocking::Never)
    }

    /// A request for one unit of `key`.
    pub fn request<'a>(&'a self, key: impl Into<Key<'a>>) -> Request<'a> {
        Request { zone: self, key: key.into(), call: Call::new() }
    }

    #[inline(always)]
    fn allow_by(&self, key: Key<'_>, call: Call<'_>, blocking: Blocking) -> Result<Option<bool>> {
        let call = Call { max_delay: 0, ..call };
        match shared::at_once(self, Op::Check, key, &call, Timing::OutcomeOnly, |verdict| {
            verdict.allowed()
        }) {
            Some(allowed) => Ok(Some(allowed)),
            None => {
                Ok(self.in_full(Op::Check, key, call, blocking)?.map(|decision| decision.allowed))
            }
        }
    }

    #[inline(always)]
    fn call_by(
        &self,
        op: Op,
        key: Key<'_>,
        call: &Call<'_>,
        blocking: Blocking,
    ) -> Result<Option<Decision>> {
        match shared::at_once(self, op, key, call, Timing::Exact, |verdict| {
            Decision::new(verdict, self.name())
        }) {
            Some(decision) => Ok(Some(decision)),
            None => self.in_full(op, key, *call, blocking),
        }
    }

    /// The request is built here, so that the short path need not keep one in memory.
    #[inline(always)]
    fn in_full(
        &self,
        op: Op,
        key: Key<'_>,
        call: Call<'_>,
        blocking: Blocking,
    ) -> Result<Option<Decision>> {
        self.limiter.run(op, &[Request { zone: self, key, call }], blocking)
    }
}

impl std::fmt::Debug for Zone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Zone").field(&self.name()).finish()
    }
}
