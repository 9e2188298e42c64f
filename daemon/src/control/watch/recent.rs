//! The reported refusals of the last few minutes, added up by key.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;

use ratezone_core::key::Identity;
use ratezone_core::units::{SECOND, grouped};
use ratezone_core::{Event, Happening, Observation, Refusal};

/// How far back refusals count, unless the user says.
pub(super) const WINDOW: u64 = 300 * SECOND;
/// With more reports than this in the window, it is cut short.
const MAX_KEPT: usize = 50_000;

pub(super) const HIDDEN: &str =
    "on the socket, only root, the daemon's user and its --admin-group are shown keys";

pub(super) struct Recent {
    window: u64,
    events: VecDeque<Event>,
    now: u64,
    /// The times at which reports were last missed: before all that are kept, and among them.
    cut_at: u64,
    lost_at: u64,
    next: Option<u64>,
    /// Whether the daemon keeps the refusals from this user.
    pub is_hidden: bool,
}

/// One key's refusals.
pub(super) struct Offender<'a> {
    pub event: &'a Event,
    /// The last of them, which `event` is of.
    pub last: &'a Refusal,
    pub count: u64,
    /// Whether `count` comes from a sample.
    pub is_estimate: bool,
}

impl Recent {
    pub(super) fn new(window: u64) -> Self {
        Self {
            window,
            events: VecDeque::new(),
            now: 0,
            cut_at: 0,
            lost_at: 0,
            next: None,
            is_hidden: false,
        }
    }

    /// What to ask [`ratezone::Limiter::observe`] for.
    pub(super) fn wanted(&self) -> Option<u64> {
        self.next.or(Some(0))
    }

    /// Takes the refusals out of `seen`.
    pub(super) fn add(&mut self, seen: &mut Observation) {
        (self.now, self.is_hidden) = (seen.time, seen.refusals.is_none());
        self.events.extend(seen.refusals.take().into_iter().flatten());
        match (seen.lost, self.next.replace(seen.next)) {
            (0, _) => {}
            (_, None) => self.cut_at = self.events.front().map_or(0, |event| event.time),
            (_, Some(_)) => self.lost_at = self.now,
        }
        let excess = self.events.len().saturating_sub(MAX_KEPT);
        self.cut_at = self.events.drain(..excess).next_back().map_or(self.cut_at, |it| it.time);
        let start = self.now.saturating_sub(self.window);
        self.events.retain(|event| event.time >= start);
    }

    /// How far back the refusals go, in whole seconds.
    pub(super) fn span(&self) -> u64 {
        self.window.min(self.now.saturating_sub(self.cut_at).max(1).next_multiple_of(SECOND))
    }

    /// How long ago `offender` was last refused, in whole seconds.
    pub(super) fn age(&self, offender: &Offender<'_>) -> u64 {
        self.now.saturating_sub(offender.event.time) / SECOND * SECOND
    }

    /// The keys of the refusals that are `wanted`, with the most refused first.
    pub(super) fn offenders(
        &self,
        wanted: impl Fn(&Event, Option<IpAddr>) -> bool,
    ) -> Vec<Offender<'_>> {
        let has_gaps = self.lost_at > self.now.saturating_sub(self.window);
        let mut found = HashMap::<(&str, Identity), Offender<'_>>::new();
        for event in &self.events {
            if let Happening::Refused(last) = &event.what
                && wanted(event, last.address)
            {
                let first = Offender { event, last, count: 0, is_estimate: has_gaps };
                let offender = found.entry((&*event.zone, event.identity)).or_insert(first);
                (offender.event, offender.last) = (event, last);
                offender.count += u64::from(last.weight);
                offender.is_estimate |= last.weight > 1;
            }
        }
        let mut found = Vec::from_iter(found.into_values());
        found.sort_unstable_by_key(|it| (!it.count, &it.event.zone, &it.event.key));
        found
    }
}

impl Offender<'_> {
    /// Why it was last refused.
    pub(super) fn reason(&self) -> String {
        let reason = if self.last.is_challenge { "challenge" } else { self.last.reason.as_str() };
        format!("{reason}{}", if self.last.dry_run { " (dry run)" } else { "" })
    }

    pub(super) fn shown_count(&self) -> String {
        let mark = if self.is_estimate { "~" } else { "" };
        format!("{mark}{}", grouped(self.count))
    }
}
