//! The directives of `limit_req` and `limit_conn`, and how a block inherits them.

use std::collections::HashMap;
use std::rc::Rc;

use ratezone_core::guard::MAX_SLOTS;
use ratezone_core::units::parse_size;

use crate::notes::{Notes, brief};
use crate::syntax::{Directive, Place};

const DEFAULT_STATUS: u16 = 503;
/// Far above any real setting, and low enough that nothing made from it overflows.
const MAX_NUMBER: u64 = 1_000_000_000;

/// A `limit_req_zone` or `limit_conn_zone`.
pub(crate) struct Zone<'a> {
    pub directive: &'a Directive,
    pub name: &'a str,
    pub key: &'a str,
    pub size: u64,
    /// The requests, and the seconds that they take. A zone of connections has none.
    pub rate: Option<(u64, u64)>,
}

#[derive(Default)]
pub(crate) struct Zones<'a> {
    pub all: Vec<Zone<'a>>,
    by_name: HashMap<&'a str, usize>,
}

impl<'a> Zones<'a> {
    pub fn define(&mut self, directive: &'a Directive, notes: &mut Notes) {
        match read_zone(directive, notes) {
            Ok(zone) if self.by_name.contains_key(zone.name) => {
                let first = &self.all[self.by_name[zone.name]].directive.place;
                notes.skipped(&directive.place, format!("this zone is already defined at {first}"));
            }
            Ok(zone) => {
                self.by_name.insert(zone.name, self.all.len());
                self.all.push(zone);
            }
            Err(why) => notes.skipped(&directive.place, why),
        }
    }
}

/// A parameter's name and what follows its `=`.
fn parameter(word: &str) -> (String, &str) {
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    (name.to_ascii_lowercase(), value)
}

fn number(name: &str, text: &str, least: u64, most: u64) -> Result<u64, String> {
    text.parse().ok().filter(|number| (least..=most).contains(number)).ok_or_else(|| {
        format!("{name} must be a whole number from {least} to {most}, not \"{}\"", brief(text))
    })
}

fn unknown(word: &str) -> String {
    format!("\"{}\" is not a parameter of this directive; is a ; missing?", brief(word))
}

fn read_zone<'a>(directive: &'a Directive, notes: &mut Notes) -> Result<Zone<'a>, String> {
    let (key, parameters) = directive.arguments().split_first().ok_or("the key is missing")?;
    let mut rate = directive.is("limit_req_zone").then_some((1, 1));
    let mut zone = None;
    for word in parameters {
        match parameter(word) {
            (name, value) if name == "zone" => zone = value.split_once(':'),
            (name, value) if name == "rate" && rate.is_some() => {
                let value = value.to_ascii_lowercase();
                let (count, seconds) = match value.strip_suffix("r/m") {
                    Some(count) => (count, 60),
                    None => (value.trim_suffix("r/s"), 1),
                };
                rate = Some((number("the rate, in r/s or r/m,", count, 1, MAX_NUMBER)?, seconds));
            }
            (name, _) if name == "sync" => notes.differs(
                &directive.place,
                "sync is left out, so each host counts by itself; to share the zone, give it \
                 scope = \"global\" and a store",
            ),
            _ => return Err(unknown(word)),
        }
    }
    let (name, size) = zone.filter(|zone| !zone.0.is_empty()).ok_or("zone=NAME:SIZE is missing")?;
    let size = parse_size(size).map_err(|error| error.to_string())?;
    Ok(Zone { directive, name, key, size, rate })
}

/// What one use of a zone allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Allowance {
    /// `delay` of the `burst` do not wait; with `None`, none does.
    Requests {
        burst: u64,
        delay: Option<u64>,
    },
    Connections(u64),
}

/// A `limit_req` or `limit_conn`.
#[derive(Clone, Debug)]
pub(crate) struct Use {
    pub place: Place,
    pub zone: usize,
    pub allowance: Allowance,
}

/// The settings of one of the two modules in one block.
#[derive(Clone, Debug)]
pub(crate) struct Module {
    pub uses: Rc<[Use]>,
    pub status: u16,
    pub dry_run: bool,
}

/// What holds in one block: `limit_req` and then `limit_conn`, the order in which nginx asks.
#[derive(Clone, Debug)]
pub(crate) struct Limits(pub [Module; 2]);

impl Default for Limits {
    fn default() -> Self {
        let module = Module { uses: Rc::new([]), status: DEFAULT_STATUS, dry_run: false };
        Self([module.clone(), module])
    }
}

impl Limits {
    /// The limits of `block`, which stands in a block that has these.
    pub fn inside(&self, block: &[Directive], zones: &Zones<'_>, notes: &mut Notes) -> Self {
        let mut limits = self.clone();
        let mut own: [Option<Vec<Use>>; 2] = [None, None];
        for directive in block {
            let name = directive.name();
            let (index, rest) =
                match (name.strip_prefix("limit_req"), name.strip_prefix("limit_conn")) {
                    (Some(rest), _) => (0, rest),
                    (_, Some(rest)) => (1, rest),
                    _ => continue,
                };
            let module = &mut limits.0[index];
            let read = match (rest, directive.arguments()) {
                // Even a line that cannot be read keeps the outer block's lines out.
                ("", _) => add_use(own[index].get_or_insert_default(), directive, zones, notes),
                ("_status", [status]) => number("the status", status, 400, 599)
                    .map(|status| module.status = status as u16),
                ("_dry_run", [value]) => switch(value).map(|on| module.dry_run = on),
                ("_status" | "_dry_run", _) => Err("it takes one value; is a ; missing?".into()),
                ("_zone", _) => Ok(()),
                ("_log_level", _) => Err("ratezone has no log level for each limit".into()),
                _ => Err(format!("{} is not a directive of nginx's own modules", brief(&name))),
            };
            read.unwrap_or_else(|why| notes.skipped(&directive.place, why));
        }
        for (module, own) in limits.0.iter_mut().zip(own) {
            module.uses = own.map_or_else(|| module.uses.clone(), Rc::from);
        }
        limits
    }

    pub fn uses(&self) -> impl Iterator<Item = (&Use, &Module)> {
        self.0.iter().flat_map(|module| module.uses.iter().map(move |used| (used, module)))
    }

    pub fn is_empty(&self) -> bool {
        self.uses().next().is_none()
    }

    /// Whether they decide alike, wherever they are written.
    pub fn same_as(&self, other: &Self) -> bool {
        let effect = |(used, module): (&Use, &Module)| {
            (used.zone, used.allowance, module.status, module.dry_run)
        };
        self.uses().map(effect).eq(other.uses().map(effect))
    }

    /// A module limits a request once: after an internal redirect, only if it has not yet.
    pub fn then(&self, target: &Self) -> Self {
        Self(std::array::from_fn(|index| match self.0[index].uses.is_empty() {
            true => target.0[index].clone(),
            false => self.0[index].clone(),
        }))
    }
}

pub(crate) fn switch(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err(format!("\"{}\" is neither on nor off", brief(value))),
    }
}

fn add_use(
    uses: &mut Vec<Use>,
    directive: &Directive,
    zones: &Zones<'_>,
    notes: &mut Notes,
) -> Result<(), String> {
    let (name, allowance) = match directive.arguments() {
        [name, limit] if directive.is("limit_conn") => {
            let limit = number("the limit", limit, 1, 65_535)?;
            if limit > MAX_SLOTS {
                let message =
                    format!("the limit is lowered to {MAX_SLOTS}, the most that a key has");
                notes.differs(&directive.place, message);
            }
            (name.as_str(), Allowance::Connections(limit.min(MAX_SLOTS)))
        }
        _ if directive.is("limit_conn") => return Err("it takes a zone and a number".into()),
        parameters => read_requests(parameters)?,
    };
    let is_of_kind = |&&zone: &&usize| zones.all[zone].rate.is_some() == directive.is("limit_req");
    let &zone = zones.by_name.get(name).filter(is_of_kind).ok_or_else(|| {
        format!(
            "no {}_zone for \"{}\" was read; import the nginx.conf that defines it",
            directive.name(),
            brief(name)
        )
    })?;
    if uses.iter().any(|used| used.zone == zone) {
        return Err("this block already names the zone".into());
    } else if uses.len() == crate::MAX_LIMITS {
        return Err(format!("a request is charged to at most {} zones", crate::MAX_LIMITS));
    }
    uses.push(Use { place: directive.place.clone(), zone, allowance });
    Ok(())
}

fn read_requests(parameters: &[String]) -> Result<(&str, Allowance), String> {
    let (mut zone, mut burst, mut delay) = (None, 0, Some(0));
    for word in parameters {
        let (name, value) = parameter(word);
        match name.as_str() {
            "zone" => zone = Some(value),
            "burst" => burst = number("burst", value, 0, MAX_NUMBER)?,
            "delay" => delay = Some(number("delay", value, 0, MAX_NUMBER)?),
            "nodelay" => delay = None,
            _ => return Err(unknown(word)),
        }
    }
    // With no burst there is nothing to delay.
    let delay = if burst == 0 { Some(0) } else { delay };
    Ok((zone.ok_or("zone=NAME is missing")?, Allowance::Requests { burst, delay }))
}
