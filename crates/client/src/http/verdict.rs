//! The answer to a request, and what it holds until the response has been sent.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::headers::Policy;
use crate::{Decision, Hold};

/// The answer to a request. Keep it until the response has been sent: it holds the request's slots
/// in concurrency zones.
#[derive(Debug)]
#[must_use]
pub struct Verdict {
    pub(super) decision: Option<Decision>,
    pub(super) status: u16,
    pub(super) policy: Option<Policy>,
    pub(super) place: Option<Place>,
    pub(super) hold: Option<Box<Hold>>,
    pub(super) warning: Option<String>,
    address: Option<IpAddr>,
}

/// One of the places for delayed requests.
#[derive(Debug)]
pub(super) struct Place(Arc<AtomicU32>);

impl Place {
    pub(super) fn take(held: &Arc<AtomicU32>, most: u32) -> Option<Self> {
        let taken = held.try_update(Relaxed, Relaxed, |count| (count < most).then(|| count + 1));
        taken.ok().map(|_| Self(held.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Verdict {
    #[inline]
    pub(super) fn unlimited(address: Option<IpAddr>) -> Self {
        Self {
            decision: None,
            status: 0,
            policy: None,
            place: None,
            hold: None,
            warning: None,
            address,
        }
    }

    /// Whether the request may go ahead, now or after [`Verdict::delay`].
    #[inline]
    pub fn allowed(&self) -> bool {
        self.decision.is_none_or(|decision| decision.allowed)
    }

    /// The decision, or `None` if no limit applies to the request.
    #[inline]
    pub fn decision(&self) -> Option<&Decision> {
        self.decision.as_ref()
    }

    /// The client's address, if the request has one.
    #[inline]
    pub fn client_address(&self) -> Option<IpAddr> {
        self.address
    }

    /// How long to hold the request before it goes ahead. Mostly zero.
    #[inline]
    pub fn delay(&self) -> Duration {
        match (&self.place, &self.decision) {
            (Some(_), Some(decision)) => decision.delay,
            _ => Duration::ZERO,
        }
    }

    /// Says that the delay is over, which makes room for another delayed request. So does dropping.
    pub fn end_delay(&mut self) {
        let delay = self.delay();
        if let (Some(_), Some(decision)) = (self.place.take(), &mut self.decision) {
            decision.reset_after = decision.reset_after.saturating_sub(delay);
        }
    }

    /// Whether the request has slots in concurrency zones, which dropping the verdict gives back.
    #[inline]
    pub fn holds_slots(&self) -> bool {
        self.hold.is_some()
    }

    /// Gives the slots back, for an event loop. It is `false`, with nothing done, where that would
    /// block: drop the verdict on another thread then.
    pub fn try_release(&mut self) -> bool {
        self.hold.take_if(|hold| !matches!(hold.try_release(), Ok(None)));
        self.hold.is_none()
    }

    /// A fault in the configuration that this request has shown, such as a proxy that is not
    /// trusted. Log it: each is given only once.
    #[inline]
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }
}

/// For answering with the refusal of a call that no rule made, such as a login's.
impl From<Decision> for Verdict {
    fn from(decision: Decision) -> Self {
        Self { decision: Some(decision), status: 429, ..Self::unlimited(None) }
    }
}
