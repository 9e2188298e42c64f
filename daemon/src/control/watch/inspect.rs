//! `ratectl inspect`.

use std::net::IpAddr;

use clap::Args;
use ipnet::IpNet;
use ratezone::{Call, Error, Key, Limiter, Result};
use ratezone_core::Shape;
use ratezone_core::key::KeyKind;
use ratezone_core::units::parse_count;

use super::recent::HIDDEN;
use super::shown;
use super::standing::Inspector;
use crate::control::Output;
use crate::control::calls::Target;

#[derive(Args)]
pub(in crate::control) struct Arguments {
    #[command(flatten)]
    target: Target,

    /// For a login zone, where the account is tried from [default: a stranger]
    #[arg(long, requires = "key")]
    address: Option<IpAddr>,

    /// The cost of the next call
    #[arg(long, default_value = "1", value_name = "N")]
    #[arg(value_parser = |text: &str| parse_count("cost", text))]
    cost: u64,

    /// The tier that the application names
    #[arg(long, value_name = "NAME")]
    tier: Option<String>,
}

impl Arguments {
    pub(super) fn run(self, limiter: &Limiter, as_json: bool, out: &mut Output) -> Result<()> {
        let zone = limiter.zone(&self.target.zone)?;
        let settings = zone.settings()?;
        if self.address.is_some() && !matches!(settings.shape.localized(), Shape::Login(_)) {
            return Err(Error::argument("only a login zone takes --address; give it as the key"));
        }
        let (cost, tier) = (self.cost, self.tier.as_deref());
        let inspector = Inspector::new(limiter)?;
        let call = Call { cost, tier, max_delay: u64::MAX, ..Call::new() };
        let standing = self.target.with_key(|key| {
            let kinds = settings.keys.kinds.iter().cycle();
            let parts = key.parts()?.iter().zip(kinds).map(|(&it, &kind)| as_shown(it, kind));
            let parts = Vec::from_iter(parts.chain(self.address.map(Key::Ip)));
            inspector.standing(
                &zone,
                if let [only] = parts[..] { only } else { Key::Parts(&parts) },
                call,
            )
        })?;
        if as_json {
            out.line(shown::json(&standing.to_json(&inspector.recent)));
            return Ok(());
        }
        let mut lines = vec![("zone", standing.zone()), ("key", shown::escaped(&standing.key))];
        lines.extend(standing.lines(&inspector.recent));
        if inspector.recent.is_hidden {
            lines.push(("note", format!("overrides and refusals are left out: {HIDDEN}")));
        }
        lines.iter().for_each(|(label, text)| out.line(format_args!("{label:9} {text}")));
        Ok(())
    }
}

/// A network is taken as `top` and the log show it.
fn as_shown(part: Key<'_>, kind: KeyKind) -> Key<'_> {
    let (Key::Text(text), KeyKind::Ip) = (part, kind) else { return part };
    String::from_utf8_lossy(text).parse::<IpNet>().map_or(part, |network| network.addr().into())
}
