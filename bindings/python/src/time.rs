//! Times, which Python has as float seconds.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBool;
use ratezone_core::units::parse_seconds;

use crate::bytecode;
use crate::error::{invalid_argument, wrong_type};

/// `time` as a float that reads back as no fewer nanoseconds, so a wait is never cut short.
pub(crate) fn to_seconds(time: Duration) -> f64 {
    // Below this many seconds the nearest float is within half a nanosecond.
    const EXACT: u64 = 1 << 22;
    if time.as_secs() < EXACT {
        return time.as_nanos() as u64 as f64 / 1e9;
    }
    let mut seconds = time.as_secs_f64();
    while from_seconds(seconds).is_some_and(|read| read < time) {
        seconds = seconds.next_up();
    }
    seconds
}

/// `seconds` as it is written, so that a Unix time such as 1767225600.123 keeps its digits.
/// What is too long for 64 bits of nanoseconds has no end.
fn from_seconds(seconds: f64) -> Option<Duration> {
    // Up to here, rounding the product gives the same, and sooner.
    const SHORT: f64 = 1e6;
    match seconds {
        0.0..SHORT => Some(Duration::from_nanos((seconds * 1e9).round() as u64)),
        SHORT.. => {
            Some(parse_seconds(&seconds.to_string()).map_or(Duration::MAX, Duration::from_nanos))
        }
        _ => None,
    }
}

/// Reads the argument called `name`: seconds from 0 up, or a `timedelta`.
pub(crate) fn duration(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let seconds = match bytecode::float(value) {
        Ok(seconds) if !value.is_instance_of::<PyBool>() => seconds,
        _ if value.hasattr("total_seconds")? => {
            bytecode::call(&value.getattr("total_seconds")?)?.extract()?
        }
        _ => return Err(wrong_type(&format!("{name} must be seconds or a timedelta"), value)),
    };
    from_seconds(seconds).ok_or_else(|| {
        invalid_argument(format!("{name} {seconds} is not allowed; write seconds, from 0 up"))
    })
}
