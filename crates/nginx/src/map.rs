//! A `map` block: which of its results a request gets.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::cases::{Cases, Condition, Part, Untranslatable, joined, stands_alone};
use crate::networks::{Addresses, network};
use crate::notes::{Notes, brief};
use crate::pattern::{Name, Pattern};
use crate::syntax::{Directive, Place};

/// A `map` on the method is tried with each of these, and with those that it names.
const METHODS: &[&str] = &[
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "COPY",
    "LOCK",
    "MKCOL",
    "MOVE",
    "PROPFIND",
    "PROPPATCH",
    "PURGE",
    "QUERY",
    "REPORT",
    "SEARCH",
    "UNLOCK",
];

pub(crate) struct Map<'a> {
    place: &'a Place,
    /// In the order that nginx tries them.
    pub entries: Vec<(Name, &'a str)>,
    default: &'a str,
}

impl<'a> Map<'a> {
    pub fn read(block: &'a Directive, notes: &mut Notes) -> Result<Self, Untranslatable> {
        let mut map = Self { place: &block.place, entries: Vec::new(), default: "" };
        let mut hostnames = false;
        for entry in block.children() {
            let (text, result) = match entry.words.as_slice() {
                [word] if word == "hostnames" || word == "volatile" => {
                    hostnames |= word == "hostnames";
                    continue;
                }
                [word, result] if word == "default" => {
                    map.default = result;
                    continue;
                }
                [text, result] => (text, result.as_str()),
                _ => {
                    notes.skipped(&entry.place, "a line of a map is two words; is a ; missing?");
                    continue;
                }
            };
            let plain = text.trim_prefix('\\');
            let names = if let Some(regex) = text.strip_prefix('~') {
                let pattern = Pattern::new(regex.trim_prefix('*'), regex.starts_with('*'));
                if let Some(fault) = pattern.fault() {
                    return Err(format!("{} at {} is {fault}", brief(text), entry.place));
                }
                vec![Name::Regex(pattern)]
            } else if hostnames {
                Name::of_host(plain)
            } else {
                vec![Name::Exact(plain.to_ascii_lowercase())]
            };
            map.entries.extend(names.into_iter().map(|name| (name, result)));
        }
        map.entries.sort_by_key(|entry| entry.0.precedence());
        Ok(map)
    }

    /// There are few methods, so a value with the method in it can be spelt out for each.
    pub fn with_each_method(&self, value: Vec<Part>) -> Result<Cases, Untranslatable> {
        let with = |method: &str| {
            let put = |part: &Part| {
                if *part == Part::Method { Part::Text(method.to_owned()) } else { part.clone() }
            };
            joined(value.iter().map(put))
                .into_iter()
                .try_fold(Cases::nothing(), |start, part| start.followed_by(&Cases::always(part)))
        };
        let named = self.entries.iter().filter_map(|entry| match &entry.0 {
            Name::Exact(name) if name.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                Some(name.to_ascii_uppercase())
            }
            _ => None,
        });
        let named = named.filter(|name| !name.is_empty() && !METHODS.contains(&name.as_str()));
        let methods = METHODS.iter().map(|&method| method.to_owned()).chain(named);
        let mut branches = Vec::new();
        for method in methods.take_while(|_| value.contains(&Part::Method)) {
            let name = Name::Exact(method.to_ascii_lowercase());
            branches.push((Condition::on(Part::Method, vec![name]), with(&method)?));
        }
        Cases::of(branches.into_iter().chain([(Condition::default(), with("-")?)]))
    }

    /// The map's results for the source `value`, each with its condition.
    pub fn branches(
        &self,
        value: &[Part],
        notes: &mut Notes,
    ) -> Result<Vec<(Condition, &'a str)>, Untranslatable> {
        let text_at = |part: Option<&Part>| match part {
            Some(Part::Text(text)) => text.clone(),
            _ => String::new(),
        };
        let (before, after) = (text_at(value.first()), text_at(value.last()));
        let mut unknown = value.iter().filter(|part| !matches!(part, Part::Text(_)));
        let Some(part) = unknown.next() else {
            let found = self.entries.iter().find(|entry| entry.0.matches(&before));
            return Ok(vec![(Condition::default(), found.map_or(self.default, |entry| entry.1))]);
        };
        let place = self.place;
        let too_much = || format!("the map at {place} matches several variables at once");
        if unknown.next().is_some() {
            return Err(too_much());
        }

        // Exact names exclude each other, so their order is free. Patterns join only their neighbours.
        let (mut exact, mut runs) =
            (BTreeMap::<_, Vec<Name>>::new(), Vec::<(&str, Vec<Name>)>::new());
        let (before, after) = (before.to_ascii_lowercase(), after.to_ascii_lowercase());
        for &(ref name, result) in &self.entries {
            match (name, runs.last_mut()) {
                (Name::Exact(text), _) => {
                    let inner = text.strip_circumfix(&before, &after);
                    if let Some(name) = inner.map(|inner| Name::Exact(inner.to_owned())) {
                        exact.entry((stands_alone(&name), result)).or_default().push(name);
                    }
                }
                _ if value.len() > 1 => return Err(too_much()),
                (_, Some(run)) if run.0 == result => run.1.push(name.clone()),
                _ => runs.push((result, vec![name.clone()])),
            }
        }
        if *part == Part::Uri {
            notes.differs(place, "rules match the normalised path, where $request_uri is as it was sent and has the query");
        }
        let mut branches = Vec::new();
        for (result, names) in
            exact.into_iter().map(|((_, result), names)| (result, names)).chain(runs)
        {
            let condition =
                test(part, names).map_err(|what| format!("the map at {place} tests {what}"))?;
            branches.push((condition, result));
        }
        branches.push((Condition::default(), self.default));
        Ok(branches)
    }
}

/// The condition that `part` matches one of `names`.
fn test(part: &Part, mut names: Vec<Name>) -> Result<Condition, &'static str> {
    let has_query = |name: &Name| match name {
        Name::Exact(text) => text.contains('?'),
        Name::Regex(pattern) => {
            [r"\?", "[?", "?]", "&", "="].iter().any(|mark| pattern.source().contains(mark))
        }
        _ => false,
    };
    match part {
        Part::Address => {
            let networks = names.iter().filter_map(|name| match name {
                Name::Exact(text) => network(text).filter(|_| !text.contains('/')).map(Some),
                Name::Regex(pattern) => Some(leading_octets(pattern.source())),
                _ => Some(None),
            });
            let networks = networks.collect::<Option<Vec<_>>>();
            let networks = networks.ok_or("the address as text; write a geo instead")?;
            return Ok(Condition::from(Addresses::in_networks(networks)));
        }
        Part::Peer => return Err("the proxy's address"),
        Part::Uri if names.iter().any(has_query) => {
            return Err("the query as text; map $arg_NAME instead");
        }
        Part::Host => names.retain(Name::suits_hosts),
        Part::Path | Part::Uri => names.retain(|name| !name.matches("")),
        _ => {}
    }
    Ok(Condition::on(if *part == Part::Uri { Part::Path } else { part.clone() }, names))
}

/// The network that a regular expression such as `^10\.1\.` matches.
fn leading_octets(regex: &str) -> Option<IpNet> {
    let start = regex.trim_start_matches("(?i)").strip_prefix('^')?;
    let start = start.strip_suffix(".*$").or(start.strip_suffix(".*")).unwrap_or(start);
    let octets: Vec<_> = start.strip_suffix(r"\.")?.split(r"\.").collect();
    let rest = ".0".repeat(4_usize.checked_sub(octets.len()).filter(|&missing| missing > 0)?);
    format!("{}{rest}/{}", octets.join("."), 8 * octets.len()).parse().ok()
}
