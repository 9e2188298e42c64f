//! `POST /check`: a call in JSON, for languages with no binding.

use ratezone::{Error, ErrorKind, Limiter, Op, Result, Zone};
use ratezone_core::config::AlgorithmName;

use super::routes::{Exchange, Served};
use crate::control::json::{self, Json};
use crate::control::trace::{Answer, Line, Venue};

/// A longer body is not read on the loop that serves the proxies.
const SHORT_BODY_BYTES: usize = 4 << 10;

pub(super) fn check(exchange: &mut Exchange<'_>) -> Served {
    if !exchange.may_block && exchange.request.body.len() > SHORT_BODY_BYTES {
        return Served::WouldBlock;
    }
    match decide(exchange) {
        Ok(None) => return Served::WouldBlock,
        Ok(Some(body)) => exchange.response.send(200, "application/json", &body),
        Err(error) => {
            let status = match error.kind() {
                ErrorKind::UnknownZone => 404,
                ErrorKind::InvalidKey | ErrorKind::InvalidArgument => 400,
                ErrorKind::PermissionDenied => 403,
                _ => 500,
            };
            exchange.response.error(status, error.kind().as_str(), error.message());
        }
    }
    Served::Now
}

fn decide(exchange: &Exchange<'_>) -> Result<Option<String>> {
    let body = &*exchange.request.body;
    let body = body.trim_prefix("\u{feff}".as_bytes());
    let line: Line<'_> = serde_json::from_slice(body).map_err(|error| {
        let example = r#"{"zone": "api", "key": "user:42"}"#;
        Error::argument(format!("the body is not a call such as {example}: {error}"))
    })?;
    let venue = Endpoint(&exchange.context.limiter);
    let answer = match exchange.may_block {
        true => Some(line.perform(&venue)?),
        false => line.try_perform(&venue)?,
    };
    Ok(answer.map(|answer| match answer {
        Answer::One(decision) => format!("{}\n", Json(&decision)),
        Answer::Held(decision, token) => json::with_token(&decision, &token) + "\n",
        Answer::Many(decisions) => {
            let decisions: Vec<_> = decisions.iter().map(|it| Json(it).to_string()).collect();
            format!("[{}]\n", decisions.join(","))
        }
    }))
}

/// Its callers are anonymous, and nothing tells of their death.
struct Endpoint<'a>(&'a Limiter);

impl Venue for Endpoint<'_> {
    const MAX_DELAY: u64 = 0;

    fn limiter(&self) -> &Limiter {
        self.0
    }

    fn zone(&self, name: &str, op: Op) -> Result<Zone> {
        if op.is_order() {
            let message = format!("{op} is for an administrator; use ratectl");
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        let zone = self.0.zone(name)?;
        if matches!(op, Op::Reserve | Op::Acquire)
            && zone.settings()?.algorithm == AlgorithmName::Concurrency
        {
            return Err(Error::argument(format!(
                "a slot of zone {name:?} cannot be taken over HTTP, since it would not come back \
                 if the caller died; use the socket, a library or ratectl run"
            )));
        }
        Ok(zone)
    }

    fn token<'a>(&'a self, hold: &'a str) -> Result<&'a str> {
        Ok(hold)
    }
}
