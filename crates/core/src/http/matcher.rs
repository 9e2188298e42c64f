//! Which rules a request matches. Every rule that matches applies, except that in a group only the
//! first does, so adding a rule takes no limit away unless it says so.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use regex::bytes::Regex;
use smallvec::SmallVec;

use super::address::FORWARDING_HEADERS;
use super::charge::{Charges, Source};
use super::condition::Subject;
use super::path::Target;
use super::{Charge, Client, Condition, Cost, KeyPart, Request, Rule, RuleSet, compile_regex};
use crate::{Error, ErrorKind, MAX_REQUESTS, Result};

/// A [`RuleSet`], compiled.
pub struct Matcher {
    set: Arc<RuleSet>,
    regexes: Vec<Regex>,
    /// The indexes of the rules that are in no group.
    ungrouped: Vec<usize>,
    groups: Vec<Vec<usize>>,
    headers: Vec<String>,
    wants_host: bool,
    wants_user: bool,
    wants_route: bool,
}

/// What the rules make of one request.
#[derive(Clone, Copy)]
pub struct Match<'a> {
    /// Who sent it.
    pub client: Client,
    /// Its normalised path.
    pub path: &'a [u8],
    /// The indexes of the rules that apply, ascending.
    pub rules: &'a [usize],
    /// What to charge, all or nothing. With none, the request passes.
    pub charges: &'a [Charge<'a>],
    /// Whether there were more charges than one call takes. Such a request must be refused.
    pub overflows: bool,
}

impl Matcher {
    /// Compiles `set`.
    pub fn new(set: impl Into<Arc<RuleSet>>) -> Result<Self> {
        let set = set.into();
        if !is_sound(&set) {
            return Err(Error::new(ErrorKind::Layout, "the published HTTP rules are damaged"));
        }
        let (mut ungrouped, mut groups, mut numbers) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, rule) in set.rules.iter().enumerate() {
            let Some(group) = &rule.group else {
                ungrouped.push(index);
                continue;
            };
            let number = *numbers.entry(group).or_insert(groups.len());
            groups.resize_with(groups.len().max(number + 1), Vec::new);
            groups[number].push(index);
        }
        let has_part = |part| limits(&set).any(|limit| limit.key.contains(&part));
        let wants_host =
            has_part(KeyPart::Host) || conditions(&set).any(|test| !test.hosts.is_empty());
        Ok(Self {
            regexes: set.regexes.iter().map(|text| compile_regex(text)).collect::<Result<_>>()?,
            ungrouped,
            groups,
            headers: headers(&set, wants_host),
            wants_host,
            wants_user: has_part(KeyPart::User),
            wants_route: has_part(KeyPart::Route),
            set,
        })
    }

    /// What it was compiled from.
    #[inline]
    pub fn rule_set(&self) -> &Arc<RuleSet> {
        &self.set
    }

    /// The names, in lower case, of the only headers that it reads.
    pub fn headers(&self) -> &[String] {
        &self.headers
    }

    /// Whether any key has the application's user id in it.
    pub fn wants_user(&self) -> bool {
        self.wants_user
    }

    /// Whether any key has the application's route in it.
    pub fn wants_route(&self) -> bool {
        self.wants_route
    }

    /// Who sent `request`.
    #[inline]
    pub fn client(&self, request: &Request<'_>) -> Client {
        self.set.proxies.client(request)
    }

    /// Calls `then` with what the rules make of `request`. A plain request allocates nothing.
    #[inline]
    pub fn resolve<T>(&self, request: &Request<'_>, then: impl FnOnce(&Match<'_>) -> T) -> T {
        let (set, client) = (&*self.set, self.client(request));
        let target = Target::of(request, self.wants_host);
        let host: Cow<'_, [u8]> = match target.host.iter().any(u8::is_ascii_uppercase) {
            true => target.host.to_ascii_lowercase().into(),
            false => target.host.into(),
        };
        let subject = Subject {
            request,
            host: &host,
            path: &target.path,
            query: target.query,
            address: client.address,
            regexes: &self.regexes,
            networks: &set.networks,
        };
        let mut rules = SmallVec::<usize, 8>::new();
        self.select(&subject, &target.readings, &mut rules);

        let source =
            Source { subject, client, zones: &set.zones, max_delay: set.responses.max_delay };
        let mut charges = Charges::default();
        for &index in &rules {
            let rule = &set.rules[index];
            for limit in &rule.limits {
                let applies =
                    |subject: &Subject<'_>| subject.is_selected(&limit.when, &limit.except);
                if charges.len() <= MAX_REQUESTS
                    && (applies(&subject)
                        || target.readings.iter().any(|path| applies(&Subject { path, ..subject })))
                {
                    charges.add(&source, (index, rule), limit);
                }
            }
        }
        charges.with(|charges| {
            let overflows = charges.len() > MAX_REQUESTS;
            let charges = &charges[..charges.len().min(MAX_REQUESTS)];
            then(&Match { client, path: &target.path, rules: &rules, charges, overflows })
        })
    }

    /// A rule outside a group also applies if it matches one of the path's other `readings`.
    fn select(&self, subject: &Subject<'_>, readings: &[Vec<u8>], found: &mut SmallVec<usize, 8>) {
        let matches = |index: usize, subject: &Subject<'_>| {
            let Rule { condition, when, except, .. } = &self.set.rules[index];
            subject.meets(condition) && subject.is_selected(when, except)
        };
        for &index in &self.ungrouped {
            if matches(index, subject)
                || readings.iter().any(|path| matches(index, &Subject { path, ..*subject }))
            {
                found.push(index);
            }
        }
        for group in &self.groups {
            if let Some(&index) = group.iter().find(|&&index| matches(index, subject)) {
                found.insert(found.partition_point(|&other| other < index), index);
            }
        }
    }
}

fn limits(set: &RuleSet) -> impl Iterator<Item = &super::RuleLimit> {
    set.rules.iter().flat_map(|rule| &rule.limits)
}

fn conditions(set: &RuleSet) -> impl Iterator<Item = &Condition> {
    let of_rules = set
        .rules
        .iter()
        .flat_map(|rule| rule.except.iter().chain(&rule.when).chain([&rule.condition]));
    of_rules.chain(limits(set).flat_map(|limit| limit.when.iter().chain(&limit.except)))
}

fn headers(set: &RuleSet, wants_host: bool) -> Vec<String> {
    let mut names = vec![set.proxies.header.as_str()];
    names.extend(FORWARDING_HEADERS.into_iter().chain(wants_host.then_some("host")));
    let tested = conditions(set).flat_map(|condition| &condition.fields);
    names.extend(tested.filter_map(|(field, _)| field.header()));
    for limit in limits(set) {
        for part in &limit.key {
            if let KeyPart::Field(field) = part {
                names.extend(field.header());
            }
        }
        match &limit.cost {
            Cost::Read { from: Some(field), .. } => names.extend(field.header()),
            Cost::Read { from: None, .. } => names.extend(["content-length", "transfer-encoding"]),
            Cost::Fixed(_) => {}
        }
    }
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(str::to_owned).collect()
}

/// A rule set may come out of shared memory, which is input: every index in it is checked here.
fn is_sound(set: &RuleSet) -> bool {
    use super::{FieldTest, Pattern};
    let are_known = |patterns: &[Pattern]| {
        let is_stray = |it: &Pattern| matches!(it, Pattern::Regex(at) if *at >= set.regexes.len());
        !patterns.iter().any(is_stray)
    };
    set.zones.iter().all(|zone| !zone.keys.kinds.is_empty())
        && limits(set).all(|limit| {
            limit.zone < set.zones.len()
                && !limit.key.is_empty()
                && !matches!(limit.cost, Cost::Read { per: 0, .. } | Cost::Read { max: 0, .. })
        })
        && conditions(set).all(|condition| {
            are_known(&condition.hosts)
                && are_known(&condition.paths)
                && condition.addresses.is_none_or(|list| list < set.networks.len())
                && condition.fields.iter().all(|(_, test)| match test {
                    FieldTest::Matches(patterns) => are_known(patterns),
                    _ => true,
                })
        })
}
