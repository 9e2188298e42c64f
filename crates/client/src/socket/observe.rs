//! A quick look at the zones, by either transport.

use ratezone_core::wire::{FrameType, Reply};
use ratezone_core::{Observation, Result};

use crate::Limiter;
use crate::limiter::Link;

impl Limiter {
    /// For `ratectl`: every zone's figures, and the reported refusals `from` a number, which is 0
    /// for all. On the socket, only an administrator gets the refusals.
    #[doc(hidden)]
    pub fn observe(&self, from: Option<u64>) -> Result<Observation> {
        let endpoint = match &*self.link {
            Link::Shared(store) => return store.observe(from),
            Link::Socket(endpoint) => endpoint,
        };
        let expected = |reply| match reply {
            Reply::Observation(seen) => Ok(*seen),
            other => Err(other),
        };
        let from = from.map(|number| number.to_string());
        super::command(
            &self.link,
            endpoint,
            FrameType::Observe,
            from.unwrap_or_default().as_bytes(),
            expected,
        )
    }
}
