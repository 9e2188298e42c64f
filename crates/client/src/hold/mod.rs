//! Holds: charges that are settled afterwards, and slots that are given back.

mod number;
mod token;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use ratezone_core::wire::{self, Item, KeyParts};
use ratezone_core::{Call, Error, Key, MAX_REQUESTS, Op, Reason, Result, unknown};

use crate::limiter::{Blocking, Link, blocked_until_done};
use crate::socket::{self, Socket};
use crate::{Decision, Limiter, Request, Zone};

/// What a reservation or an acquisition has taken, which is nothing if it was refused.
///
/// Dropping it gives its slots back, and leaves its estimates charged for good. It may be sent to another
/// thread, and its [`Hold::token`] to another process.
///
/// ```
/// use ratezone::{Config, testing::Sandbox};
///
/// let config = Config::parse(r#"zones.spend = { algorithm = "budget", rate = "1000/day" }"#)?;
/// let spend = Sandbox::new(&config)?.limiter().zone("spend")?;
/// let hold = spend.reserve("ann", 300)?;
/// if hold.allowed() {
///     assert_eq!(hold.settle(120)?.remaining, 880);
/// }
/// # Ok::<(), ratezone::Error>(())
/// ```
#[must_use = "dropping a hold gives its slots back"]
pub struct Hold {
    decision: Decision,
    number: u64,
    /// The zone of each request that there is something to end for, and those requests as on the
    /// socket, with their estimates.
    zones: Vec<Zone>,
    items: Vec<u8>,
    /// Whether dropping it should give slots back, and end its charges; and in which process.
    owns_slots: AtomicBool,
    owns_charges: AtomicBool,
    process: u64,
    /// Slots last as long as the connection that took them, which would end with its thread.
    _connection: Option<Arc<Socket>>,
}

/// What a hold has cost in the end.
#[derive(Clone, Copy, Debug)]
pub enum Actual<'a> {
    /// What was estimated.
    Estimate,
    /// This much. If the hold has several estimates, they must all be the same.
    Cost(u64),
    /// This much in each zone that is named, and the estimate in the rest.
    ByZone(&'a [(&'a str, u64)]),
    /// Nothing.
    Nothing,
}

impl From<u64> for Actual<'_> {
    fn from(cost: u64) -> Self {
        Self::Cost(cost)
    }
}

impl<'a, const N: usize> From<&'a [(&'a str, u64); N]> for Actual<'a> {
    fn from(costs: &'a [(&'a str, u64); N]) -> Self {
        Self::ByZone(costs)
    }
}

impl Limiter {
    /// As [`Limiter::check_all`], and keeps a hold on every charge. It also takes a slot in each
    /// concurrency zone.
    pub fn reserve_all(&self, requests: &[Request<'_>]) -> Result<Hold> {
        self.hold(Op::Reserve, requests, Blocking::Allowed).map(blocked_until_done)
    }

    /// As [`Limiter::check_all`], and takes a slot in each concurrency zone. Only those are held.
    pub fn acquire_all(&self, requests: &[Request<'_>]) -> Result<Hold> {
        self.hold(Op::Acquire, requests, Blocking::Allowed).map(blocked_until_done)
    }

    /// As [`Limiter::reserve_all`], but gives `None`, with nothing done, where that would block.
    pub fn try_reserve_all(&self, requests: &[Request<'_>]) -> Result<Option<Hold>> {
        self.hold(Op::Reserve, requests, Blocking::Never)
    }

    /// As [`Limiter::acquire_all`], but gives `None`, with nothing done, where that would block.
    pub fn try_acquire_all(&self, requests: &[Request<'_>]) -> Result<Option<Hold>> {
        self.hold(Op::Acquire, requests, Blocking::Never)
    }

    #[inline(always)]
    fn hold(&self, op: Op, requests: &[Request<'_>], blocking: Blocking) -> Result<Option<Hold>> {
        self.admit(requests)?;
        let (process, number) = number::fresh()?;
        // Filled in place, since `collect` would copy all its room.
        let mut numbered = ArrayVec::<_, MAX_REQUESTS>::new();
        for request in requests {
            numbered.push(request.with(Call { hold: number, ..request.call }));
        }
        let Some(decision) = self.run_any(op, &numbered, blocking)? else { return Ok(None) };
        let held = requests
            .iter()
            .filter(|it| decision.allowed && (op == Op::Reserve || it.zone.has_slots));
        let mut hold = Hold::new(decision, number, held)?;
        (hold.owns_charges, hold.process) = ((op == Op::Reserve).into(), process);
        if hold.zones.iter().any(|zone| zone.has_slots) {
            hold.owns_slots = true.into();
            if let Link::Socket(endpoint) = &*self.link {
                hold._connection = socket::connection(&self.link, endpoint);
            }
        }
        Ok(Some(hold))
    }
}

impl Zone {
    /// Charges an estimate if it fits, to be settled once the actual cost is known.
    pub fn reserve<'k, 'c>(
        &self,
        key: impl Into<Key<'k>>,
        estimate: impl Into<Call<'c>>,
    ) -> Result<Hold> {
        self.limiter.reserve_all(&[Request { zone: self, key: key.into(), call: estimate.into() }])
    }

    /// Takes one of the key's slots in a concurrency zone, until the hold is dropped.
    pub fn acquire<'k>(&self, key: impl Into<Key<'k>>) -> Result<Hold> {
        self.acquire_with(key, Call::new())
    }

    /// As [`Zone::acquire`], with a tier, or a capacity of the call's own.
    pub fn acquire_with<'k>(&self, key: impl Into<Key<'k>>, call: Call<'_>) -> Result<Hold> {
        self.limiter.acquire_all(&[Request { zone: self, key: key.into(), call }])
    }
}

impl Hold {
    #[inline(always)]
    fn new<'r>(
        decision: Decision,
        number: u64,
        requests: impl Iterator<Item = &'r Request<'r>>,
    ) -> Result<Self> {
        let most = requests.size_hint().1.unwrap_or_default();
        let (mut zones, mut items) = (Vec::with_capacity(most), Vec::with_capacity(64 * most));
        for &Request { zone, key, call } in requests {
            wire::encode_item(&mut items, &Item { zone: 0, key, call })?;
            zones.push(zone.clone());
        }
        Ok(Self {
            decision,
            number,
            zones,
            items,
            owns_slots: false.into(),
            owns_charges: false.into(),
            process: 0,
            _connection: None,
        })
    }

    /// The answer to the call that made it.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Whether the request may go ahead.
    pub fn allowed(&self) -> bool {
        self.decision.allowed
    }

    /// Whether dropping it now would give slots back, which may block as [`Hold::release`] does.
    pub fn owns_slots(&self) -> bool {
        self.owns_slots.load(Relaxed) && number::process() == self.process
    }

    /// Charges what is above each estimate, gives back what is below, and frees the slots.
    ///
    /// Only the first settlement or cancellation counts, here or through a token, so a degraded one
    /// is safe to repeat. Later ones have the reason [`Reason::NothingHeld`].
    pub fn settle<'a>(&self, actual: impl Into<Actual<'a>>) -> Result<Decision> {
        self.end(Op::Settle, actual.into(), Blocking::Allowed).map(blocked_until_done)
    }

    /// Gives everything back. See [`Hold::settle`].
    pub fn cancel(&self) -> Result<Decision> {
        self.settle(Actual::Nothing)
    }

    /// Frees the slots, and leaves the charges to be settled.
    pub fn release(&self) -> Result<Decision> {
        self.end(Op::Release, Actual::Estimate, Blocking::Allowed).map(blocked_until_done)
    }

    /// As [`Hold::settle`], but gives `None`, with nothing done, where that would block.
    pub fn try_settle(&self, actual: Actual<'_>) -> Result<Option<Decision>> {
        self.end(Op::Settle, actual, Blocking::Never)
    }

    /// As [`Hold::release`], but gives `None`, with nothing done, where that would block.
    pub fn try_release(&self) -> Result<Option<Decision>> {
        self.end(Op::Release, Actual::Estimate, Blocking::Never)
    }

    #[inline(always)]
    fn with_requests<T>(&self, then: impl FnOnce(&mut [Request<'_>]) -> Result<T>) -> Result<T> {
        if let [zone] = &self.zones[..] {
            let mut parts = KeyParts::new();
            let Item { key, call, .. } = wire::decode_item(&mut &self.items[..], &mut parts)?;
            return then(&mut [Request { zone, key, call: Call { hold: self.number, ..call } }]);
        }
        let mut room = ArrayVec::<_, MAX_REQUESTS>::new();
        self.zones.iter().for_each(|_| room.push(KeyParts::new()));
        let (mut items, mut requests) = (&self.items[..], ArrayVec::<_, MAX_REQUESTS>::new());
        for (zone, parts) in self.zones.iter().zip(&mut room) {
            let Item { key, call, .. } = wire::decode_item(&mut items, parts)?;
            requests.push(Request { zone, key, call: Call { hold: self.number, ..call } });
        }
        then(&mut requests)
    }

    #[inline(always)]
    fn end(&self, op: Op, actual: Actual<'_>, blocking: Blocking) -> Result<Option<Decision>> {
        let Some(Zone { limiter, .. }) = self.zones.first() else {
            return Ok(Some(Decision { reason: Reason::NothingHeld, ..self.decision }));
        };
        let ended = self.with_requests(|requests| {
            actual.apply(requests)?;
            limiter.run_any(op, requests, blocking)
        })?;
        if ended.is_some_and(|decision| !decision.degraded()) {
            self.owns_slots.store(false, Relaxed);
            if op == Op::Settle {
                self.owns_charges.store(false, Relaxed);
            }
        }
        Ok(ended)
    }
}

impl Actual<'_> {
    /// Puts the actual costs in the place of the estimates. Requests on one key add their costs.
    fn apply(self, requests: &mut [Request<'_>]) -> Result<()> {
        let charged = || requests.iter().filter(|request| !request.zone.has_slots);
        let names = || charged().map(|request| request.zone.name());
        match self {
            Self::Cost(_)
                if requests.len() > 1
                    && charged()
                        .zip(charged().skip(1))
                        .any(|(a, b)| a.call.cost != b.call.cost) =>
            {
                let zones = names().collect::<Vec<_>>().join(", ");
                return Err(Error::argument(format!(
                    "the hold has different estimates, so give an actual cost for each zone: {zones}"
                )));
            }
            Self::ByZone(costs) => {
                if let Some((stray, _)) =
                    costs.iter().find(|cost| names().all(|name| name != cost.0))
                {
                    return Err(Error::argument(unknown("zone of this hold", stray, names())));
                }
            }
            _ => {}
        }
        for Request { zone, call, .. } in requests {
            call.cost = match self {
                Self::Estimate => call.cost,
                Self::Cost(cost) => cost,
                Self::ByZone(costs) => {
                    costs.iter().find(|cost| cost.0 == zone.name()).map_or(call.cost, |cost| cost.1)
                }
                Self::Nothing => 0,
            };
        }
        Ok(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (slots, charges) = (*self.owns_slots.get_mut(), *self.owns_charges.get_mut());
        if (slots || charges) && number::process() == self.process {
            // Nobody can settle it now, so its entries need not take room until they lapse.
            let op = if charges { Op::Settle } else { Op::Release };
            // If this fails, the slots come back with the end of the process or the connection.
            let blocking = if slots { Blocking::Allowed } else { Blocking::Never };
            let _ = self.end(op, Actual::Estimate, blocking);
        }
    }
}

impl std::fmt::Debug for Hold {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Hold")
            .field("decision", &self.decision)
            .field("zones", &self.zones)
            .finish_non_exhaustive()
    }
}
