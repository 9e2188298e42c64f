//! From one limit of a rule to a key and a call that its zone cannot refuse as a mistake.

use std::borrow::Cow;
use std::net::IpAddr;
use std::ops::{ControlFlow, Range};

use smallvec::SmallVec;

use super::address::parse_node;
use super::condition::Subject;
use super::{Client, Cost, Field, KeyPart, Peer, Rule, RuleLimit};
use crate::config::Settings;
use crate::key::{Identifier, KeyKind, KeyRules, MAX_KEY_BYTES, Secret};
use crate::{Burst, Call, Key};

/// One call of a request's `check_all`.
#[derive(Clone, Copy)]
pub struct Charge<'a> {
    /// The zone's index in the rule set's `zones`.
    pub zone: usize,
    /// The key. It may be a credential: show it only if the zone's keys are not secret.
    pub key: Key<'a>,
    /// The arguments. `max_delay` is the configured one.
    pub call: Call<'a>,
    /// The index of the first rule that asks for it.
    pub rule: usize,
    /// That rule's limit.
    pub limit: &'a RuleLimit,
}

#[derive(PartialEq)]
enum Part<'a> {
    Address(IpAddr),
    Text(Cow<'a, [u8]>),
}

struct Draft<'a> {
    parts: Range<usize>,
    call: Call<'a>,
    rule: usize,
    limit: &'a RuleLimit,
}

/// The charges of one request, as they are gathered.
#[derive(Default)]
pub(super) struct Charges<'a> {
    parts: SmallVec<Part<'a>, 8>,
    drafts: SmallVec<Draft<'a>, 4>,
}

/// What a charge is made from.
pub(super) struct Source<'a> {
    pub subject: Subject<'a>,
    pub client: Client,
    pub zones: &'a [Settings],
    pub max_delay: u64,
}

impl<'a> Charges<'a> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.drafts.len()
    }

    #[inline]
    pub(super) fn add(&mut self, from: &Source<'a>, rule: (usize, &'a Rule), limit: &'a RuleLimit) {
        let zone = &from.zones[limit.zone];
        let (start, mut unbannable) = (self.parts.len(), false);
        let room = MAX_KEY_BYTES / limit.key.len();
        for (index, part) in limit.key.iter().enumerate() {
            let kind = *zone.keys.kinds.get(index).unwrap_or(&zone.keys.kinds[0]);
            if let (KeyPart::Peer, Peer::Ip(peer)) = (part, from.subject.request.peer) {
                let peer = peer.to_canonical();
                unbannable |= from.client.is_proxy || from.client.address != Some(peer);
                self.parts.push(Part::Address(peer));
                continue;
            }
            let text = text_of(part, &from.subject, rule.1);
            let part = text.filter(|text| text.len() <= room).and_then(|text| fit(text, kind));
            unbannable |= part.is_none() && from.client.is_proxy;
            self.parts.push(part.unwrap_or(Part::Address(from.client.counted_address())));
        }
        let known = |tier: &&str| zone.tiers.iter().any(|known| known.0 == *tier);
        let call = Call {
            cost: cost_of(&limit.cost, &from.subject),
            max_delay: from.max_delay,
            tier: limit.tier.as_deref().or(from.subject.request.tier.filter(known)),
            burst: limit.burst,
            dry_run: limit.dry_run,
            unbannable,
            ..Call::new()
        };
        let (earlier, key) = self.parts.split_at(start);
        let is_same = |draft: &&mut Draft<'_>| {
            draft.limit.zone == limit.zone && earlier[draft.parts.clone()] == *key
        };
        match self.drafts.iter_mut().find(is_same) {
            Some(draft) => {
                merge(draft, call, rule.0, limit);
                self.parts.truncate(start);
            }
            None => {
                let parts = start..self.parts.len();
                self.drafts.push(Draft { parts, call, rule: rule.0, limit });
            }
        }
    }

    #[inline]
    pub(super) fn with<T>(&self, then: impl FnOnce(&[Charge<'_>]) -> T) -> T {
        let mut keys = SmallVec::<Key<'_>, 8>::new();
        for part in &self.parts {
            keys.push(match part {
                Part::Address(address) => Key::Ip(*address),
                Part::Text(text) => Key::Text(text),
            });
        }
        let mut charges = SmallVec::<Charge<'_>, 4>::new();
        for &Draft { ref parts, call, rule, limit } in &self.drafts {
            let key = match &keys[parts.clone()] {
                [only] => *only,
                parts => Key::Parts(parts),
            };
            charges.push(Charge { zone: limit.zone, key, call, rule, limit });
        }
        then(&charges)
    }
}

/// Two rules that name one key of one zone charge it once, in the stricter way.
#[cold]
fn merge<'a>(draft: &mut Draft<'a>, call: Call<'a>, rule: usize, limit: &'a RuleLimit) {
    let least = |a: Option<_>, b: Option<_>| a.into_iter().chain(b).min();
    match (draft.call.dry_run, call.dry_run) {
        (false, true) => return,
        (true, false) => return (draft.call, draft.rule, draft.limit) = (call, rule, limit),
        _ => {}
    }
    draft.call.cost = draft.call.cost.max(call.cost);
    draft.call.tier = draft.limit.tier.as_deref().or(call.tier);
    draft.call.burst = match (draft.call.burst, call.burst) {
        (Some(a), Some(b)) => Some(Burst {
            capacity: least(a.capacity, b.capacity),
            undelayed: least(a.undelayed, b.undelayed),
        }),
        (a, b) => a.or(b),
    };
}

/// `None` stands for the client's address, which is also what replaces a missing identity.
#[inline]
fn text_of<'a>(part: &'a KeyPart, subject: &Subject<'a>, rule: &'a Rule) -> Option<Cow<'a, [u8]>> {
    let Subject { request, host, path, query, .. } = *subject;
    let from_client = match part {
        KeyPart::Address | KeyPart::Peer => return None,
        KeyPart::Host => return Some(host.into()),
        KeyPart::Method if request.method.iter().any(u8::is_ascii_lowercase) => {
            return Some(request.method.to_ascii_uppercase().into());
        }
        KeyPart::Method => return Some(request.method.into()),
        KeyPart::Uri if !query.is_empty() => return Some([path, b"?", query].concat().into()),
        KeyPart::Path | KeyPart::Uri => return Some(path.into()),
        KeyPart::Route => return Some(request.route.unwrap_or(rule.name.as_bytes()).into()),
        KeyPart::Text(text) => return Some(text.as_bytes().into()),
        KeyPart::User => request.user?.into(),
        KeyPart::Field(field) => field.identity(request, query)?,
    };
    // An identity spelt as an address must not spend the allowance of that address.
    Some(match parse_node(from_client.trim_ascii()) {
        Some(_) => [b"=", &*from_client].concat().into(),
        None => from_client,
    })
}

/// `text` as a part of a key of `kind`, if it can be one.
#[inline]
fn fit(text: Cow<'_, [u8]>, kind: KeyKind) -> Option<Part<'_>> {
    let is_valid = match kind {
        KeyKind::Text | KeyKind::Secret => !text.is_empty(),
        KeyKind::Ip => return parse_node(text.strip_prefix(b"=")?).map(Part::Address),
        KeyKind::Account | KeyKind::Email => {
            let rules = KeyRules { kinds: vec![kind], ..KeyRules::default() };
            Identifier::new(&rules, Secret::default()).identify(&Key::Text(&text)).is_ok()
        }
    };
    is_valid.then_some(Part::Text(text))
}

#[inline]
fn cost_of(cost: &Cost, subject: &Subject<'_>) -> u64 {
    let (from, per, default, unreadable, max) = match *cost {
        Cost::Fixed(cost) => return cost,
        Cost::Read { ref from, per, default, unreadable, max } => {
            (from, per, default, unreadable, max)
        }
    };
    let request = subject.request;
    // Of several values the application may take any, so the dearest counts.
    let mut dearest = None;
    let mut read = |text: &[u8]| {
        let cost = number(text).map_or(unreadable, |number| number.div_ceil(per).clamp(1, max));
        dearest = dearest.max(Some(cost));
        ControlFlow::Continue(())
    };
    let _ = match from {
        Some(field) => Field::each(field, request, subject.query, |text| read(&text)),
        None => request.header("content-length").filter(|text| !text.is_empty()).try_for_each(read),
    };
    // HTTP/2 has no Transfer-Encoding, so there only the method tells of a body of unknown size.
    let has_body = || {
        let is_method = |name: &&str| name.as_bytes().eq_ignore_ascii_case(request.method);
        request.header("transfer-encoding").next().is_some()
            || dearest.is_none() && ["POST", "PUT", "PATCH"].iter().any(is_method)
    };
    if from.is_none() && has_body() { unreadable } else { dearest.unwrap_or(default) }
}

fn number(text: &[u8]) -> Option<u64> {
    text.iter().try_fold(0_u64, |number, &byte| {
        Some(number.saturating_mul(10).saturating_add(char::from(byte).to_digit(10)?.into()))
    })
}
