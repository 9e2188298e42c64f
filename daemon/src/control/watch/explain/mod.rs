//! `ratectl explain`: why a customer is refused. It only peeks, and never prints a token.

mod report;
mod search;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;

use clap::Args;
use ratezone::{Config, Error, Limiter, Result};
use serde_json::json;

use super::recent::HIDDEN;
use super::shown::{self, escaped};
use super::standing::Inspector;
use crate::control::Output;
use crate::control::calls::read_part;
use report::{Finding, Report};
use search::Customer;

#[derive(Args)]
pub(in crate::control) struct Arguments {
    /// An address; "-" for a token on standard input; a request such as "POST /login" or a URL; or
    /// any other key, such as a user's name
    #[arg(value_name = "WHAT")]
    what: Vec<String>,

    /// The client's address
    #[arg(long)]
    address: Option<IpAddr>,

    /// Read a token from standard input. It stands in every header, cookie and query parameter
    /// that a key is made of
    #[arg(long)]
    token: bool,

    /// The application's id of the user, an account, or any other key that is no secret
    #[arg(long, value_name = "KEY")]
    user: Option<String>,

    /// A sample request: a path or a URL, and before it maybe a method
    #[arg(long)]
    request: Option<String>,

    /// A header of the request, such as "Accept: text/html"
    #[arg(short = 'H', long = "header", value_name = "LINE")]
    headers: Vec<String>,

    /// The tier that the application names
    #[arg(long, value_name = "NAME")]
    tier: Option<String>,

    /// Take the rules from this file, as for embedded zones [default: the daemon's]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Arguments {
    pub(super) fn run(self, limiter: &Limiter, as_json: bool, out: &mut Output) -> Result<()> {
        let rules = match &self.config {
            Some(path) => Config::load(path)?.as_ref().rules.clone().into(),
            None => limiter.rules_unless(None)?.unwrap_or_default(),
        };
        let (customer, inspector) = (self.customer()?, Inspector::new(limiter)?);
        let report = search::run(limiter, &inspector, rules, &customer)?;
        if as_json {
            print_json(&report, &inspector, out)
        } else {
            print(&report, &inspector, out)
        }
        Ok(())
    }

    fn customer(mut self) -> Result<Customer> {
        let is_request = |text: &str| {
            let target = text.split_once(' ').map_or(text, |words| words.1);
            target.starts_with('/') || target.contains("://")
        };
        let mut words = self.what.into_iter().peekable();
        while let Some(mut word) = words.next() {
            if word.bytes().all(|byte| byte.is_ascii_uppercase())
                && let Some(target) = words.next_if(|next| is_request(next))
            {
                word = format!("{word} {target}");
            }
            let is_second = match word.parse::<IpAddr>() {
                Ok(address) => self.address.replace(address).is_some(),
                _ if word == "-" => std::mem::replace(&mut self.token, true),
                _ if is_request(&word) => self.request.replace(word).is_some(),
                _ => self.user.replace(word).is_some(),
            };
            if is_second {
                return Err(Error::argument("give one address, token, request and user at most"));
            }
        }
        let header = |line: &String| match line.split_once(':') {
            Some((name, value)) => Ok((name.trim().into(), value.trim().into())),
            None => Err(Error::argument("a header has no colon; write \"Name: value\"")),
        };
        let customer = Customer {
            address: self.address.map(|address| address.to_canonical()),
            token: self.token.then(read_token).transpose()?,
            user: self.user,
            request: self.request.as_deref().map(request).transpose()?,
            headers: self.headers.iter().map(header).collect::<Result<_>>()?,
            tier: self.tier,
        };
        match (&customer, customer.headers.is_empty()) {
            (Customer { address: None, token: None, user: None, request: None, .. }, true) => {
                Err(Error::argument(
                    "say whom to explain: an address, \"-\" for a token on standard input, a \
                     user, or a request such as \"GET /api/items\"",
                ))
            }
            _ => Ok(customer),
        }
    }
}

fn read_token() -> Result<Vec<u8>> {
    let line = read_part(&OsString::from("-"))?;
    match line.trim_prefix("\u{feff}".as_bytes()).trim_ascii() {
        [] => Err(Error::argument("there is no token on standard input")),
        token => Ok(token.to_vec()),
    }
}

/// The method and the target.
fn request(text: &str) -> Result<(String, String)> {
    let is_target = |word: &str| word.starts_with('/') || word.contains("://");
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [target] if is_target(target) => Ok(("GET".to_owned(), target.to_owned())),
        [method, target] | [method, target, _] if is_target(target) => {
            Ok((method.to_ascii_uppercase(), target.to_owned()))
        }
        _ => Err(Error::argument("write the request as \"/path\", \"POST /path\" or a URL")),
    }
}

fn print(report: &Report, inspector: &Inspector, out: &mut Output) {
    let recent = &inspector.recent;
    out.line(report.answer(recent));
    let is_shown = |it: &&Finding| report.rules.is_some() || it.is_notable(recent);
    for finding @ Finding { standing, .. } in report.findings.iter().filter(is_shown) {
        out.line(format_args!("\nzone {}, key {}", standing.zone(), escaped(&standing.key)));
        let rules = finding.rules.iter().map(|rule| ("rule", escaped(rule)));
        for (label, text) in rules.chain(standing.lines(recent)) {
            out.line(format_args!("  {label:9} {text}"));
        }
    }
    let others = report.other_refusals(recent).into_iter().map(|it| {
        let age = format!("{} ago", shown::span(recent.age(&it)));
        vec![it.shown_count(), escaped(&it.event.zone), it.reason(), age, escaped(&it.event.key)]
    });
    if others.len() > 0 {
        out.line("\nOther keys that were refused from this address:");
        out.line(shown::table(&[">REFUSED", "ZONE", "REASON", ">LAST", "KEY"], others));
    }
    let zone = |it: &Finding| it.standing.decision.zone;
    let mut unused = std::collections::BTreeSet::from_iter(report.findings.iter().map(zone));
    report.findings.iter().filter(is_shown).for_each(|it| _ = unused.remove(zone(it)));
    let unused = Vec::from_iter(unused);
    let mut notes = report.notes.clone();
    if !unused.is_empty() {
        notes.insert(0, format!("No usage in: {}.", unused.join(", ")));
    }
    if recent.is_hidden {
        notes.push(format!("Overrides and past refusals are left out: {HIDDEN}."));
    }
    if !notes.is_empty() {
        out.line(format_args!("\n{}", notes.join("\n")));
    }
}

fn print_json(report: &Report, inspector: &Inspector, out: &mut Output) {
    let recent = &inspector.recent;
    let findings = report.findings.iter().map(|finding| {
        let mut fields = finding.standing.to_json(recent);
        fields["rules"] = finding.rules.clone().into();
        fields
    });
    let others = report.other_refusals(recent).into_iter().map(|it| {
        let (zone, key, reason) = (&it.event.zone, &it.event.key, it.last.reason.as_str());
        json!({"zone": zone, "key": key, "refused": it.count, "reason": reason})
    });
    out.line(shown::json(&json!({
        "refused": report.is_refused(),
        "answer": report.answer(recent),
        "rules": report.rules,
        "findings": Vec::from_iter(findings),
        "other_refusals": Vec::from_iter(others),
        "notes": report.notes,
    })));
}
