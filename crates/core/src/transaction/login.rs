//! A login's two signals together: the account's failures, and the accounts that its address has
//! failed on. A trusted source answers only to the first.

use super::{Desk, Item, Ledger, Visit};
use crate::algorithm::{Algorithm, Ask, Head, Step};
use crate::guard::Login;
use crate::guard::login::{self, Account};
use crate::units::SECOND;
use crate::{Call, Happening, Op, Outcome, Reason, Verdict};

/// An account that finds no room has its free tries, and then one try in this long.
const UNTRACKED_INTERVAL: u64 = 600 * SECOND;

impl<L: Ledger> Desk<'_, L> {
    pub(super) fn login(&mut self, item: &mut Item<'_>, login: &Login, op: Op) -> Verdict {
        let (rules, call, now, ledger) =
            (&login.rules, item.question.call, self.now.earliest, self.ledger);
        let (limit, head) = (rules.max_failures.into(), self.head(item.usage));
        let mut account =
            Account::open(head, ledger.records(item.usage.unwrap_or_default().into()), now);
        let prospect = account.prospect(rules, item.address.map(|_| item.source), call.risk);
        let is_counted = item.second.is_some() && !prospect.is_trusted;
        let mut verdict = Verdict {
            remaining: prospect.tries_left,
            ..Verdict::allow(Reason::WithinLimit, limit)
        };
        let write = match op {
            Op::Reset => {
                verdict.remaining = limit;
                Some(account.recover(rules)).filter(|write| write.head != head)
            }
            // The password was right, so there is nothing to refuse. The source is just not kept.
            Op::Success if self.lacks_room(item.usage) => return verdict,
            Op::Success => {
                if is_counted && prospect.has_failed {
                    let step = self.address(item, login, Op::Refund);
                    self.stage(item.second, step.write, step.visit());
                }
                let write = account.succeed(rules, item.source, now);
                verdict.remaining = limit.saturating_sub(account.failures().into());
                Some(write)
            }
            _ => {
                let address = (is_counted && !prospect.has_failed)
                    .then(|| self.address(item, login, Op::Check));
                let refusal =
                    self.refusal(item, login, op, prospect, address.map(|step| step.verdict));
                if let Some((outcome, reason, retry_after)) = refusal {
                    if op != Op::Peek {
                        let refused = Visit { refused: true, ..Visit::default() };
                        let by_address = address.is_some_and(|step| !step.verdict.allowed());
                        self.stage(
                            if by_address { item.second } else { item.usage },
                            None,
                            refused,
                        );
                    }
                    let reset_after = if retry_after == Verdict::NEVER { 0 } else { retry_after };
                    return Verdict { outcome, reason, retry_after, reset_after, ..verdict };
                } else if op == Op::Peek {
                    return verdict;
                }
                if let Some(step) = address.filter(|_| !self.lacks_room(item.second)) {
                    self.stage(item.second, step.write, step.visit());
                }
                verdict.remaining -= 1;
                let write = account.fail(rules, prospect, item.source, now);
                let failures = account.failures();
                item.news = (verdict.remaining == 0).then_some(Happening::Locked {
                    failures,
                    for_everyone: failures >= rules.max_failures,
                });
                (!self.lacks_room(item.usage)).then_some(write)
            }
        };
        // An account that has failed more than once outlasts a flood of names that have not.
        let failures = login::failures(write.map_or(head, |write| write.head));
        self.stage(
            item.usage,
            write,
            Visit { was_new: failures == 0, spent: failures > 1, refused: false },
        );
        verdict
    }

    fn address(&self, item: &Item<'_>, login: &Login, op: Op) -> Step {
        let (head, ask): (Head, _) = (self.head(item.second), Ask::new(op, &Call::new(), u64::MAX));
        login.addresses.step(head, |_| [0; 2], self.now, ask).expect("the present is an instant")
    }

    /// What keeps an attempt from going ahead, and for how long.
    fn refusal(
        &mut self,
        item: &Item<'_>,
        login: &Login,
        op: Op,
        prospect: login::Prospect,
        address: Option<Verdict>,
    ) -> Option<(Outcome, Reason, u64)> {
        let (rules, now) = (&login.rules, self.now.earliest);
        if prospect.tries_left == 0 {
            return Some((Outcome::Deny, Reason::Locked, Verdict::NEVER));
        }
        // Where a challenge can tell people from programs, an address's neighbours need not wait.
        let address_wait = address.map_or(0, |verdict| verdict.retry_after);
        let wait = prospect.waits_until.saturating_sub(now).max(if rules.challenge {
            0
        } else {
            address_wait
        });
        if wait > 0 {
            return Some((Outcome::Deny, Reason::OverLimit, wait));
        }
        let untracked_address =
            item.second.filter(|_| address.is_some() && self.lacks_room(item.second));
        let untracked_account = item.usage.filter(|_| self.lacks_room(item.usage));
        if rules.challenge && !item.question.call.challenged {
            if prospect.is_past_free_tries || address_wait > 0 {
                return Some((Outcome::Challenge, Reason::OverLimit, 0));
            } else if untracked_account.or(untracked_address).is_some() {
                return Some((Outcome::Challenge, Reason::ZoneFull, 0));
            }
        }
        let (count, period) = (login.address_rate.count().max(1), login.address_rate.period());
        let turns = [
            (untracked_address.filter(|_| !rules.challenge), count, period / count),
            (untracked_account, rules.free_tries.max(1).into(), UNTRACKED_INTERVAL),
        ];
        let wait =
            turns.into_iter().filter(|_| op != Op::Peek).find_map(|(cell, burst, interval)| {
                let index = cell.map(usize::from).filter(|&index| !self.cells[index].has_turn)?;
                let wait = self.ledger.take_shared_turn(index, burst, interval, now);
                self.cells[index].has_turn = wait.is_none();
                wait
            })?;
        Some((Outcome::Deny, Reason::ZoneFull, wait))
    }
}
