//! Finding every key that a customer may be counted under.
//!
//! Keys come from the matcher that serves real requests. With no sample request, each limit is put
//! to it alone, in a rule that matches anything.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use ratezone::{Call, ErrorKind, Key, Limiter, Result};
use ratezone_core::Shape;
use ratezone_core::http::{
    Charge, Condition, Field, KeyPart, Match, Matcher, Peer, Request, Rule, RuleLimit, RuleSet,
};
use ratezone_core::key::KeyKind;

use super::report::{Finding, Report};
use crate::control::watch::shown::escaped;
use crate::control::watch::standing::Inspector;

/// What the operator knows.
pub(super) struct Customer {
    pub address: Option<IpAddr>,
    pub token: Option<Vec<u8>>,
    pub user: Option<String>,
    /// A method and a target.
    pub request: Option<(String, String)>,
    pub headers: Vec<(Vec<u8>, Vec<u8>)>,
    pub tier: Option<String>,
}

struct Search<'a> {
    limiter: &'a Limiter,
    inspector: &'a Inspector,
    customer: &'a Customer,
    report: Report,
    /// Where in the report each zone and key is, by its tier and its burst.
    places: HashMap<(String, [u64; 2], String), usize>,
    /// The zones that could not be looked in, for want of some part of a key.
    skipped: BTreeSet<String>,
}

pub(super) fn run(
    limiter: &Limiter,
    inspector: &Inspector,
    rules: Arc<RuleSet>,
    customer: &Customer,
) -> Result<Report> {
    let report = Report { address: customer.address, ..Report::default() };
    let (places, skipped) = Default::default();
    let mut search = Search { limiter, inspector, customer, report, places, skipped };
    if customer.request.is_some() {
        search.follow_request(rules)?;
    } else {
        search.try_each_limit(&rules)?;
        for name in &inspector.zone_names {
            let tried = search.try_zone(name);
            search.go_on_without(name, tried)?;
        }
    }
    let Search { mut report, skipped, .. } = search;
    if !skipped.is_empty() {
        report.notes.push(format!(
            "Not looked up, since their keys need an address, a token or a request too: limits \
             in {}.",
            Vec::from_iter(skipped).join(", ")
        ));
    }
    report.findings.sort_by_key(|it| it.standing.decision.allowed);
    Ok(report)
}

fn describe(rule: &Rule) -> String {
    format!("{} (line {})", rule.name, rule.line)
}

impl Search<'_> {
    fn follow_request(&mut self, rules: Arc<RuleSet>) -> Result<()> {
        let customer = self.customer;
        customer.resolve(&Matcher::new(rules.clone())?, |found| {
            let names = found.rules.iter().map(|&index| describe(&rules.rules[index]));
            (self.report.rules, self.report.overflows) = (Some(names.collect()), found.overflows);
            self.report.address = found.client.address;
            if found.client.is_proxy && found.client.address.is_some() {
                let note = "The address is a proxy's, so all its users share these keys.";
                self.report.notes.push(note.to_owned());
            }
            found.charges.iter().try_for_each(|charge| self.add_charge(&rules, charge))
        })
    }

    fn try_each_limit(&mut self, rules: &RuleSet) -> Result<()> {
        let address = self.customer.address;
        // Only what an address settles is tested.
        let is_in =
            |it: &Condition| Some(rules.networks.get(it.addresses?)?.contains(Some(address?)));
        let is_left_out = |when: &[Condition], except: &[Condition]| {
            let is_all =
                |it: &Condition| *it == Condition { addresses: it.addresses, ..Default::default() };
            (!when.is_empty() && when.iter().all(|it| is_in(it) == Some(false)))
                || except.iter().any(|it| is_all(it) && is_in(it) == Some(true))
        };
        for rule in &rules.rules {
            if is_in(&rule.condition) == Some(false) || is_left_out(&rule.when, &rule.except) {
                continue;
            }
            for limit in rule.limits.iter().filter(|it| !is_left_out(&it.when, &it.except)) {
                let Some(zone) = rules.zones.get(limit.zone) else { continue };
                let needs_request = |part: &KeyPart| {
                    matches!(part, KeyPart::Host | KeyPart::Method | KeyPart::Path | KeyPart::Uri)
                };
                if limit.key.iter().any(needs_request) {
                    self.skipped.insert(zone.name.clone());
                    continue;
                }
                let (when, except) = (Vec::new(), Vec::new());
                let alone = Rule {
                    name: rule.name.clone(),
                    line: rule.line,
                    group: None,
                    condition: Condition::default(),
                    limits: vec![RuleLimit { zone: 0, when, except, ..limit.clone() }],
                    when: Vec::new(),
                    except: Vec::new(),
                };
                let (zones, responses) = (vec![zone.clone()], rules.responses.clone());
                let set = RuleSet { rules: vec![alone], zones, responses, ..RuleSet::default() };
                let (matcher, customer) = (Matcher::new(set)?, self.customer);
                customer.resolve(&matcher, |found| {
                    found.charges.iter().try_for_each(|it| self.add_charge(matcher.rule_set(), it))
                })?;
            }
        }
        Ok(())
    }

    fn add_charge(&mut self, rules: &RuleSet, charge: &Charge<'_>) -> Result<()> {
        let zone = &rules.zones[charge.zone].name;
        // A part that is missing has become the address, and no address has become this one.
        let nobody = Key::Ip(std::net::Ipv4Addr::UNSPECIFIED.into());
        if self.customer.address.is_none() && charge.key.parts()?.contains(&nobody) {
            self.skipped.insert(zone.clone());
            return Ok(());
        }
        let is_sent = |part: &KeyPart| matches!(part, KeyPart::Field(_) | KeyPart::Uri);
        let has_token = self.customer.token.is_some() && charge.limit.key.iter().any(is_sent);
        let added = self.add(zone, charge.key, charge.call, has_token).map(|finding| {
            finding.rules.push(describe(&rules.rules[charge.rule]));
            finding.rules.dedup();
        });
        self.go_on_without(zone, added)
    }

    /// A global zone that is out of reach must not hide what the others say.
    fn go_on_without(&mut self, zone: &str, tried: Result<()>) -> Result<()> {
        match tried {
            Err(error) if matches!(error.kind(), ErrorKind::NoDaemon | ErrorKind::Io) => {
                let note = format!("Zone {zone} could not be asked: {}", escaped(error.message()));
                if !self.report.notes.contains(&note) {
                    self.report.notes.push(note);
                }
                Ok(())
            }
            other => other,
        }
    }

    /// Looks for the keys that an application's own calls might use.
    fn try_zone(&mut self, name: &str) -> Result<()> {
        let Customer { address, token, user, tier, .. } = self.customer;
        let settings = self.limiter.zone(name)?.settings()?;
        let [kind] = settings.keys.kinds[..] else { return Ok(()) };
        let (address, user) = (address.map(Key::Ip), user.as_ref().map(Key::from));
        let tier = tier.as_deref().filter(|tier| settings.tiers.iter().any(|it| it.0 == *tier));
        let call = Call { tier, max_delay: u64::MAX, ..Call::new() };
        if matches!(settings.shape.localized(), Shape::Login(_)) {
            // An account that nobody has shows what the address alone has brought on.
            let account = user.or(address.map(|_| Key::from("(any account)")));
            let parts = Vec::from_iter(account.into_iter().chain(address));
            return self.try_key(name, Key::Parts(&parts), call, false);
        }
        let is_free = matches!(kind, KeyKind::Text | KeyKind::Secret);
        let spelt = self.customer.address.map(|address| address.to_string());
        let keys = [
            (address.filter(|_| is_free || kind == KeyKind::Ip), false),
            (spelt.as_ref().map(Key::from).filter(|_| is_free), false),
            (token.as_ref().map(Key::from).filter(|_| is_free), true),
            (user.filter(|_| kind != KeyKind::Ip), false),
        ];
        keys.into_iter().try_for_each(|(key, is_token)| {
            key.map_or(Ok(()), |key| self.try_key(name, key, call, is_token))
        })
    }

    fn try_key(&mut self, zone: &str, key: Key<'_>, call: Call<'_>, is_token: bool) -> Result<()> {
        let digest = match self.limiter.zone(zone)?.digest(key) {
            Err(error) if error.kind() == ErrorKind::InvalidKey => return Ok(()),
            digest => digest?,
        };
        if !self.report.has(zone, digest) {
            self.add(zone, key, call, is_token)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        zone: &str,
        key: Key<'_>,
        call: Call<'_>,
        has_token: bool,
    ) -> Result<&mut Finding> {
        let (zone, findings) = (self.limiter.zone(zone)?, &mut self.report.findings);
        let terms = format!("{call:?}");
        let place = (zone.name().to_owned(), zone.digest(key)?.0, terms);
        let index = *self.places.entry(place).or_insert(findings.len());
        if index == findings.len() {
            let mut standing = self.inspector.standing(&zone, key, call)?;
            // A zone of text would show the token, and a short one is its own digest.
            if has_token && !standing.settings.keys.kinds.contains(&KeyKind::Secret) {
                standing.conceal("(made from the token)");
            }
            findings.push(Finding { standing, rules: Vec::new() });
        }
        Ok(&mut findings[index])
    }
}

impl Customer {
    /// Puts the customer's request to `matcher`, with the token wherever a key is read from.
    fn resolve<T>(&self, matcher: &Matcher, then: impl FnOnce(&Match<'_>) -> T) -> T {
        let (method, mut target) = self.request.clone().unwrap_or(("GET".into(), "/".into()));
        let mut headers = self.headers.clone();
        let limits = matcher.rule_set().rules.iter().flat_map(|rule| &rule.limits);
        let mut placed = Vec::new();
        for part in limits.flat_map(|limit| &limit.key) {
            let (KeyPart::Field(field), Some(token)) = (part, &self.token) else { continue };
            if placed.contains(&field) {
                continue;
            }
            placed.push(field);
            let encoded = || token.iter().map(|byte| format!("%{byte:02x}")).collect::<String>();
            let is_given = |name: &str| {
                self.headers.iter().any(|it| it.0.eq_ignore_ascii_case(name.as_bytes()))
            };
            match field {
                Field::Header(name) if !is_given(name) => {
                    headers.push((name.clone().into(), token.clone()));
                }
                Field::Cookie(name) if !is_given("cookie") => {
                    headers.push(("cookie".into(), format!("{name}={}", encoded()).into()));
                }
                Field::Query(name) if !target.contains(&format!("{name}=")) => {
                    let joiner = if target.contains('?') { '&' } else { '?' };
                    target += &format!("{joiner}{name}={}", encoded());
                }
                _ => {}
            }
        }
        let headers: Vec<_> = headers.iter().map(|(name, value)| (&name[..], &value[..])).collect();
        let request = Request {
            headers: &headers,
            user: self.user.as_deref().map(str::as_bytes),
            tier: self.tier.as_deref(),
            ..Request::new(&method, &target, self.address.map_or(Peer::Unix, Peer::Ip))
        };
        matcher.resolve(&request, then)
    }
}
