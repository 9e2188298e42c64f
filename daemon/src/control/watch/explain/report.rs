//! What was found of a customer, and the answer that it comes to.

use std::net::IpAddr;

use ratezone::Digest;

use crate::control::watch::recent::{Offender, Recent};
use crate::control::watch::shown::{escaped, span};
use crate::control::watch::standing::Standing;

/// The most keys that are listed for having been refused from the customer's address.
const MAX_OTHERS: usize = 10;

pub(super) struct Finding {
    pub standing: Standing,
    /// The rules that count under this key.
    pub rules: Vec<String>,
}

#[derive(Default)]
pub(super) struct Report {
    pub findings: Vec<Finding>,
    /// The rules that the sample request matches, if there is one.
    pub rules: Option<Vec<String>>,
    pub notes: Vec<String>,
    /// Whether the request has more limits than one call takes.
    pub overflows: bool,
    pub address: Option<IpAddr>,
}

impl Finding {
    pub(super) fn is_notable(&self, recent: &Recent) -> bool {
        self.standing.is_notable() || self.standing.refusals(recent).is_some()
    }
}

impl Report {
    pub(super) fn has(&self, zone: &str, digest: Digest) -> bool {
        let mut standings = self.findings.iter().map(|it| &it.standing);
        standings.any(|it| it.digest == digest && it.decision.zone == zone)
    }

    pub(super) fn is_refused(&self) -> bool {
        self.overflows || self.findings.iter().any(|it| !it.standing.decision.allowed)
    }

    /// The keys that nothing led to, such as the accounts that the address has tried.
    pub(super) fn other_refusals<'a>(&self, recent: &'a Recent) -> Vec<Offender<'a>> {
        let mut found = recent.offenders(|_, from| from.is_some() && from == self.address);
        found
            .retain(|it| !self.findings.iter().any(|known| known.standing.is_subject_of(it.event)));
        found.truncate(MAX_OTHERS);
        found
    }

    /// The answer, in a sentence for each zone that refuses.
    pub(super) fn answer(&self, recent: &Recent) -> String {
        let standings = || self.findings.iter().map(|it| &it.standing);
        let refusal = |it: &Standing| {
            let until = it.until().map(|until| format!(", until {until}")).unwrap_or_default();
            format!("Refused by zone {}: {}{until}.", escaped(it.decision.zone), it.why())
        };
        let mut refusals =
            Vec::from_iter(standings().filter(|it| !it.decision.allowed).map(refusal));
        refusals.dedup();
        let was_refused = standings().any(|it| it.refusals(recent).is_some())
            || !self.other_refusals(recent).is_empty();
        match &self.rules {
            _ if self.overflows => "Refused: the request has too many limits for one call.".into(),
            _ if !refusals.is_empty() => refusals.join("\n"),
            Some(rules) if rules.is_empty() => "Not refused: no rule matches the request.".into(),
            _ if self.findings.is_empty() && !was_refused => {
                "No limit was found to look up.".into()
            }
            _ if was_refused => {
                format!(
                    "Not refused just now, but refused within the last {}.",
                    span(recent.span())
                )
            }
            _ => "Not refused.".into(),
        }
    }
}
