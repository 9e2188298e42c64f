//! What happened to one key, for logs, alerts and `ratectl top`.

use crate::guard::Mark;
use crate::key::Identity;
use crate::{Rate, Reason, ZoneStats};

/// A look at all zones that is quick however large they are.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Observation {
    /// When, as nanoseconds of Unix time on the zones' clock.
    pub time: u64,
    /// Each zone's figures, and whether its counts of entries are estimates.
    pub zones: Vec<(ZoneStats, bool)>,
    /// The reported refusals, if they were asked for and the caller may see keys.
    pub refusals: Option<Vec<Event>>,
    /// How many of those that were asked for are no longer there.
    pub lost: u64,
    /// What to ask from, to get the refusals after these.
    pub next: u64,
}

/// One thing that happened to a key. Times are nanoseconds.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Event<Text = String> {
    /// When, as Unix time.
    pub time: u64,
    /// The zone's name.
    pub zone: Text,
    /// The key's name, with a digest for any secret. It is not escaped.
    pub key: Text,
    /// What the zone stores for the key.
    pub identity: Identity,
    /// The time until the key is as good as new, which for a budget is the end of its period.
    pub reset_after: u64,
    /// What happened.
    pub what: Happening<Text>,
}

/// What an [`Event`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub enum Happening<Text = String> {
    /// A call was refused or challenged.
    Refused(Refusal),
    /// The key was banned.
    Banned {
        /// For how long.
        time: u64,
        /// Whether an operator did it.
        by_operator: bool,
    },
    /// An operator ended the key's ban.
    Unbanned,
    /// An operator gave the key another limit.
    Overridden {
        /// For how long.
        time: u64,
        /// Which.
        with: Override<Text>,
    },
    /// An operator ended the key's override.
    Restored,
    /// An operator added this much to the key's budget.
    Granted(u64),
    /// A budget's spending has reached one of its thresholds.
    Threshold {
        /// The threshold, in percent.
        percent: u8,
        /// What has been spent.
        spent: u64,
        /// The budget.
        limit: u64,
    },
    /// An account has reached its cap.
    Locked {
        /// Its consecutive failures.
        failures: u8,
        /// Whether its trusted sources are shut out too.
        for_everyone: bool,
    },
    /// A worker wants this mark on disk. Only the daemon's keeper sees these.
    MarkWanted(Mark),
}

impl<Text> Happening<Text> {
    /// If it gives a key an order, the longest that the order can last in a zone of this `period`.
    pub fn order_lasts(&self, period: u64) -> Option<u64> {
        match *self {
            Self::Banned { time, .. } | Self::Overridden { time, .. } => Some(time),
            Self::Granted(_) => Some(period.saturating_mul(2)),
            _ => None,
        }
    }
}

/// A refusal that was picked to be reported. In a flood, few are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Refusal {
    /// How many refusals of its thread, on any key, it stands for. It is 1 at low rates.
    pub weight: u32,
    /// Why.
    pub reason: Reason,
    /// Whether the call was asked for a challenge, and not denied.
    pub is_challenge: bool,
    /// Whether the call was let through all the same.
    pub dry_run: bool,
    /// Whether bans must leave the address alone: it is a proxy's, or others may be at fault.
    pub unbannable: bool,
    /// The call's cost.
    pub cost: u64,
    /// The most at once.
    pub limit: u64,
    /// What was left.
    pub remaining: u64,
    /// The wait, or `u64::MAX` if none will do.
    pub retry_after: u64,
    /// The address that a login came from, or else the first one in the key.
    pub address: Option<std::net::IpAddr>,
}

impl Refusal {
    /// By how much the cost was more than what was left.
    pub fn excess(&self) -> u64 {
        self.cost.saturating_sub(self.remaining)
    }
}

/// What a key has in place of its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub enum Override<Text = String> {
    /// No limit.
    Exempt,
    /// A tier of the zone.
    Tier(Text),
    /// A rate.
    Rate(Rate),
    /// So many in flight, in a concurrency zone.
    Capacity(u64),
}

impl<Text: std::fmt::Display> std::fmt::Display for Override<Text> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exempt => formatter.write_str("exempt"),
            Self::Tier(name) => write!(formatter, "tier {name}"),
            Self::Rate(rate) => write!(formatter, "rate {rate}"),
            Self::Capacity(capacity) => write!(formatter, "capacity {capacity}"),
        }
    }
}
