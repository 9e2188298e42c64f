//! One key's standing in one zone: what its next call would get, why, and until when.

use std::time::Duration;

use ratezone::{
    Call, Decision, Digest, ErrorKind, Key, Limiter, Order, OrderKind, Outcome, Reason, Result,
    Zone,
};
use ratezone_core::Shape;
use ratezone_core::config::Settings;
use ratezone_core::key::{Identifier, Secret};
use ratezone_core::units::grouped;
use serde_json::{Value, json};

use super::recent::{Recent, WINDOW};
use super::shown::{self, span};
use crate::control::json::{Json, describe_order};

/// Looks keys up, all at about one time.
pub(super) struct Inspector {
    pub zone_names: Vec<String>,
    pub recent: Recent,
    now: u64,
}

pub(super) struct Standing {
    /// With the shape that the zone would have on one host.
    pub settings: Settings,
    /// Its name, which has a digest for any secret.
    pub key: String,
    pub digest: Digest,
    /// Whether the digest would give away a secret.
    is_concealed: bool,
    pub decision: Decision,
    cost: u64,
    orders: Vec<Order>,
    /// The decision for all keys of a budget together.
    total: Option<Decision>,
    now: u64,
}

impl Inspector {
    pub(super) fn new(limiter: &Limiter) -> Result<Self> {
        let mut recent = Recent::new(WINDOW);
        let mut seen = limiter.observe(recent.wanted())?;
        recent.add(&mut seen);
        let zone_names = seen.zones.into_iter().map(|zone| zone.0.name).collect();
        Ok(Self { zone_names, recent, now: seen.time })
    }

    pub(super) fn standing(&self, zone: &Zone, key: Key<'_>, call: Call<'_>) -> Result<Standing> {
        let (mut settings, decision) = (zone.settings()?, zone.peek(key, call)?);
        settings.shape = settings.shape.localized().clone();
        let digest = zone.digest(key)?;
        let total = match settings.shape {
            Shape::Budget { total: Some(_), .. } if key != Key::TOTAL => {
                Some(zone.peek(Key::TOTAL, call.cost)?)
            }
            _ => None,
        };
        // A login's key goes on past the account.
        let named = match (&settings.shape, key) {
            (Shape::Login(_), Key::Parts(parts)) => {
                Key::Parts(parts.get(..settings.keys.kinds.len()).unwrap_or(parts))
            }
            _ => key,
        };
        let key = Identifier::new(&settings.keys, Secret::default()).name(named, digest.0);
        let orders = if decision.degraded() { Vec::new() } else { orders_on(zone, digest)? };
        let (cost, now, is_concealed) = (call.cost, self.now, false);
        Ok(Standing {
            settings,
            key: key.to_string(),
            digest,
            is_concealed,
            decision,
            cost,
            orders,
            total,
            now,
        })
    }
}

/// Only an administrator sees any.
fn orders_on(zone: &Zone, key: Digest) -> Result<Vec<Order>> {
    match zone.orders_on(key) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Vec::new()),
        listed => listed,
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Standing {
    /// Shows `name` for the key, and no digest.
    pub(super) fn conceal(&mut self, name: &str) {
        (self.key, self.is_concealed) = (name.to_owned(), true);
    }

    /// Its state, in a word.
    pub(super) fn state(&self) -> &'static str {
        let Decision { outcome, reason, limit, remaining, .. } = self.decision;
        // A stranger never has the tries that are kept for trusted sources.
        let is_untried = matches!(&self.settings.shape, Shape::Login(rules)
            if remaining == u64::from(rules.max_failures.saturating_sub(rules.reserved)));
        match (outcome, reason) {
            (_, Reason::DryRun) => "would_deny",
            (Outcome::Challenge, _) => "challenged",
            (Outcome::Delay, _) => "delayed",
            (Outcome::Allow, Reason::WithinLimit) if remaining >= limit || is_untried => "unused",
            (Outcome::Allow, Reason::WithinLimit) => "allowed",
            (_, Reason::OverLimit | Reason::NeverFits | Reason::ZoneFull) => "refused",
            _ => reason.as_str(),
        }
    }

    /// Whether there is anything to say of it.
    pub(super) fn is_notable(&self) -> bool {
        self.state() != "unused" || !self.orders.is_empty()
    }

    /// Why it is in that state.
    pub(super) fn why(&self) -> String {
        let Decision { outcome, reason, limit, remaining, .. } = self.decision;
        let left = format!("{} of {} left", grouped(remaining), grouped(limit));
        let is_exempted = |it: &Order| it.kind == OrderKind::Override(ratezone::Override::Exempt);
        match (reason, &self.settings.shape) {
            _ if outcome == Outcome::Challenge => {
                format!("too many failed logins, so the next needs a challenge; {left}")
            }
            _ if outcome == Outcome::Delay => format!(
                "it is ahead of the rate, so a call waits {}, or is refused if it will not wait",
                span(nanoseconds(self.decision.delay))
            ),
            (Reason::WithinLimit | Reason::NothingHeld, _) => left,
            (Reason::OverLimit, _) if self.total.is_some_and(|total| !total.allowed) => {
                "all keys together have spent the zone's total".to_owned()
            }
            (Reason::OverLimit, Shape::Login(_)) => {
                format!("it must wait after too many failed logins; {left}")
            }
            (Reason::OverLimit, Shape::Slots { .. }) => {
                format!("all its {} slots are in use", grouped(limit))
            }
            (Reason::OverLimit, Shape::Cooldown { .. }) => "it is cooling down".to_owned(),
            (Reason::OverLimit, Shape::Budget { .. }) => format!("its budget is spent; {left}"),
            (Reason::OverLimit, _) => format!("it is over the limit; {left}"),
            (Reason::NeverFits, _) => {
                format!("a cost of {} is more than it may ever use at once", grouped(self.cost))
            }
            (Reason::Exempt, _) if self.orders.iter().any(is_exempted) => {
                "an operator has exempted it".to_owned()
            }
            (Reason::Exempt, _) => "it is exempt from the limit".to_owned(),
            (Reason::Blocked, _) => "it is on the zone's block list".to_owned(),
            (Reason::Banned, _) => "it is banned".to_owned(),
            (Reason::Locked, _) => "the account is at its cap of failed logins".to_owned(),
            (Reason::ZoneFull, _) => "the zone has no room for a new key".to_owned(),
            (Reason::DryRun, _) => format!("only a dry run lets it through; {left}"),
            (Reason::Degraded, _) => "no decision can be had, so on_error decides".to_owned(),
        }
    }

    /// Until when it is in that state, if there is an end to wait for.
    pub(super) fn until(&self) -> Option<String> {
        let (Decision { reason, allowed, .. }, shape) = (self.decision, &self.settings.shape);
        match (self.decision.retry_after.map(nanoseconds), reason) {
            (None, Reason::Locked) => Some("it is reset, with ratectl reset".to_owned()),
            (None, _) => Some("the configuration changes".to_owned()),
            (_, Reason::OverLimit) if matches!(shape, Shape::Slots { .. }) => {
                Some("one of its slots is released".to_owned())
            }
            (Some(wait @ 1..), _) if !allowed => Some(self.moment(wait)),
            _ => None,
        }
    }

    fn moment(&self, wait: u64) -> String {
        let second = ratezone_core::units::SECOND;
        let end = self.now.saturating_add(wait).saturating_add(second - 1);
        format!("{}, in {}", shown::timestamp(end, 0), span(wait))
    }

    /// Whatever else bears on it, each with a label.
    pub(super) fn details(&self, recent: &Recent) -> Vec<(&'static str, String)> {
        let mut details = Vec::new();
        if !self.decision.reset_after.is_zero() {
            details.push(("as new", self.moment(nanoseconds(self.decision.reset_after))));
        }
        if let Some(percent) = self.decision.threshold {
            details.push(("threshold", format!("{percent}% or more of the budget is spent")));
        }
        if let Some(Decision { remaining, limit, .. }) = self.total {
            details.push(("total", format!("{} of {} left", grouped(remaining), grouped(limit))));
        }
        for order in &self.orders {
            let until = format!("until {}", self.moment(order.time_left));
            details.push(match &order.kind {
                OrderKind::Ban(1) => ("ban", until),
                OrderKind::Ban(count) => ("ban", format!("number {count} in a row, {until}")),
                OrderKind::Override(with) => ("override", format!("{with}, {until}")),
                OrderKind::Grant(amount) => ("grant", format!("{}, {until}", grouped(*amount))),
            });
        }
        details.extend(self.refusals(recent).map(|it| {
            let (count, window, age) = (it.shown_count(), span(recent.span()), recent.age(&it));
            ("refusals", format!("{count} in the last {window}, the latest {} ago", span(age)))
        }));
        details
    }

    pub(super) fn refusals<'a>(&self, recent: &'a Recent) -> Option<super::recent::Offender<'a>> {
        recent.offenders(|event, _| self.is_subject_of(event)).into_iter().next()
    }

    pub(super) fn is_subject_of(&self, event: &ratezone_core::Event) -> bool {
        event.zone == self.decision.zone && event.identity == self.digest.0
    }

    pub(super) fn to_json(&self, recent: &Recent) -> Value {
        let after = |wait| shown::timestamp(self.now.saturating_add(wait), 3);
        let orders = self.orders.iter().map(|order| {
            let mut fields = json!({"until": after(order.time_left)});
            describe_order(order, &mut fields);
            fields
        });
        let wait = self.decision.retry_after.filter(|wait| !wait.is_zero());
        let decision = |it: &Decision| Json(it).to_string().parse::<Value>().ok();
        let count = || self.refusals(recent).map_or(0, |it| it.count);
        json!({
            "zone": self.decision.zone,
            "key": self.key,
            "digest": (!self.is_concealed).then(|| self.digest.to_string()),
            "state": self.state(),
            "why": self.why(),
            "until": wait.map(|wait| after(nanoseconds(wait))),
            "decision": decision(&self.decision),
            "total": self.total.as_ref().and_then(decision),
            "orders": (!recent.is_hidden).then(|| Vec::from_iter(orders)),
            "recent_refusals": (!recent.is_hidden).then(count),
        })
    }

    /// Its lines, each with a label.
    pub(super) fn lines(&self, recent: &Recent) -> Vec<(&'static str, String)> {
        let mut lines =
            vec![("state", format!("{}: {}", self.state().replace('_', " "), self.why()))];
        lines.extend(self.until().map(|until| ("until", until)));
        lines.extend(self.details(recent));
        lines
    }

    /// The zone and its limit.
    pub(super) fn zone(&self) -> String {
        let Settings { name, algorithm, .. } = &self.settings;
        shown::escaped(&format!("{name} ({algorithm}, {})", self.settings.summary()))
    }
}
