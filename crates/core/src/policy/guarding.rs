//! The part of a zone's rules that only the general path needs: which calls it takes, where a login
//! comes from, and what an override means.

use std::net::IpAddr;

use super::Policy;
use crate::guard::login::Source;
use crate::guard::relief::{Relief, fingerprint};
use crate::key::{Identity, KeyName};
use crate::limit::AlgorithmName::{Budget, Concurrency, LeakyBucket, Login, TokenBucket};
use crate::rate::MAX_PERIOD;
use crate::{Call, Error, Key, Limit, Op, Override, Rate, Result};

impl Policy {
    #[cold]
    pub(super) fn fault(&self, message: impl Into<String>) -> Error {
        Error::argument(message).at(format_args!("zone {:?}", self.settings.name))
    }

    /// An error unless the zone takes `op` with these arguments.
    #[inline(always)]
    pub(crate) fn accepts(&self, op: Op, call: &Call<'_>) -> Result<()> {
        match self.objection(op, call) {
            None => Ok(()),
            Some(objection) => Err(self.fault(format!("cannot {op}: {objection}"))),
        }
    }

    #[inline(always)]
    fn objection(&self, op: Op, call: &Call<'_>) -> Option<&'static str> {
        let is_shared = matches!(op, Op::Peek | Op::Reset) || op.is_ban_or_override();
        let lasts = matches!(op, Op::Ban | Op::Override | Op::Exempt);
        Some(match (self.settings.algorithm, op) {
            (Login, Op::Override) => "an account has no other limit; reset it, or exempt it",
            (Login, _) if call.risk > 100 => "a risk is from 0 to 1",
            (Login, Op::Attempt | Op::Success) if call.cost == 1 => return None,
            (Login, Op::Attempt | Op::Success) => "a login has no cost",
            (Login, _) if !is_shared => "it is a login zone; call attempt, and then success",
            (_, Op::Attempt | Op::Success) => "it is not a login zone",
            (algorithm, _) if algorithm != Login && (call.challenged || call.risk != 0) => {
                "only a login zone takes a risk or a challenge"
            }
            (Concurrency, _) if !is_shared && !op.needs_hold() => {
                "it is a concurrency zone; call acquire"
            }
            (Concurrency, Op::Reserve | Op::Acquire) if call.cost != 1 => "a slot has no cost",
            (algorithm, Op::Grant) if algorithm != Budget => "it is not a budget; override the key",
            (algorithm, _)
                if call.burst.is_some() && !matches!(algorithm, TokenBucket | LeakyBucket) =>
            {
                "only a bucket takes a burst"
            }
            _ if op.needs_hold() && call.hold == 0 => "the hold's number is missing",
            _ if lasts && !(1..=MAX_PERIOD).contains(&call.duration) => {
                "say for how long, which is above 0 and at most 2 years"
            }
            (_, Op::Override) if call.tier.is_none() && !call.has_own_limit() => {
                "name a tier or a rate"
            }
            (_, Op::Override) if call.rate.is_some() && call.capacity.is_some() => {
                "an override takes no capacity; put that in a tier"
            }
            (Budget, Op::Override) if self.shortens_period(call) => {
                "a shorter period would erase what the key has spent; keep the zone's, or grant"
            }
            (_, Op::Override)
                if call.rate.is_some_and(|rate| Rate::unpack(rate.pack()) != Some(rate)) =>
            {
                "the rate's period has too many digits"
            }
            _ => return None,
        })
    }

    #[cold]
    fn shortens_period(&self, call: &Call<'_>) -> bool {
        let tier = self.settings.tiers.iter().find(|tier| Some(&*tier.0) == call.tier);
        let rate = tier.map(|tier| tier.1.rate).or(call.rate);
        rate.is_some_and(|rate| rate.period() < self.settings.quota.rate.period())
    }

    /// A login's account, and its other parts: the address, and maybe a device.
    #[inline(always)]
    fn split<'k>(&self, key: &Key<'k>) -> (&'k [Key<'k>], &'k [Key<'k>]) {
        match (self.settings.algorithm, key) {
            (Login, Key::Parts(parts)) => {
                parts.split_at(self.settings.keys.kinds.len().min(parts.len()))
            }
            _ => (&[], &[]),
        }
    }

    /// The part of a login that says whose usage it is. Parts that are past the limits stay
    /// together, and so give their error.
    #[inline(always)]
    pub(super) fn account_in<'k>(&self, key: &Key<'k>) -> Option<Key<'k>> {
        let (account, rest) = self.split(key);
        (!rest.is_empty() && key.parts().is_ok()).then_some(Key::Parts(account))
    }

    /// The name of the key of a call, for an operator.
    pub fn name(&self, key: &Key<'_>, identity: Identity) -> KeyName {
        self.identifier.name(self.account_in(key).unwrap_or(*key), identity)
    }

    pub(crate) fn origin(
        &self,
        op: Op,
        key: &Key<'_>,
    ) -> Result<Option<(Identity, Source, IpAddr)>> {
        match self.split(key).1 {
            [] if !matches!(op, Op::Attempt | Op::Success) => Ok(None),
            [address, device @ ..] if device.len() < 2 => {
                self.identifier.origin(*address, device.first().copied()).map(Some)
            }
            _ => Err(self.fault(format!(
                "a login is an account of {} part(s), an address, and maybe a device",
                self.settings.keys.kinds.len()
            ))),
        }
    }

    /// What an override with the arguments of `call` stores.
    pub(crate) fn relief_of(&self, call: &Call<'_>) -> Relief {
        match (call.tier, call.rate) {
            (Some(tier), _) => Relief::Tier(fingerprint(tier)),
            (_, Some(rate)) => Relief::Rate(rate),
            _ => Relief::Slots(call.capacity.unwrap_or_default()),
        }
    }

    /// `None` if its tier has been removed since.
    pub(crate) fn describe(&self, relief: Relief) -> Option<Override<&str>> {
        let mut tiers = self.settings.tiers.iter().map(|tier| tier.0.as_str());
        Some(match relief {
            Relief::Exempt => Override::Exempt,
            Relief::Tier(name) => Override::Tier(tiers.find(|tier| fingerprint(tier) == name)?),
            Relief::Rate(rate) => Override::Rate(rate),
            Relief::Slots(limit) => Override::Capacity(limit),
        })
    }

    /// The limit of an override, if it has one and the zone can still apply it.
    pub(crate) fn relieved(&self, relief: Relief) -> Option<Limit> {
        match self.describe(relief)? {
            Override::Exempt => None,
            Override::Tier(name) => self.tier(name).ok().cloned(),
            Override::Rate(rate) => self.compile(&Call::new().rate(rate)).ok(),
            Override::Capacity(limit) => self.compile(&Call::new().capacity(limit)).ok(),
        }
    }
}
