//! HTTP: which zones a request is charged to, and how a refusal is answered.
//!
//! The configuration gives a [`RuleSet`], which is published as it is. Each process compiles it into
//! a [`Matcher`], and that turns a [`Request`] into the [`Charge`]s of one `check_all`. A request is
//! hostile input: whatever it holds, its charges are valid calls that cost at least 1.

mod address;
mod charge;
mod condition;
mod fields;
mod matcher;
mod names;
mod networks;
mod path;
mod request;
mod rules;

pub use address::{Client, FORWARDING_HEADERS, Misconfigured, Proxies};
pub use charge::Charge;
pub use condition::{Condition, FieldTest, Pattern, compile_regex};
pub use fields::Field;
pub use matcher::{Match, Matcher};
pub use networks::{Networks, parse_network};
pub use request::{Header, Peer, Request, is_named};
pub use rules::{Cost, KeyPart, Responses, Rule, RuleLimit, RuleSet};

pub(crate) use names::{header_name, token};
pub(crate) use path::normalize as normalize_path;
