//! The daemon's `[log]` and `[alerts]`.

use super::reader::{Table, Value};
use crate::units::{MIB, SECOND, parse_size};
use crate::vocabulary::vocabulary;
use crate::{Error, MAX_COUNT, Result};

vocabulary! {
    /// How the daemon writes its log.
    pub enum LogFormat ("format") {
        /// Words, and fields as `name=value`.
        Text = 0, "text";
        /// One JSON object a line.
        Json = 1, "json";
    }
}

/// What the daemon tells of the zones. Times are nanoseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monitoring {
    /// The log's format.
    pub format: LogFormat,
    /// Whether refusals are logged.
    pub logs_refusals: bool,
    /// The bytes that each kind of line may take in a minute.
    pub bytes_per_minute: u64,
    /// The time between summaries of what was not logged one by one.
    pub summary_interval: u64,
    /// The program that takes alerts and its arguments, or nothing.
    pub command: Vec<String>,
    /// How long the program may run.
    pub timeout: u64,
    /// The time over which refusals are compared with their norm.
    pub window: u64,
    /// How many times the norm is a sharp rise.
    pub rise: u64,
    /// The fewest refusals in a window that are one.
    pub min_refusals: u64,
}

pub(super) fn read(root: &Table<'_>) -> Result<Monitoring> {
    let mut settings = Monitoring {
        format: LogFormat::Text,
        logs_refusals: true,
        bytes_per_minute: 32 << 10,
        summary_interval: 10 * SECOND,
        command: Vec::new(),
        timeout: 30 * SECOND,
        window: 60 * SECOND,
        rise: 5,
        min_refusals: 100,
    };
    if let Some(log) = root.read("log", Value::table)? {
        log.allow_only(&["format", "refusals", "size_per_minute", "summary_interval"])?;
        set(&log, "format", &mut settings.format, |it| it.parse("json", str::parse))?;
        set(&log, "refusals", &mut settings.logs_refusals, Value::boolean)?;
        set(&log, "size_per_minute", &mut settings.bytes_per_minute, size)?;
        set(&log, "summary_interval", &mut settings.summary_interval, duration)?;
    }
    if let Some(alerts) = root.read("alerts", Value::table)? {
        alerts.allow_only(&["command", "timeout", "window", "rise", "min_refusals"])?;
        set(&alerts, "command", &mut settings.command, command)?;
        set(&alerts, "timeout", &mut settings.timeout, duration)?;
        set(&alerts, "window", &mut settings.window, duration)?;
        set(&alerts, "rise", &mut settings.rise, |it| it.number(2, 1_000_000))?;
        set(&alerts, "min_refusals", &mut settings.min_refusals, |it| it.number(1, MAX_COUNT))?;
    }
    Ok(settings)
}

fn set<'a, T>(
    table: &Table<'a>,
    name: &str,
    setting: &mut T,
    read: impl FnOnce(&Value<'a>) -> Result<T>,
) -> Result<()> {
    if let Some(value) = table.read(name, read)? {
        *setting = value;
    }
    Ok(())
}

fn duration(value: &Value<'_>) -> Result<u64> {
    value.duration("10s", "100ms", "1day")
}

/// The least leaves room for the longest line.
fn size(value: &Value<'_>) -> Result<u64> {
    value.parse("32KiB", |text| {
        let size = Some(parse_size(text)?).filter(|size| (8 << 10..=1024 * MIB).contains(size));
        size.ok_or_else(|| Error::argument("write a size from \"8KiB\" to \"1GiB\""))
    })
}

fn command(value: &Value<'_>) -> Result<Vec<String>> {
    let word = |item: &Value<'_>| item.text("/usr/local/bin/page").map(str::to_owned);
    let words = value.items().iter().map(word).collect::<Result<Vec<_>>>()?;
    let is_a_line = value.text("").is_ok_and(|text| text.contains(char::is_whitespace));
    if is_a_line || words.first().is_some_and(String::is_empty) {
        return Err(value.error(
            "no shell reads this; write the program and each argument in a list, such as \
             [\"/usr/local/bin/page\", \"--team\", \"web\"]",
        ));
    }
    Ok(words)
}
