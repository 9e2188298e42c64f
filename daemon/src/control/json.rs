//! Decisions and orders as JSON.

use std::fmt::{self, NumBuffer};
use std::time::Duration;

use arrayvec::ArrayString;
use ratezone::{Color, Decision, Order, OrderKind, Override};
use ratezone_core::config::MAX_NAME_BYTES;
use ratezone_core::units::seconds_text;
use serde_json::Value;

use super::watch::shown;

/// Times are written from their nanoseconds, so that a wait is never rounded down. Every string
/// is a zone's name or a word of the vocabulary, and none of those needs escaping.
pub(crate) struct Json<'a>(pub &'a Decision);

fn seconds(time: Duration) -> ArrayString<21> {
    seconds_text(time.as_nanos().try_into().unwrap_or(u64::MAX))
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Decision { outcome, allowed, limit, remaining, zone, reason, would_deny, .. } = *self.0;
        // A hold that took nothing has no zone.
        let zone = Some(zone).filter(|zone| !zone.is_empty());
        let mut digits = NumBuffer::new();
        let mut object = Object(ArrayString::new());
        object.word("{\"outcome\":", Some(outcome.as_str()));
        object.value(",\"allowed\":", Some(if allowed { "true" } else { "false" }));
        object.value(",\"limit\":", Some(limit.format_into(&mut digits)));
        object.value(",\"remaining\":", Some(remaining.format_into(&mut digits)));
        object.value(",\"retry_after\":", self.0.retry_after.map(seconds).as_deref());
        object.value(",\"reset_after\":", Some(&seconds(self.0.reset_after)));
        object.value(",\"delay\":", Some(&seconds(self.0.delay)));
        object.word(",\"zone\":", zone.map(|zone| zone.get(..MAX_NAME_BYTES).unwrap_or(zone)));
        object.word(",\"reason\":", Some(reason.as_str()));
        object.word(",\"color\":", self.0.color.map(Color::as_str));
        object.value(",\"would_deny\":", Some(if would_deny { "true" } else { "false" }));
        object.value(
            ",\"threshold\":",
            self.0.threshold.map(|it| u64::from(it).format_into(&mut digits)),
        );
        object.0.push('}');
        formatter.write_str(&object.0)
    }
}

/// A decision's fields so far. `write!` would take ten times as long as the decision did.
struct Object(ArrayString<{ 384 + MAX_NAME_BYTES }>);

impl Object {
    #[inline(always)]
    fn value(&mut self, label: &str, text: Option<&str>) {
        self.0.push_str(label);
        self.0.push_str(text.unwrap_or("null"));
    }

    #[inline(always)]
    fn word(&mut self, label: &str, word: Option<&str>) {
        self.value(label, word.and(Some("\"")));
        if let Some(word) = word {
            self.0.push_str(word);
            self.0.push('"');
        }
    }
}

/// The decision of a call that takes a hold, and the hold's token if it was allowed.
pub(crate) fn with_token(decision: &Decision, token: &str) -> String {
    let (fields, token) = (Json(decision).to_string(), decision.allowed.then_some(token));
    format!("{},\"hold\":{}}}", &fields[..fields.len() - 1], Value::from(token))
}

/// Adds what `order` is, and its `time_left`, to the object `fields`.
pub(crate) fn describe_order(order: &Order, fields: &mut Value) {
    fields["kind"] = order.kind.as_str().into();
    match &order.kind {
        OrderKind::Ban(count) => fields["bans"] = (*count).into(),
        OrderKind::Override(with) => describe_override(with, fields),
        OrderKind::Grant(amount) => fields["amount"] = (*amount).into(),
    }
    fields["time_left"] = shown::seconds(order.time_left);
}

/// Adds the argument that gives an override, which an exemption lacks, to the object `fields`.
pub(crate) fn describe_override(with: &Override, fields: &mut Value) {
    match with {
        Override::Exempt => {}
        Override::Tier(tier) => fields["tier"] = tier.as_str().into(),
        Override::Rate(rate) => fields["rate"] = rate.to_string().into(),
        Override::Capacity(capacity) => fields["capacity"] = (*capacity).into(),
    }
}
