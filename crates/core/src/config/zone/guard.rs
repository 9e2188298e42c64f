//! The settings of the guards, and of bans.

use crate::config::reader::{Table, Value};
use crate::config::{AlgorithmName, Quota};
use crate::guard::slots::MAX_SLOTS;
use crate::guard::{BanRule, LoginRules};
use crate::rate::MAX_PERIOD;
use crate::units::{DAY, SECOND, format_duration};
use crate::{Error, MAX_COST, MAX_COUNT, Rate, Result, Shape};

const MINUTE: u64 = 60 * SECOND;
/// NIST SP 800-63B allows no more.
const MAX_FAILURES: u64 = 100;

fn duration(table: &Table<'_>, name: &str) -> Result<Option<u64>> {
    table.read(name, |value| value.duration("10m", "1ms", "732day"))
}

fn rate(table: &Table<'_>, name: &str, example: &str) -> Result<Option<Rate>> {
    table.read(name, |value| value.parse(example, str::parse))
}

fn one_per(time: u64) -> Rate {
    format!("1/{}", format_duration(time)).parse().expect("`duration` keeps to a rate's range")
}

/// The limit of a login, cooldown or concurrency zone, or of a tier of `zone`.
pub(super) fn read_quota(
    table: &Table<'_>,
    algorithm: AlgorithmName,
    zone: Option<Quota>,
) -> Result<Quota> {
    let missing = |what, example| {
        table.error(format!("the {what} is missing; write one such as {what} = {example}"))
    };
    Ok(match algorithm {
        AlgorithmName::Login => {
            let default = || "50/hour".parse();
            Quota::of(rate(table, "address_rate", "50/hour")?.map_or_else(default, Ok)?)
        }
        AlgorithmName::Cooldown => {
            let gap = duration(table, "gap")?.or(zone.map(|zone| zone.excess));
            let gap = gap.ok_or_else(|| missing("gap", "\"1m\""))?;
            let cap = zone.filter(|zone| zone.rate != one_per(zone.excess)).map(|zone| zone.rate);
            let rate = rate(table, "rate", "5/day")?.or(cap).unwrap_or_else(|| one_per(gap));
            if gap > rate.period() {
                return Err(table.error(format!(
                    "the gap is longer than the period of \"{rate}\"; write a longer period, or no rate"
                )));
            }
            Quota { excess: gap, ..Quota::of(rate) }
        }
        _ => {
            let limit = table.read("limit", |value| value.number(1, MAX_SLOTS))?;
            let limit =
                limit.or(zone.map(|zone| zone.capacity)).ok_or_else(|| missing("limit", "4"))?;
            Quota { capacity: limit, ..Quota::of(one_per(SECOND)) }
        }
    })
}

/// `quotas` are the zone's own and then its tiers'.
pub(super) fn read_shape(
    table: &Table<'_>,
    algorithm: AlgorithmName,
    quotas: &[Quota],
) -> Result<Shape> {
    let max_limit = |most| {
        let largest = quotas.iter().map(|quota| quota.capacity).fold(1, u64::max);
        Ok::<_, Error>(table.read("max_limit", |value| value.number(1, most))?.unwrap_or(largest))
    };
    Ok(match algorithm {
        AlgorithmName::Login => Shape::Login(login(table)?),
        AlgorithmName::Cooldown => {
            let growth = table.read("growth", |value| value.number(1, 100))?.unwrap_or(1);
            if growth > 1 && table.get("rate").is_none() {
                return Err(table.error(
                    "a gap grows with each send in the period of the rate; write one such as rate = \"5/day\"",
                ));
            }
            let max_gap = duration(table, "max_gap")?.unwrap_or(MAX_PERIOD);
            Shape::Cooldown { max_limit: max_limit(MAX_COUNT)?, growth, max_gap }
        }
        AlgorithmName::Budget => {
            let total = table.read("total", |value| total(value, quotas[0].rate))?;
            let percent = |value: &Value<'_>| Ok(value.number(1, 100)? as u8);
            let thresholds =
                table.read("thresholds", |value| value.items().iter().map(percent).collect())?;
            Shape::Budget { total, thresholds: thresholds.unwrap_or_else(|| vec![80, 100]) }
        }
        _ => Shape::Slots { max_limit: max_limit(MAX_SLOTS)? },
    })
}

/// A bare number has the period of the zone's `rate`.
fn total(value: &Value<'_>, rate: Rate) -> Result<Rate> {
    match value.as_integer() {
        Some(_) => Ok(rate.with_count(value.number(1, MAX_COST)?)),
        None => value.parse("1000000/month", |text| {
            let total: Rate = text.parse()?;
            total.whole_count().map(|_| total)
        }),
    }
}

fn login(table: &Table<'_>) -> Result<LoginRules> {
    let number = |name, least, most, default| {
        Ok::<_, Error>(table.read(name, |value| value.number(least, most))?.unwrap_or(default))
    };
    let max_failures = number("max_failures", 2, MAX_FAILURES, MAX_FAILURES)?;
    let reserved = number("reserved", 1, max_failures - 1, max_failures.div_ceil(5))?;
    let for_strangers = max_failures - reserved;
    let wait = duration(table, "wait")?.unwrap_or(30 * SECOND);
    let max_wait = duration(table, "max_wait")?.unwrap_or(wait.max(60 * MINUTE));
    Ok(LoginRules {
        free_tries: number("free_tries", 1, for_strangers, for_strangers.min(5))? as u8,
        max_failures: max_failures as u8,
        reserved: reserved as u8,
        wait: wait.min(max_wait),
        max_wait,
        challenge: table.read("challenge", Value::boolean)?.unwrap_or(false),
    })
}

/// `ban = true`, or a table of what is to differ from that.
pub(super) fn read_ban(value: &Value<'_>) -> Result<Option<BanRule>> {
    let mut rule =
        BanRule { refusals: 20, within: MINUTE, duration: 10 * MINUTE, max_duration: DAY };
    if let Ok(is_on) = value.boolean() {
        return Ok(is_on.then_some(rule));
    }
    let table = value.table()?;
    table.allow_only(&["after", "duration", "max_duration"])?;
    let after = |text: &str| {
        let rate: Rate = text.parse()?;
        match rate.whole_count()? {
            count @ ..=BanRule::MAX_REFUSALS => Ok((count as u16, rate.period())),
            _ => Err(Error::argument(format!("write at most {} refusals", BanRule::MAX_REFUSALS))),
        }
    };
    if let Some(after) = table.read("after", |value| value.parse("20/m", after))? {
        (rule.refusals, rule.within) = after;
    }
    rule.duration = duration(&table, "duration")?.unwrap_or(rule.duration);
    rule.max_duration =
        duration(&table, "max_duration")?.unwrap_or(rule.max_duration.max(rule.duration));
    Ok(Some(BanRule { duration: rule.duration.min(rule.max_duration), ..rule }))
}
