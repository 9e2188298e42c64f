//! The short path: one call on a key that is already in its table.
//!
//! It reads the entry without a lock and decides. A refusal is then confirmed by reading the
//! version again, and writes nothing that others must fetch. A charge takes the lock at that same
//! version, which is the path's one atomic operation. Anything else is left to `transaction`.

use ratezone_core::algorithm::{Algorithm, Ask, Now};
use ratezone_core::{Call, Key, Limit, Op, Plan, Result, Verdict, with_algorithm};

use crate::journal::Change;
use crate::table::{Place, Table, load};
use crate::{Patience, Progress, Worker, Zone};

/// How well a call needs to know the time.
#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// Well enough for the outcome. The verdict's other fields are then only near.
    OutcomeOnly,
    /// Exactly.
    Exact,
    /// As [`Worker::now`] gave it, after the call arrived.
    At(Now),
}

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

impl Worker {
    /// Decides one call by the short path if it can, and else by the general one.
    #[inline]
    pub fn decide(
        &mut self,
        call: &Prepared<'_>,
        timing: Timing,
        patience: &mut Patience,
    ) -> Result<Progress> {
        match self.decide_at_once(call, timing, |verdict| verdict) {
            Some(verdict) => Ok(Progress::Done(verdict, 0)),
            None => self.transact(std::slice::from_ref(call), patience),
        }
    }

    /// Decides the call if that takes no insertion and no wait, and otherwise changes nothing.
    ///
    /// `take` picks what the caller needs from the verdict, so that the rest is not computed.
    #[inline(always)]
    pub fn decide_at_once<T>(
        &mut self,
        call: &Prepared<'_>,
        timing: Timing,
        take: impl Fn(Verdict) -> T,
    ) -> Option<T> {
        let Prepared { zone, plan, ask, .. } = call;
        if !zone.is_plain {
            return None;
        }
        let verdict = match plan.ruling(ask.op) {
            Some(ruling) => ruling,
            None => {
                let now = match timing {
                    Timing::OutcomeOnly if zone.suits_spans => self.rough_now(),
                    Timing::OutcomeOnly | Timing::Exact => self.now(),
                    Timing::At(now) => now,
                };
                return with_algorithm!(plan.limit, |algorithm| self
                    .step(algorithm, call, now)
                    .map(&take));
            }
        };
        Some(take(self.conclude(zone, ask.op, verdict)?))
    }

    #[inline(always)]
    fn step(&self, algorithm: &impl Algorithm, call: &Prepared<'_>, now: Now) -> Option<Verdict> {
        let &Prepared { zone, ref place, ask, .. } = call;
        let table: &Table = &zone.table;
        let (number, lane) = self.kept_lane.as_ref()?;
        let entry = table.candidate(place)?;
        if entry.version.is_held() || load(&entry.slot.identity) != place.identity {
            return None;
        }
        let step = algorithm.step(entry.head, table.records(entry.index), now, ask)?;
        let confirmed = match step.write {
            Some(write) => {
                lane.commit_one(*number, &Change::slot(table, entry.index, entry.version, write))
            }
            None => entry.slot.lock.is_still(entry.version),
        };
        if !confirmed {
            return None;
        }
        if ask.op != Op::Peek {
            entry.touch(&step);
        }
        self.conclude(zone, ask.op, step.verdict)
    }

    #[inline(always)]
    fn conclude(&self, zone: &Zone, op: Op, verdict: Verdict) -> Option<Verdict> {
        let verdict = zone.policy.enforce(verdict);
        zone.count_call(self.kept_lane.as_ref()?.0, op, &verdict);
        Some(verdict)
    }
}
