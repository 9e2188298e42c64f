//! `[[rules]]`, `trusted_proxies` and `[http]`.

mod condition;
mod limit;
mod listen;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
pub use listen::{Endpoint, Listen};

use super::reader::{Table, Value};
use super::{ReadFile, ZoneConfig};
use crate::http::{Matcher, Networks, Pattern, Proxies, Request, Responses, Rule, RuleSet};
use crate::suggest::quoted;
use crate::units::parse_duration;
use crate::{Error, MAX_REQUESTS, Result};

const MAX_RULES: usize = 4096;
/// What is left for the rules of the reply that carries them over the socket.
const MAX_PUBLISHED_BYTES: usize = 3 << 20;

pub(super) const ROOT_KEYS: &[&str] = &["rules", "trusted_proxies", "trusted_proxies_file", "http"];
const HTTP_KEYS: &[&str] = &[
    "client_header",
    "max_hops",
    "status",
    "ratelimit_headers",
    "x_ratelimit_headers",
    "max_delay",
    "max_delayed",
    "listen",
    "idle_timeout",
];
const RULE_KEYS: &[&str] = &["name", "group", "when", "except", "limits", "status", "dry_run"];

/// The rule set as it is read.
struct Reader<'a> {
    set: RuleSet,
    zones: &'a mut [ZoneConfig],
    zone_tables: &'a [Value<'a>],
    /// For each of the rule set's zones, its index in `zones`.
    named: Vec<usize>,
    regexes: HashMap<String, usize>,
    read_file: ReadFile<'a>,
}

/// Reads the rules, and makes secret the keys of the zones that they fill with credentials.
pub(super) fn read<'a>(
    root: &Table<'_>,
    zones: &'a mut [ZoneConfig],
    zone_tables: &'a [Value<'a>],
    read_file: ReadFile<'a>,
) -> Result<(RuleSet, Endpoint)> {
    let (set, named, regexes) = Default::default();
    let mut reader = Reader { set, zones, zone_tables, named, regexes, read_file };
    let mut endpoint = Endpoint::default();
    if let Some(http) = root.read("http", Value::table)? {
        http.allow_only(HTTP_KEYS)?;
        (reader.set.proxies, reader.set.responses) = (proxies(&http)?, responses(&http)?);
        endpoint = listen::read(&http)?;
    }
    reader.set.proxies.trusted = reader.networks(root, "trusted_proxies")?.unwrap_or_default();
    let tables = root.get("rules").map(|rules| rules.numbered_items()).unwrap_or_default();
    if let Some(extra) = tables.get(MAX_RULES) {
        return Err(extra.error(format!("too many rules; the most is {MAX_RULES}")));
    }
    let lines = root.lines_of(&tables);
    for (table, line) in tables.iter().zip(lines) {
        let rule = reader.rule(&table.table()?, line)?;
        reader.set.rules.push(rule);
    }
    let mut set = reader.set;
    set.zones = reader.named.iter().map(|&index| reader.zones[index].settings.clone()).collect();
    check_size(&set).map_err(|error| root.error(error))?;
    check_overlaps(&set, &tables)?;
    Ok((set, endpoint))
}

fn proxies(http: &Table<'_>) -> Result<Proxies> {
    let default = Proxies::default();
    let header = |value: &Value<'_>| value.parse("CF-Connecting-IP", crate::http::header_name);
    let max_hops = http.read("max_hops", |value| value.number(1, default.max_hops.into()))?;
    Ok(Proxies {
        header: http.read("client_header", header)?.unwrap_or(default.header),
        max_hops: max_hops.map_or(default.max_hops, |hops| hops as u32),
        ..default
    })
}

fn responses(http: &Table<'_>) -> Result<Responses> {
    let default = Responses::default();
    let flag = |name, default| Ok(http.read(name, Value::boolean)?.unwrap_or(default));
    let max_delay = http.read("max_delay", |value| value.parse("10s", parse_duration))?;
    let max_delayed = http.read("max_delayed", |value| value.number(0, 1_000_000))?;
    Ok(Responses {
        status: status(http)?.unwrap_or(default.status),
        ratelimit_headers: flag("ratelimit_headers", default.ratelimit_headers)?,
        x_ratelimit_headers: flag("x_ratelimit_headers", default.x_ratelimit_headers)?,
        max_delay: max_delay.unwrap_or(default.max_delay),
        max_delayed: max_delayed.map_or(default.max_delayed, |most| most as u32),
    })
}

fn status(table: &Table<'_>) -> Result<Option<u16>> {
    table.read("status", |value| Ok(value.number(400, 599)? as u16))
}

impl Reader<'_> {
    fn rule(&mut self, table: &Table<'_>, line: u32) -> Result<Rule> {
        table.allow_only(&[RULE_KEYS, condition::KEYS].concat())?;
        let mut condition = self.condition(table)?;
        // Frameworks answer HEAD by running the handler of GET.
        if condition.methods.iter().any(|method| method == "GET") {
            condition.methods.push("HEAD".into());
        }
        let label = |name| table.read(name, |value| value.parse("api", label));
        let group = label("group")?;
        let items = table.get("limits").map(|limits| limits.numbered_items());
        let items =
            items.filter(|items| group.is_some() || !items.is_empty()).ok_or_else(|| {
                table.error(
                "the rule has no limits; write limits = [{ zone = \"api\" }]. To spare requests, \
                 write except in the rule that limits them, or limits = [] first in its group",
            )
            })?;
        if let Some(extra) = items.get(MAX_REQUESTS) {
            return Err(extra.error(format!("too many limits; the most is {MAX_REQUESTS}")));
        }
        let status = status(table)?.unwrap_or(self.set.responses.status);
        let dry_run = table.read("dry_run", Value::boolean)?.unwrap_or(false);
        let limits = items.iter().map(|item| self.limit(&item.table()?, status, dry_run));
        let limits = limits.collect::<Result<_>>()?;
        Ok(Rule {
            name: label("name")?.unwrap_or_else(|| describe(table)),
            line,
            group,
            condition,
            when: self.conditions(table, "when")?,
            except: self.conditions(table, "except")?,
            limits,
        })
    }

    /// The list at `name` and the files at `<name>_file`, if there is either.
    fn networks(&self, table: &Table<'_>, name: &str) -> Result<Option<Networks>> {
        let (list, files) = (table.get(name), table.get(&format!("{name}_file")));
        let (mut networks, mut unix) = (Vec::new(), false);
        let mut add = |entry: &str| {
            match entry.trim() {
                word if word.eq_ignore_ascii_case("unix") => unix = true,
                entry => networks.push(network(entry)?),
            }
            Ok(())
        };
        for item in list.iter().flat_map(Value::items) {
            item.parse("10.0.0.0/8", &mut add)?;
        }
        for file in files.iter().flat_map(Value::items) {
            file.each_entry(self.read_file, &mut add)?;
        }
        Ok(list.or(files).map(|_| Networks::new(&networks, unix)))
    }
}

fn network(entry: &str) -> Result<IpNet> {
    crate::http::parse_network(entry).ok_or_else(|| {
        Error::argument(format!(
            "{} is not an address or a network; write one such as \"10.0.0.0/8\", or \"unix\"",
            quoted(entry)
        ))
    })
}

fn label(text: &str) -> Result<String> {
    match (1..=256).contains(&text.len()) && !text.chars().any(char::is_control) {
        true => Ok(text.to_owned()),
        false => Err(Error::argument("write 1 to 256 bytes of text, with no control characters")),
    }
}

/// A name for a rule that has none. It is a part of keys, so it does not depend on the rule's place.
fn describe(table: &Table<'_>) -> String {
    let forms = [
        ("method", "", ""),
        ("host", "", ""),
        ("path", "", ""),
        ("prefix", "", "*"),
        ("suffix", "*", ""),
        ("regex", "~", ""),
    ];
    let words = forms.into_iter().filter_map(|(name, before, after)| {
        let items = table.get(name)?.items();
        let texts = items.iter().filter_map(|item| item.text("").ok());
        Some(texts.map(|text| format!("{before}{text}{after}")).collect::<Vec<_>>().join(","))
    });
    let name = words.collect::<Vec<_>>().join(" ");
    let name: String = name.chars().filter(|letter| !letter.is_control()).take(120).collect();
    if name.is_empty() { "*".to_owned() } else { name }
}

/// Decoding counts the memory that it takes, so the only true test is to decode.
fn check_size(set: &RuleSet) -> Result<()> {
    let format = bincode::config::standard().with_limit::<MAX_PUBLISHED_BYTES>();
    let bytes = bincode::encode_to_vec(set, format).unwrap_or_default();
    bincode::decode_from_slice::<RuleSet, _>(&bytes, format).map(drop).map_err(|_| {
        Error::argument(
            "the rules and their addresses take over 3MiB; put long lists in a zone's exempt_file",
        )
    })
}

/// Refuses rules whose own plainest request has more charges than one call takes.
fn check_overlaps(set: &RuleSet, tables: &[Value<'_>]) -> Result<()> {
    if set.rules.iter().map(|rule| rule.limits.len()).sum::<usize>() <= MAX_REQUESTS {
        return Ok(());
    }
    fn sample(patterns: &[Pattern]) -> Option<&[u8]> {
        match patterns.first()? {
            Pattern::Exact(text) | Pattern::Prefix(text) | Pattern::Suffix(text) => Some(text),
            Pattern::Regex(_) => None,
        }
    }
    let matcher = Matcher::new(set.clone())?;
    for (rule, table) in set.rules.iter().zip(tables).filter(|(rule, _)| !rule.limits.is_empty()) {
        let method = rule.condition.methods.first().map_or("GET", String::as_str);
        let request = Request {
            target: sample(&rule.condition.paths).unwrap_or(b"/"),
            host: sample(&rule.condition.hosts),
            ..Request::new(method, "/", IpAddr::from(Ipv4Addr::new(192, 0, 2, 1)))
        };
        if matcher.resolve(&request, |found| found.overflows) {
            return Err(table.error(format!(
                "with the other rules that match its requests, it makes over {MAX_REQUESTS} \
                 limits; remove some, or give rules that exclude each other one group"
            )));
        }
    }
    Ok(())
}
