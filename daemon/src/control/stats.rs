//! `ratectl stats`.

use ratezone::{Counter, ZoneStats};
use ratezone_core::units::{format_size, grouped};
use serde_json::{Map, Value, json};

use super::Output;
use super::watch::shown::{self, escaped};

/// Other counters get a column only when some zone has a count.
const ALWAYS_SHOWN: [Counter; 4] =
    [Counter::Allowed, Counter::Delayed, Counter::Denied, Counter::Evicted];

pub(super) fn print(zones: &[ZoneStats], as_json: bool, out: &mut Output) {
    if as_json {
        return out.line(json!({"zones": to_json(zones)}));
    }
    let is_shown = |counter: &Counter| {
        let is_counted = zones.iter().any(|zone| zone.count(*counter) > 0);
        ALWAYS_SHOWN.contains(counter) || (is_counted && !counter.is_of_store())
    };
    let counters: Vec<Counter> = Counter::ALL.iter().copied().filter(is_shown).collect();
    let mut names =
        ["ZONE", "ALGORITHM", "RATE", ">LIMIT", ">KEYS", ">LIVE"].map(String::from).to_vec();
    names.extend(counters.iter().map(|it| format!(">{it}").replace('_', " ").to_uppercase()));
    let row = |zone: &ZoneStats| {
        let about = [
            zone.name.clone(),
            format!("{}{}", zone.algorithm, if zone.dry_run { " (dry run)" } else { "" }),
            zone.rate.clone(),
            grouped(zone.limit),
            format!("{} / {}", grouped(zone.keys), grouped(zone.max_keys)),
            grouped(zone.live_keys),
        ];
        let counts = counters.iter().map(|&counter| grouped(zone.count(counter)));
        about.into_iter().chain(counts).map(|cell| escaped(&cell)).collect()
    };
    out.line(shown::table(&names, zones.iter().map(row)));
    let notes = zones.iter().flat_map(|zone| [sharing(zone), advice(zone)]).flatten();
    notes.for_each(|note| out.line(format_args!("\n{note}")));
}

/// How a global zone fares with its store.
fn sharing(zone: &ZoneStats) -> Option<String> {
    let [leases, units, calls, failures] =
        [Counter::Leases, Counter::LeasedUnits, Counter::StoreCalls, Counter::StoreFailures]
            .map(|counter| grouped(zone.count(counter)));
    let latency = zone.count(Counter::StoreMicroseconds) / zone.count(Counter::StoreCalls).max(1);
    let away = shown::span(zone.count(Counter::DegradedMilliseconds).saturating_mul(1_000_000));
    zone.is_global().then(|| {
        format!(
            "Zone {} is global: {leases} leases of {units} units; {calls} calls to the store, {} ms \
             each; {failures} failures; degraded for {away}.",
            escaped(&zone.name),
            latency as f64 / 1000.0
        )
    })
}

fn advice(zone: &ZoneStats) -> Option<String> {
    let lost = [
        (zone.count(Counter::Evicted), "evicted", "live keys"),
        (zone.count(Counter::ZoneFull), "turned away", "calls"),
    ];
    let lost = lost.iter().filter(|it| it.0 > 0);
    let lost =
        Vec::from_iter(lost.map(|(count, how, what)| format!("{how} {} {what}", grouped(*count))));
    let (name, size, rated) =
        (escaped(&zone.name), format_size(zone.size), grouped(zone.rated_keys));
    let remedy = match zone.advised_size() {
        _ if lost.is_empty() => return None,
        Some(size) => format!("Set size = \"{}\", and reload", format_size(size)),
        None => format!(
            "It has room now; if the count rises again, set size = \"{}\"",
            format_size(zone.grown_size(2.0))
        ),
    };
    let lost = lost.join(" and ");
    Some(format!("Zone {name} has {lost} for want of room; its {size} hold {rated}.\n{remedy}."))
}

fn to_json(zones: &[ZoneStats]) -> Map<String, Value> {
    let describe = |zone: &ZoneStats| {
        let mut fields =
            json!({"algorithm": zone.algorithm, "rate": zone.rate, "dry_run": zone.dry_run});
        fields["scope"] = zone.scope.as_str().into();
        zone.figures().for_each(|(name, figure)| fields[name] = figure.into());
        fields["advised_size"] = zone.advised_size().into();
        (zone.name.clone(), fields)
    };
    zones.iter().map(describe).collect()
}
