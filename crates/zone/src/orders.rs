//! Listing the bans, overrides and grants in a directory's zones.

use std::sync::Arc;

use ratezone_core::key::{Identity, Role};
use ratezone_core::{Order, Result};

use crate::{Store, Worker};

impl Store {
    /// Those of one zone or of all, by zone and key. Unless only those of `key` are wanted, it takes
    /// time in proportion to the keys held.
    pub fn orders(
        self: &Arc<Self>,
        name: Option<&str>,
        key: Option<Identity>,
    ) -> Result<Vec<Order>> {
        let mut worker = Worker::new(self.clone())?;
        let (now, view) = (worker.now(), worker.view.clone());
        view.require(name)?;
        let zones = name.map(|name| view.zone(name).map(std::slice::from_ref)).transpose()?;
        let mut orders = Vec::new();
        for zone in zones.unwrap_or(&view.zones) {
            let head_of =
                |identity| Some(worker.committed_state(zone, &zone.table.place(identity))?.0);
            let read = |identity| {
                let head = (0..64).find_map(|_| head_of(identity))?;
                zone.policy.order(identity, head, now, head_of)
            };
            let first = orders.len();
            if let Some(key) = key {
                let entries = [key, Role::ban(key), Role::overriding(key)];
                orders.extend(entries.into_iter().filter_map(read));
                continue;
            }
            for entry in zone.tables().flat_map(|table| table.entries()) {
                // The pass reads no versions, so what it finds is read again.
                let identity = entry.identity();
                if zone.policy.order(identity, entry.head, now, |_| None).is_some() {
                    orders.extend(read(identity));
                }
            }
            orders[first..].sort_by(|a, b| (&a.key, a.identity).cmp(&(&b.key, b.identity)));
        }
        // A resize may have moved an entry ahead of the pass.
        orders.dedup();
        Ok(orders)
    }
}
