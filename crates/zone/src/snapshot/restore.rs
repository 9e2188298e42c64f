//! Reading a snapshot into tables that nobody else has yet.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ratezone_core::algorithm::{Now, Write};
use ratezone_core::key::{Identity, Secret};
use ratezone_core::{Error, Result, Shape};

use super::{Header, MAGIC, PREFIX_BYTES, Saved, VERSION, format};
use crate::catalog::Listing;
use crate::evict::{Claim, Mark, Search};
use crate::journal::{Change, Tenant};
use crate::table::{Lookup, Table};

/// How many entries have their place in a table on its way from memory at once.
const LOOKAHEAD: usize = 16;

/// A snapshot that has been read through once and found whole.
pub(crate) struct Snapshot {
    path: PathBuf,
    file: File,
    header: Header,
}

fn damage(what: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

fn decode<T: bincode::Decode<()>>(input: &mut impl Read) -> io::Result<T> {
    bincode::decode_from_std_read(input, format()).map_err(|error| match error {
        bincode::error::DecodeError::Io { inner, .. } => inner,
        other => damage(other),
    })
}

impl Snapshot {
    /// The snapshot at `path`, if there is one. A damaged one is set aside, with a note.
    pub(crate) fn open(path: &Path, notes: &mut Vec<String>) -> Result<Option<Self>> {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
        let place = path.display();
        match File::open(path)
            .and_then(|file| Ok(Self { header: verify(&file)?, path: path.to_owned(), file }))
        {
            Ok(snapshot) => Ok(Some(snapshot)),
            Err(error) if error.kind() == NotFound => Ok(None),
            Err(error) if matches!(error.kind(), InvalidData | UnexpectedEof) => {
                let mut names =
                    (1..).map(|number| path.with_added_extension(format!("damaged-{number}")));
                let aside = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
                std::fs::rename(path, &aside).map_err(|error| {
                    Error::io(format_args!("cannot set aside the damaged snapshot {place}"), error)
                })?;
                notes.push(format!(
                    "the snapshot {place} is damaged ({error}); it is set aside as {}",
                    aside.display()
                ));
                Ok(None)
            }
            Err(error) => Err(Error::io(format_args!("cannot read the snapshot {place}"), error)),
        }
    }

    pub(crate) fn digest_secret(&self, zone: &str) -> Option<Secret> {
        self.header.zones.iter().find(|saved| saved.name == zone).map(|saved| saved.digest_secret)
    }

    /// Fills the empty tables of `zones`, with the time since the snapshot counted.
    pub(crate) fn restore(
        &self,
        zones: &[(&Listing, Table)],
        now: Now,
        is_doubtful: impl Fn(&Shape, Identity) -> bool,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        // A wall clock that is behind, as on a machine with no battery, counts as no time passed.
        let elapsed = now.wall().saturating_sub(self.header.wall_time);
        let shift = now.earliest.wrapping_sub(self.header.steady_time).wrapping_sub(elapsed) as i64;
        let targets: Vec<_> = self
            .header
            .zones
            .iter()
            .map(|saved| {
                zones.iter().find(|(zone, _)| {
                    let settings = &zone.definition.settings;
                    (&settings.name, settings.shape.family(), zone.digest_secret)
                        == (&saved.name, saved.family, saved.digest_secret)
                })
            })
            .collect();
        if targets.iter().all(Option::is_none) {
            return Ok(());
        }
        let (mut restored, mut dropped) = (0u64, 0u64);
        let mut store = |(table, shape, saved): (&Table, &Shape, Saved)| {
            *(if insert(table, shape, &saved, now) { &mut restored } else { &mut dropped }) += 1;
        };
        let mut coming = VecDeque::with_capacity(LOOKAHEAD);
        let read = read_entries(&self.file, |index, mut saved| {
            let Some(Some((zone, table))) = targets.get(index) else { return };
            let shape = &zone.definition.settings.shape;
            shape.shift(saved.identity, &mut saved.head, &mut saved.records, shift);
            if saved.identity != Tenant::NOBODY.identity
                && shape.is_plausible(saved.identity, saved.head, now)
                && !shape.has_recovered(saved.identity, saved.head, now)
                && !is_doubtful(shape, saved.identity)
            {
                table.prefetch_room(&table.place(saved.identity));
                coming.push_back((table, shape, saved));
            }
            if coming.len() == LOOKAHEAD {
                coming.pop_front().map(&mut store);
            }
        });
        coming.into_iter().for_each(store);
        read.map_err(|error| {
            Error::io(format_args!("cannot read the snapshot {}", self.path.display()), error)
        })?;
        notes.push(format!("restored {restored} keys from {}", self.path.display()));
        if dropped > 0 {
            notes.push(format!("{dropped} saved keys did not fit their zone, and are lost"));
        }
        Ok(())
    }
}

/// Checks the whole file, in no more memory than one entry takes.
fn verify(mut file: &File) -> io::Result<Header> {
    let length = file.metadata()?.len().saturating_sub(size_of::<u32>() as u64);
    let (mut body, mut checksum) = (BufReader::new(file.take(length)), crc32fast::Hasher::new());
    while let chunk @ [_, ..] = body.fill_buf()? {
        let length = chunk.len();
        checksum.update(chunk);
        body.consume(length);
    }
    let mut stored = [0; size_of::<u32>()];
    file.read_exact(&mut stored)?;
    if checksum.finalize() != u32::from_le_bytes(stored) {
        return Err(damage("its checksum is wrong"));
    }
    read_entries(file, |_, _| ())
}

/// Gives each entry to `each`, with the index of its zone in the header.
fn read_entries(mut file: &File, mut each: impl FnMut(usize, Saved)) -> io::Result<Header> {
    file.seek(SeekFrom::Start(0))?;
    let (mut input, mut prefix) = (BufReader::with_capacity(1 << 20, file), [0; PREFIX_BYTES]);
    input.read_exact(&mut prefix)?;
    let [magic @ .., a, b, c, d] = prefix;
    match (magic, u32::from_le_bytes([a, b, c, d])) {
        (MAGIC, VERSION) => {}
        (MAGIC, other) => {
            return Err(damage(format!("it has format {other}, and this version reads {VERSION}")));
        }
        _ => return Err(damage("it is not a snapshot")),
    }
    let header: Header = decode(&mut input)?;
    for index in 0..header.zones.len() {
        while let Some(saved) = decode(&mut input)? {
            each(index, saved);
        }
    }
    Ok(header)
}

/// Stores `saved`, and says whether that lost no key. A key that a resize moved while the snapshot
/// was taken comes twice, and the later state is the newer.
pub(super) fn insert(table: &Table, shape: &Shape, saved: &Saved, now: Now) -> bool {
    let (place, mark) = (table.place(saved.identity), Mark::of_standing(saved.standing));
    let claim = Claim::of(shape.tenure(saved.identity, saved.head, now), mark);
    let (index, loses_state) = match (
        table.find(&place),
        Search { table, shape, place, now, is_taken: |_| false }.run_for(claim),
    ) {
        (Lookup::Found(entry), _) => (entry.index, false),
        (_, Ok(Some(vacancy))) if !vacancy.outranks(claim) => {
            (vacancy.index, vacancy.loses_state())
        }
        _ => return false,
    };
    let records = |at: usize| saved.records.get(at).copied().unwrap_or_default();
    let (head, records) = shape.relaid(
        saved.identity,
        saved.head,
        records,
        (saved.records.len(), table.records_per_slot),
    );
    table.watch(saved.identity, head, now);
    table.store_records(index, &records);
    let tenant = Tenant { identity: saved.identity, tag: place.tag(), mark: mark.used_in(table) };
    Change::slot(table, index, table.entry_at(index).version, Write { head, record: None })
        .for_tenant(tenant)
        .apply();
    !loses_state
}
