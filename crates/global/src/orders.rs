//! Listing a global zone's bans, overrides and grants. Each is in its key's document, so the zone has
//! one more value, which names those keys.

use std::sync::Arc;

use ratezone_core::algorithm::Now;
use ratezone_core::key::Identity;
use ratezone_core::transaction::Item;
use ratezone_core::{Order, Result};

use crate::document::Document;
use crate::page::Page;
use crate::{Global, Setup, Zone};

/// Each key with its name, and the Unix time after which it has nothing to list.
type Index = Vec<(Identity, String, u64)>;

fn index_name(setup: &Setup, zone: &Zone) -> String {
    format!("{}:{{{}}}/orders", setup.store.settings.prefix, zone.stem)
}

impl Global {
    /// Notes the key of `item`, if an operator has just given it something to list.
    pub(crate) fn index_order(&self, setup: &Setup, zone: &Zone, item: &Item<'_>) {
        let period = zone.policy.settings.quota.rate.period();
        let Some(lasts) = item.news.and_then(|news| news.order_lasts(period)) else { return };
        let (name, key) = (index_name(setup, zone), item.question.plan.identity);
        let now = setup.store.time_at(&name);
        let indexed = setup.store.update(&name, |index: Option<Index>| {
            let mut index = index.unwrap_or_default();
            index.retain(|known| known.2 > now);
            match index.iter_mut().find(|known| known.0 == key) {
                Some(known) => known.2 = known.2.max(now.saturating_add(lasts)),
                None => index.push((
                    key,
                    zone.policy.name(item.question.key, key).to_string(),
                    now.saturating_add(lasts),
                )),
            }
            Some(index)
        });
        self.note_failure(indexed.err());
    }

    /// Those of one global zone, or of all.
    pub fn orders(&self, name: Option<&str>) -> Result<Vec<Order>> {
        let (Some(setup), mut orders) = (self.setup.load_full(), Vec::new()) else {
            return Ok(Vec::new());
        };
        for (_, zone) in setup.zones.iter().filter(|zone| name.is_none_or(|name| zone.0 == name)) {
            for (key, label, _) in read::<Index>(&setup, &index_name(&setup, zone))? {
                orders.extend(orders_of(&setup, zone, key)?.into_iter().map(|it| Order {
                    key: label.clone(),
                    identity: key,
                    ..it
                }));
            }
        }
        orders.sort_by(|a, b| (&a.zone, &a.key).cmp(&(&b.zone, &b.key)));
        Ok(orders)
    }
}

fn read<T: Default + bincode::Encode + bincode::Decode<()>>(
    setup: &Setup,
    name: &str,
) -> Result<T> {
    let mut found = None;
    setup.store.update(name, |value| std::mem::replace(&mut found, value).and(None))?;
    Ok(found.unwrap_or_default())
}

fn orders_of(setup: &Setup, zone: &Arc<Zone>, key: Identity) -> Result<Vec<Order>> {
    let name = Page::new(zone, key, key).name;
    let (document, now) = (read::<Document>(setup, &name)?, Now::at(setup.store.time_at(&name)));
    Ok(document
        .entries
        .iter()
        .filter_map(|entry| zone.policy.order(entry.identity, entry.head, now, |_| None))
        .collect())
}
