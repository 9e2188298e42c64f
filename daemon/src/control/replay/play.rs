//! Makes the calls of a JSON Lines trace, each at its own time.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ratezone::testing::Sandbox;
use ratezone::{Config, Decision, Error, Limiter, Op, Result, Zone};

use crate::control::trace::{Answer, Line, Venue};

pub(super) struct Replay {
    pub(super) sandbox: Sandbox,
    zones: BTreeMap<&'static str, Zone>,
    /// Tokens by the trace's names. They stay, since a hold may be settled again.
    holds: HashMap<Box<str>, Box<str>>,
}

impl Replay {
    pub(super) fn new(config: &Config) -> Result<Self> {
        let sandbox = Sandbox::starting_at(config, Duration::ZERO)?;
        let zones = config
            .zone_names()
            .map(|name| sandbox.limiter().zone(name).map(|zone| (zone.name(), zone)));
        Ok(Self { zones: zones.collect::<Result<_>>()?, sandbox, holds: HashMap::new() })
    }

    /// A line that is earlier than one before it happens at the later time, as in a live zone.
    pub(super) fn play(&mut self, line: &Line<'_>, mut each: impl FnMut(Decision)) -> Result<()> {
        self.sandbox.advance_to(Duration::from_nanos(line.time()?));
        match line.perform(self)? {
            Answer::One(decision) => each(decision),
            Answer::Many(decisions) => decisions.into_iter().for_each(each),
            Answer::Held(decision, token) => {
                self.holds.extend(line.hold()?.map(|name| (name.into(), token.into())));
                each(decision);
            }
        }
        Ok(())
    }
}

impl Venue for Replay {
    const MAX_DELAY: u64 = u64::MAX;

    fn limiter(&self) -> &Limiter {
        self.sandbox.limiter()
    }

    fn zone(&self, name: &str, _: Op) -> Result<Zone> {
        self.zones.get(name).cloned().ok_or_else(|| {
            let message = ratezone_core::unknown("zone", name, self.zones.keys().copied());
            Error::new(ratezone::ErrorKind::UnknownZone, message)
        })
    }

    fn token<'a>(&'a self, hold: &'a str) -> Result<&'a str> {
        self.holds.get(hold).map(|token| &**token).ok_or_else(|| {
            let name = ratezone_core::quoted(hold);
            Error::argument(format!("no earlier line has reserved or acquired the hold {name}"))
        })
    }
}
