//! One version of the rules, bound to its zones.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use arc_swap::Guard;
use arrayvec::ArrayVec;
use ratezone_core::config::Settings;
use ratezone_core::http::{Charge, Match, Matcher, RuleSet, is_named};
use ratezone_core::{MAX_REQUESTS, Op, Reason};

use super::headers::Policy;
use super::verdict::Place;
use super::warnings::Warnings;
use super::{Request, Verdict};
use crate::limiter::Blocking;
use crate::{Call, Decision, Error, Limiter, Result, Zone};

pub(super) struct Compiled {
    pub limiter: Limiter,
    pub matcher: Matcher,
    /// In the order of the rule set's.
    zones: Vec<BoundZone>,
    /// How many requests are being held, if any are to be.
    pub held: Option<Arc<AtomicU32>>,
    pub version: u64,
    /// A bit for the length of each header name that is wanted.
    header_lengths: u64,
    warnings: Warnings,
}

struct BoundZone {
    zone: Zone,
    /// Whether its own limit or a tier can give the outcome `delay`.
    delays: bool,
}

type Requests<'a> = ArrayVec<crate::Request<'a>, MAX_REQUESTS>;

impl Compiled {
    pub(super) fn new(
        limiter: &Limiter,
        set: Arc<RuleSet>,
        held: Option<Arc<AtomicU32>>,
        version: u64,
    ) -> Result<Self> {
        let bind = |settings: &Settings| {
            let mut quotas = settings.tiers.iter().map(|tier| &tier.1).chain([&settings.quota]);
            let delays = quotas.any(|quota| quota.undelayed != u64::MAX);
            Ok(BoundZone { zone: limiter.zone(&settings.name)?, delays })
        };
        let zones = set.zones.iter().map(bind).collect::<Result<_>>()?;
        let matcher = Matcher::new(set)?;
        let header_lengths = matcher.headers().iter().fold(0, |bits, name| bits | bit(name.len()));
        let (limiter, warnings) = (limiter.clone(), Warnings::default());
        Ok(Self { limiter, matcher, zones, held, version, header_lengths, warnings })
    }

    #[inline]
    fn check(&self, request: &Request<'_>, blocking: Blocking) -> Option<Verdict> {
        self.matcher.resolve(request, |found| {
            let mut verdict = Verdict::unlimited(found.client.address);
            if found.overflows {
                self.refuse_overflow(found, &mut verdict);
            } else if !found.charges.is_empty() {
                self.charge(found.charges, blocking, &mut verdict)?;
            } else if self.matcher.rule_set().rules.is_empty() {
                verdict.warning = self.warnings.no_rules();
            }
            if let (Some(sign), None) = (found.client.misconfigured, &verdict.warning) {
                verdict.warning = self.warnings.misconfigured(sign);
            }
            Some(verdict)
        })
    }

    fn charge(&self, charges: &[Charge<'_>], blocking: Blocking, to: &mut Verdict) -> Option<()> {
        let set = self.matcher.rule_set();
        let may_delay = |charge: &Charge<'_>| {
            let own = charge.call.burst.and_then(|burst| burst.undelayed);
            own.map_or(self.zones[charge.zone].delays, |level| level.get() != u64::MAX)
        };
        // The place is taken first: a request that was charged a delay could not be turned away.
        let mut place = None;
        let max_delay = match (charges.iter().any(may_delay), &self.held) {
            (false, _) => 0,
            (true, None) => set.responses.max_delay,
            (true, Some(held)) => {
                place = Place::take(held, set.responses.max_delayed);
                if place.is_some() { set.responses.max_delay } else { 0 }
            }
        };
        let mut requests = Requests::new();
        for charge in charges {
            let (zone, call) = (&self.zones[charge.zone].zone, Call { max_delay, ..charge.call });
            requests.push(crate::Request { zone, key: charge.key, call });
        }
        let (decision, index) = match self.decide(&requests, blocking, to) {
            Ok(decided) => decided?,
            Err(_) if blocking == Blocking::Never => return None,
            Err(error) => self.salvage(charges, &requests, &error, to),
        };
        let charge = &charges[index];
        to.place = place.filter(|_| !decision.delay.is_zero());
        to.policy = Policy::of(&decision, charge, set);
        (to.decision, to.status) = (Some(decision), charge.limit.status);
        Some(())
    }

    /// The decision, and the index of the request that it comes from.
    #[inline]
    fn decide(
        &self,
        requests: &[crate::Request<'_>],
        blocking: Blocking,
        verdict: &mut Verdict,
    ) -> Result<Option<(Decision, usize)>> {
        if requests.iter().any(|request| request.zone.has_slots) {
            return self.acquire(requests, blocking, verdict);
        } else if let [crate::Request { zone, key, call }] = requests {
            let decision = match blocking {
                Blocking::Allowed => Some(zone.call(Op::Check, *key, call)?),
                Blocking::Never => zone.try_call(Op::Check, *key, call)?,
            };
            return Ok(decision.map(|decision| (decision, 0)));
        }
        let decided = self.limiter.decide(Op::Check, requests, blocking)?;
        Ok(decided.map(|(verdict, at)| (Decision::new(verdict, requests[at].zone.name()), at)))
    }

    fn acquire(
        &self,
        requests: &[crate::Request<'_>],
        blocking: Blocking,
        verdict: &mut Verdict,
    ) -> Result<Option<(Decision, usize)>> {
        let hold = match blocking {
            Blocking::Allowed => Some(self.limiter.acquire_all(requests)?),
            Blocking::Never => self.limiter.try_acquire_all(requests)?,
        };
        Ok(hold.map(|hold| {
            let decision = hold.decision();
            verdict.hold = decision.allowed.then(|| hold.into());
            // A hold names only the zone. Of its requests, one that is enforced speaks for it.
            let in_zone =
                requests.iter().enumerate().filter(|it| it.1.zone.name() == decision.zone);
            (decision, in_zone.min_by_key(|it| it.1.call.dry_run).map_or(0, |it| it.0))
        }))
    }

    /// A call fails only where a zone has changed under rules that are not yet replaced. The limits
    /// that still fit their zones go on being applied.
    #[cold]
    fn salvage(
        &self,
        charges: &[Charge<'_>],
        requests: &[crate::Request<'_>],
        error: &Error,
        verdict: &mut Verdict,
    ) -> (Decision, usize) {
        verdict.warning = self.warnings.outdated(error);
        let fits = |it: &crate::Request<'_>| it.zone.peek(it.key, it.call).is_ok();
        let (places, fitting): (Vec<_>, Vec<_>) =
            requests.iter().copied().enumerate().filter(|it| fits(&it.1)).unzip();
        if !fitting.is_empty()
            && let Ok(Some((decision, index))) = self.decide(&fitting, Blocking::Allowed, verdict)
        {
            return (decision, places[index]);
        }
        let on_error = |at: &usize| self.matcher.rule_set().zones[charges[*at].zone].on_error;
        let strictest = (0..charges.len()).max_by_key(on_error).unwrap_or(0);
        let degraded = ratezone_core::Verdict::degraded(on_error(&strictest), 0);
        (Decision::new(degraded, requests[strictest].zone.name()), strictest)
    }

    #[cold]
    fn refuse_overflow(&self, found: &Match<'_>, verdict: &mut Verdict) {
        let (set, last) = (self.matcher.rule_set(), &found.charges[MAX_REQUESTS - 1]);
        let never = ratezone_core::Verdict::NEVER;
        let refusal = ratezone_core::Verdict::deny(Reason::NeverFits, 0, never);
        verdict.decision = Some(Decision::new(refusal, self.zones[last.zone].zone.name()));
        verdict.status = last.limit.status;
        verdict.warning = self.warnings.overflow(found.rules.iter().map(|&at| set.rules[at].line));
    }
}

#[inline]
fn bit(length: usize) -> u64 {
    1 << length.min(63)
}

/// The rules at one moment. See [`Gate::rules`](super::Gate::rules).
pub struct Rules(pub(super) Guard<Arc<Compiled>>);

impl Rules {
    /// See [`Gate::check`](super::Gate::check).
    #[inline]
    pub fn check(&self, request: &Request<'_>) -> Verdict {
        self.0.check(request, Blocking::Allowed).expect("a call that may block always decides")
    }

    /// See [`Gate::try_check`](super::Gate::try_check).
    #[inline]
    pub fn try_check(&self, request: &Request<'_>) -> Option<Verdict> {
        self.0.check(request, Blocking::Never)
    }

    /// The client's address, which needs only the request's `peer` and `headers`, and a warning to
    /// log, as from [`Verdict::take_warning`]. Nothing is charged. Requests that have no address,
    /// as on a Unix socket that is not trusted, share `0.0.0.0`.
    pub fn client_address(&self, request: &Request<'_>) -> (IpAddr, Option<String>) {
        let client = self.0.matcher.client(request);
        let warning = client.misconfigured.and_then(|sign| self.0.warnings.misconfigured(sign));
        (client.counted_address(), warning)
    }

    /// The names, in lower case, of the only headers that are read.
    pub fn header_names(&self) -> &[String] {
        self.0.matcher.headers()
    }

    /// Whether `name`, in any letter case, is one of [`Rules::header_names`].
    #[inline]
    pub fn wants_header(&self, name: &[u8]) -> bool {
        self.0.header_lengths & bit(name.len()) != 0
            && self.header_names().iter().any(|known| is_named(name, known))
    }

    /// Whether any key has the request's `user` in it.
    #[inline]
    pub fn wants_user(&self) -> bool {
        self.0.matcher.wants_user()
    }

    /// Whether any key has the request's `route` in it.
    #[inline]
    pub fn wants_route(&self) -> bool {
        self.0.matcher.wants_route()
    }

    /// A number that changes whenever the gate's rules do, for caching what is made from them.
    #[inline]
    pub fn version(&self) -> u64 {
        self.0.version
    }

    /// The rules themselves.
    #[doc(hidden)]
    pub fn rule_set(&self) -> &RuleSet {
        self.0.matcher.rule_set()
    }
}

impl std::fmt::Debug for Rules {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Rules").field("version", &self.version()).finish_non_exhaustive()
    }
}
