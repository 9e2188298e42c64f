//! Bringing a runtime directory in line with a configuration, under running workers.
//!
//! Zones that stay keep their table, so a restart loses nothing. All that can fail is done before
//! the one store that publishes the new catalog. If the publisher dies after that, workers carry
//! on a resize key by key, and the next publisher finishes it.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ratezone_core::config::{Config, ZoneConfig};
use ratezone_core::key::Secret;
use ratezone_core::units::{MIB, format_size};
use ratezone_core::{Error, ErrorKind, Result};

use crate::catalog::{Catalog, Listing, Origin, TableFile};
use crate::clock::Clock;
use crate::control::Control;
use crate::directory::Access;
use crate::revision::{Condition, Revision};
use crate::snapshot::Archive;
use crate::store::{Home, open_control};
use crate::{Geometry, Store, Worker, clock, crash, directory, memory, soundness};

/// How long to wait for another publisher, which may be resizing a large zone, or may be stopped.
const TURN_TIMEOUT: Duration = Duration::from_secs(30);

/// A table up to this size is looked through in milliseconds.
const QUICK_TO_EXAMINE: u64 = 64 * MIB;

/// Who publishes.
#[derive(Clone, Copy, Debug)]
pub enum Publisher<'a> {
    /// The directory's daemon.
    Daemon(Stewardship<'a>),
    /// A process in embedded mode.
    Embedded,
}

/// What only a daemon may ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stewardship<'a> {
    /// Where a manual clock starts, for zones that are to stand still in tests.
    pub manual_time: Option<u64>,
    /// Who may map the zones.
    pub access: Access,
    /// The snapshot that fills zones which would otherwise start empty.
    pub snapshot: Option<&'a Path>,
    /// Whether to refuse a size that cannot hold the keys being refused. A daemon that is starting
    /// has no old configuration to keep.
    pub refuses_losses: bool,
    /// Whether a large table that does not shrink goes unread, with any damage left for later.
    pub is_urgent: bool,
}

/// Creates or updates the zones of `config` in `directory`, and gives notes for the log.
///
/// Any number of processes may call it at once. They take turns.
pub fn publish(directory: &Path, config: &Config, publisher: Publisher<'_>) -> Result<Vec<String>> {
    let (origin, options) = match publisher {
        Publisher::Daemon(options) => (Origin::Daemon, options),
        Publisher::Embedded if is_published(directory, config) => return Ok(Vec::new()),
        Publisher::Embedded => (Origin::Embedded, Stewardship::default()),
    };
    if let Some(zone) =
        config.zones.iter().find(|zone| zone.settings.is_global() && origin == Origin::Embedded)
    {
        let message = format!(
            "zone {:?} is global, and only ratezoned talks to the store; run it, and connect",
            zone.settings.name
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    directory::create(directory)?;
    let mut publication = Publication { directory, origin, options, notes: Vec::new() };
    in_turn(directory, || publication.run(config)).map(|()| publication.notes)
}

impl Store {
    /// Has the global zone of `config` digest its keys under `secret`, as the other hosts do, so that
    /// a digest in a log names one key everywhere. Entries under the old secret are left to lapse.
    pub fn adopt_digest_secret(
        self: &Arc<Self>,
        config: &ZoneConfig,
        secret: Secret,
    ) -> Result<()> {
        let is_other = self.zone(&config.settings.name).is_ok_and(|it| it.digest_secret != secret);
        let Some(directory) = self.directory().filter(|_| is_other) else { return Ok(()) };
        in_turn(directory, || {
            let control = open_control(directory)?;
            let Some((_, mut catalog)) = control.catalog()? else { return Ok(()) };
            // A reload may have defined the zone anew, and `config` must not undo that.
            let is_current = |listing: &&mut Listing| {
                listing.name() == config.settings.name
                    && config.define(listing.digest_secret).is_ok_and(|it| it == listing.definition)
            };
            let Some(listing) = catalog.zones.iter_mut().find(is_current) else { return Ok(()) };
            (listing.definition, listing.digest_secret) = (config.define(secret)?, secret);
            control.publish(&catalog)
        })
    }
}

fn in_turn(directory: &Path, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let turn = wait_for_turn(directory)?;
    let changed = change();
    // A child forked meanwhile shares the descriptor, so closing it would not unlock.
    let _ = turn.unlock();
    changed
}

/// Whether there is nothing to do, as for all but the first of an application's workers.
fn is_published(directory: &Path, config: &Config) -> bool {
    let Ok(Some((_, catalog))) = open_control(directory).and_then(|control| control.catalog())
    else {
        return false;
    };
    let is_listed = config.zones.iter().all(|zone| {
        catalog.zones.iter().any(|listing| {
            listing.definition.settings == zone.settings
                && listing.previous.is_none()
                && zone.define(listing.digest_secret).is_ok_and(|it| it == listing.definition)
        })
    });
    is_listed && Store::open(directory).is_ok()
}

fn wait_for_turn(directory: &Path) -> Result<File> {
    let turn =
        File::open(directory).map_err(|error| directory::unreachable(directory, "", error))?;
    let (started, place) = (Instant::now(), directory.display());
    loop {
        match turn.try_lock() {
            Ok(()) => return Ok(turn),
            Err(TryLockError::Error(error)) => {
                return Err(Error::io(format_args!("cannot lock {place}"), error));
            }
            Err(_) if started.elapsed() < TURN_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(2))
            }
            Err(_) => {
                let message = format!(
                    "another process has been changing the zones in {place} for {TURN_TIMEOUT:?}; is it stopped?"
                );
                return Err(Error::new(ErrorKind::Io, message));
            }
        }
    }
}

struct Publication<'a> {
    directory: &'a Path,
    origin: Origin,
    options: Stewardship<'a>,
    notes: Vec<String>,
}

impl Publication<'_> {
    fn run(&mut self, config: &Config) -> Result<()> {
        let opened =
            open_control(self.directory).and_then(|control| Ok((control.catalog()?, control)));
        let control = match opened {
            Ok((Some(_), control)) => control,
            // A new file, so that any worker which had a catalog from this one moves on.
            Ok((None, _)) => self.create_control()?,
            Err(error) if error.kind() == ErrorKind::NoDaemon => self.create_control()?,
            // Only the daemon may replace what workers of another version could still be using.
            Err(error) if error.kind() == ErrorKind::Layout && self.origin == Origin::Daemon => {
                self.notes.push(format!("{error}; every zone is rebuilt"));
                self.create_control()?
            }
            Err(error) => return Err(error),
        };
        let extent = control.extent()?;
        let published = self.revise(&control, config).inspect_err(|_| control.cut_back(extent));
        self.tidy(&control);
        published
    }

    fn revise(&mut self, control: &Control, config: &Config) -> Result<()> {
        // A resize left unfinished goes first. If a table is damaged, the revision replaces it.
        let _ = self.finish_resizes(control);
        let current = control.catalog()?.map(|(_, catalog)| catalog);
        let archive =
            self.options.snapshot.map(|path| Archive::open(path, &mut self.notes)).transpose()?;
        let mut revision = Revision::new(control, current.clone(), archive.as_ref())?;
        self.set_clock(control, &mut revision.catalog, current.is_some())?;
        revision.catalog.forced_degraded = false;
        revision.refuses_losses = self.options.refuses_losses;

        let (home, seed) =
            (Home::Directory(self.directory.to_owned()), revision.catalog.placement_seed);
        let shift = clock::namespace_shift().unwrap_or(0);
        let now = Clock::new(revision.catalog.clock_offset.map(|it| it.wrapping_sub(shift)))
            .exact(&control.header);
        revision.apply(config, self.origin, |zone: &Listing| {
            zone.previous.map(|table| home.open_table(zone.name(), table, seed)).transpose()?;
            let table = home.open_table(zone.name(), zone.table, seed)?;
            Ok(match self.examines(zone, config) {
                true => soundness::examine(&table, &zone.definition.settings.shape, now),
                false => Condition::default(),
            })
        })?;
        let is_new = |table: TableFile| {
            current.as_ref().is_none_or(|current| table.id > current.newest_table)
        };
        let new_zones = || revision.catalog.zones.iter().filter(|zone| is_new(zone.table));
        new_zones().try_for_each(|zone| self.create_table(zone))?;
        self.notes.append(&mut revision.notes);
        if let Some(archive) = &archive {
            let empty = new_zones().filter(|zone| zone.previous.is_none());
            let empty =
                empty.map(|zone| Ok((zone, home.open_table(zone.name(), zone.table, seed)?)));
            archive.restore(&empty.collect::<Result<Vec<_>>>()?, now, &mut self.notes)?;
        }
        crash::point("tables-created");
        if current.as_ref() != Some(&revision.catalog) {
            control.publish(&revision.catalog)?;
        }
        if let Err(error) = self.finish_resizes(control) {
            self.notes.push(format!(
                "a resize is unfinished, and its keys move as they are used: {error}"
            ));
        }
        Ok(())
    }

    /// One that shrinks is always read, for the keys that it must keep.
    fn examines(&self, zone: &Listing, config: &Config) -> bool {
        let old = zone.table.geometry;
        let wanted = config.zones.iter().find(|it| it.settings.name == zone.name());
        let new = wanted.and_then(|it| Geometry::of(&it.settings).ok());
        let shrinks = new.is_some_and(|new| new.max_keys() < old.max_keys());
        self.origin == Origin::Daemon
            && (shrinks || !self.options.is_urgent || old.size() <= QUICK_TO_EXAMINE)
    }

    /// Starts steady time at the wall clock's, once a boot, unless the clock is a manual one.
    fn set_clock(&self, control: &Control, catalog: &mut Catalog, exists: bool) -> Result<()> {
        let (was_manual, boot_id) = (exists && catalog.clock_offset.is_none(), clock::boot_id());
        match (self.options.manual_time, self.origin) {
            (Some(time), _) if was_manual || !exists => {
                control.header.manual_time.fetch_max(time, Relaxed);
            }
            (None, Origin::Embedded) if was_manual => {}
            (None, _) if !was_manual => {
                if !exists || catalog.is_of_another_boot(boot_id.as_deref()) {
                    let shift = clock::namespace_shift().unwrap_or(0);
                    catalog.clock_offset = Some(clock::wall_minus_monotonic().wrapping_add(shift));
                    catalog.boot_id = boot_id;
                }
            }
            _ => {
                return Err(Error::argument(format!(
                    "the zones in {} cannot change between a real and a manual clock; use another \
                     runtime directory",
                    self.directory.display()
                )));
            }
        }
        Ok(())
    }

    fn create_control(&self) -> Result<Control> {
        let path = self.directory.join(directory::CONTROL);
        let draft = path.with_extension("control.new");
        let created = directory::create_file(&draft, self.options.access)
            .and_then(|file| Control::format(&file))
            .and_then(|()| std::fs::rename(&draft, &path));
        created.map_err(|error| {
            let _ = std::fs::remove_file(&draft);
            Error::io(format_args!("cannot create {}", path.display()), error)
        })?;
        open_control(self.directory)
    }

    fn create_table(&self, zone: &Listing) -> Result<()> {
        let (name, TableFile { id, geometry }) = (zone.name(), zone.table);
        let create = || {
            let file = directory::create_file(
                &self.directory.join(zone.table.name(name)),
                self.options.access,
            )?;
            memory::reserve(&file, 0, geometry.file_bytes())?;
            memory::use_huge_pages(&file, geometry.file_bytes() as usize)?;
            geometry.format(&file, id)
        };
        create().map_err(|error| {
            let (size, place) = (format_size(geometry.size()), self.directory.display());
            Error::io(format_args!("cannot take {size} in {place} for zone {name:?}"), error)
        })
    }

    /// Moves every entry out of the previous tables, and publishes a catalog without them.
    fn finish_resizes(&self, control: &Control) -> Result<()> {
        let Some((_, mut catalog)) = control.catalog()? else { return Ok(()) };
        let is_resizing = catalog.zones.iter().any(|zone| zone.previous.is_some());
        if is_resizing && !catalog.is_of_another_boot(clock::boot_id().as_deref()) {
            let store = Store::open(self.directory)?;
            let mut worker = Worker::new(store.clone())?;
            for listing in catalog.zones.iter_mut().filter(|zone| zone.previous.is_some()) {
                worker.drain_previous(&*store.zone(listing.name())?)?;
                listing.previous = None;
            }
            control.publish(&catalog)?;
        }
        Ok(())
    }

    /// Removes the tables that no zone uses, and gives the daemon's access to files that were made
    /// under another. A file that resists only takes room, and the next publisher tries again.
    fn tidy(&self, control: &Control) {
        let (Ok(catalog), Ok(files)) = (control.catalog(), std::fs::read_dir(self.directory))
        else {
            return;
        };
        let zones = catalog.iter().flat_map(|(_, catalog)| &catalog.zones);
        let tables = zones.flat_map(|zone| zone.tables().map(|table| table.name(zone.name())));
        let used: HashSet<_> =
            tables.chain(catalog.iter().map(|_| directory::CONTROL.to_owned())).collect();
        for file in files.flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if !used.contains(&name) && (TableFile::is_name(&name) || name == directory::CONTROL) {
                let _ = std::fs::remove_file(file.path());
            } else if used.contains(&name) && self.origin == Origin::Daemon {
                let _ = directory::open_file(&file.path())
                    .and_then(|file| self.options.access.apply(&file));
            }
        }
    }
}
