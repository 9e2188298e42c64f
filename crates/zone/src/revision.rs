//! Working out the next catalog from the current one and a configuration.

use std::collections::{HashMap, HashSet};

use ratezone_core::config::{Config, MAX_ZONES, Settings, ZoneConfig};
use ratezone_core::key::Secret;
use ratezone_core::units::format_size;
use ratezone_core::{Error, ErrorKind, Result};
use rustix::rand::GetRandomFlags;

use crate::Geometry;
use crate::catalog::{Catalog, Listing, Origin, TableFile};
use crate::control::Control;
use crate::snapshot::Archive;

/// What a look through a zone's table found.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Condition {
    /// Slots and gates that no writer can have left as they are.
    pub garbled: u64,
    /// Keys that are being refused, and entries that are never evicted.
    pub refused: u64,
    /// Those alone.
    pub pinned: u64,
}

/// The next catalog. Its tables with an id above the current catalog's newest are yet to be made.
pub(crate) struct Revision<'a> {
    control: &'a Control,
    archive: Option<&'a Archive>,
    pub catalog: Catalog,
    pub notes: Vec<String>,
    pub refuses_losses: bool,
}

/// A new secret, from the kernel.
pub fn random_secret() -> Result<Secret> {
    let mut bytes = [[0; 8]; 2];
    rustix::rand::getrandom(bytes.as_flattened_mut(), GetRandomFlags::empty())
        .map_err(|error| Error::io("cannot get random bytes", error))?;
    Ok(bytes.map(u64::from_ne_bytes))
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}

impl<'a> Revision<'a> {
    /// With no `current` catalog, it starts with a manual clock. A new zone that is in `archive`
    /// takes its secret from there, so that its saved digests still match.
    pub(crate) fn new(
        control: &'a Control,
        current: Option<Catalog>,
        archive: Option<&'a Archive>,
    ) -> Result<Self> {
        let catalog = match current {
            Some(catalog) => catalog,
            None => Catalog { placement_seed: random_secret()?, ..Catalog::default() },
        };
        Ok(Self { control, archive, catalog, notes: Vec::new(), refuses_losses: false })
    }

    /// `examine` looks at the tables of a listed zone. An error of layout means that they are lost.
    pub(crate) fn apply(
        &mut self,
        config: &Config,
        origin: Origin,
        examine: impl Fn(&Listing) -> Result<Condition>,
    ) -> Result<()> {
        let configured: HashMap<_, _> =
            config.zones.iter().map(|zone| (&*zone.settings.name, zone)).collect();
        let mut zones = std::mem::take(&mut self.catalog.zones);
        zones.retain(|zone| {
            [origin, zone.origin].contains(&Origin::Embedded)
                || configured.contains_key(zone.name())
        });
        for listing in &mut zones {
            let condition = match examine(listing) {
                Err(error) if error.kind() == ErrorKind::Layout => {
                    self.notes.push(format!("{error}; zone {:?} is rebuilt", listing.name()));
                    (listing.table, listing.previous) =
                        (self.new_table(listing.table.geometry), None);
                    None
                }
                other => Some(other?),
            };
            if crate::zone::is_garbled(&*self.control.counters(listing.counters_at)?) {
                self.notes.push(format!(
                    "the totals of zone {:?} are damaged, and start again from 0",
                    listing.name()
                ));
                listing.counters_at = self.control.add_counters()?;
            }
            let zone = configured.get(listing.name()).copied();
            self.update(listing, zone, origin, condition)?;
        }
        let listed: HashSet<_> = zones.iter().map(|zone| zone.name().to_owned()).collect();
        if listed.len() + configured.keys().filter(|name| !listed.contains(**name)).count()
            > MAX_ZONES
        {
            return Err(refusal(format!("a directory holds at most {MAX_ZONES} zones")));
        }
        for zone in config.zones.iter().filter(|zone| !listed.contains(&zone.settings.name)) {
            let saved = self.archive.and_then(|archive| archive.digest_secret(&zone.settings.name));
            let digest_secret = saved.map_or_else(random_secret, Ok)?;
            zones.push(Listing {
                definition: zone.define(digest_secret)?,
                digest_secret,
                origin,
                table: self.new_table(Geometry::of(&zone.settings)?),
                previous: None,
                counters_at: self.control.add_counters()?,
            });
        }
        self.catalog.zones = zones;
        if origin == Origin::Daemon {
            self.catalog.rules = config.rules.clone();
        }
        Ok(())
    }

    /// `condition` is `None` if the zone's table is a new one already.
    fn update(
        &mut self,
        listing: &mut Listing,
        zone: Option<&ZoneConfig>,
        origin: Origin,
        condition: Option<Condition>,
    ) -> Result<()> {
        let definition = match zone {
            Some(zone) => zone.define(listing.digest_secret)?,
            None => listing.definition.clone(),
        };
        if (origin, listing.origin) == (Origin::Embedded, Origin::Daemon)
            && definition != listing.definition
        {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                format!(
                    "zone {:?} in this directory belongs to ratezoned, which defines it differently; \
                 connect to it, or use another name or directory",
                    listing.name()
                ),
            ));
        }
        self.refit(listing, &definition.settings, condition)?;
        listing.definition = definition;
        if zone.is_some() && origin == Origin::Daemon {
            listing.origin = origin;
        }
        Ok(())
    }

    /// Gives a zone the table that its new `settings` need.
    fn refit(
        &mut self,
        listing: &mut Listing,
        settings: &Settings,
        condition: Option<Condition>,
    ) -> Result<()> {
        let (name, geometry) = (&settings.name, Geometry::of(settings)?);
        let Some(Condition { garbled, refused, pinned }) = condition else {
            listing.table.geometry = geometry;
            return Ok(());
        };
        if settings.shape.family() != listing.definition.settings.shape.family() {
            self.notes.push(format!("zone {name:?} has another algorithm, so it starts empty"));
            (listing.table, listing.previous) = (self.new_table(geometry), None);
            return Ok(());
        }
        let is_resized = geometry != listing.table.geometry;
        let has_same_slots =
            settings.shape.records() == listing.definition.settings.shape.records();
        if listing.previous.is_some() && is_resized && has_same_slots && !self.refuses_losses {
            // A stopped worker must not keep a daemon from starting. Its next rounds try again.
            self.notes.push(format!("zone {name:?} takes its new size once its last resize ends"));
        } else if listing.previous.is_some() && is_resized {
            return Err(refusal(format!(
                "zone {name:?} is still being resized, held up by a stopped process"
            )));
        } else if self.refuses_losses
            && geometry.max_keys() < listing.table.geometry.max_keys()
            && refused > geometry.rated_keys()
        {
            return Err(refusal(format!(
                "zone {name:?} is refusing or must keep {refused} keys, and {} holds {}; shrinking it now would free \
                 some, so give it more room or wait until they recover",
                format_size(geometry.size()),
                geometry.rated_keys()
            )));
        } else if geometry.max_keys() < listing.table.geometry.max_keys()
            && pinned > geometry.rated_keys()
            && has_same_slots
        {
            self.notes.push(format!(
                "zone {name:?} keeps its size, since {} cannot hold its {pinned} entries that are never evicted",
                format_size(geometry.size())
            ));
        } else if listing.previous.is_none() && (is_resized || garbled > 0) {
            if garbled > 0 {
                self.notes.push(format!("zone {name:?} is damaged in {garbled} places, and is rebuilt from its sound entries"));
            }
            listing.previous =
                Some(std::mem::replace(&mut listing.table, self.new_table(geometry)));
        }
        Ok(())
    }

    fn new_table(&mut self, geometry: Geometry) -> TableFile {
        self.catalog.newest_table += 1;
        TableFile { id: self.catalog.newest_table, geometry }
    }
}
