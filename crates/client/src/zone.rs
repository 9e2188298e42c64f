//! The calls on one zone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ratezone_core::config::AlgorithmName;
use ratezone_core::{Call, Key, Op, Result, Verdict};

use crate::limiter::{Blocking, Link, blocked_until_done};
use crate::names::Name;
use crate::socket::Fallback;
use crate::{Decision, Limiter, shared, socket};

const PLAIN: Call<'static> = Call::new();

/// One zone of a [`Limiter`].
///
/// Where a method takes a `call`, pass a [`Call`], or just a cost.
#[derive(Clone)]
pub struct Zone {
    pub(crate) limiter: Limiter,
    pub(crate) name: Name,
    /// Whether it was a concurrency zone when it was opened.
    pub(crate) has_slots: bool,
    /// The parts of an account, if it was a login zone then.
    pub(crate) account_parts: Option<u8>,
    /// On the socket, what is needed to answer without the daemon.
    pub(crate) fallback: Option<Arc<Fallback>>,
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
    pub(crate) fn new(
        limiter: Limiter,
        name: &str,
        settings: &ratezone_core::config::Settings,
        fallback: Option<Arc<Fallback>>,
    ) -> Self {
        Self {
            limiter,
            name: Name::of(name),
            has_slots: settings.algorithm == AlgorithmName::Concurrency,
            account_parts: (settings.algorithm == AlgorithmName::Login)
                .then_some(settings.keys.kinds.len() as u8),
            fallback,
        }
    }

    /// The zone's name.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.name.text
    }

    /// The zone's settings, as they are now; on the socket, as they were when it was last opened.
    #[doc(hidden)]
    pub fn settings(&self) -> Result<ratezone_core::config::Settings> {
        match (&*self.limiter.link, &self.fallback) {
            (Link::Shared(store), _) => Ok(store.zone(self.name())?.policy().settings.clone()),
            (_, fallback) => Ok(fallback.as_ref().expect("a socket's zone has one").settings()),
        }
    }

    /// The limiter that the zone came from.
    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// Charges `key` one unit if it fits, and says whether it did. This is the fastest call.
    #[inline(always)]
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
        let (key, call) = (key.into(), call.into());
        match self.allow_at_once(key, &call) {
            Some(allowed) => Ok(allowed),
            None => {
                self.in_full(Op::Check, key, Call { max_delay: 0, ..call }).map(|it| it.allowed)
            }
        }
    }

    /// Charges `key` one unit if it fits.
    #[inline]
    pub fn check<'k>(&self, key: impl Into<Key<'k>>) -> Result<Decision> {
        self.call(Op::Check, key.into(), &Call::new())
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

    /// Forgets the usage of every key, and gives the number that had any. On the socket, only an
    /// administrator may.
    pub fn clear(&self) -> Result<u64> {
        if let Some(daemon) = self.limiter.daemon_for(Some(self.name()))? {
            return daemon.zone(self.name())?.clear();
        }
        match &*self.limiter.link {
            Link::Shared(store) => store.clear(self.name()),
            Link::Socket(endpoint) => socket::clear(&self.limiter.link, endpoint, self.name()),
        }
    }

    /// Any call on one key.
    #[inline(always)]
    pub fn call(&self, op: Op, key: Key<'_>, call: &Call<'_>) -> Result<Decision> {
        self.call_at_once(op, key, call).map_or_else(|| self.in_full(op, key, *call), Ok)
    }

    /// As [`Zone::call`], for an event loop: where that would block, this does nothing and gives
    /// `None`. That is always on the socket; and in shared memory while the key's lock is with a
    /// process that is not running, a budget waits for the disk, or a global key needs the store.
    #[inline(always)]
    pub fn try_call(&self, op: Op, key: Key<'_>, call: &Call<'_>) -> Result<Option<Decision>> {
        match self.call_at_once(op, key, call) {
            None => {
                self.limiter.run(op, &[Request { zone: self, key, call: *call }], Blocking::Never)
            }
            decided => Ok(decided),
        }
    }

    /// As [`Zone::allow_with`], but never blocks. See [`Zone::try_call`].
    #[inline(always)]
    pub fn try_allow(&self, key: Key<'_>, call: &Call<'_>) -> Result<Option<bool>> {
        match self.allow_at_once(key, call) {
            None => {
                let request = Request { zone: self, key, call: Call { max_delay: 0, ..*call } };
                Ok(self.limiter.run(Op::Check, &[request], Blocking::Never)?.map(|it| it.allowed))
            }
            decided => Ok(decided),
        }
    }

    /// A request for one unit of `key`.
    pub fn request<'a>(&'a self, key: impl Into<Key<'a>>) -> Request<'a> {
        Request { zone: self, key: key.into(), call: Call::new() }
    }

    /// The commonest calls have a short path each, in which all but the key is constant.
    #[inline(always)]
    fn allow_at_once(&self, key: Key<'_>, call: &Call<'_>) -> Option<bool> {
        match key {
            _ if !call.is_plain() => self.allow_any(&{ key }, &{ *call }),
            Key::Text(text) => self.allow_text(text),
            Key::Ip(IpAddr::V4(address)) => self.allow_ipv4(address),
            Key::Ip(IpAddr::V6(address)) => self.allow_ipv6(address.to_bits()),
            _ => self.allow_plain(&{ key }),
        }
        .or_else(|| self.allow_generally(&{ key }, &{ *call }))
    }

    #[inline(never)]
    fn allow_text(&self, text: &[u8]) -> Option<bool> {
        self.allow_inlined::<{ u32::MAX }>(Key::Text(text))
    }

    #[inline(never)]
    fn allow_ipv4(&self, address: Ipv4Addr) -> Option<bool> {
        self.allow_inlined::<{ u32::MAX - 1 }>(address.into())
    }

    #[inline(never)]
    fn allow_ipv6(&self, bits: u128) -> Option<bool> {
        self.allow_inlined::<{ u32::MAX - 2 }>(Ipv6Addr::from_bits(bits).into())
    }

    #[inline(never)]
    fn allow_plain(&self, key: &Key<'_>) -> Option<bool> {
        shared::at_once(self, |worker, zone| worker.allow_at_once(zone, key, &PLAIN))
    }

    /// For a key that is new, banned or overridden.
    #[cold]
    #[inline(never)]
    fn allow_generally(&self, key: &Key<'_>, call: &Call<'_>) -> Option<bool> {
        let call = Call { max_delay: 0, ..*call };
        Some(
            shared::at_once(self, |worker, zone| worker.check_generally(zone, key, &call))?
                .allowed(),
        )
    }

    /// The short path of [`Zone::allow`], for a binding to have inside its own entry point. Each
    /// place that calls it needs a `SITE` of its own, or the compiler keeps one copy for all.
    #[doc(hidden)]
    #[inline(always)]
    pub fn allow_inlined<const SITE: u32>(&self, key: Key<'_>) -> Option<bool> {
        shared::at_once(
            self,
            #[inline(always)]
            move |worker, zone| worker.allow_known(zone, key),
        )
    }

    #[inline(never)]
    fn allow_any(&self, key: &Key<'_>, call: &Call<'_>) -> Option<bool> {
        shared::at_once(self, |worker, zone| worker.allow_at_once(zone, key, call))
    }

    #[inline(always)]
    fn call_at_once(&self, op: Op, key: Key<'_>, call: &Call<'_>) -> Option<Decision> {
        if op == Op::Check && call.is_plain() && call.max_delay == 0 {
            let mut decision = None;
            self.check_plain(&{ key }, &mut decision);
            return decision;
        }
        self.call_any(op, &{ key }, &{ *call }).map(|verdict| Decision::new(verdict, self.name()))
    }

    #[inline(never)]
    fn check_plain(&self, key: &Key<'_>, decision: &mut Option<Decision>) {
        let mut place = (self.name(), &mut *decision);
        let place = &mut place;
        let finish = move |verdict| *place.1 = Some(Decision::new(verdict, place.0));
        shared::at_once(
            self,
            #[inline(always)]
            move |worker, zone| worker.check_at_once(zone, key, finish),
        );
        if decision.is_none() {
            self.check_generally(key, decision);
        }
    }

    /// For a key that is new, banned or overridden.
    #[cold]
    #[inline(never)]
    fn check_generally(&self, key: &Key<'_>, decision: &mut Option<Decision>) {
        let verdict =
            shared::at_once(self, |worker, zone| worker.check_generally(zone, key, &PLAIN));
        *decision = verdict.map(|verdict| Decision::new(verdict, self.name()));
    }

    #[inline(never)]
    pub(crate) fn call_any(&self, op: Op, key: &Key<'_>, call: &Call<'_>) -> Option<Verdict> {
        shared::at_once(self, move |worker, zone| worker.call_at_once(zone, op, key, call))
    }

    /// The request is built here, so that the short path need not keep one in memory.
    #[inline(always)]
    fn in_full(&self, op: Op, key: Key<'_>, call: Call<'_>) -> Result<Decision> {
        let requests = [Request { zone: self, key, call }];
        self.limiter.run(op, &requests, Blocking::Allowed).map(blocked_until_done)
    }
}

impl std::fmt::Debug for Zone {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Zone").field(&self.name()).finish()
    }
}
