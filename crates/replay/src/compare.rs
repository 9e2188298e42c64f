//! `--compare-keys`: the same limits, with each key that names a client replaced by another.

use arrayvec::ArrayVec;
use ratezone::{Call, Config, Key, MAX_KEY_BYTES, MAX_REQUESTS, Op, Result};
use ratezone_core::Policy;
use ratezone_core::http::{Request, RuleSet};
use ratezone_core::key::{KeyKind, Secret};

use crate::batch::{Arrival, Batch, Charge, Roles};
use crate::keys::parts;
use crate::reading::Reading;

/// The keys that are compared.
pub(crate) const KEYS: [&str; 3] = ["address", "token", "route + token"];
/// The query parameters that usually carry a token.
const PARAMETERS: [&[u8]; 4] = [b"api_key=", b"apikey=", b"access_token=", b"token="];

pub(crate) struct Comparison {
    /// The zones, taking any key, and without their lists.
    pub config: Config,
    /// The zones as they are configured, if they have lists.
    listed: Vec<Option<Policy>>,
}

impl Comparison {
    pub(crate) fn new(configured: &Config, rules: &RuleSet) -> Result<Self> {
        let plain = Config::parse("zones.plain.rate = '1/s'")?.as_ref().zones[0].clone();
        let (mut config, mut listed) = (configured.clone(), Vec::new());
        config.as_mut().zones.clear();
        for settings in &rules.zones {
            let zones = &configured.as_ref().zones;
            let zone = zones.iter().find(|zone| zone.settings.name == settings.name);
            let definition = zone.expect("a rule's zone exists").define(Secret::default())?;
            listed
                .push(Some(Policy::new(&definition, Secret::default())?).filter(Policy::has_lists));
            let mut zone = plain.clone();
            zone.settings = definition.settings;
            zone.settings.keys.kinds = vec![KeyKind::Text];
            config.as_mut().zones.push(zone);
        }
        Ok(Self { config, listed })
    }

    /// Adds a request to the batch of each of [`KEYS`]. `logged` is the token that the log has, for
    /// when no rule reads one.
    pub(crate) fn add(
        &self,
        (batches, reading): (&mut [Batch], &mut Reading),
        arrival: &Arrival<'_>,
        request: &Request<'_>,
        path: &[u8],
        logged: Option<&[u8]>,
    ) -> Result<()> {
        let mut kept = ArrayVec::<Charge<'_>, MAX_REQUESTS>::new();
        for &charge in arrival.charges {
            let is_named = |it: &Charge<'_>| it.zone == charge.zone && it.roles.naming != 0;
            if !(is_named(&charge) && kept.iter().any(is_named)) {
                kept.extend(as_listed(self.listed[charge.zone].as_ref(), charge)?);
            }
        }
        let token = arrival.charges.iter().find_map(token_of);
        let token = token.or(logged).or_else(|| token_in_query(request.target));
        let token = token.filter(|token| token.len() <= MAX_KEY_BYTES / 2);
        if kept.iter().any(|charge| charge.roles.naming != 0) {
            reading.charged += 1;
            reading.with_token += u64::from(token.is_some());
        }
        let route = route(request, path);
        let address = Key::Ip(arrival.address);
        let holder = token.map_or(address, Key::Text);
        let both = [Key::Text(&route), holder];
        let keys = [(address, 1), (holder, 1), (Key::Parts(&both), 2)];
        let mut rules: ArrayVec<_, MAX_REQUESTS> = kept.iter().map(|it| it.rule).collect();
        rules.sort_unstable();
        let rules: ArrayVec<_, MAX_REQUESTS> = rules.chunk_by(usize::eq).map(|it| it[0]).collect();
        for (batch, (key, bit)) in batches.iter_mut().zip(keys) {
            let mut charges = ArrayVec::<_, MAX_REQUESTS>::new();
            charges.extend(kept.iter().map(|&charge| match charge.roles.naming {
                0 => charge,
                _ => Charge { key, roles: Roles { naming: bit, hidden: bit }, ..charge },
            }));
            batch.add(&Arrival { rules: &rules, charges: &charges, ..*arrival }, |_| None);
        }
        Ok(())
    }
}

/// Lists go by the configured key: an exempt or blocked one is left out, and a tier is kept.
fn as_listed<'a>(policy: Option<&'a Policy>, charge: Charge<'a>) -> Result<Option<Charge<'a>>> {
    let Some(policy) = policy else { return Ok(Some(charge)) };
    let plan = policy.plan(&charge.key, &charge.call, None)?;
    let is_its_tier = |name: &&str| {
        let named = policy.plan(&charge.key, &Call::new().tier(name), None);
        named.is_ok_and(|named| std::ptr::eq(named.limit, plan.limit))
    };
    let tiers = policy.settings.tiers.iter().map(|tier| tier.0.as_str());
    let tier = tiers.filter(|_| !std::ptr::eq(plan.limit, policy.limit())).find(is_its_tier);
    let call = Call { tier, ..charge.call };
    Ok(plan.ruling(Op::Check).is_none().then_some(Charge { call, ..charge }))
}

fn token_of<'a>(charge: &'a Charge<'_>) -> Option<&'a [u8]> {
    (0..).zip(parts(&charge.key)).find_map(|(at, part)| match part {
        Key::Text(text) if charge.roles.naming >> at & 1 != 0 => Some(*text),
        _ => None,
    })
}

fn token_in_query(target: &[u8]) -> Option<&[u8]> {
    let pairs = target[memchr::memchr(b'?', target)? + 1..].split(|&byte| byte == b'&');
    let mut values =
        pairs.filter_map(|pair| PARAMETERS.iter().find_map(|&it| pair.strip_prefix(it)));
    values.find(|value| !value.is_empty())
}

/// The log's own route, or else the method and the path with `*` for each id: `GET /items/*`.
fn route(request: &Request<'_>, path: &[u8]) -> Vec<u8> {
    let mut route = Vec::with_capacity(path.len() + 8);
    route.extend(request.method.iter().map(u8::to_ascii_uppercase).chain(*b" "));
    if let Some(logged) = request.route {
        route.extend_from_slice(logged);
    } else {
        for segment in path.split(|&byte| byte == b'/').skip(1) {
            let digits = segment.iter().filter(|byte| byte.is_ascii_digit()).count();
            let is_id = digits > 0 && (digits == segment.len() || segment.len() >= 16);
            route.push(b'/');
            route.extend_from_slice(if is_id { b"*" } else { segment });
        }
    }
    route.truncate(MAX_KEY_BYTES / 4);
    route
}
