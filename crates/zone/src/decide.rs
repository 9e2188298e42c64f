//! The short path: one call on a key that is already in its table.
//!
//! It reads the entry without a lock and decides. A refusal is then confirmed by reading the
//! version again, and writes nothing that others must fetch. A charge takes the lock at that same
//! version, which is the path's one atomic operation. Anything else is left to `transaction`.

use arrayvec::ArrayVec;
use ratezone_core::algorithm::{Algorithm, Ask, Now, Step};
use ratezone_core::config::Settings;
use ratezone_core::key::Identity;
use ratezone_core::{
    Call, Counter, Key, Limit, MAX_REQUESTS, Op, Plan, Result, Verdict, with_algorithm,
};

use crate::journal::Change;
use crate::table::{Entry, Place};
use crate::wait::back_off;
use crate::{Patience, Progress, Worker, Zone};

/// A call with valid arguments, and its key hashed.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub(crate) zone: &'a Zone,
    pub(crate) plan: Plan<'a>,
    pub(crate) place: Place,
    pub(crate) ask: Ask,
}

impl Zone {
    /// Checks a call's arguments and works out where its key lives. `own_limit` is what
    /// `Policy::own_limit` gives for the call.
    #[inline(always)]
    pub fn prepare<'a>(
        &'a self,
        op: Op,
        key: Key<'_>,
        call: &Call<'_>,
        own_limit: Option<&'a Limit>,
    ) -> Result<Prepared<'a>> {
        let plan = self.policy.plan(key, call, own_limit)?;
        let ask = Ask::new(op, call, self.policy.settings.max_cost);
        Ok(Prepared { zone: self, plan, place: self.table.place(plan.identity), ask })
    }
}

impl Prepared<'_> {
    /// Starts loading the key's tags. A batch does this for all its calls first.
    #[inline(always)]
    pub fn prefetch(&self) {
        self.zone.table.prefetch(&self.place);
    }

    /// Starts loading the key's slot. A batch does this for all its calls next.
    #[inline(always)]
    pub fn prefetch_further(&self) {
        self.zone.table.prefetch_further(&self.place);
    }
}

/// Why the short path gave no answer.
enum Detour {
    General,
    /// The answer depends on where in its span the present is.
    ExactTime,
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
        match self.decide_at_once(call, now) {
            Some(verdict) => Ok(Progress::Done(verdict, 0)),
            None => self.transact(std::slice::from_ref(call), patience),
        }
    }

    /// Decides the call if that takes no insertion and no wait, and otherwise changes nothing.
    #[inline(always)]
    pub fn decide_at_once(&self, call: &Prepared<'_>, now: Now) -> Option<Verdict> {
        let Prepared { zone, plan, place, ask } = call;
        let (lane, _) = self.kept_lane.as_ref().filter(|_| zone.is_plain)?;
        let verdict = zone.policy.enforce(match plan.ruling(ask.op) {
            Some(ruling) => ruling,
            None => with_algorithm!(plan.limit, |algorithm| self
                .step_fully(zone, algorithm, place, ask, &now))?,
        });
        zone.count_call(*lane, ask.op, &verdict);
        Some(verdict)
    }

    /// As [`Worker::decide_at_once`], from the call's arguments. It leaves an error to be found
    /// again by the general path.
    #[inline(never)]
    pub fn call_at_once(
        &mut self,
        zone: &Zone,
        op: Op,
        key: &Key<'_>,
        call: &Call<'_>,
    ) -> Option<Verdict> {
        let own_limit = zone.policy.own_limit(call).ok()?;
        let prepared = zone.prepare(op, *key, call, own_limit.as_ref()).ok()?;
        // The entry is on its way while the clock is read.
        prepared.prefetch();
        let now = self.now();
        self.decide_at_once(&prepared, now)
    }

    /// Checks several calls as one, if all their keys are there and all pass, and otherwise changes
    /// nothing. Gives the verdict, and the index of the call that it comes from.
    #[inline]
    pub fn pass_all_at_once(&mut self, calls: &[Prepared<'_>]) -> Option<(usize, Verdict)> {
        calls.iter().for_each(|call| call.zone.table.prefetch_home(&call.place));
        let now = self.now();
        let (number, lane) = self.kept_lane.as_ref().filter(|_| !self.clock.is_review_due)?;
        let mut passed = ArrayVec::<(Entry<'_>, Step), MAX_REQUESTS>::new();
        let mut changes = ArrayVec::<Change<'_>, MAX_REQUESTS>::new();
        for Prepared { zone, plan, place, ask } in calls {
            let (table, is_ordinary) = (
                &zone.table,
                zone.is_plain && !zone.policy.settings.dry_run && plan.ruling(ask.op).is_none(),
            );
            let (entry, holds_key) = table.candidate(place).filter(|_| is_ordinary)?;
            let step = plan
                .limit
                .step(entry.head, table.records(entry.index), now, *ask)
                .filter(|_| holds_key && !entry.version.is_held())?;
            changes.try_push(Change::update(table, &entry, step.write?)).ok()?;
            passed.push((entry, step));
        }
        // A key that is named twice fails here, on its own lock.
        lane.commit(*number, &mut changes, || ()).then_some(())?;
        for ((entry, step), Prepared { zone, .. }) in passed.iter().zip(calls) {
            entry.touch(step, &zone.table);
            zone.count(*number, Counter::of(&step.verdict), 1);
        }
        Verdict::combine(passed.iter().map(|(_, step)| (&step.verdict, true)))
    }

    /// As [`Worker::call_at_once`] for a check with no arguments, the commonest call. The verdict
    /// goes to `finish`, since copying it up through each caller would stall the processor.
    #[inline(always)]
    pub fn check_at_once(
        &mut self,
        zone: &Zone,
        key: Key<'_>,
        finish: impl FnOnce(Verdict),
    ) -> Option<()> {
        match (zone.policy.short_identity(key).filter(|_| zone.is_bare), zone.policy.limit()) {
            (Some([low, high]), Limit::Bucket(bucket)) => {
                self.check(zone, bucket, low, high, finish)
            }
            (Some([low, high]), limit) => {
                with_algorithm!(limit, |algorithm| self.check(zone, algorithm, low, high, finish))
            }
            _ => self.call_at_once(zone, Op::Check, &{ key }, &Call::new()).map(finish),
        }
    }

    #[inline(never)]
    fn check(
        &mut self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        low: u64,
        high: u64,
        finish: impl FnOnce(Verdict),
    ) -> Option<()> {
        if !zone.table.is_cached {
            // The entry is on its way while the clock is read.
            zone.table.prefetch(&zone.table.place([low, high]));
        }
        let (ask, now) = (Ask::new(Op::Check, &Call::new(), u64::MAX), self.now());
        let place = zone.table.place([low, high]);
        let verdict = self.step::<true, _>(
            zone,
            algorithm,
            &place,
            ask,
            now,
            #[inline(always)]
            |lane, verdict| {
                zone.count_check(lane, verdict.allowed());
                verdict
            },
        );
        verdict.ok().map(finish)
    }

    /// As [`Worker::call_at_once`] for a check of which only `allowed` is wanted. That spares
    /// the divisions behind the waits, and often the exact clock.
    #[inline(always)]
    pub fn allow_at_once(&mut self, zone: &Zone, key: Key<'_>, call: &Call<'_>) -> Option<bool> {
        match zone.policy.short_identity(key) {
            Some([low, high]) if call.is_plain() && zone.is_bare => match zone.policy.limit() {
                Limit::Bucket(bucket) => self.allow_inline(zone, bucket, [low, high], 1),
                limit => self.allow_under(zone, limit, low, high, 1),
            },
            Some([low, high])
                if call.has_only_cost()
                    && zone.is_bare
                    && call.cost <= zone.policy.settings.max_cost =>
            {
                self.allow_under(zone, zone.policy.limit(), low, high, call.cost)
            }
            _ => self.allow_planned(zone, &{ key }, call),
        }
    }

    #[inline(never)]
    fn allow_planned(&mut self, zone: &Zone, key: &Key<'_>, call: &Call<'_>) -> Option<bool> {
        let Settings { max_cost, dry_run, .. } = zone.policy.settings;
        if zone.is_plain
            && !dry_run
            && call.cost <= max_cost
            && call.color.is_none()
            && !call.has_own_limit()
        {
            let plan = zone
                .policy
                .plan_with(*key, call, None, |identity| {
                    zone.table.prefetch_home(&zone.table.place(identity))
                })
                .ok()?;
            let [low, high] = plan.identity;
            return match plan.ruling(Op::Check) {
                None => self.allow_under(zone, plan.limit, low, high, call.cost),
                Some(ruling) => {
                    Some(zone.count_check(self.kept_lane.as_ref()?.0, ruling.allowed()))
                }
            };
        }
        let call = Call { max_delay: 0, ..*call };
        self.call_at_once(zone, Op::Check, key, &call).map(|verdict| verdict.allowed())
    }

    /// The identity comes as two words, so that every argument is in a register.
    #[inline(never)]
    fn allow_under(
        &mut self,
        zone: &Zone,
        limit: &Limit,
        low: u64,
        high: u64,
        cost: u64,
    ) -> Option<bool> {
        with_algorithm!(limit, |algorithm| self.allow(zone, algorithm, low, high, cost))
    }

    #[inline(never)]
    fn allow(
        &mut self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        low: u64,
        high: u64,
        cost: u64,
    ) -> Option<bool> {
        self.allow_inline(zone, algorithm, [low, high], cost)
    }

    #[inline(always)]
    fn allow_inline(
        &mut self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        identity: Identity,
        cost: u64,
    ) -> Option<bool> {
        let place = zone.table.place(identity);
        // The entry is on its way while the clock is read.
        zone.table.prefetch_home(&place);
        let now = if zone.suits_spans { self.rough_now() } else { self.now() };
        let ask = Ask::new(Op::Check, &Call::new().cost(cost), u64::MAX);
        match self.step::<false, _>(
            zone,
            algorithm,
            &place,
            ask,
            now,
            #[inline(always)]
            |lane, verdict| zone.count_check(lane, verdict.allowed()),
        ) {
            Ok(allowed) => Some(allowed),
            Err(Detour::General) => None,
            Err(Detour::ExactTime) => {
                self.allow_exactly(zone, algorithm, identity[0], identity[1], cost)
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn allow_exactly(
        &mut self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        low: u64,
        high: u64,
        cost: u64,
    ) -> Option<bool> {
        let (ask, now) = (Ask::new(Op::Check, &Call::new().cost(cost), u64::MAX), self.now());
        let verdict =
            self.step_fully(zone, algorithm, &zone.table.place([low, high]), &ask, &now)?;
        Some(zone.count_check(self.kept_lane.as_ref()?.0, verdict.allowed()))
    }

    #[inline(never)]
    fn step_fully(
        &self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        place: &Place,
        ask: &Ask,
        now: &Now,
    ) -> Option<Verdict> {
        let now = Now { latest: now.earliest, ..*now };
        self.step::<true, _>(zone, algorithm, place, *ask, now, |_, verdict| verdict).ok()
    }

    #[inline(always)]
    fn step<const WAITS: bool, T>(
        &self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        place: &Place,
        ask: Ask,
        now: Now,
        finish: impl Fn(u16, Verdict) -> T,
    ) -> std::result::Result<T, Detour> {
        let table = &zone.table;
        let (number, lane) =
            self.kept_lane.as_ref().filter(|_| !self.clock.is_review_due).ok_or(Detour::General)?;
        let (entry, holds_key) = table.candidate(place).ok_or(Detour::General)?;
        if entry.version.is_held() {
            give_way();
            return Err(Detour::General);
        } else if !holds_key {
            return Err(Detour::General);
        }
        let step = algorithm
            .step_with::<WAITS>(entry.head, table.records(entry.index), now, ask)
            .ok_or(Detour::ExactTime)?;
        // Each way ends by itself, so that what is known on it stays known to the compiler.
        if let Some(write) = step.write {
            if lane.commit_one(*number, &Change::update(table, &entry, write)) {
                entry.touch(&step, table);
                return Ok(finish(*number, step.verdict));
            }
        } else if entry.slot.lock.is_still(entry.version) {
            if ask.op != Op::Peek {
                entry.touch(&step, table);
            }
            return Ok(finish(*number, step.verdict));
        }
        give_way();
        Err(Detour::General)
    }
}

/// Another core is writing the entry. Passing its cache line back and forth costs many checks
/// each way, so both get more done if this one stays off it for a moment.
#[cold]
#[inline(never)]
fn give_way() {
    back_off(4);
}
