//! The configuration file. Every error names the file and line, and says what to write instead.

mod entries;
mod http;
mod monitor;
mod reader;
mod settings;
mod store;
mod zone;

use entries::Entries;
pub use http::{Endpoint, Listen};
pub use monitor::{LogFormat, Monitoring};
use reader::Source;
pub use settings::Settings;
pub use store::{Scope, StoreSettings};

use crate::http::RuleSet;
use crate::key::Secret;
pub use crate::limit::{AlgorithmName, Quota};
use crate::units::SECOND;
use crate::{Definition, Result};

/// The most zones in a configuration.
pub const MAX_ZONES: usize = 4096;
/// The most bytes in the name of a zone or a tier.
pub const MAX_NAME_BYTES: usize = 64;

const DEFAULT_SNAPSHOT_INTERVAL: u64 = 30 * SECOND;

/// Reads a list file, given its path as the configuration spells it.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> std::io::Result<String>;

/// A configuration that has passed every check.
#[derive(Clone, Debug)]
pub struct Config {
    /// The zones, in the order of the file.
    pub zones: Vec<ZoneConfig>,
    /// The nanoseconds between a daemon's snapshots.
    pub snapshot_interval: u64,
    /// What HTTP requests are charged, and how they are answered.
    pub rules: RuleSet,
    /// The daemon's HTTP endpoint.
    pub endpoint: Endpoint,
    /// The daemon's log and alerts.
    pub monitoring: Monitoring,
    /// Where global zones keep their usage.
    pub store: Option<StoreSettings>,
}

/// One zone of a [`Config`].
#[derive(Clone, Debug)]
pub struct ZoneConfig {
    /// Everything but the lists.
    pub settings: Settings,
    entries: Entries,
}

impl Config {
    /// Reads TOML `text`. `name` stands for it in errors.
    pub fn parse(name: &str, text: &str, read_file: ReadFile<'_>) -> Result<Self> {
        let source = Source { name, text };
        let document = source.parse()?;
        let root = source.root(&document);
        root.allow_only(
            &[&["zones", "snapshot_interval", "log", "alerts", "store"], http::ROOT_KEYS].concat(),
        )?;
        let zones = match root.get("zones") {
            Some(zones) => zones.table()?.values().collect(),
            None => Vec::new(),
        };
        if zones.is_empty() {
            return Err(root.error("no zone is defined; write [zones.api] and rate = \"100/s\""));
        }
        if let Some(extra) = zones.get(MAX_ZONES) {
            return Err(extra.error(format!("too many zones; the most is {MAX_ZONES}")));
        }
        let interval =
            root.read("snapshot_interval", |value| value.duration("30s", "100ms", "1day"))?;
        let tables = zones;
        let zones = tables.iter().map(|zone| zone::read(zone, read_file));
        let mut zones = zones.collect::<Result<Vec<_>>>()?;
        let (rules, endpoint) = http::read(&root, &mut zones, &tables, read_file)?;
        let store = root.read("store", |store| store::read(store, read_file))?;
        for (zone, table) in zones.iter_mut().zip(&tables) {
            store::apply_scope(&table.table()?, &mut zone.settings, store.is_some())?;
        }
        Ok(Self {
            store,
            rules,
            endpoint,
            monitoring: monitor::read(&root)?,
            snapshot_interval: interval.unwrap_or(DEFAULT_SNAPSHOT_INTERVAL),
            zones,
        })
    }
}

impl ZoneConfig {
    /// The zone with its state in one place: as the store has it, or a sandbox.
    pub fn localized(&self) -> Self {
        let mut zone = self.clone();
        zone.settings.shape = self.settings.shape.localized().clone();
        zone
    }

    /// The zone as it is published, with its listed keys digested under `secret`.
    pub fn define(&self, secret: Secret) -> Result<Definition> {
        let listings = self.entries.seal(&self.settings.keys, secret)?;
        Ok(Definition { settings: self.settings.clone(), listings })
    }
}
