//! The one value that all hosts share beside their keys: the secret of the digests, and how often
//! each zone has been cleared.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use ratezone_core::Result;
use ratezone_core::key::Secret;

use crate::store::Store;
use crate::{Global, not_global};

#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
struct Shared {
    secret: Secret,
    /// When a store first had the secret. The oldest wins, so that a host which starts while the
    /// store is empty does not rename every key.
    made_at: u64,
    epochs: BTreeMap<String, u64>,
}

#[derive(Clone)]
pub(crate) struct Root {
    shared: Shared,
    /// Whether the store has had it. Until then no key's name can be trusted to match other hosts'.
    pub is_agreed: bool,
}

impl Root {
    /// What this host proposes if it is the first.
    pub(crate) fn provisional() -> Result<Self> {
        Ok(Self {
            shared: Shared {
                secret: ratezone_zone::random_secret()?,
                made_at: u64::MAX,
                epochs: BTreeMap::new(),
            },
            is_agreed: false,
        })
    }

    /// The same, for a store that has yet to be asked.
    pub(crate) fn proposed(&self) -> Self {
        Self { is_agreed: false, ..self.clone() }
    }

    /// Each zone has its own, so that a digest in one says nothing of another.
    pub(crate) fn secret_of(&self, zone: &str) -> Secret {
        let [low, high] = self.shared.secret;
        let digest = siphasher::sip128::SipHasher24::new_with_keys(low, high).hash(zone.as_bytes());
        [digest.h1, digest.h2]
    }

    pub(crate) fn epoch_of(&self, zone: &str) -> u64 {
        self.shared.epochs.get(zone).copied().unwrap_or(0)
    }
}

impl Global {
    /// Takes the store's root, or gives it ours if it has lost it. Says whether ours has changed.
    pub(crate) fn agree_on_root(&self, store: &Store) -> Result<bool> {
        self.change_root(store, |_| ())
    }

    fn change_root(&self, store: &Store, change: impl Fn(&mut Shared)) -> Result<bool> {
        let known = self.root.load_full();
        let mut agreed = known.shared.clone();
        let name = format!("{}:{{root}}", store.settings.prefix);
        store.update(&name, |found: Option<Shared>| {
            agreed = found.clone().unwrap_or_else(|| known.shared.clone());
            let is_lost = found.is_none() || known.shared.made_at < agreed.made_at;
            if is_lost {
                agreed.secret = known.shared.secret;
                agreed.made_at = match known.shared.made_at {
                    u64::MAX => store.time_at(&name),
                    time => time,
                };
            }
            self.needs_review.fetch_or(is_lost && known.is_agreed, SeqCst);
            for (zone, &epoch) in &known.shared.epochs {
                let latest = agreed.epochs.entry(zone.clone()).or_default();
                *latest = epoch.max(*latest);
            }
            change(&mut agreed);
            Some(agreed.clone()).filter(|agreed| found.as_ref() != Some(agreed))
        })?;
        let has_changed =
            (agreed.secret, &agreed.epochs) != (known.shared.secret, &known.shared.epochs);
        // It is agreed only once the zones have been made anew from it.
        let is_agreed = !has_changed
            || known.is_agreed
            || self.setup.load().as_ref().is_none_or(|it| !std::ptr::eq(&*it.store, store));
        self.root.store(Root { shared: agreed, is_agreed }.into());
        Ok(has_changed)
    }

    /// Forgets every key of the global zone called `name`. Other hosts follow within seconds, and the
    /// store lets the old keys expire.
    pub fn clear(&self, name: &str) -> Result<()> {
        let setup = self
            .setup
            .load_full()
            .filter(|setup| setup.zones.contains_key(name))
            .ok_or_else(|| not_global(name))?;
        let has_changed = self.change_root(&setup.store, |shared| {
            *shared.epochs.entry(name.to_owned()).or_default() += 1
        })?;
        self.rebuild_if(has_changed)
    }
}
