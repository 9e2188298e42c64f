//! The file of budgets' marks. It is there only while a daemon runs, or after one has not stopped
//! in good order.
//!
//! After a magic number and a version come batches, each a length, a CRC-32 and that many bytes of
//! [`SavedMark`]s in the snapshot's encoding. The last mark of a key counts. A power cut may tear
//! the last batch, which no worker has then been told of.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ratezone_core::algorithm::Head;
use ratezone_core::guard::Mark;
use ratezone_core::key::{Identity, Secret};
use ratezone_core::{Error, Result};

use super::format;
use super::save::{encode, replace};
use crate::Zone;

const PREFIX: &[u8] = b"RZONEMRK\x01\0\0\0";
const MARKS_PER_BATCH: usize = 4096;
/// No mark takes 256 bytes.
const MAX_BATCH_BYTES: usize = 256 * MARKS_PER_BATCH;

#[derive(Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct SavedMark {
    pub zone: String,
    /// The power may be cut before any snapshot has the zone's secret.
    pub digest_secret: Secret,
    pub key: Identity,
    pub mark: Mark,
    pub granted: u64,
}

impl SavedMark {
    pub(crate) fn new(zone: &Zone, key: Identity, mark: Mark, head: Head) -> Self {
        let granted = if head[0] == mark.window { head[2] } else { 0 };
        Self { zone: zone.name().to_owned(), digest_secret: zone.digest_secret, key, mark, granted }
    }
}

pub(crate) struct MarkFile {
    path: PathBuf,
    file: Option<File>,
}

fn write_batches(marks: &[SavedMark], out: &mut impl Write) -> io::Result<()> {
    marks.chunks(MARKS_PER_BATCH).try_for_each(|batch| {
        let mut bytes = Vec::new();
        batch.iter().try_for_each(|mark| encode(mark, &mut bytes))?;
        let prefix = [bytes.len() as u32, crc32fast::hash(&bytes)].map(u32::to_le_bytes);
        out.write_all(&[prefix.as_flattened(), &bytes].concat())
    })
}

impl MarkFile {
    pub(crate) fn beside(snapshot: &Path) -> Self {
        Self { path: snapshot.with_extension("marks"), file: None }
    }

    fn failure(&self, error: io::Error) -> Error {
        Error::io(format_args!("cannot keep the budgets' marks in {}", self.path.display()), error)
    }

    pub(crate) fn rewrite(&mut self, marks: &[SavedMark]) -> Result<()> {
        let written = replace(&self.path, |mut file| {
            file.write_all(PREFIX)?;
            write_batches(marks, &mut file)?;
            file.try_clone()
        });
        self.file = Some(written.map_err(|error| self.failure(error))?);
        Ok(())
    }

    /// After a failure the file must be rewritten, since it may end in part of a batch.
    pub(crate) fn append(&mut self, marks: &[SavedMark]) -> Result<()> {
        let appended = self.file.as_mut().ok_or(io::ErrorKind::NotFound.into()).and_then(|file| {
            write_batches(marks, file)?;
            file.sync_data()
        });
        appended.map_err(|error| self.failure(error))
    }

    pub(crate) fn remove(&self) -> Result<()> {
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.failure(error)),
            _ => Ok(()),
        }
    }

    /// The marks, oldest first, if there is a file.
    pub(crate) fn read(&self, notes: &mut Vec<String>) -> Result<Option<Vec<SavedMark>>> {
        let bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| self.failure(error))?,
        };
        let (mut rest, mut marks) = (bytes.trim_prefix(PREFIX), Vec::new());
        let mut skipped = 0;
        while !rest.is_empty() {
            // Damage costs only its own batch: the next is found again by its checksum.
            let Some((mut batch, after)) = batch_in(rest) else {
                skipped += usize::from(rest[0] != 0 || skipped > 0);
                rest = &rest[1..];
                continue;
            };
            while let Ok((mark, length)) = bincode::decode_from_slice(batch, format()) {
                marks.push(mark);
                batch = &batch[length..];
            }
            rest = after;
        }
        if skipped > 0 {
            notes.push(format!("{skipped} bytes of {} are torn or damaged", self.path.display()));
        }
        Ok(Some(marks))
    }
}

fn batch_in(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let length = Some(u32::from_le_bytes(*length) as usize)
        .filter(|it| (1..=MAX_BATCH_BYTES).contains(it))?;
    let (batch, rest) = rest.split_at_checked(length)?;
    (crc32fast::hash(batch) == u32::from_le_bytes(*checksum)).then_some((batch, rest))
}
