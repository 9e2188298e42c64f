//! The short path of a check of which only `allowed` is wanted.
//!
//! It spares the divisions behind the waits, and often the exact clock. At a few hundred
//! instructions, what stays in registers decides its speed; so identities travel as two words, and
//! each function says whether it is inlined.

use ratezone_core::algorithm::{Algorithm, Ask, Now};
use ratezone_core::config::Settings;
use ratezone_core::key::Identity;
use ratezone_core::{Call, Key, Limit, Op, with_algorithm};

use crate::decide::{Miss, free_hit};
use crate::table::Hit;
use crate::{Worker, Zone};

const PLAIN: Call<'static> = Call::new();

#[inline(always)]
fn check_of(cost: u64) -> Ask {
    Ask::new(Op::Check, &Call::new().cost(cost), u64::MAX)
}

impl Worker {
    /// As [`Worker::allow_at_once`] with no arguments, for a key of a form that the compiler knows.
    #[inline(always)]
    pub fn allow_known(&mut self, zone: &Zone, key: Key<'_>) -> Option<bool> {
        match (zone.policy.short_identity(&key), zone.policy.limit()) {
            (Some(identity), Limit::Bucket(bucket)) if zone.is_express => {
                self.allow_inline(zone, bucket, identity, 1, true)
            }
            (Some([low, high]), limit) if zone.is_bare => {
                self.allow_under(zone, limit, low, high, 1)
            }
            _ => self.allow_at_once(zone, &{ key }, &PLAIN),
        }
    }

    /// As [`Worker::call_at_once`] for a check of which only `allowed` is wanted.
    #[inline(always)]
    pub fn allow_at_once(&mut self, zone: &Zone, key: &Key<'_>, call: &Call<'_>) -> Option<bool> {
        let policy = &zone.policy;
        if !zone.is_bare || !call.has_only_cost() || call.cost > policy.settings.max_cost {
            return self.allow_planned(zone, key, call);
        }
        let [low, high] = policy.identifier().identity(key)?;
        self.allow_under(zone, policy.limit(), low, high, call.cost)
    }

    #[inline(never)]
    fn allow_planned(&mut self, zone: &Zone, key: &Key<'_>, call: &Call<'_>) -> Option<bool> {
        let Settings { max_cost, dry_run, .. } = zone.policy.settings;
        if !zone.is_plain
            || dry_run
            || call.cost > max_cost
            || call.color.is_some()
            || call.has_extras()
        {
            let call = Call { max_delay: 0, ..*call };
            return self.call_at_once(zone, Op::Check, key, &call).map(|verdict| verdict.allowed());
        }
        let Ok(own_limit) = &zone.policy.own_limit(call) else { return None };
        let fetch = |identity| zone.table.prefetch_home(&zone.table.place(identity));
        let plan = zone.policy.plan_with(key, call, own_limit.as_ref(), fetch).ok()?;
        let [low, high] = plan.identity;
        match plan.ruling(Op::Check) {
            Some(ruling) => {
                Some(zone.count_check(self.own_number, &self.ruled(zone, &plan, ruling)?))
            }
            None if own_limit.is_none() => self.allow_under(zone, plan.limit, low, high, call.cost),
            // Such a limit may be too quick for a span of time.
            None => {
                fetch(plan.identity);
                let hit = free_hit(&zone.table, &zone.table.place(plan.identity))?;
                with_algorithm!(plan.limit, |it| self.allow_exactly(zone, it, &hit, call.cost))
            }
        }
    }

    #[inline(always)]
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
        self.allow_inline(zone, algorithm, [low, high], cost, zone.suits_spans)
    }

    #[inline(always)]
    fn allow_inline<A: Algorithm>(
        &mut self,
        zone: &Zone,
        algorithm: &A,
        identity: Identity,
        cost: u64,
        suits_spans: bool,
    ) -> Option<bool> {
        let (table, place) = (&zone.table, zone.table.place(identity));
        if A::HAS_RECORDS {
            table.prefetch_records(&place);
        }
        // The clock is read while the entry is on its way. Within the caches the processor sees to
        // that. Beyond them, the later a call stalls, the more of the next calls it has begun.
        let (hit, now) = if table.is_cached {
            (free_hit(table, &place)?, self.now_for(suits_spans)?)
        } else {
            table.prefetch(&place);
            let now = self.now_for(suits_spans)?;
            (free_hit(table, &place)?, now)
        };
        match self.step::<false, _>(
            zone,
            algorithm,
            hit,
            check_of(cost),
            now,
            #[inline(always)]
            |verdict| zone.count_check(self.own_number, &verdict),
        ) {
            Ok(allowed) => Some(allowed),
            Err(Miss::Referred) => None,
            Err(Miss::NeedsExactTime) => self.allow_exactly(zone, algorithm, &{ hit }, cost),
        }
    }

    #[inline(always)]
    fn now_for(&mut self, suits_spans: bool) -> Option<Now> {
        if suits_spans { self.rough_now() } else { self.now_unless_review() }
    }

    #[cold]
    #[inline(never)]
    fn allow_exactly(
        &mut self,
        zone: &Zone,
        algorithm: &impl Algorithm,
        hit: &Hit<'_>,
        cost: u64,
    ) -> Option<bool> {
        let now = self.now_unless_review()?;
        let verdict = self.step_fully(zone, algorithm, *hit, &check_of(cost), &now)?;
        Some(zone.count_check(self.own_number, &verdict))
    }
}
