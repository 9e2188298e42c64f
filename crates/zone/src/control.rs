//! The control file: all that the zones of a directory share.
//!
//! It starts with the header, the lanes and the rings of events.
//! Each zone's counters and each catalog are appended.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ratezone_core::{Error, ErrorKind, Result};
use rustix::fs::FallocateFlags;

use crate::catalog::{Catalog, Listing};
use crate::crash;
use crate::events::{CHANNELS, Channel, Ring};
use crate::journal::Lane;
use crate::memory::{self, AtomicU64, Mapping, One, Region};
use crate::presence::{Guest, Presence};
use crate::zone::Counters;

/// Threads beyond this many take turns.
pub(crate) const LANES: usize = 512;

/// The lane that nobody writes through. Its counters take atomic adds from threads with no lane.
pub(crate) const SHARED_LANE: u16 = LANES as u16 - 1;

const MAGIC: u64 = u64::from_le_bytes(*b"RZONECTL");
const RINGS_AT: usize = size_of::<Header>() + LANES * size_of::<Lane>();
const FIXED_BYTES: usize = RINGS_AT + CHANNELS * size_of::<Ring>();
const COUNTERS_BYTES: usize = LANES * size_of::<Counters>();
/// Appended blocks start on a page, so that each can be given back whole.
const BLOCK: u64 = 4096;
/// A catalog's length and checksum.
const CATALOG_PREFIX_BYTES: usize = 12;

#[repr(C, align(128))]
pub(crate) struct Header {
    magic: AtomicU64,
    layout_version: AtomicU64,
    /// Where the current catalog is, or 0. Every call compares it with the one it knows.
    pub catalog_at: AtomicU64,
    /// The greatest process number so far.
    processes: AtomicU64,
    pub manual_time: AtomicU64,
    pub manual_wall_offset: AtomicU64,
    /// The process that keeps budgets' marks, or 0, and its thread.
    pub keeper: AtomicU64,
    pub keeper_thread: AtomicU64,
    /// It changes often, so it is in the line that calls do not read.
    pub keeper_state: AtomicU64,
}

pub(crate) struct Control {
    pub header: One<Header>,
    pub lanes: Region<Lane>,
    rings: Region<Ring>,
    pub presence: Presence,
    /// What to call the file in messages.
    name: String,
}

impl Control {
    /// Makes the empty `file` a control file with no catalog.
    pub(crate) fn format(file: &File) -> io::Result<()> {
        memory::reserve(file, 0, FIXED_BYTES as u64)?;
        file.write_all_at(&[MAGIC, crate::LAYOUT_VERSION].map(u64::to_ne_bytes).concat(), 0)
    }

    pub(crate) fn open(file: File, path: Option<PathBuf>) -> Result<Self> {
        let name = path.as_ref().map_or("private zones".into(), |path| path.display().to_string());
        let mut start = [[0; 8]; 2];
        file.read_exact_at(start.as_flattened_mut(), 0).map_err(|error| failure(&name, error))?;
        match start.map(u64::from_ne_bytes) {
            [MAGIC, crate::LAYOUT_VERSION] => {}
            [MAGIC, other] => {
                let ours = crate::LAYOUT_VERSION;
                let message =
                    format!("{name} has layout {other}, and this program reads layout {ours}");
                return Err(Error::new(ErrorKind::Layout, message));
            }
            _ => return Err(failure(&name, damage("it is not a control file"))),
        }
        let mapping = Mapping::of(&file, 0, FIXED_BYTES).map_err(|error| failure(&name, error))?;
        Ok(Self {
            header: Region::within(&mapping, 0, 1).one(0),
            lanes: Region::within(&mapping, size_of::<Header>(), LANES),
            rings: Region::within(&mapping, RINGS_AT, CHANNELS),
            presence: Presence::new(file, path).map_err(|error| failure(&name, error))?,
            name,
        })
    }

    fn with_file<T>(&self, action: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        self.presence.file().and_then(action).map_err(|error| failure(&self.name, error))
    }

    pub(crate) fn ring(&self, channel: Channel) -> &Ring {
        &self.rings[channel as usize]
    }

    fn fresh_number(&self) -> u64 {
        self.header.processes.fetch_add(1, Relaxed).wrapping_add(1).max(1)
    }

    /// This process's number.
    pub(crate) fn register(&self) -> Result<u64> {
        self.presence.register(|| self.fresh_number()).map_err(|error| failure(&self.name, error))
    }

    pub(crate) fn admit_guest(&self) -> Result<Guest> {
        self.presence.admit_guest(self.fresh_number()).map_err(|error| failure(&self.name, error))
    }

    /// The current catalog and where it is, if one has been published.
    pub(crate) fn catalog(&self) -> Result<Option<(u64, Catalog)>> {
        loop {
            // Pairs with the store in `publish`.
            let at = self.header.catalog_at.load(Acquire);
            if at == 0 {
                return Ok(None);
            }
            let catalog = self.with_file(|file| read_catalog(file, at));
            // A catalog that has been replaced is erased.
            if catalog.is_ok() || self.header.catalog_at.load(Acquire) == at {
                return catalog.map(|catalog| Some((at, catalog)));
            }
        }
    }

    /// Makes `catalog` the current one. The caller must be the only publisher.
    pub(crate) fn publish(&self, catalog: &Catalog) -> Result<()> {
        let bytes = catalog.encode();
        let prefix =
            [&(bytes.len() as u64).to_le_bytes()[..], &crc32fast::hash(&bytes).to_le_bytes()];
        let bytes = [&prefix.concat(), &bytes[..]].concat();
        let at = self.append(bytes.len())?;
        self.with_file(|file| file.write_all_at(&bytes, at))?;
        crash::point("catalog-written");
        let previous = self.header.catalog_at.load(Relaxed);
        self.header.catalog_at.store(at, Release);
        crash::point("published");
        if previous != 0 {
            // Only memory is at stake, so a file system that cannot do this may keep it.
            let _ = self.with_file(|file| {
                let length = (CATALOG_PREFIX_BYTES as u64 + read_prefix(file, previous)?.0)
                    .next_multiple_of(BLOCK);
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                Ok(rustix::fs::fallocate(file, flags, previous, length)?)
            });
        }
        Ok(())
    }

    /// Where the catalog is and the file ends, for [`Control::cut_back`].
    pub(crate) fn extent(&self) -> Result<(u64, u64)> {
        self.with_file(|file| Ok((self.header.catalog_at.load(Relaxed), file.metadata()?.len())))
    }

    /// Gives back what was appended since `extent`, unless a catalog has come to use it.
    pub(crate) fn cut_back(&self, (catalog_at, length): (u64, u64)) {
        if self.header.catalog_at.load(Relaxed) == catalog_at {
            let _ = self.with_file(|file| file.set_len(length));
        }
    }

    /// Appends zeroed counters for one zone, and says where.
    pub(crate) fn add_counters(&self) -> Result<u64> {
        self.append(COUNTERS_BYTES)
    }

    pub(crate) fn counters(&self, at: u64) -> Result<One<[Counters; LANES]>> {
        self.with_file(|file| {
            Ok(Region::within(&Mapping::of(file, at / BLOCK * BLOCK, COUNTERS_BYTES)?, 0, 1).one(0))
        })
    }

    fn append(&self, length: usize) -> Result<u64> {
        self.with_file(|file| {
            let at = file.metadata()?.len().next_multiple_of(BLOCK);
            memory::reserve(file, at, length as u64).map(|()| at)
        })
    }
}

fn read_prefix(file: &File, at: u64) -> io::Result<(u64, u32)> {
    let in_file =
        |length: u64| Ok::<_, io::Error>(at.saturating_add(length) <= file.metadata()?.len());
    let mut prefix = [0; CATALOG_PREFIX_BYTES];
    if in_file(CATALOG_PREFIX_BYTES as u64)? {
        file.read_exact_at(&mut prefix, at)?;
    }
    let [length @ .., a, b, c, d] = prefix;
    match u64::from_le_bytes(length) {
        length @ 1.. if in_file(length)? => Ok((length, u32::from_le_bytes([a, b, c, d]))),
        _ => Err(damage("its catalog is missing")),
    }
}

fn read_catalog(file: &File, at: u64) -> io::Result<Catalog> {
    let (length, checksum) = read_prefix(file, at)?;
    let mut bytes = vec![0; Catalog::MAX_BYTES.min(length as usize)];
    file.read_exact_at(&mut bytes, at + CATALOG_PREFIX_BYTES as u64)?;
    let catalog = (crc32fast::hash(&bytes) == checksum).then(|| Catalog::decode(&bytes));
    // A zone's counters are appended before any catalog that lists it.
    let has_counters = |zone: &Listing| {
        (FIXED_BYTES as u64..=at.saturating_sub(COUNTERS_BYTES as u64)).contains(&zone.counters_at)
    };
    let catalog = catalog.flatten().filter(|catalog| catalog.zones.iter().all(has_counters));
    catalog.ok_or_else(|| damage("its catalog cannot be read"))
}

fn damage(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// The error of reading the file `name`, with wrong or missing bytes told apart as damage.
pub(crate) fn failure(name: &str, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound => {
            Error::new(ErrorKind::Layout, format!("{name} is damaged: {error}"))
        }
        _ => Error::io(name, error),
    }
}
