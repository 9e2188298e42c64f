//! Writing a snapshot. It takes no lock, so it holds up no check.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use ratezone_core::algorithm::Now;
use ratezone_core::{Error, Result};

use super::{Header, MAGIC, Saved, SavedZone, VERSION, format};
use crate::catalog::Origin;
use crate::glance::relaid;
use crate::table::Table;
use crate::wait::back_off;
use crate::{Store, Worker, Zone, crash};

/// A long log that changes faster than it can be copied is taken as it is after this many tries.
/// Its head is sound, and records only change toward more usage or after they have expired.
const TRIES_FOR_WHOLE: u32 = 8;
/// A lock that never settles is garbage.
const TRIES: u32 = 10_000;

/// Sums what passes through it.
struct Checksummed(File, crc32fast::Hasher);

impl Write for Checksummed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Store {
    /// Replaces the file at `path` with a snapshot of the daemon's zones, or leaves it as it was.
    /// Gives the number of keys saved. Nothing may publish a daemon's zones meanwhile.
    pub fn save(self: &Arc<Self>, path: &Path) -> Result<u64> {
        let mut worker = Worker::new(self.clone())?;
        worker.view.require(None)?;
        let draft = path.with_added_extension("new");
        let mut write = || {
            let file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            let mut out =
                BufWriter::with_capacity(1 << 20, Checksummed(file, crc32fast::Hasher::new()));
            let keys = worker.write_snapshot(&mut out)?;
            let Checksummed(mut file, checksum) = out.into_inner()?;
            crash::point("snapshot-written");
            file.write_all(&checksum.finalize().to_le_bytes())?;
            file.sync_all()?;
            crash::point("snapshot-synced");
            std::fs::rename(&draft, path)?;
            crash::point("snapshot-renamed");
            File::open(path.with_file_name("."))?.sync_all().map(|()| keys)
        };
        write().map_err(|error| {
            let _ = std::fs::remove_file(&draft);
            Error::io(format_args!("cannot write the snapshot {}", path.display()), error)
        })
    }
}

fn encode(value: impl bincode::Encode, out: &mut impl Write) -> io::Result<()> {
    bincode::encode_into_std_write(value, out, format()).map(drop).map_err(|error| match error {
        bincode::error::EncodeError::Io { inner, .. } => inner,
        other => io::Error::other(other),
    })
}

impl Worker {
    fn write_snapshot(&mut self, out: &mut impl Write) -> io::Result<u64> {
        let (now, view) = (self.now(), self.view.clone());
        let zones = || view.zones.iter().filter(|zone| zone.origin == Origin::Daemon);
        let describe = |zone: &Arc<Zone>| SavedZone {
            name: zone.name().to_owned(),
            family: zone.policy.settings.shape.family(),
            digest_secret: zone.digest_secret,
        };
        out.write_all(&MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        encode(
            Header {
                wall_time: now.wall(),
                steady_time: now.earliest,
                zones: zones().map(describe).collect(),
            },
            out,
        )?;
        let mut keys = 0;
        for zone in zones() {
            for table in zone.tables() {
                for saved in
                    table.entries().filter_map(|entry| self.copy(zone, table, entry.index, now))
                {
                    encode(Some(saved), out)?;
                    keys += 1;
                }
            }
            encode(None::<Saved>, out)?;
        }
        Ok(keys)
    }

    /// The committed state of a slot, unless it has recovered or is garbage.
    fn copy(&self, zone: &Zone, table: &Table, index: usize, now: Now) -> Option<Saved> {
        let (shape, ring) = (&zone.policy.settings.shape, table.records_per_slot);
        for tries in 0..TRIES {
            let entry = table.entry_at(index);
            if entry.version.is_held() && usize::from(entry.version.lane()) >= crate::control::LANES
            {
                break;
            }
            let copied = self.glance(table, index, |state| {
                let is_garbage = !entry.version.is_held() && !table.is_sound(&entry, shape, now);
                (!is_garbage && !shape.has_recovered(state.head, now)).then(|| {
                    let (head, records) = relaid(shape, state.head, state.records, ring, ring);
                    Saved {
                        identity: state.identity,
                        standing: entry.mark().standing(),
                        head,
                        records,
                    }
                })
            });
            match copied {
                Some((Some(saved), is_whole))
                    if is_whole || (tries >= TRIES_FOR_WHOLE && shape.is_ring()) =>
                {
                    return Some(saved);
                }
                Some((None, true)) if entry.slot.lock.is_still(entry.version) => break,
                _ => back_off(tries),
            }
        }
        None
    }
}
