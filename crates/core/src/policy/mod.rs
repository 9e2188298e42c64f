//! A zone's rules, ready to apply to a call: whose usage it is, and under which limit.

mod guarding;

use jiff::tz::TimeZone;

use crate::config::Settings;
use crate::key::{Identifier, Identity, Role, Secret};
use crate::limit::{AlgorithmName, Quota};
use crate::lists::{Listing, Listings, Lists};
use crate::{
    Call, Error, ErrorKind, Key, Limit, MAX_COST, OnError, Op, Reason, Result, Shape, Verdict,
    unknown,
};

/// A zone as it is published to the processes that use it.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Definition {
    /// Everything but the lists.
    pub settings: Settings,
    pub(crate) listings: Listings,
}

impl From<Settings> for Definition {
    /// A zone with no lists.
    fn from(settings: Settings) -> Self {
        Self { settings, listings: Listings::default() }
    }
}

/// A zone's definition, compiled.
pub struct Policy {
    identifier: Identifier,
    limit: Limit,
    lists: Option<Box<Lists>>,
    tiers: Vec<Limit>,
    /// The budget of all keys together.
    total: Option<Limit>,
    timezone: TimeZone,
    /// What it was compiled from.
    pub settings: Settings,
}

/// How one call is to be decided.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// Whose usage it is.
    pub identity: Identity,
    /// The limit that applies.
    pub limit: &'a Limit,
    listing: Listing,
}

impl Plan<'_> {
    /// The verdict, if a list gives it and stored state has no say.
    #[inline(always)]
    pub fn ruling(&self, op: Op) -> Option<Verdict> {
        match (self.listing, op) {
            (Listing::Exempt, _) if op.may_be_exempt() => {
                Some(Verdict::allow(Reason::Exempt, self.limit.limit()))
            }
            (Listing::Block, _) if op.may_refuse() => {
                Some(Verdict::deny(Reason::Blocked, self.limit.limit(), Verdict::NEVER))
            }
            _ => None,
        }
    }
}

impl Policy {
    /// Compiles `definition`, with digests keyed by `secret`.
    pub fn new(definition: &Definition, secret: Secret) -> Result<Self> {
        let settings = definition.settings.clone();
        let timezone = match &settings.timezone {
            None => TimeZone::UTC,
            Some((name, rules)) => TimeZone::tzif(name, rules)
                .map_err(|error| Error::new(ErrorKind::Config, error.to_string()))?,
        };
        let compile = |quota: &Quota| settings.shape.limit(quota, &timezone);
        let total = match *settings.shape.localized() {
            Shape::Budget { total, .. } => total.map(Quota::of),
            _ => None,
        };
        Ok(Self {
            identifier: Identifier::new(&settings.keys, secret),
            limit: compile(&settings.quota)?,
            lists: Lists::new(&definition.listings),
            tiers: settings.tiers.iter().map(|tier| compile(&tier.1)).collect::<Result<_>>()?,
            total: total.as_ref().map(compile).transpose()?,
            timezone,
            settings,
        })
    }

    /// Whether any key or network is listed.
    pub fn has_lists(&self) -> bool {
        self.lists.is_some()
    }

    /// See [`Identifier::short_identity`].
    #[inline(always)]
    pub fn short_identity(&self, key: &Key<'_>) -> Option<Identity> {
        self.identifier.short_identity(key)
    }

    /// What turns the zone's keys into identities and names.
    pub fn identifier(&self) -> &Identifier {
        &self.identifier
    }

    pub(crate) fn total(&self) -> Option<&Limit> {
        self.total.as_ref()
    }

    /// The zone's own limit.
    #[inline(always)]
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// The shortest [`Limit::refill_time`] of the zone and its tiers.
    pub fn shortest_refill_time(&self) -> u64 {
        self.tiers.iter().map(Limit::refill_time).fold(self.limit.refill_time(), u64::min)
    }

    /// The limit that `call` carries, if it carries one.
    #[inline(always)]
    pub fn own_limit(&self, call: &Call<'_>) -> Result<Option<Limit>> {
        if call.has_own_limit() { self.compile(call).map(Some) } else { Ok(None) }
    }

    fn compile(&self, call: &Call<'_>) -> Result<Limit> {
        let Settings { algorithm, quota, shape, .. } = &self.settings;
        let is_bucket =
            matches!(algorithm, AlgorithmName::TokenBucket | AlgorithmName::LeakyBucket);
        let fault = match (call.rate, call.tier, call.capacity) {
            (None, None, Some(capacity)) if *algorithm == AlgorithmName::Concurrency => {
                return shape.limit(&Quota { capacity, ..*quota }, &self.timezone);
            }
            (Some(_), ..)
                if matches!(algorithm, AlgorithmName::Concurrency | AlgorithmName::Login) =>
            {
                format!("a {algorithm} zone has no rate; leave it out")
            }
            (_, _, Some(_)) if !is_bucket => {
                format!("a {algorithm} zone has no capacity; leave it out")
            }
            (None, ..) => "a capacity needs a rate in the same call".to_owned(),
            (_, Some(_), _) => "a call takes a tier or a rate of its own, not both".to_owned(),
            (Some(rate), None, capacity) => {
                let base = match algorithm {
                    AlgorithmName::TokenBucket => Quota::of(rate),
                    _ => Quota { rate, ..*quota },
                };
                let quota = Quota { capacity: capacity.unwrap_or(base.capacity), ..base };
                return shape.limit(&quota, &self.timezone);
            }
        };
        Err(Error::argument(fault))
    }

    /// Checks the call's arguments and applies the lists. `own_limit` is from [`Self::own_limit`].
    #[inline(always)]
    pub fn plan<'a>(
        &'a self,
        key: &Key<'_>,
        call: &Call<'_>,
        own_limit: Option<&'a Limit>,
    ) -> Result<Plan<'a>> {
        self.plan_with(key, call, own_limit, |_| ())
    }

    /// As [`Self::plan`]. `on_identity` runs before the lists are searched, so that the caller can
    /// have the key's state fetched meanwhile.
    #[inline(always)]
    pub fn plan_with<'a>(
        &'a self,
        key: &Key<'_>,
        call: &Call<'_>,
        own_limit: Option<&'a Limit>,
        on_identity: impl FnOnce(Identity),
    ) -> Result<Plan<'a>> {
        if let (Some(identity), None, true) =
            (self.short_identity(key), &self.lists, call.is_plain())
        {
            return Ok(Plan { identity, limit: &self.limit, listing: Listing::Unlisted });
        }
        if call.cost > MAX_COST {
            return Err(cost_overflows(call.cost));
        }
        if call.color.is_some() && self.settings.algorithm != AlgorithmName::Srtcm {
            return Err(Error::argument("only an srtcm zone takes a color; leave it out"));
        }
        let account = self.account_in(key);
        let subject = account.as_ref().unwrap_or(key);
        let known = match (&self.lists, subject) {
            (None, _) => self
                .identifier
                .short_identity(subject)
                .or_else(|| self.identifier.identity(subject))
                .zip(Some(None)),
            (_, &Key::Ip(address)) => self.short_identity(subject).zip(Some(Some(address))),
            _ => self.short_identity(subject).zip(Some(None)),
        };
        let (identity, address) = match known {
            Some(known) => known,
            None => self.identifier.identify(subject)?,
        };
        if identity == Role::TOTAL {
            let limit = self.total().ok_or_else(|| self.fault("it has no total"))?;
            if call.duration != 0 {
                return Err(self.fault("a total takes no ban or override; grant it more"));
            }
            return Ok(Plan { identity, limit, listing: Listing::Unlisted });
        }
        let listing = match &self.lists {
            None => Listing::Unlisted,
            Some(lists) => {
                on_identity(identity);
                lists.find(identity, address)
            }
        };
        let limit = match (own_limit, call.tier, listing) {
            (Some(limit), ..) => limit,
            (_, Some(name), _) => self.tier(name)?,
            (.., Listing::Tier(index)) => self.tiers.get(usize::from(index)).unwrap_or(&self.limit),
            _ => &self.limit,
        };
        Ok(Plan { identity, limit, listing })
    }

    /// The answer to a call when no decision can be had. A caller's mistake is still an error.
    pub fn degrade(&self, op: Op, key: Key<'_>, call: &Call<'_>) -> Result<Verdict> {
        let own_limit = self.own_limit(call)?;
        let plan = self.plan(&key, call, own_limit.as_ref())?;
        self.accepts(op, call)?;
        if self.settings.algorithm == AlgorithmName::Login {
            self.origin(op, &key)?;
        }
        let verdict = plan.ruling(op).unwrap_or_else(|| self.degraded(op, plan.limit));
        Ok(if call.dry_run { verdict.unenforced() } else { self.enforce(verdict) })
    }

    /// The verdict that `on_error` gives under `limit`. An order that is not carried out never passes.
    pub fn degraded(&self, op: Op, limit: &Limit) -> Verdict {
        Verdict::degraded(
            if op.is_order() { OnError::Deny } else { self.settings.on_error },
            limit.limit(),
        )
    }

    /// `verdict` as the caller gets it.
    #[inline(always)]
    pub fn enforce(&self, verdict: Verdict) -> Verdict {
        if self.settings.dry_run { verdict.unenforced() } else { verdict }
    }

    fn tier(&self, name: &str) -> Result<&Limit> {
        let names = self.settings.tiers.iter().map(|tier| tier.0.as_str());
        match names.clone().position(|tier| tier == name) {
            Some(index) => Ok(&self.tiers[index]),
            None => Err(self.fault(unknown("tier", name, names))),
        }
    }
}

#[cold]
fn cost_overflows(cost: u64) -> Error {
    Error::argument(format!("cost {cost} is too large; write a whole number from 0 to {MAX_COST}"))
}
