//! A call on one key or several, all or nothing, as a pure function of the entries that it reads.
//!
//! [`Transaction::gather`] lists those entries as [`Cell`]s. Whoever keeps them, shared memory or a
//! store, fills in their heads, calls [`Transaction::decide`], and makes the writes that it leaves
//! in the cells if none of the entries has changed meanwhile. If one has, it does so again.

mod global;
mod login;
mod metering;
mod orders;

use arrayvec::ArrayVec;

use crate::algorithm::{Ask, Head, Now, Records, Write};
use crate::guard::login::Source;
use crate::guard::{Guard, Wish};
use crate::key::{Identity, Role};
use crate::{
    Call, Error, Happening, Key, Limit, MAX_COST, MAX_REQUESTS, Op, Plan, Policy, Reason, Result,
    Shape, Verdict,
};

/// The most entries that one transaction writes.
pub const MAX_WRITES: usize = 24;
/// The most that it reads: those, and a ban and an override for each request.
pub const MAX_CELLS: usize = MAX_WRITES + 2 * MAX_REQUESTS;

/// One request of a transaction, with valid arguments.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    /// Its zone's rules. Requests of one zone have the same one, by address.
    pub policy: &'a Policy,
    /// Whose usage it is, and under which limit.
    pub plan: Plan<'a>,
    /// The op and the cost.
    pub ask: Ask,
    /// The key as it was given.
    pub key: &'a Key<'a>,
    /// All the arguments.
    pub call: &'a Call<'a>,
}

/// What the keeper of the entries knows beside their heads.
pub trait Ledger {
    /// The records of the entry that the cell at `index` stands for. They are 0 if it is absent.
    fn records(&self, index: usize) -> impl Records;

    /// Who a slot that is taken now belongs to.
    fn owner(&self) -> u64;

    /// Whether the `owner` of a slot is certainly gone.
    fn is_dead(&self, owner: u64) -> bool;

    /// For a cell with no room: takes a turn from a counter that its key shares with others, of
    /// which `burst` come at once and one more each `interval`. Gives the wait if there is none.
    fn take_shared_turn(&self, index: usize, burst: u64, interval: u64, now: u64) -> Option<u64>;
}

/// How a call used an entry, which decides its standing in eviction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Visit {
    /// The entry was as good as new.
    pub was_new: bool,
    /// The key has nothing left.
    pub spent: bool,
    /// The call was refused.
    pub refused: bool,
}

/// One entry that a transaction reads.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// The index of a question on its zone.
    pub question: usize,
    /// Which entry.
    pub identity: Identity,
    /// For the keeper to fill in: its head, or zero if it is absent.
    pub head: Head,
    /// For the keeper to set, once it has found the entry absent and no room for it.
    pub has_no_room: bool,
    /// Whether it has taken a shared turn, which then serves every later try at deciding.
    has_turn: bool,
    /// For the keeper to set, if the entry cannot be had. The calls that need it are degraded.
    pub is_out_of_reach: bool,
    /// For the store to fill in: the units of a global key that are out with hosts.
    pub leased: u64,
    /// What to write.
    pub write: Option<Write>,
    /// How it was used, if at all.
    pub visit: Option<Visit>,
    /// The mark that a budget's write wants on disk.
    pub wish: Option<Wish>,
}

/// The requests on one key, as one.
pub struct Item<'a> {
    /// The first of them, and its index.
    pub question: &'a Question<'a>,
    /// The index of that.
    pub index: usize,
    /// Their arguments together.
    pub ask: Ask,
    /// The answer, before any dry run has its say.
    pub verdict: Verdict,
    /// What an operator should hear of the key, if the transaction goes through.
    pub news: Option<Happening<&'a str>>,
    /// The same of its budget's total.
    pub news_of_total: Option<Happening<&'a str>>,
    /// For a login, where it comes from.
    pub address: Option<std::net::IpAddr>,
    /// Whether only the store can answer it.
    is_referred: bool,
    source: Source,
    /// Its cells.
    usage: Option<u8>,
    ban: Option<u8>,
    relief: Option<u8>,
    hold: Option<u8>,
    /// A budget's total, or a login's address.
    second: Option<u8>,
}

impl Item<'_> {
    /// Whether a refusal is only to be reported.
    #[inline]
    pub fn is_dry_run(&self) -> bool {
        self.question.policy.settings.dry_run || self.question.call.dry_run
    }

    /// The verdict as the caller gets it.
    #[inline]
    pub fn answer(&self) -> Verdict {
        if self.is_dry_run() { self.verdict.unenforced() } else { self.verdict }
    }

    /// The indexes of its cells, with that of its usage first.
    pub fn cells(&self) -> impl Iterator<Item = usize> + use<> {
        [self.usage, self.ban, self.relief, self.hold, self.second]
            .into_iter()
            .flatten()
            .map(usize::from)
    }
}

/// A call in the making.
#[derive(Default)]
pub struct Transaction<'a> {
    /// Its keys.
    pub items: ArrayVec<Item<'a>, MAX_REQUESTS>,
    /// The entries that it reads.
    pub cells: ArrayVec<Cell, MAX_CELLS>,
}

/// What deciding one item works with.
struct Desk<'d, L> {
    cells: &'d mut [Cell],
    ledger: &'d L,
    now: Now,
}

impl<L: Ledger> Desk<'_, L> {
    /// The head of a cell, as earlier items have left it.
    #[inline]
    fn head(&self, cell: Option<u8>) -> Head {
        match cell.map(|index| &self.cells[usize::from(index)]) {
            Some(Cell { write: Some(Write { head, .. }), .. } | Cell { head, .. }) => *head,
            None => Head::default(),
        }
    }

    #[inline]
    fn lacks_room(&self, cell: Option<u8>) -> bool {
        cell.is_some_and(|index| self.cells[usize::from(index)].has_no_room)
    }

    #[inline]
    fn stage(&mut self, cell: Option<u8>, write: Option<Write>, visit: Visit) {
        if let Some(cell) = cell.map(|index| &mut self.cells[usize::from(index)]) {
            cell.visit = Some(visit);
            if write.is_some() {
                cell.write = write;
            }
        }
    }

    fn put(&mut self, cell: Option<u8>, head: Head) {
        // Such an entry stands for more than a key's usage, so it goes after those.
        let write = (head != self.head(cell)).then_some(Write { head, record: None });
        self.stage(cell, write, Visit { refused: true, ..Visit::default() });
    }
}

impl<'a> Transaction<'a> {
    /// Takes `questions`, which share one op. Those on one key become one, with their costs added.
    /// `may_have_orders` says of a question whether its key could have a ban or an override.
    #[inline(always)]
    pub fn gather(
        &mut self,
        questions: impl ExactSizeIterator<Item = &'a Question<'a>>,
        may_have_orders: impl Fn(usize) -> bool,
    ) -> Result<()> {
        if !(1..=MAX_REQUESTS).contains(&questions.len()) {
            return Err(crate::wrong_request_count(questions.len()));
        }
        for (index, question) in questions.enumerate() {
            question.policy.accepts(question.ask.op, question.call)?;
            if index == 0 || !self.merge(question)? {
                self.add(question, index, may_have_orders(index))?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn merge(&mut self, next: &Question<'a>) -> Result<bool> {
        let is_same = |item: &&mut Item<'a>| {
            let first = item.question;
            first.plan.identity == next.plan.identity
                && std::ptr::eq(first.policy, next.policy)
                && [first, next].iter().all(|it| it.plan.ruling(it.ask.op).is_none())
        };
        let Some(Item { question: first, ask, .. }) = self.items.iter_mut().find(is_same) else {
            return Ok(false);
        };
        let terms = |it: &Question<'_>| (it.call.burst, it.call.dry_run);
        if first.plan.limit != next.plan.limit || terms(first) != terms(next) {
            return Err(Error::argument(format!(
                "one key of zone {:?} is named twice, with different limits; a key has one usage \
                 in a zone, so give each limit a zone or a key of its own",
                next.policy.settings.name
            )));
        }
        ask.cost = ask.cost.saturating_add(next.ask.cost).min(MAX_COST);
        ask.max_delay = ask.max_delay.min(next.ask.max_delay);
        ask.color = ask.color.max(next.ask.color);
        ask.oversized |= next.ask.oversized;
        Ok(true)
    }

    #[inline(always)]
    fn add(&mut self, question: &'a Question<'a>, index: usize, has_orders: bool) -> Result<()> {
        let Question { policy, plan, ask, call, .. } = question;
        let (op, key, shape) = (ask.op, plan.identity, &policy.settings.shape);
        let origin = match shape {
            Shape::Login(_) => policy.origin(op, question.key)?,
            _ => None,
        };
        // Of a global key, a host has nothing but its lease.
        let (is_global, is_slots) =
            (matches!(shape, Shape::Global(_)), matches!(shape, Shape::Slots { .. }));
        let has_orders = has_orders && !is_global;
        let is_ruled = plan.ruling(op).is_some() && !has_orders;
        let is_metered =
            !is_ruled && (!op.is_ban_or_override() || is_global) && (op != Op::Release || is_slots);
        let is_here = |is_wanted| is_wanted && !is_global;
        let is_judged = has_orders || policy.settings.ban.is_some();
        let has_total = matches!(shape, Shape::Budget { total: Some(_), .. })
            && key != Role::TOTAL
            && !matches!(op, Op::Reset | Op::Grant);
        // Only the cells of earlier requests in this zone can be the same as these.
        let shares_zone = self.items.iter().any(|item| std::ptr::eq(item.question.policy, *policy));
        let mut cell = |identity| {
            let known = if shares_zone { self.find(policy, identity) } else { None };
            known.map_or_else(|| self.new_cell(index, identity), Ok).map(Some)
        };
        let usage = if is_metered { cell(key)? } else { None };
        let has_ban =
            matches!(op, Op::Ban | Op::Unban) || (is_metered && is_judged && op.may_refuse());
        let ban = if is_here(has_ban) { cell(Role::ban(key))? } else { None };
        let has_relief =
            matches!(op, Op::Override | Op::Exempt | Op::Restore) || (is_metered && has_orders);
        let relief = if is_here(has_relief) { cell(Role::overriding(key))? } else { None };
        let has_hold = is_metered && matches!(op, Op::Reserve | Op::Settle) && !is_slots;
        let hold = if is_here(has_hold) { cell(Role::hold(key, call.hold))? } else { None };
        let second = match origin {
            Some((network, ..)) if is_metered => cell(Role::address(network))?,
            None if is_metered && has_total => cell(Role::TOTAL)?,
            _ => None,
        };
        let item = Item {
            usage,
            ban,
            relief,
            hold,
            second,
            question,
            index,
            ask: *ask,
            verdict: Verdict::allow(Reason::WithinLimit, 0),
            news: None,
            is_referred: false,
            news_of_total: None,
            address: origin.map(|origin| origin.2),
            source: origin.map_or(Source::default(), |origin| origin.1),
        };
        self.items.push(item);
        let is_written =
            |cell: &&Cell| !matches!(Role::of(cell.identity), Role::Ban | Role::Override);
        if self.cells.len() > MAX_WRITES
            && self.cells.iter().filter(is_written).count() > MAX_WRITES
        {
            return Err(too_many_entries());
        }
        Ok(())
    }

    #[inline(never)]
    fn find(&self, policy: &Policy, identity: Identity) -> Option<u8> {
        let is_in_zone = |question| {
            let is_another = |item: &Item<'_>| !std::ptr::eq(item.question.policy, policy);
            !self.items.iter().any(|item| item.index == question && is_another(item))
        };
        let is_it = |cell: &Cell| cell.identity == identity && is_in_zone(cell.question);
        self.cells.iter().position(is_it).map(|index| index as u8)
    }

    #[inline(always)]
    fn new_cell(&mut self, question: usize, identity: Identity) -> Result<u8> {
        if self.cells.is_full() {
            return Err(too_many_entries());
        }
        self.cells.push(Cell {
            question,
            identity,
            head: Head::default(),
            has_no_room: false,
            leased: 0,
            has_turn: false,
            is_out_of_reach: false,
            write: None,
            visit: None,
            wish: None,
        });
        Ok(self.cells.len() as u8 - 1)
    }

    /// Decides every item as of `now`, which was read after the heads. Says whether the call passes.
    #[inline]
    pub fn decide(&mut self, ledger: &impl Ledger, now: Now) -> bool {
        let now = Now { latest: now.earliest, ..now };
        self.cells
            .iter_mut()
            .for_each(|cell| (cell.write, cell.visit, cell.wish) = (None, None, None));
        let is_whole = self.cells.iter().all(|cell| !cell.is_out_of_reach);
        let (mut desk, mut passes) = (Desk { cells: &mut self.cells, ledger, now }, true);
        for item in &mut self.items {
            (item.news, item.news_of_total) = (None, None);
            item.is_referred = false;
            let Question { policy, plan, .. } = item.question;
            item.verdict =
                match is_whole || item.cells().all(|cell| !desk.cells[cell].is_out_of_reach) {
                    true => desk.judge(item),
                    false => plan
                        .ruling(item.ask.op)
                        .unwrap_or_else(|| policy.degraded(item.ask.op, plan.limit)),
                };
            passes &= item.verdict.allowed() || item.is_dry_run();
        }
        if !passes {
            for cell in desk.cells.iter_mut() {
                (cell.write, cell.wish) = (None, None);
                // `filter` compiles to a test of the padding of `None`, which Valgrind reports.
                if matches!(cell.visit, Some(Visit { refused: false, .. })) {
                    cell.visit = None;
                }
            }
            for item in &mut self.items {
                (item.news, item.news_of_total) = (None, None);
                desk.strike(item);
            }
        }
        passes
    }

    /// Whether the call is the daemon's to decide, with the store. It must then write nothing here.
    #[inline]
    pub fn is_referred(&self) -> bool {
        self.items.iter().any(|item| item.is_referred)
            && self.items.iter().all(|item| item.answer().allowed() || !item.ask.op.counts())
    }

    /// The one verdict of the call, and the index of the question that it comes from.
    #[inline]
    pub fn verdict(&self) -> (Verdict, usize) {
        if let [item] = &self.items[..] {
            return (item.answer(), 0);
        }
        let answers: ArrayVec<_, MAX_REQUESTS> = self.items.iter().map(Item::answer).collect();
        let verdicts = answers.iter().zip(&self.items).map(|(it, item)| (it, !item.is_dry_run()));
        let (index, verdict) = Verdict::combine(verdicts).expect("gather refuses an empty call");
        (verdict, self.items[index].index)
    }
}

impl<L: Ledger> Desk<'_, L> {
    /// Decides `item` under `limit`, by its zone's algorithm.
    #[inline]
    fn meter(&mut self, item: &mut Item<'_>, limit: &Limit, op: Op) -> Verdict {
        match limit {
            Limit::Guard(Guard::Login(login)) => self.login(item, login, op),
            Limit::Guard(Guard::Budget(budget)) => self.budget(item, budget, op),
            Limit::Guard(Guard::Slots(limit)) => self.slots(item, *limit, op),
            Limit::Lease(_) if op != Op::Release => self.lease(item, limit, op),
            _ => match item.usage.map_or(0, |cell| self.cells[usize::from(cell)].leased) {
                0 => self.rate(item, limit, op),
                leased => self.rate_beside(item, limit, op, leased),
            },
        }
    }
}

#[cold]
fn too_many_entries() -> Error {
    Error::argument(format!(
        "the call would write over {MAX_WRITES} entries, counting each key, each hold and each \
         budget's total; split it"
    ))
}
