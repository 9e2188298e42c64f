//! Bringing a runtime directory in line with a configuration, under running workers.
//!
//! Zones that stay keep their table, so a restart loses nothing. All that can fail is done before
//! the one store that publishes the new catalog. If the publisher dies after that, workers carry
//! on a resize key by key, and the next publisher finishes it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use ratezone_core::config::{Config, MAX_ZONES, Settings};
use ratezone_core::units::format_size;
use ratezone_core::{Error, ErrorKind, Result};
use rustix::rand::GetRandomFlags;

use crate::catalog::{Catalog, Listing, Origin, TableFile};
use crate::control::Control;
use crate::store::{Home, open_control};
use crate::table::Geometry;
use crate::{Store, Worker, clock, crash, directory, memory};

/// Who publishes, and what only a daemon may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publisher {
    /// The directory's daemon.
    Daemon {
        /// Where a manual clock starts, for zones that are to stand still in tests.
        manual_time: Option<u64>,
    },
    /// A process in embedded mode.
    Embedded,
}

impl Publisher {
    fn origin(self) -> Origin {
        if self == Self::Embedded { Origin::Embedded } else { Origin::Daemon }
    }
}

/// Creates or updates the zones of `config` in `directory`, and gives notes for the log.
///
/// Any number of processes may call it at once. They take turns.
pub fn publish(directory: &Path, config: &Config, publisher: Publisher) -> Result<Vec<String>> {
    directory::create(directory)?;
    let turn =
        File::open(directory).map_err(|error| directory::unreachable(directory, "", error))?;
    while let Err(error) = turn.lock() {
        if error.kind() != std::io::ErrorKind::Interrupted {
            return Err(Error::io(format_args!("cannot lock {}", directory.display()), error));
        }
    }
    let published = publish_in_turn(directory, config, publisher);
    // A child forked meanwhile shares the descriptor, so closing it would not unlock.
    let _ = turn.unlock();
    published
}

fn publish_in_turn(directory: &Path, config: &Config, publisher: Publisher) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let opened = open_control(directory).and_then(|control| control.catalog().map(|_| control));
    let control = match opened {
        Ok(control) => control,
        Err(error) if error.kind() == ErrorKind::NoDaemon => create_control(directory)?,
        // Only the daemon may replace what workers of another version could still be using.
        Err(error) if error.kind() == ErrorKind::Layout && publisher != Publisher::Embedded => {
            notes.push(format!("{error}; every zone starts empty"));
            create_control(directory)?
        }
        Err(error) => return Err(error),
    };
    let published = revise(directory, &control, config, publisher, &mut notes);
    remove_unused_files(directory, &control);
    published.map(|()| notes)
}

fn revise(
    directory: &Path,
    control: &Control,
    config: &Config,
    publisher: Publisher,
    notes: &mut Vec<String>,
) -> Result<()> {
    // A resize left unfinished goes first. If a table is damaged, the revision replaces it.
    let _ = finish_resizes(directory, control);
    let current = control.catalog()?.map(|(_, catalog)| catalog);
    let mut revision = Revision::new(control, current.clone())?;
    let is_manual = current.as_ref().map(|catalog| catalog.clock_offset.is_none());
    match (publisher, is_manual) {
        (Publisher::Daemon { manual_time: Some(time) }, None | Some(true)) => {
            control.header.manual_time.fetch_max(time, Relaxed);
        }
        (Publisher::Embedded, Some(true)) => {}
        (Publisher::Embedded | Publisher::Daemon { manual_time: None }, None | Some(false)) => {
            revision.set_clock()
        }
        _ => {
            let place = directory.display();
            return Err(Error::argument(format!(
                "the zones in {place} cannot change between a real and a manual clock; use another runtime directory"
            )));
        }
    }
    let (home, seeds) = (Home::Directory(directory.to_owned()), revision.catalog.clone());
    revision.apply(config, publisher.origin(), |zone| {
        zone.tables().try_for_each(|table| home.open_table(zone.name(), table, &seeds).map(drop))
    })?;
    for (zone, table) in &revision.new_tables {
        create_table(directory, zone, *table)?;
    }
    crash::point("tables-created");
    if current.as_ref() != Some(&revision.catalog) {
        control.publish(&revision.catalog)?;
    }
    notes.append(&mut revision.notes);
    if let Err(error) = finish_resizes(directory, control) {
        notes.push(format!("a resize is unfinished, and its keys move as they are used: {error}"));
    }
    Ok(())
}

fn create_control(directory: &Path) -> Result<Control> {
    let (path, draft) =
        (directory.join(directory::CONTROL), directory.join("ratezone.control.new"));
    directory::create_file(&draft)
        .and_then(|file| Control::format(&file))
        .and_then(|()| std::fs::rename(&draft, &path))
        .map_err(|error| Error::io(format_args!("cannot create {}", path.display()), error))?;
    open_control(directory)
}

fn create_table(directory: &Path, zone: &str, table: TableFile) -> Result<()> {
    let create = || {
        let file = directory::create_file(&directory.join(table.name(zone)))?;
        memory::reserve(&file, 0, table.geometry.file_bytes())?;
        table.geometry.format(&file, table.id)
    };
    create().map_err(|error| {
        let (size, place) = (format_size(table.geometry.size()), directory.display());
        Error::io(format_args!("cannot take {size} in {place} for zone {zone:?}"), error)
    })
}

/// Moves every entry out of the previous tables, and publishes a catalog without them.
fn finish_resizes(directory: &Path, control: &Control) -> Result<()> {
    let Some((_, mut catalog)) = control.catalog()? else { return Ok(()) };
    let is_resizing = catalog.zones.iter().any(|zone| zone.previous.is_some());
    if is_resizing && !catalog.is_of_another_boot(clock::boot_id().as_deref()) {
        let store = Store::open(directory)?;
        let mut worker = Worker::new(store.clone())?;
        for listing in catalog.zones.iter_mut().filter(|zone| zone.previous.is_some()) {
            worker.drain_previous(&*store.zone(listing.name())?)?;
            listing.previous = None;
        }
        control.publish(&catalog)?;
    }
    Ok(())
}

/// A file that stays behind only takes room, and the next publisher tries again.
fn remove_unused_files(directory: &Path, control: &Control) {
    let (Ok(catalog), Ok(files)) = (control.catalog(), std::fs::read_dir(directory)) else {
        return;
    };
    let zones = catalog.iter().flat_map(|(_, catalog)| &catalog.zones);
    let used: HashSet<_> =
        zones.flat_map(|zone| zone.tables().map(|table| table.name(zone.name()))).collect();
    for file in files.flatten() {
        if file
            .file_name()
            .to_str()
            .is_some_and(|name| TableFile::is_name(name) && !used.contains(name))
        {
            let _ = std::fs::remove_file(file.path());
        }
    }
}

/// The next catalog, and the tables that it needs.
pub(crate) struct Revision<'a> {
    control: &'a Control,
    pub catalog: Catalog,
    pub new_tables: Vec<(String, TableFile)>,
    notes: Vec<String>,
}

impl<'a> Revision<'a> {
    /// With no `current` catalog, it starts with new secrets and a manual clock.
    pub(crate) fn new(control: &'a Control, current: Option<Catalog>) -> Result<Self> {
        let catalog = match current {
            Some(catalog) => catalog,
            None => {
                let mut bytes = [[0; 8]; 4];
                rustix::rand::getrandom(bytes.as_flattened_mut(), GetRandomFlags::empty())
                    .map_err(|error| Error::io("cannot get random bytes", error))?;
                let [a, b, c, d] = bytes.map(u64::from_ne_bytes);
                Catalog { digest_secret: [a, b], placement_seed: [c, d], ..Catalog::default() }
            }
        };
        Ok(Self { control, catalog, new_tables: Vec::new(), notes: Vec::new() })
    }

    /// Starts steady time at the wall clock's, once a boot.
    fn set_clock(&mut self) {
        let boot_id = clock::boot_id();
        if self.catalog.clock_offset.is_none()
            || self.catalog.is_of_another_boot(boot_id.as_deref())
        {
            let shift = clock::namespace_shift().unwrap_or(0);
            self.catalog.clock_offset = Some(clock::wall_minus_monotonic().wrapping_add(shift));
            self.catalog.boot_id = boot_id;
        }
    }

    /// `check` says whether the tables of a listed zone can still be mapped.
    pub(crate) fn apply(
        &mut self,
        config: &Config,
        origin: Origin,
        check: impl Fn(&Listing) -> Result<()>,
    ) -> Result<()> {
        let mut zones = std::mem::take(&mut self.catalog.zones);
        let configured: HashSet<_> = config.zones.iter().map(|zone| &*zone.settings.name).collect();
        zones.retain(|zone| {
            origin == Origin::Embedded
                || zone.origin == Origin::Embedded
                || configured.contains(zone.name())
        });
        for zone in &mut zones {
            match check(zone) {
                Err(error) if error.kind() == ErrorKind::Layout => {
                    self.notes.push(format!("{error}; zone {:?} starts empty", zone.name()));
                    (zone.table, zone.previous) =
                        (self.new_table(zone.name(), zone.table.geometry), None);
                }
                other => other?,
            }
        }
        let positions: HashMap<_, _> =
            zones.iter().map(|zone| zone.name().to_owned()).zip(0..).collect();
        for zone in &config.zones {
            let definition = zone.define(self.catalog.digest_secret)?;
            let geometry = Geometry::of(&zone.settings)?;
            let Some(&position): Option<&usize> = positions.get(&zone.settings.name) else {
                let table = self.new_table(&zone.settings.name, geometry);
                let counters_at = self.control.add_counters()?;
                zones.push(Listing { definition, origin, table, previous: None, counters_at });
                continue;
            };
            let listing = &mut zones[position];
            if origin == Origin::Daemon || listing.origin == Origin::Embedded {
                self.refit(listing, &zone.settings, geometry)?;
                (listing.definition, listing.origin) = (definition, origin);
            } else if listing.definition != definition {
                return Err(Error::new(
                    ErrorKind::Config,
                    format!(
                        "zone {:?} in this directory belongs to ratezoned, which defines it differently; \
                     connect to it, or use another name or directory",
                        listing.name()
                    ),
                ));
            }
        }
        if zones.len() > MAX_ZONES {
            return Err(Error::new(
                ErrorKind::Config,
                format!("a directory holds at most {MAX_ZONES} zones"),
            ));
        }
        self.catalog.zones = zones;
        Ok(())
    }

    /// Gives a zone the table that its new `settings` need.
    fn refit(
        &mut self,
        listing: &mut Listing,
        settings: &Settings,
        geometry: Geometry,
    ) -> Result<()> {
        let (name, before) = (&settings.name, &listing.definition.settings);
        if !settings.shape.can_read(&before.shape) {
            self.notes.push(format!("zone {name:?} has another algorithm, so it starts empty"));
            (listing.table, listing.previous) = (self.new_table(name, geometry), None);
        } else if geometry != listing.table.geometry {
            if listing.previous.is_some() {
                let message =
                    format!("zone {name:?} is still being resized, held up by a stopped process");
                return Err(Error::new(ErrorKind::Config, message));
            }
            listing.previous =
                Some(std::mem::replace(&mut listing.table, self.new_table(name, geometry)));
        }
        Ok(())
    }

    fn new_table(&mut self, zone: &str, geometry: Geometry) -> TableFile {
        self.catalog.newest_table += 1;
        let table = TableFile { id: self.catalog.newest_table, geometry };
        self.new_tables.push((zone.to_owned(), table));
        table
    }
}
