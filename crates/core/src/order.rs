//! The bans, overrides and grants that are in force, as an operator lists them.

use crate::algorithm::{Head, Now};
use crate::guard::Budget;
use crate::guard::ban::Ban;
use crate::guard::relief::Relief;
use crate::key::{Identity, LABEL_PIECES, Role};
use crate::{Override, Policy, Shape};

/// A ban, an override or a grant.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Order {
    /// The zone's name.
    pub zone: String,
    /// The key's name, with a digest for any secret. It is not escaped.
    pub key: String,
    /// What `Key::Digest` takes to end a ban or an override.
    pub identity: Identity,
    /// Whether the key is an IP address or network, and nothing more.
    pub is_network: bool,
    /// The nanoseconds until it ends.
    pub time_left: u64,
    /// What it is.
    pub kind: OrderKind,
}

/// What an [`Order`] is.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub enum OrderKind {
    /// A ban, and how many in a row the key has had.
    Ban(u64),
    /// Another limit.
    Override(Override),
    /// What has been added to a budget.
    Grant(u64),
}

impl OrderKind {
    /// The word for it in JSON and the bindings, which is that of the call that gives it.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Ban(_) => "ban",
            Self::Override(Override::Exempt) => "exempt",
            Self::Override(_) => "override",
            Self::Grant(_) => "grant",
        }
    }
}

impl Order {
    /// Whether it is on the key that a zone stores as `key`.
    pub fn is_about(&self, key: Identity) -> bool {
        Role::ban(self.identity) == Role::ban(key)
    }
}

impl Policy {
    /// The order that the entry of `identity` is, if any. `head_of` finds other entries.
    pub fn order(
        &self,
        identity: Identity,
        head: Head,
        now: Now,
        head_of: impl Fn(Identity) -> Option<Head>,
    ) -> Option<Order> {
        let time = now.earliest;
        let (kind, time_left) = match (Role::of(identity), &self.settings.shape) {
            (Role::Ban, _) => {
                let ban = Ban::open(head, time);
                (OrderKind::Ban(ban.bans), ban.until.saturating_sub(time))
            }
            (Role::Override, _) => {
                let with = match self.describe(Relief::open(head, time)?)? {
                    Override::Exempt => Override::Exempt,
                    Override::Tier(name) => Override::Tier(name.to_owned()),
                    Override::Rate(rate) => Override::Rate(rate),
                    Override::Capacity(limit) => Override::Capacity(limit),
                };
                (OrderKind::Override(with), head[0] - time)
            }
            (Role::Usage, Shape::Budget { .. }) if head[2] > 0 => {
                (OrderKind::Grant(head[2]), Budget::end(head).saturating_sub(now.wall()))
            }
            _ => return None,
        };
        let identity = Role::subject(identity);
        (time_left > 0).then(|| {
            let pieces = (0..LABEL_PIECES).map_while(|piece| head_of(Role::label(identity, piece)));
            let label: Vec<u8> =
                pieces.flat_map(|[_, a, b]| [a, b]).flat_map(u64::to_le_bytes).collect();
            let key = match String::from_utf8_lossy(&label).trim_end_matches('\0') {
                label if !label.is_empty() && Role::is_digest(identity) => label.to_owned(),
                _ => self.identifier().name_of(identity).to_string(),
            };
            let is_network = self.settings.keys.kinds == [crate::key::KeyKind::Ip]
                && crate::http::parse_network(&key).is_some();
            Order { zone: self.settings.name.clone(), key, identity, is_network, time_left, kind }
        })
    }
}

/// The entries that keep `name` for the key of `identity`, which is a digest, until `until`.
pub fn label(identity: Identity, name: &str, until: u64) -> impl Iterator<Item = (Identity, Head)> {
    let mut bytes = [[0; 8]; 2 * LABEL_PIECES];
    let room = size_of_val(&bytes);
    let (kept, mark) =
        if name.len() > room { (room - '…'.len_utf8(), "…") } else { (name.len(), "") };
    let text = name.bytes().take(name.floor_char_boundary(kept)).chain(mark.bytes());
    bytes.as_flattened_mut().iter_mut().zip(text).for_each(|(place, byte)| *place = byte);
    let words = bytes.map(u64::from_le_bytes);
    (0..name.len().min(room).div_ceil(16)).map(move |piece| {
        (Role::label(identity, piece), [until, words[2 * piece], words[2 * piece + 1]])
    })
}
