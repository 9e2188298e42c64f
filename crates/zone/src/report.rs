//! What a worker tells of its calls: a sample of its refusals, and all news.

use std::cell::Cell;

use ratezone_core::algorithm::Write;
use ratezone_core::key::{Identity, Role};
use ratezone_core::transaction::Item;
use ratezone_core::{Event, Happening, Key, Outcome, Reason, Refusal, Shape, Verdict};

use crate::control::SHARED_LANE;
use crate::{Channel, Worker, Zone};

/// A thread reports this many refusals a second one by one.
const REPORTED_IN_FULL: u32 = 64;
/// After that the gaps double each time it has reported this many more.
const REPORTS_PER_DOUBLING: u32 = 16;

/// Picks the refusals to report, so that a flood pays for a few hundred a second.
#[derive(Default)]
pub(crate) struct Sampler {
    /// Refusals to pass over before the next report, and how many that was to begin with.
    left: Cell<u32>,
    gap: u32,
    reports: u32,
}

impl Sampler {
    /// Passes over one refusal, unless it is the one to report.
    #[inline(always)]
    pub(crate) fn skips(&self) -> bool {
        self.left.get().checked_sub(1).map(|left| self.left.set(left)).is_some()
    }

    /// The weight of the refusal that is reported now. `noise` keeps the gaps from falling in step
    /// with the traffic.
    fn pick(&mut self, noise: u64) -> u32 {
        self.reports = self.reports.saturating_add(1);
        let doublings =
            (self.reports.saturating_sub(REPORTED_IN_FULL)).div_ceil(REPORTS_PER_DOUBLING);
        let random = (noise ^ u64::from(self.reports)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        self.left.set(random as u32 % (1 << doublings.min(24)));
        std::mem::replace(&mut self.gap, self.left.get()) + 1
    }
}

impl Worker {
    pub(crate) fn post(
        &self,
        channel: Channel,
        zone: &Zone,
        key: (&str, Identity),
        time: u64,
        what: Happening<&str>,
    ) {
        let event =
            Event { time, zone: zone.name(), key: key.0, identity: key.1, reset_after: 0, what };
        self.announce(channel, &event);
    }

    /// A refusal wakes nobody, since that takes a system call.
    fn announce(&self, channel: Channel, event: &Event<&str>) {
        let ring = self.store.control.ring(channel);
        ring.post(event);
        if channel != Channel::Refusals {
            ring.ring();
        }
    }

    pub(crate) fn report_refusal(&mut self, zone: &Zone, item: &Item<'_>) {
        if item.verdict.reason == Reason::Degraded || self.sampler.skips() {
            return;
        }
        let (Verdict { reason, limit, remaining, retry_after, .. }, question) =
            (item.verdict, item.question);
        let (now, identity) = (self.now(), question.plan.identity);
        let has_total =
            matches!(zone.policy.settings.shape.localized(), Shape::Budget { total: Some(_), .. });
        let refusal = Refusal {
            weight: self.sampler.pick(now.earliest),
            reason,
            is_challenge: item.verdict.outcome == Outcome::Challenge,
            dry_run: item.is_dry_run(),
            unbannable: question.call.unbannable || has_total || reason == Reason::ZoneFull,
            cost: item.ask.cost,
            limit,
            remaining,
            retry_after,
            address: item.address.or_else(|| zone.policy.identifier().first_address(*question.key)),
        };
        let name = zone.policy.name(question.key, identity);
        self.post(
            Channel::Refusals,
            zone,
            (&name, identity),
            now.wall(),
            Happening::Refused(refusal),
        );
    }

    #[cold]
    pub(crate) fn report_news(&mut self, zone: &Zone, item: &Item<'_>, lane: u16) {
        let (now, identity) = (self.now(), item.question.plan.identity);
        for (news, key, identity) in [
            (item.news, item.question.key, identity),
            (item.news_of_total, &Key::TOTAL, Role::TOTAL),
        ] {
            let Some(news) = news else { continue };
            let name = zone.policy.name(key, identity);
            let event = Event {
                time: now.wall(),
                zone: zone.name(),
                key: &*name,
                identity,
                reset_after: item.verdict.reset_after,
                what: news,
            };
            self.announce(Channel::News, &event);
            let period = zone.policy.settings.quota.rate.period();
            let Some(lasts) = news.order_lasts(period) else { continue };
            if Role::is_digest(identity) && !zone.policy.settings.is_global() && lane != SHARED_LANE
            {
                self.label(zone, (&name, identity), now.earliest.saturating_add(lasts), lane);
            }
        }
    }

    /// Keeps the name of a key for listings. If that fails, they show its digest.
    fn label(&mut self, zone: &Zone, (name, key): (&str, Identity), until: u64, lane: u16) {
        // A name that was not given must not take the place of one that was.
        let is_bare = *name == *zone.policy.identifier().name_of(key);
        for (identity, new) in ratezone_core::label(key, name, until) {
            let next = |old: [u64; 3], _: &dyn Fn(usize) -> [u64; 2]| {
                let [_, first, second] = if is_bare && old[0] != 0 { old } else { new };
                Some(Write { head: [until.max(old[0]), first, second], record: None })
            };
            (0..4).any(|_| self.amend(zone, identity, lane, next).is_ok());
        }
    }
}
