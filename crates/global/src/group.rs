//! Deciding the requests of a call that the store can swap together, and leasing what they need next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ratezone_core::algorithm::Now;
use ratezone_core::key::Role;
use ratezone_core::transaction::{Item, Question, Transaction};
use ratezone_core::{Key, Limit, Op, Reason, Result, Verdict};
use ratezone_zone::{Patience, Progress, Worker};

use crate::call::{Call, Referral};
use crate::exchange::Exchange;
use crate::fallback;
use crate::page::{Page, PageKey, Terms};
use crate::sheets::Sheets;
use crate::slices::{Grant, Handover};
use crate::store::Node;

/// How long past its deadline a call waits for its pages. The calls before it are giving up just
/// then, and without the pages it could not count against the host's share.
const GRACE: Duration = Duration::from_millis(250);

impl Call<'_> {
    /// Decides `transaction`, with the store or without. Gives a verdict, already counted, only if a
    /// lease that another thread has just made answers it instead.
    pub(crate) fn play(
        &self,
        worker: &mut Worker,
        group: &[Referral<'_>],
        transaction: &mut Transaction<'_>,
    ) -> Result<Option<Verdict>> {
        let (store, mut keys, mut owners) = (&*self.setup.store, Vec::<PageKey>::new(), Vec::new());
        let mut page_of = Vec::with_capacity(transaction.cells.len());
        for cell in &transaction.cells {
            let referral = &group[cell.question];
            let key = (
                referral.zone.name.clone(),
                Page::identity_of(cell.identity, referral.question.plan.identity),
            );
            page_of.push(keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                keys.push(key);
                owners.push(referral);
                keys.len() - 1
            }));
        }
        let make = |index: usize| {
            Some(Page::new(owners[index].zone, keys[index].1, owners[index].question.plan.identity))
        };
        let mut lent = self.global.pages.lend(&keys, self.deadline + GRACE, make);
        let pages = lent.as_mut().map_or(&mut [][..], |lent| &mut lent.pages);
        if self.is_single
            && pages.first().is_some_and(|page| page.is_granted)
            && let Progress::Done(verdict, _) =
                worker.transact(&[*group[0].local], &mut Patience::default())?
        {
            return Ok(Some(verdict));
        }
        let (started_at, mut may_lease) = (worker.now().earliest, true);
        let handover = |page: usize| Handover { zone: owners[page].local.zone(), started_at };
        for (index, page) in pages.iter_mut().enumerate() {
            may_lease &= Self::open(worker, page, owners[index], &handover(index));
        }
        let node = pages.first().and_then(|page| store.node_for(&page.name));
        let is_ready = !pages.is_empty()
            && self.global.root.load().is_agreed
            && node.as_ref().is_some_and(|node| !node.is_settling());
        let exchange =
            Exchange { store, deadline: self.deadline, counted_in: group[0].local.zone() };
        let mut grants = vec![None; pages.len()];
        let exchanged = is_ready.then(|| {
            exchange.run(pages, |draft, pages| {
                let passes =
                    Sheets::decide(transaction, &mut draft.documents, &page_of, Now::at(draft.now));
                for item in
                    transaction.items.iter_mut().filter(|item| may_lease && is_plain_check(item))
                {
                    let Some(page) = item.cells().next().map(|cell| page_of[cell]) else {
                        continue;
                    };
                    let (document, cost) = (&mut draft.documents[page], item.ask.cost);
                    // A call that is ready to wait may pass where this one did not.
                    let may_delay = item.question.plan.limit.delays();
                    let (now, timeout) = (draft.now, store.settings.timeout);
                    grants[page] = match item.verdict.reason {
                        _ if document.has_orders(now) => None,
                        Reason::WithinLimit if passes => {
                            Grant::lease(&pages[page], document, cost, now, timeout)
                        }
                        Reason::OverLimit if !may_delay => {
                            Grant::refusal(&pages[page], &mut item.verdict, cost, document.leased())
                        }
                        _ => None,
                    };
                }
                transaction.items.iter().all(|item| item.ask.op.counts())
                    && (!passes
                        || transaction
                            .items
                            .iter()
                            .all(|item| item.verdict.reason == Reason::Exempt))
            })
        });
        if !matches!(exchanged, Some(Ok(_))) {
            let now = node.map_or_else(Node::wall, |node| node.time_at(Instant::now()));
            let owed: Vec<_> = pages.iter().map(|page| page.owes()).collect();
            fallback::decide(transaction, pages, &page_of, store.settings.hosts, now);
            for (page, _) in pages.iter().zip(owed).filter(|(page, owed)| page.owes() && !owed) {
                let _ = self.global.newly_owing.0.send(page.key());
            }
            self.global.note_failure(exchanged.and_then(Result::err));
            return Ok(None);
        }
        let is_repeatable = transaction.items.iter().all(|item| item.ask.op.counts())
            && transaction.cells.iter().all(|cell| cell.write.is_none());
        for (index, (page, grant)) in pages.iter_mut().zip(grants).enumerate() {
            page.outage = None;
            page.demand.resume();
            vouch(page, is_repeatable);
            if let Some(grant) = grant {
                handover(index).give(worker, page, grant, 0);
                if page.booking.is_some() {
                    let _ = self.global.newly_leased.0.send(page.key());
                }
            }
        }
        Ok(None)
    }

    /// Readies `page` for a call: takes its slice from the workers, and notes the call's terms. Says
    /// whether the workers can be given another.
    fn open(
        worker: &mut Worker,
        page: &mut Page,
        referral: &Referral<'_>,
        handover: &Handover<'_>,
    ) -> bool {
        let Referral { local, zone, question, .. } = referral;
        (page.zone, page.used_at) = (Arc::clone(zone), Instant::now());
        if Role::of(page.identity) != Role::Usage || matches!(question.plan.limit, Limit::Guard(_))
        {
            return true;
        }
        let is_taken = handover.look(worker, page, true).is_ok();
        let (plan, spent) =
            (&local.question().plan, page.booking.as_ref().map_or(0, |booking| booking.spent));
        // Whoever names a key by its digest is not the caller that the slices are for.
        if !matches!(question.key.parts(), Ok([Key::Digest(_)])) || page.terms.is_none() {
            page.terms = Some(Terms {
                limit: question.plan.limit.clone(),
                local_limit: plan.limit.clone(),
                local_key: plan.identity,
            });
        }
        page.demand.note_spending(
            spent + if question.ask.op.counts() { question.ask.cost } else { 0 },
            question.plan.limit,
        );
        is_taken
    }
}

/// Whether a lease could answer calls like that of `item`.
fn is_plain_check(item: &Item<'_>) -> bool {
    let Question { policy, call, key, .. } = item.question;
    matches!(item.ask.op, Op::Check | Op::Acquire)
        && call.burst.is_none()
        && item.ask.cost > 0
        && !matches!(key.parts(), Ok([Key::Digest(_)]))
        && !matches!(policy.limit(), Limit::Guard(_))
}

/// After a call that changed nothing, the next ones may go by this host's copy: for a millisecond,
/// and four times as long each time that it proves right, up to a second. So a flood of refusals does
/// not reach the store, and a single one is no reason to miss a refund on another host.
fn vouch(page: &mut Page, is_repeatable: bool) {
    let now = Instant::now();
    if !is_repeatable {
        (page.refusals, page.vouched_until) = (0, now);
    } else if page.vouched_until <= now {
        let was_lately = now - page.vouched_until < Duration::from_millis(250);
        page.refusals = if was_lately { (page.refusals + 1).min(6) } else { 1 };
        page.vouched_until = now + Duration::from_millis(1 << (2 * page.refusals - 2));
    }
}
