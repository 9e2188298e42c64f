//! A call as JSON: a line of a trace, or the body of a request.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ratezone::{
    Actual, Call, Decision, Digest, Error, Key, Limiter, Login, Op, Request, Result, Zone,
};
use ratezone_core::MAX_REQUESTS;
use ratezone_core::config::AlgorithmName;
use ratezone_core::units::{parse_count, parse_time};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// Fields that are not known are ignored, since traces are often cut from logs, and so are a
/// guard's fields in any other call. Numbers are kept as their text: a float cannot hold a Unix
/// time to the nanosecond, or a large cost at all.
#[derive(Deserialize)]
#[serde(expecting = "an object such as {\"t\": 1767225600.5, \"zone\": \"api\", \"key\": \"k\"}")]
pub(crate) struct Line<'a> {
    #[serde(borrow)]
    t: Option<&'a RawValue>,
    op: Option<String>,
    #[serde(borrow)]
    requests: Option<Vec<Line<'a>>>,
    zone: Option<String>,
    key: Option<Value>,
    #[serde(borrow)]
    cost: Option<&'a RawValue>,
    tier: Option<String>,
    rate: Option<String>,
    #[serde(borrow)]
    capacity: Option<&'a RawValue>,
    #[serde(borrow)]
    max_delay: Option<&'a RawValue>,
    color: Option<String>,
    account: Option<Value>,
    address: Option<Value>,
    device: Option<Value>,
    challenged: Option<Value>,
    #[serde(borrow)]
    risk: Option<&'a RawValue>,
    hold: Option<Value>,
    #[serde(borrow)]
    actual: Option<&'a RawValue>,
    #[serde(borrow)]
    duration: Option<&'a RawValue>,
    total: Option<Value>,
    digest: Option<Value>,
}

/// Where calls are made, and what is allowed there.
pub(crate) trait Venue {
    /// The `max_delay` of a call that has none.
    const MAX_DELAY: u64;

    fn limiter(&self) -> &Limiter;

    /// The zone called `name`, if `op` may be made on it.
    fn zone(&self, name: &str, op: Op) -> Result<Zone>;

    /// The token that a call's `hold` stands for.
    fn token<'a>(&'a self, hold: &'a str) -> Result<&'a str>;
}

/// What a call gives.
pub(crate) enum Answer {
    One(Decision),
    Many(Vec<Decision>),
    /// A hold's decision and its token.
    Held(Decision, String),
}

/// What a line asks for.
#[derive(Clone, Copy)]
enum Action {
    One(Op),
    All(Op),
    Many,
    Cancel,
}

/// The calls that are not an [`Op`] by that name.
const ACTIONS: [(&str, Action); 5] = [
    ("check_all", Action::All(Op::Check)),
    ("check_many", Action::Many),
    ("reserve_all", Action::All(Op::Reserve)),
    ("acquire_all", Action::All(Op::Acquire)),
    ("cancel", Action::Cancel),
];

/// The text of a number, which a log may have put in quotes.
fn digits(value: &RawValue) -> &str {
    value.get().trim_matches('"')
}

fn seconds(name: &str, value: &RawValue) -> Result<u64> {
    crate::parse_instant(digits(value)).map_err(|error| error.at(name))
}

fn missing(name: &str) -> Error {
    Error::argument(format!("{name:?} is missing"))
}

fn count(name: &str, value: Option<&RawValue>) -> Result<Option<u64>> {
    value.map(|value| parse_count(name, digits(value))).transpose()
}

fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(Cow::Borrowed(text.as_str())),
        Value::Number(number) if !number.is_f64() => Some(Cow::Owned(number.to_string())),
        _ => None,
    }
}

fn text_of<'v>(name: &str, value: Option<&'v Value>) -> Result<Option<Cow<'v, str>>> {
    let wrong = || Error::argument(format!("{name:?} is a string or a whole number"));
    value.map(|value| text(value).ok_or_else(wrong)).transpose()
}

impl<'a> Line<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| {
            let message = error.to_string().replace(" at line 1 column ", " at column ");
            Error::argument(format!("not a line of a JSON Lines trace: {message}"))
        })
    }

    /// Nanoseconds of Unix time.
    pub(super) fn time(&self) -> Result<u64> {
        seconds("t", self.t.ok_or_else(|| missing("t"))?)
    }

    /// The name or token of its hold.
    pub(super) fn hold(&self) -> Result<Option<Cow<'_, str>>> {
        text_of("hold", self.hold.as_ref())
    }

    /// Makes the line's calls.
    pub(crate) fn perform<V: Venue>(&self, venue: &V) -> Result<Answer> {
        let (action, limiter) = (self.action()?, venue.limiter());
        let several = || self.requests.as_deref().ok_or_else(|| missing("requests"));
        let (op, lines) = match action {
            Action::One(Op::Settle | Op::Release) | Action::Cancel => {
                return self.end_hold(action, venue).map(Answer::One);
            }
            Action::One(op) => (op, std::slice::from_ref(self)),
            Action::All(op) => (op, several()?),
            Action::Many => (Op::Check, several()?),
        };
        Self::with_requests(lines, op, venue, |requests| {
            let hold = match (action, op) {
                (_, Op::Reserve) => limiter.reserve_all(requests)?,
                (_, Op::Acquire) => limiter.acquire_all(requests)?,
                (Action::All(_), _) => return limiter.check_all(requests).map(Answer::One),
                (Action::Many, _) => {
                    let results = limiter.check_many(requests).into_iter();
                    return results.collect::<Result<_>>().map(Answer::Many);
                }
                _ => return self.call_one(op, requests[0]).map(Answer::One),
            };
            Ok(Answer::Held(hold.decision(), hold.token()?))
        })
    }

    /// As [`Line::perform`] for a check of one key or of several as one, if that need not block.
    /// Otherwise it gives `None`, with nothing done.
    pub(crate) fn try_perform(&self, venue: &impl Venue) -> Result<Option<Answer>> {
        let lines = match (self.action()?, &self.requests) {
            (Action::One(Op::Check), _) => std::slice::from_ref(self),
            (Action::All(Op::Check), Some(several)) if several.len() <= MAX_REQUESTS => several,
            _ => return Ok(None),
        };
        let decided = Self::with_requests(lines, Op::Check, venue, |requests| match requests {
            [Request { zone, key, call }] => zone.try_call(Op::Check, *key, call),
            _ => venue.limiter().try_check_all(requests),
        });
        Ok(decided?.map(Answer::One))
    }

    fn with_requests<V: Venue, T>(
        lines: &[Self],
        op: Op,
        venue: &V,
        action: impl FnOnce(&[Request<'_>]) -> Result<T>,
    ) -> Result<T> {
        let texts = lines.iter().map(Line::key_parts).collect::<Result<Vec<_>>>()?;
        let keys: Vec<Vec<Key<'_>>> = texts
            .iter()
            .map(|parts| parts.iter().map(|part| Key::from(&**part)).collect())
            .collect();
        let zone = |line: &Self| venue.zone(line.zone.as_ref().ok_or_else(|| missing("zone"))?, op);
        let zones = lines.iter().map(zone).collect::<Result<Vec<_>>>()?;
        let requests = lines.iter().zip(&keys).zip(&zones).map(|((line, parts), zone)| {
            Ok(Request { zone, key: line.key(parts)?, call: line.call(op, V::MAX_DELAY)? })
        });
        action(&requests.collect::<Result<Vec<_>>>()?)
    }

    fn action(&self) -> Result<Action> {
        let Some(name) = self.op.as_deref() else { return Ok(Action::One(Op::Check)) };
        let plain = name.to_ascii_lowercase().replace('-', "_");
        let action = ACTIONS.iter().find(|row| row.0 == plain).map(|row| row.1);
        action.or_else(|| name.parse().ok().map(Action::One)).ok_or_else(|| {
            let known = Op::ALL.iter().map(|op| op.as_str()).chain(ACTIONS.map(|row| row.0));
            Error::argument(ratezone_core::unknown("op", name, known))
        })
    }

    fn call_one(&self, op: Op, Request { zone, key, call }: Request<'_>) -> Result<Decision> {
        let is_login = match op {
            Op::Peek if self.address.is_some() => {
                zone.settings()?.algorithm == AlgorithmName::Login
            }
            _ => matches!(op, Op::Attempt | Op::Success),
        };
        if !is_login {
            return if op.is_order() {
                zone.order(op, key, &call)
            } else {
                zone.call(op, key, &call)
            };
        }
        let address =
            text_of("address", self.address.as_ref())?.ok_or_else(|| missing("address"))?;
        let device = text_of("device", self.device.as_ref())?;
        let challenged = self.challenged.as_ref().map_or(Some(false), Value::as_bool);
        let login = Login::new(key, &*address)
            .challenged(
                challenged.ok_or_else(|| Error::argument("\"challenged\" is true or false"))?,
            )
            // The zone refuses what is not a number from 0 to 1.
            .risk(self.risk.map_or(0.0, |risk| digits(risk).parse().unwrap_or(f64::NAN)));
        let login = device.as_deref().map_or(login, |device| login.device(device));
        zone.admit_login(&login)?;
        login.with_call(|key, call| zone.call(op, key, call))
    }

    fn end_hold(&self, action: Action, venue: &impl Venue) -> Result<Decision> {
        let name = self.hold()?.ok_or_else(|| missing("hold"))?;
        let hold = venue.limiter().resume(venue.token(&name)?)?;
        match (action, self.actual.or(self.cost)) {
            (Action::Cancel, _) => hold.cancel(),
            (Action::One(Op::Release), _) => hold.release(),
            (_, None) => hold.settle(Actual::Estimate),
            (_, Some(actual)) => {
                let Ok(costs) = serde_json::from_str::<BTreeMap<String, &RawValue>>(actual.get())
                else {
                    return hold.settle(parse_count("actual cost", digits(actual))?);
                };
                let costs = costs.iter().map(|(zone, cost)| {
                    Ok((zone.as_str(), parse_count("actual cost", digits(cost))?))
                });
                hold.settle(Actual::ByZone(&costs.collect::<Result<Vec<_>>>()?))
            }
        }
    }

    fn given_key(&self) -> Option<&Value> {
        self.key.as_ref().or(self.account.as_ref())
    }

    fn key_parts(&self) -> Result<Vec<Cow<'_, str>>> {
        let parts = match self.given_key() {
            Some(Value::Array(parts)) => parts,
            part => part.map_or(&[][..], std::slice::from_ref),
        };
        let parts = parts.iter().map(text).collect::<Option<_>>();
        parts
            .ok_or_else(|| Error::argument("a key is a string, a whole number, or a list of those"))
    }

    fn key<'k>(&self, parts: &'k [Key<'k>]) -> Result<Key<'k>> {
        match (self.given_key(), &self.total, &self.digest) {
            (Some(_), ..) => Ok(Key::Parts(parts)),
            (_, Some(Value::Bool(true)), _) => Ok(Key::TOTAL),
            (.., Some(Value::String(digest))) => Ok(Key::Digest(digest.parse::<Digest>()?.0)),
            _ => Err(missing("key")),
        }
    }

    fn call(&self, op: Op, max_delay: u64) -> Result<Call<'_>> {
        let duration = self.duration.filter(|_| op.is_order()).map(|time| parse_time(digits(time)));
        Ok(Call {
            cost: count("cost", self.cost)?.unwrap_or(1),
            max_delay: self.max_delay.map_or(Ok(max_delay), |value| seconds("max_delay", value))?,
            tier: self.tier.as_deref(),
            rate: self.rate.as_deref().map(str::parse).transpose()?,
            capacity: count("capacity", self.capacity)?,
            color: self.color.as_deref().map(str::parse).transpose()?,
            duration: duration.transpose().map_err(|error| error.at("duration"))?.unwrap_or(0),
            ..Call::new()
        })
    }
}
