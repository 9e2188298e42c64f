//! An operator's calls: bans, overrides and grants. On the socket, only an administrator may give
//! them. Each is logged by the daemon, and listed by [`Limiter::orders`] while it lasts.

use std::time::Duration;

use ratezone_core::key::{Digest, Identity};
use ratezone_core::{Call, Error, ErrorKind, Key, Op, Order, Reason, Result};

use crate::limiter::Link;
use crate::{Decision, Limiter, Zone, socket};

impl Zone {
    /// Refuses every call on `key` for `duration`.
    pub fn ban<'k>(&self, key: impl Into<Key<'k>>, duration: Duration) -> Result<()> {
        self.order(Op::Ban, key.into(), &Call::new().duration(duration)).map(drop)
    }

    /// Ends the ban of `key` and forgets earlier ones. Says whether it was banned.
    pub fn unban<'k>(&self, key: impl Into<Key<'k>>) -> Result<bool> {
        Ok(self.order(Op::Unban, key.into(), &Call::new())?.reason != Reason::NothingHeld)
    }

    /// For `duration`, gives `key` the tier or the rate of `limit`, or in a concurrency zone its
    /// capacity, whatever calls ask for.
    pub fn override_limit<'k>(
        &self,
        key: impl Into<Key<'k>>,
        limit: Call<'_>,
        duration: Duration,
    ) -> Result<()> {
        self.order(Op::Override, key.into(), &limit.duration(duration)).map(drop)
    }

    /// Lets every call on `key` pass uncharged for `duration`, even if it is banned or blocked.
    pub fn exempt<'k>(&self, key: impl Into<Key<'k>>, duration: Duration) -> Result<()> {
        self.order(Op::Exempt, key.into(), &Call::new().duration(duration)).map(drop)
    }

    /// Ends the override or exemption of `key`. Says whether it had one.
    pub fn restore<'k>(&self, key: impl Into<Key<'k>>) -> Result<bool> {
        Ok(self.order(Op::Restore, key.into(), &Call::new())?.reason != Reason::NothingHeld)
    }

    /// Adds `amount` to the budget of `key`, or of [`Key::TOTAL`], until the period ends.
    pub fn grant<'k>(&self, key: impl Into<Key<'k>>, amount: u64) -> Result<Decision> {
        self.order(Op::Grant, key.into(), &amount.into())
    }

    /// Any of the above. One that was not carried out is an error.
    pub fn order(&self, op: Op, key: Key<'_>, call: &Call<'_>) -> Result<Decision> {
        let decision = self.call(op, key, call)?;
        let why = match decision.reason {
            Reason::Degraded => "no decision could be had",
            Reason::ZoneFull => {
                "it is full of entries that are never evicted; give it a larger size"
            }
            _ => return Ok(decision),
        };
        Err(Error::new(ErrorKind::Io, format!("cannot {op} in zone {:?}: {why}", self.name())))
    }

    /// What the zone stores for `key`. As [`Key::Digest`] it stands for the key, and gives no secret
    /// away.
    pub fn digest<'k>(&self, key: impl Into<Key<'k>>) -> Result<Digest> {
        if let Some(daemon) = self.limiter.daemon_for(Some(self.name()))? {
            return daemon.zone(self.name())?.digest(key.into());
        }
        let identity = match &*self.limiter.link {
            Link::Shared(store) => {
                store.zone(self.name())?.policy().plan(&key.into(), &Call::new(), None)?.identity
            }
            Link::Socket(endpoint) => {
                socket::identify(&self.limiter.link, endpoint, self.request(key.into()))?
            }
        };
        Ok(Digest(identity))
    }

    /// The ban, the override and the grant of one key, which is as [`Zone::digest`] gives it.
    #[doc(hidden)]
    pub fn orders_on(&self, key: Digest) -> Result<Vec<Order>> {
        self.limiter.find_orders(Some(self.name()), Some(key.0))
    }
}

impl Limiter {
    /// The bans, overrides and grants in one zone or in all. It takes time in proportion to the keys
    /// held.
    pub fn orders(&self, zone: Option<&str>) -> Result<Vec<Order>> {
        self.find_orders(zone, None)
    }

    fn find_orders(&self, zone: Option<&str>, key: Option<Identity>) -> Result<Vec<Order>> {
        if let Some(daemon) = self.daemon_for(zone)? {
            return daemon.find_orders(zone, key);
        }
        match &*self.link {
            Link::Shared(store) => store.orders(zone, key),
            Link::Socket(endpoint) => socket::orders(&self.link, endpoint, zone, key),
        }
    }
}
