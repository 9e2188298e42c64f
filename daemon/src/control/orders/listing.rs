//! `ratectl bans` and `overrides`.

use std::collections::HashSet;

use clap::Args;
use ratezone::{Digest, Order, OrderKind, Override, Result};
use ratezone_core::units::grouped;
use serde_json::{Value, json};

use super::{firewall, is_proxy, network, trusted_proxies};
use crate::control::watch::shown::{self, escaped, span};
use crate::control::{Common, Output, json};

#[derive(Args)]
pub(in crate::control) struct Bans {
    /// Only this zone
    zone: Option<String>,

    /// Print the banned addresses for `nft -f -`, as the sets banned_ipv4 and banned_ipv6 of the
    /// table inet ratezone
    #[arg(long, alias = "nftables", conflicts_with = "json")]
    nft: bool,
}

fn is_ban(order: &Order) -> bool {
    matches!(order.kind, OrderKind::Ban(_))
}

/// Keeps the bans that are not `unwanted`, and says how many were.
fn leave_out(bans: &mut Vec<&Order>, why: &str, unwanted: impl Fn(&Order) -> bool) {
    let before = bans.len();
    bans.retain(|ban| !unwanted(ban));
    if bans.len() < before {
        crate::report(format_args!("ratectl: left out {} ban(s) {why}", before - bans.len()));
    }
}

impl Bans {
    pub(in crate::control) fn run(&self, common: &Common, out: &mut Output) -> Result<u8> {
        let limiter = common.connect()?;
        let (orders, proxies) = (limiter.orders(self.zone.as_deref())?, trusted_proxies(&limiter)?);
        let mut bans = orders.iter().filter(|order| is_ban(order)).collect();
        leave_out(&mut bans, "of trusted proxies", |ban| is_proxy(&ban.key, &proxies));
        if !self.nft {
            print("bans", "bans", &bans, common, out);
            return Ok(0);
        }
        let exempt = orders.iter().filter(|it| it.kind == OrderKind::Override(Override::Exempt));
        let exempt: HashSet<_> = exempt.map(|it| (&it.zone, it.identity)).collect();
        leave_out(&mut bans, "of exempted keys", |ban| exempt.contains(&(&ban.zone, ban.identity)));
        // Text that looks like an address may be a name that the client chose.
        leave_out(&mut bans, "in zones without key = \"ip\"", |ban| !ban.is_network);
        leave_out(&mut bans, "of this host's loopback", |ban| {
            network(&ban.key)
                .is_some_and(|it| it.addr().is_loopback() || it.addr().is_unspecified())
        });
        firewall::print(
            bans.iter().filter_map(|ban| Some((network(&ban.key)?, ban.time_left))),
            out,
        );
        Ok(0)
    }
}

pub(in crate::control) fn overrides(
    zone: Option<&str>,
    common: &Common,
    out: &mut Output,
) -> Result<u8> {
    let orders = common.connect()?.orders(zone)?;
    let others: Vec<_> = orders.iter().filter(|order| !is_ban(order)).collect();
    print("overrides", "override", &others, common, out);
    Ok(0)
}

fn print(title: &str, column: &str, orders: &[&Order], common: &Common, out: &mut Output) {
    if common.json {
        return out.line(shown::json(
            &json!({title: Vec::from_iter(orders.iter().copied().map(to_json))}),
        ));
    } else if orders.is_empty() {
        return out.line(format_args!("no {title}"));
    }
    let row = |order: &&Order| {
        let Order { zone, key, kind, time_left, .. } = order;
        let what = match kind {
            OrderKind::Ban(count) => count.to_string(),
            OrderKind::Override(with) => with.to_string(),
            OrderKind::Grant(amount) => format!("grant of {}", grouped(*amount)),
        };
        [zone, key, &what, &span(*time_left)].map(|cell| escaped(cell)).to_vec()
    };
    let names = ["ZONE", "KEY", &column.to_uppercase(), "ENDS IN"];
    out.line(shown::table(&names, orders.iter().map(row)));
}

fn to_json(order: &Order) -> Value {
    let digest = Digest(order.identity).to_string();
    let mut fields = json!({"zone": order.zone, "key": order.key, "digest": digest});
    json::describe_order(order, &mut fields);
    fields
}
