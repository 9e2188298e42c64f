//! The short path: one call that needs no entry but its key's own.
//!
//! It reads the entry without a lock and decides. A refusal is then confirmed by reading the
//! version again, and writes nothing that others must fetch. A charge takes the lock at that same
//! version, which is the path's one atomic operation. A new key that passes is admitted here too.
//! Anything else is left to `transaction`.

use arrayvec::ArrayVec;
use ratezone_core::algorithm::{Algorithm, Ask, Head, Now, Record, Step};
use ratezone_core::transaction::Question;
use ratezone_core::{
    Call, Counter, Key, Limit, MAX_REQUESTS, Op, Plan, Result, Verdict, with_algorithm,
};

use crate::journal::Change;
use crate::lock::Word;
use crate::table::{Entry, Hit, Lookup, Place, Table};
use crate::wait::back_off;
use crate::write::{Batch, Spot};
use crate::{Patience, Prepared, Progress, Worker, Zone};

/// Why an entry gave no answer.
pub(crate) enum Miss {
    /// Someone else wrote it first, or it is a refusal that the general path must see.
    Referred,
    /// The answer depends on where in its span the present is.
    NeedsExactTime,
}

impl Worker {
    /// Decides one call by the short path if it can, and else by the general one. `now` is from
    /// [`Worker::now`], read after the call arrived.
    #[inline]
    pub fn decide(
        &mut self,
        call: &Prepared<'_>,
        now: Now,
        patience: &mut Patience,
    ) -> Result<Progress> {
        match self.is_ready().then(|| self.decide_at_once(call, now)).flatten() {
            Some(verdict) => Ok(Progress::Done(verdict, 0)),
            None => self.transact_one(call, patience),
        }
    }

    #[inline(always)]
    fn decide_at_once(&self, call: &Prepared<'_>, now: Now) -> Option<Verdict> {
        let Prepared { zone, place, question: Question { plan, ask, .. } } = call;
        if !call.is_ordinary() || self.clock.is_review_due {
            return None;
        }
        let verdict = zone.policy.enforce(match plan.ruling(ask.op) {
            Some(ruling) => self.ruled(zone, plan, ruling)?,
            None => {
                let hit = free_hit(&zone.table, place)?;
                with_algorithm!(plan.limit, |algorithm| self
                    .step_fully(zone, algorithm, hit, ask, &now))?
            }
        });
        zone.count_call(self.own_number, ask.op, &verdict);
        Some(verdict)
    }

    /// A list's `ruling`, unless the key has an order, or the refusal is one to report.
    #[inline(always)]
    pub(crate) fn ruled(&self, zone: &Zone, plan: &Plan<'_>, ruling: Verdict) -> Option<Verdict> {
        (!zone.table.has_orders(plan.identity) && (ruling.allowed() || self.sampler.skips()))
            .then_some(ruling)
    }

    /// Decides any call if that takes no wait, and otherwise changes nothing. It
    /// leaves an error to be found again by the general path.
    ///
    /// This and the other `_at_once` calls are only for a worker that [`Worker::is_ready`].
    #[inline(never)]
    pub fn call_at_once(
        &mut self,
        zone: &Zone,
        op: Op,
        key: &Key<'_>,
        call: &Call<'_>,
    ) -> Option<Verdict> {
        let Ok(own_limit) = &zone.policy.own_limit(call) else { return None };
        let Ok(prepared) = &zone.prepare(op, key, call, own_limit.as_ref()) else { return None };
        if prepared.is_ordinary() {
            // The entry is on its way while the clock is read.
            zone.table.prefetch_entry(&prepared.place);
            let now = self.now();
            if let verdict @ Some(_) = self.decide_at_once(prepared, now) {
                return verdict;
            }
        }
        self.transact_at_once(prepared)
    }

    /// As [`Worker::call_at_once`], for a check that its short path has left.
    #[inline(never)]
    pub fn check_generally(
        &mut self,
        zone: &Zone,
        key: &Key<'_>,
        call: &Call<'_>,
    ) -> Option<Verdict> {
        let Ok(own_limit) = &zone.policy.own_limit(call) else { return None };
        self.transact_at_once(zone.prepare(Op::Check, key, call, own_limit.as_ref()).as_ref().ok()?)
    }

    #[inline(always)]
    fn transact_at_once(&mut self, call: &Prepared<'_>) -> Option<Verdict> {
        // A view whose tables are missing is for the caller to find a way round.
        if call.zone.is_degraded {
            return None;
        }
        match self.transact_one(call, &mut Patience::default()) {
            Ok(Progress::Done(verdict, _)) => Some(verdict),
            _ => None,
        }
    }

    #[inline(always)]
    fn transact_one(&mut self, call: &Prepared<'_>, patience: &mut Patience) -> Result<Progress> {
        match call.is_ordinary().then(|| self.admit(call)).flatten() {
            Some(verdict) => Ok(Progress::Done(verdict, 0)),
            None => self.transact(std::slice::from_ref(call), patience),
        }
    }

    /// Makes the entry of a new key whose call passes, and otherwise changes nothing.
    #[inline(never)]
    fn admit(&mut self, call: &Prepared<'_>) -> Option<Verdict> {
        let Prepared { zone, place, question: Question { plan, ask, .. } } = call;
        let is_free = plan.ruling(ask.op).is_none() && !zone.table.is_watching(plan.identity);
        let gate = match (is_free && self.is_ready()).then(|| zone.table.find(place))? {
            Lookup::Absent(gate) if gate != Word::SEALED => gate,
            _ => return None,
        };
        // After the lookup, as in a transaction.
        let now = self.now_unless_review()?;
        let step = plan.limit.step(Head::default(), |_| Record::default(), now, *ask)?;
        let (mut batch, spot) = (Batch::default(), (*zone, place, Spot::Gate(gate)));
        batch.add(spot, step.write?, step.visit(), now, |_| false).ok()?.then_some(())?;
        batch.commit(self, self.own_number).ok()?;
        let verdict = zone.policy.enforce(step.verdict);
        zone.count_call(self.own_number, ask.op, &verdict);
        Some(verdict)
    }

    /// Checks several calls as one, if all their keys are there and all pass, and otherwise changes
    /// nothing. Gives the verdict, and the index of the call that it comes from.
    #[inline]
    pub fn pass_all_at_once(&mut self, calls: &[Prepared<'_>]) -> Option<(usize, Verdict)> {
        calls.first().filter(|call| call.is_ordinary())?;
        calls.iter().for_each(|call| call.zone.table.prefetch_entry(&call.place));
        let (now, number) = (self.now_unless_review()?, self.own_number);
        let mut passed = ArrayVec::<(Entry<'_>, Step), MAX_REQUESTS>::new();
        let mut changes = ArrayVec::<Change<'_>, MAX_REQUESTS>::new();
        for call @ Prepared { zone, place, question: Question { plan, ask, .. } } in calls {
            let table = &zone.table;
            let is_ordinary = call.is_ordinary()
                && !zone.policy.settings.dry_run
                && plan.ruling(ask.op).is_none();
            let entry = free_hit(table, place).filter(|_| is_ordinary)?.read();
            let step = plan.limit.step(entry.head, table.records(entry.index), now, *ask)?;
            changes.try_push(Change::update(table, &entry, step.write?)).ok()?;
            passed.push((entry, step));
        }
        // A key that is named twice fails here, on its own lock.
        self.own_lane.commit(number, &changes, || ()).then_some(())?;
        for ((entry, step), Prepared { zone, .. }) in passed.iter().zip(calls) {
            entry.touch(step.visit(), true, &zone.table);
            zone.count(number, Counter::of(&step.verdict), 1);
        }
        Verdict::combine(passed.iter().map(|(_, step)| (&step.verdict, true)))
    }

    /// As [`Worker::call_at_once`] for a check with no arguments, the commonest call. The verdict
    /// goes to `finish`, since copying it up through each caller would stall the processor.
    #[inline(always)]
    pub fn check_at_once(
        &mut self,
        zone: &Zone,
        key: &Key<'_>,
        finish: impl FnOnce(Verdict),
    ) -> Option<()> {
        match (zone.policy.short_identity(key).filter(|_| zone.is_bare), zone.policy.limit()) {
            (Some([low, high]), Limit::Bucket(bucket)) => {
                self.check(zone, bucket, low, high, finish)
            }
            (short, limit) if zone.is_bare => {
                let [low, high] = short.or_else(|| zone.policy.identifier().identity(key))?;
                with_algorithm!(limit, |algorithm| self.check(zone, algorithm, low, high, finish))
            }
            _ => self.call_at_once(zone, Op::Check, key, &Call::new()).map(finish),
        }
    }

    #[inline(never)]
    fn check<A: Algorithm>(
        &mut self,
        zone: &Zone,
        algorithm: &A,
        low: u64,
        high: u64,
        finish: impl FnOnce(Verdict),
    ) -> Option<()> {
        // The entry is on its way while the clock is read.
        let place = zone.table.place([low, high]);
        zone.table.prefetch_home(&place);
        if A::HAS_RECORDS {
            zone.table.prefetch_records(&place);
        }
        if zone.table.has_orders(place.identity) {
            return None;
        }
        let (ask, now) = (Ask::new(Op::Check, &Call::new(), u64::MAX), self.now_unless_review()?);
        let hit = unlocked_hit(&zone.table, &place)?;
        let verdict = self.step::<true, _>(
            zone,
            algorithm,
            hit,
            ask,
            now,
            #[inline(always)]
            |verdict| {
                zone.count_check(self.own_number, &verdict);
                verdict
            },
        );
        verdict.ok().map(finish)
    }

    #[inline(never)]
    pub(crate) fn step_fully(
        &self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        hit: Hit<'_>,
        ask: &Ask,
        now: &Now,
    ) -> Option<Verdict> {
        let now = Now { latest: now.earliest, ..*now };
        self.step::<true, _>(zone, algorithm, hit, *ask, now, |verdict| verdict).ok()
    }

    /// Decides on an entry whose lock was free, and hands the verdict to `finish`.
    #[inline(always)]
    pub(crate) fn step<const WAITS: bool, T>(
        &self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        hit: Hit<'_>,
        ask: Ask,
        now: Now,
        finish: impl Fn(Verdict) -> T,
    ) -> std::result::Result<T, Miss> {
        let (table, entry) = (&zone.table, hit.read());
        let step = algorithm
            .step_with::<WAITS>(entry.head, table.records(entry.index), now, ask)
            .ok_or(Miss::NeedsExactTime)?;
        // Each way ends by itself, so that what is known on it stays known to the compiler.
        if let Some(write) = step.write {
            if self.own_lane.commit_one(self.own_number, &Change::update(table, &entry, write)) {
                entry.touch(step.visit(), true, table);
                return Ok(finish(step.verdict));
            }
        } else if ask.op != Op::Peek
            && !step.verdict.allowed()
            && (zone.has_bans || !self.sampler.skips())
        {
            return Err(Miss::Referred);
        } else if entry.slot.lock.is_still(entry.version) {
            if ask.op != Op::Peek {
                entry.touch(step.visit(), false, table);
            }
            return Ok(finish(step.verdict));
        }
        give_way();
        Err(Miss::Referred)
    }
}

/// The key's slot, if it is there, its lock is free, and the key has no ban or override.
#[inline(always)]
pub(crate) fn free_hit<'a>(table: &'a Table, place: &Place) -> Option<Hit<'a>> {
    if table.has_orders(place.identity) { None } else { unlocked_hit(table, place) }
}

#[inline(always)]
fn unlocked_hit<'a>(table: &'a Table, place: &Place) -> Option<Hit<'a>> {
    let hit = table.hit(place)?;
    if hit.version.is_held() {
        give_way();
        return None;
    }
    Some(hit)
}

/// Another core is writing the entry. Passing its cache line back and forth costs many checks
/// each way, so both get more done if this one stays off it for a moment.
#[cold]
#[inline(never)]
fn give_way() {
    back_off(4);
}
