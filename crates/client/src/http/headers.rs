//! The header fields that tell a client of its limit.

use std::fmt::NumBuffer;
use std::time::{Duration, SystemTime};

use arrayvec::ArrayString;
use ratezone_core::config::{AlgorithmName, MAX_NAME_BYTES};
use ratezone_core::http::{Charge, RuleSet};
use ratezone_core::units::SECOND;

use super::Verdict;
use crate::{Decision, Reason};

/// The largest integer of a structured field (RFC 9651).
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// The name of a header that ratezone sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum HeaderName {
    RateLimit,
    RateLimitPolicy,
    XRateLimitLimit,
    XRateLimitRemaining,
    XRateLimitReset,
    RetryAfter,
    ContentType,
    ContentLength,
    CacheControl,
}

impl HeaderName {
    /// Every name, each at the index `name as usize`.
    pub const ALL: [Self; 9] = [
        Self::RateLimit,
        Self::RateLimitPolicy,
        Self::XRateLimitLimit,
        Self::XRateLimitRemaining,
        Self::XRateLimitReset,
        Self::RetryAfter,
        Self::ContentType,
        Self::ContentLength,
        Self::CacheControl,
    ];

    /// The name as HTTP/1.1 usually spells it. HTTP/2 and ASGI want it in lower case.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::RateLimit => "RateLimit",
            Self::RateLimitPolicy => "RateLimit-Policy",
            Self::XRateLimitLimit => "X-RateLimit-Limit",
            Self::XRateLimitRemaining => "X-RateLimit-Remaining",
            Self::XRateLimitReset => "X-RateLimit-Reset",
            Self::RetryAfter => "Retry-After",
            Self::ContentType => "Content-Type",
            Self::ContentLength => "Content-Length",
            Self::CacheControl => "Cache-Control",
        }
    }
}

impl std::fmt::Display for HeaderName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// What the client is told of the limit that decided.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    /// The seconds in which the whole limit is refilled, or 0 if it never is.
    window: u64,
    is_concurrency: bool,
    standard: bool,
    legacy: bool,
}

impl Policy {
    /// `None` where the numbers are not those of a limit that is enforced on this client.
    #[inline]
    pub(super) fn of(decision: &Decision, charge: &Charge<'_>, set: &RuleSet) -> Option<Self> {
        let zone = &set.zones[charge.zone];
        let is_counted =
            matches!(decision.reason, Reason::WithinLimit | Reason::OverLimit | Reason::NeverFits);
        if !is_counted || zone.dry_run || charge.call.dry_run {
            return None;
        }
        // A decision does not say that a list put its key in a tier, but its size gives it away.
        let mut tiers = zone.tiers.iter();
        let tier = match charge.call.tier {
            Some(name) => tiers.find(|tier| tier.0 == name),
            None if decision.limit == zone.quota.capacity || charge.call.burst.is_some() => None,
            None => tiers.find(|tier| tier.1.capacity == decision.limit),
        };
        let rate = tier.map_or(&zone.quota, |tier| &tier.1).rate;
        let window = match rate.count() {
            0 => 0,
            count if count == decision.limit => rate.period().div_ceil(SECOND),
            count => (u128::from(decision.limit) * u128::from(rate.period()))
                .div_ceil(u128::from(count) * u128::from(SECOND))
                .min(MAX_INTEGER.into()) as u64,
        };
        Some(Self {
            window,
            is_concurrency: zone.algorithm == AlgorithmName::Concurrency,
            standard: set.responses.ratelimit_headers,
            legacy: set.responses.x_ratelimit_headers,
        })
    }
}

impl Verdict {
    /// Whether [`Verdict::headers`] has any to give.
    #[inline]
    pub fn has_headers(&self) -> bool {
        !self.allowed() || self.policy.is_some_and(|policy| policy.standard || policy.legacy)
    }

    /// Gives `add` the headers for the application's own response, whose status is `status`: the
    /// `RateLimit` fields, and on a refusal `Retry-After`. Values are ASCII.
    #[inline]
    pub fn headers(&self, status: u16, mut add: impl FnMut(HeaderName, &str)) {
        let Some(decision) = &self.decision else { return };
        let retry_after = self.retry_after();
        if let Some(seconds) = retry_after {
            add(HeaderName::RetryAfter, seconds.format_into(&mut NumBuffer::new()));
        }
        // A client that heeded the fields on a redirect might not follow it.
        let Some(policy) = self.policy.filter(|_| status / 100 != 3) else { return };
        let window = retry_after.unwrap_or_else(|| whole_seconds(decision.reset_after));
        if policy.standard {
            // Draft 12 calls them `a` and `w`, and those before it `r` and `t`. Each ignores the rest.
            let mut item = Item::named(decision.zone);
            let name = item.0.len();
            let mut digits = [const { NumBuffer::new() }; 3];
            let [remaining, seconds, other] = &mut digits;
            let remaining = decision.remaining.min(MAX_INTEGER).format_into(remaining);
            let seconds = window.min(MAX_INTEGER).format_into(seconds);
            for (available, until) in [(";a=", ";w="), (";r=", ";t=")] {
                item.parameter(available, remaining);
                if !policy.is_concurrency {
                    item.parameter(until, seconds);
                }
            }
            add(HeaderName::RateLimit, &item.0);
            item.0.truncate(name);
            item.parameter(";q=", decision.limit.min(MAX_INTEGER).format_into(other));
            if policy.is_concurrency {
                item.parameter(";qu=", "\"concurrent-requests\"");
            } else if policy.window > 0 {
                item.parameter(";w=", policy.window.format_into(other));
            }
            add(HeaderName::RateLimitPolicy, &item.0);
        }
        if policy.legacy {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let wait = decision.retry_after.filter(|_| !decision.allowed);
            let reset = whole_seconds(now.saturating_add(wait.unwrap_or(decision.reset_after)));
            let mut digits = NumBuffer::new();
            add(HeaderName::XRateLimitLimit, decision.limit.format_into(&mut digits));
            add(HeaderName::XRateLimitRemaining, decision.remaining.format_into(&mut digits));
            add(HeaderName::XRateLimitReset, reset.format_into(&mut digits));
        }
    }

    /// For a refusal that waiting will end, the whole seconds to wait.
    #[inline]
    pub(super) fn retry_after(&self) -> Option<u64> {
        let wait = self.decision.as_ref().filter(|decision| !decision.allowed)?.retry_after?;
        Some(whole_seconds(wait).max(1))
    }
}

#[inline]
fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add(u64::from(time.subsec_nanos() > 0))
}

/// An item of a structured field. A zone's name needs no escaping in one.
struct Item(ArrayString<{ MAX_NAME_BYTES + 2 + 4 * 18 }>);

impl Item {
    #[inline]
    fn named(zone: &str) -> Self {
        let mut text = ArrayString::new();
        text.push('"');
        text.push_str(zone.get(..MAX_NAME_BYTES).unwrap_or(zone));
        text.push('"');
        Self(text)
    }

    #[inline(always)]
    fn parameter(&mut self, name: &str, value: &str) {
        self.0.push_str(name);
        self.0.push_str(value);
    }
}
