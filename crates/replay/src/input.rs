//! A file or standard input as lines, whether it is plain, gzip or UTF-16.
//!
//! A thread reads and inflates ahead, a few blocks at most, while the caller parses.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender, bounded};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr2, memrchr2};
use ratezone::{Error, Result};

/// The longest line that is read.
pub const MAX_LINE_BYTES: usize = 16 << 20;

const BLOCK_BYTES: usize = 128 << 10;
const BLOCKS_AHEAD: usize = 4;
const GZIP: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Formats that are not read, each with the command that unpacks it.
const PACKED: [(&[u8], &str); 4] = [
    (b"\x28\xb5\x2f\xfd", "zstd -dc"),
    (b"\xfd7zXZ", "xz -dc"),
    (b"BZh", "bzip2 -dc"),
    (b"PK\x03\x04", "unzip -p"),
];

/// One source of lines.
pub struct Input {
    name: String,
    consumed: Arc<AtomicU64>,
    blocks: Receiver<io::Result<Block>>,
    spare: Sender<Vec<u8>>,
    block: Block,
    /// The lines of the blocks before `block`.
    lines_before: u64,
}

/// Whole lines, and how far they have been read. Without bytes, it stands for one that is too long.
#[derive(Default)]
pub(crate) struct Block {
    bytes: Vec<u8>,
    length: usize,
    at: usize,
    number: u64,
}

/// A line that is not blank.
pub struct Line<'a> {
    /// Counted from 1.
    pub number: u64,
    /// Without the space around it. `None` if it is over [`MAX_LINE_BYTES`].
    pub text: Option<&'a [u8]>,
}

impl Block {
    fn new(bytes: Vec<u8>, length: usize) -> Self {
        Self { bytes, length, at: 0, number: 0 }
    }

    /// Moves past blank lines, and says whether another is left.
    #[inline(always)]
    fn has_line(&mut self) -> bool {
        while self.at < self.length {
            if self.bytes.get(self.at).is_none_or(u8::is_ascii_graphic) {
                return true;
            }
            let (text, next) = first_line(&self.bytes[self.at..self.length]);
            if !text.is_empty() {
                return true;
            }
            (self.at, self.number) = (self.at + next, self.number + 1);
        }
        false
    }

    /// The next line, numbered within the block.
    #[inline(always)]
    pub(crate) fn line(&mut self) -> Option<Line<'_>> {
        self.has_line().then_some(())?;
        let (text, next) = self.bytes.get(self.at..self.length).map(first_line).unzip();
        (self.at, self.number) = (self.at + next.unwrap_or(1), self.number + 1);
        Some(Line { number: self.number, text })
    }

    pub(crate) fn lines_read(&self) -> u64 {
        self.number
    }
}

/// The first line of `text`, trimmed, and where the next starts.
#[inline(always)]
fn first_line(text: &[u8]) -> (&[u8], usize) {
    let length = memchr2(b'\n', b'\r', text).unwrap_or(text.len());
    (trimmed(&text[..length]), length + if text[length..].starts_with(b"\r\n") { 2 } else { 1 })
}

impl Input {
    /// Opens `path`, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self::new("standard input".to_owned(), io::stdin()));
        }
        Ok(Self::new(name_of(path), File::open(path).map_err(|error| cannot_read(path, error))?))
    }

    fn new(name: String, source: impl Read + Send + 'static) -> Self {
        let (send, blocks) = bounded(BLOCKS_AHEAD);
        let (spare, reuse) = bounded(4 * BLOCKS_AHEAD);
        let consumed = Arc::new(AtomicU64::new(0));
        let source = Counted { source, consumed: consumed.clone() };
        std::thread::spawn(move || {
            if let Err(error) = decoded(source).and_then(|text| cut(text, &send, &reuse)) {
                let _ = send.send(Err(error));
            }
        });
        let block = Block::default();
        Self { name, consumed, blocks, spare, block, lines_before: 0 }
    }

    /// What to call it, fit to print.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes taken from the file so far.
    pub(crate) fn consumed(&self) -> u64 {
        self.consumed.load(Relaxed)
    }

    /// The next line.
    pub fn line(&mut self) -> Result<Option<Line<'_>>> {
        self.find_line()?;
        Ok(self.block.line().map(|line| Line { number: self.lines_before + line.number, ..line }))
    }

    /// The lines that come next, as many as are at hand. It takes none of them.
    pub(crate) fn peek(&mut self) -> Result<impl Iterator<Item = &[u8]>> {
        self.find_line()?;
        let ahead = self.block.bytes.get(self.block.at..self.block.length).unwrap_or_default();
        Ok(ahead.split(|byte| b"\r\n".contains(byte)).map(trimmed).filter(|line| !line.is_empty()))
    }

    /// The next block, which goes on from where [`Input::peek`] is.
    pub(crate) fn block(&mut self) -> Result<Option<Block>> {
        match std::mem::take(&mut self.block) {
            block if block.length > 0 => Ok(Some(block)),
            _ => self.receive(),
        }
    }

    /// How many blank lines [`Input::peek`] has left behind in earlier blocks.
    pub(crate) fn lines_before_block(&self) -> u64 {
        self.lines_before
    }

    pub(crate) fn recycle(&self, block: Block) {
        let _ = self.spare.try_send(block.bytes);
    }

    fn find_line(&mut self) -> Result<()> {
        while !self.block.has_line() {
            let Some(next) = self.receive()? else { break };
            let done = std::mem::replace(&mut self.block, next);
            self.lines_before += done.number;
            self.recycle(done);
        }
        Ok(())
    }

    fn receive(&self) -> Result<Option<Block>> {
        let block = self.blocks.recv().ok().transpose();
        block.map_err(|error| Error::io(format_args!("cannot read {}", self.name), error))
    }
}

/// The bytes in the file at `path`, unless it is a pipe or the like.
pub(crate) fn size_of(path: &Path) -> Result<Option<u64>> {
    if path.as_os_str() == "-" {
        return Ok(None);
    }
    let about = path.metadata().map_err(|error| cannot_read(path, error))?;
    Ok(about.is_file().then_some(about.len()))
}

fn name_of(path: &Path) -> String {
    crate::shown::escaped(path.as_os_str().as_encoded_bytes())
}

fn cannot_read(path: &Path, error: io::Error) -> Error {
    Error::io(format_args!("cannot read {}", name_of(path)), error)
}

/// Files that were joined have their marks inside, and one that was truncated under its writer
/// starts with zeros.
#[inline]
fn trimmed(mut line: &[u8]) -> &[u8] {
    while let [0, rest @ ..] = line {
        line = rest;
    }
    line.trim_prefix(BYTE_ORDER_MARK).trim_ascii()
}

struct Counted<R> {
    source: R,
    consumed: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.consumed.fetch_add(length as u64, Relaxed);
        Ok(length)
    }
}

fn decoded(mut source: impl Read + 'static) -> io::Result<impl Read> {
    let mut start = Vec::new();
    source.by_ref().take(5).read_to_end(&mut start)?;
    if let Some((_, command)) = PACKED.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(io::Error::other(format!(
            "only gzip is unpacked here; write `{command} FILE | ratectl replay --config CONFIG -`"
        )));
    }
    let is_gzip = start.starts_with(GZIP);
    let whole = io::Cursor::new(start).chain(source);
    let bytes: Box<dyn Read> =
        if is_gzip { Box::new(Inflated(MultiGzDecoder::new(whole))) } else { Box::new(whole) };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes))
}

struct Inflated<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Inflated<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::other(format!(
                "its gzip data is damaged or cut short ({error}); to replay what is left, pipe it \
                 through zcat"
            )),
        })
    }
}

/// Sends `text` on in blocks of whole lines, until it ends or nobody listens.
fn cut(
    mut text: impl Read,
    send: &Sender<io::Result<Block>>,
    reuse: &Receiver<Vec<u8>>,
) -> io::Result<()> {
    let (mut bytes, mut filled, mut is_skipping) = (vec![0; BLOCK_BYTES], 0, false);
    loop {
        if filled == bytes.len() {
            bytes.resize(filled + BLOCK_BYTES, 0);
        }
        let mut fresh = filled.saturating_sub(1);
        match text.read(&mut bytes[filled..]) {
            Ok(0) if filled == 0 => return Ok(()),
            Ok(0) => break,
            Ok(length) => filled += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        }
        if is_skipping {
            let end = memchr::memchr(b'\n', &bytes[..filled]);
            let skipped = end.map_or(filled, |end| end + 1);
            bytes.copy_within(skipped..filled, 0);
            (filled, fresh, is_skipping) = (filled - skipped, 0, end.is_none());
        }
        // A last carriage return waits for its line feed.
        let searched = &bytes[fresh..filled];
        let block = match memrchr2(b'\n', b'\r', searched.trim_suffix(b"\r")) {
            Some(end) => {
                let (length, mut next) = (fresh + end + 1, reuse.try_recv().unwrap_or_default());
                next.resize(BLOCK_BYTES.max(filled - length), 0);
                next[..filled - length].copy_from_slice(&bytes[length..filled]);
                filled -= length;
                Block::new(std::mem::replace(&mut bytes, next), length)
            }
            None if filled > MAX_LINE_BYTES => {
                (bytes, filled, is_skipping) = (vec![0; BLOCK_BYTES], 0, true);
                Block::new(Vec::new(), 1)
            }
            None => continue,
        };
        if send.send(Ok(block)).is_err() {
            return Ok(());
        }
    }
    let _ = send.send(Ok(Block::new(bytes, filled)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Gives a few bytes at a time, as a pipe may.
    struct Trickle(io::Cursor<Vec<u8>>, usize);

    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let length = buffer.len().min(self.1);
            self.0.read(&mut buffer[..length])
        }
    }

    fn lines(bytes: Vec<u8>, step: usize) -> Vec<(u64, Option<Vec<u8>>)> {
        let mut input = Input::new(String::new(), Trickle(io::Cursor::new(bytes), step));
        let (first, mut lines) = (input.peek().unwrap().next().map(<[u8]>::to_vec), Vec::new());
        while let Some(line) = input.line().unwrap() {
            lines.push((line.number, line.text.map(<[u8]>::to_vec)));
        }
        assert_eq!(first, lines.first().and_then(|line| line.1.clone()));
        lines
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn lines_and_their_numbers_do_not_depend_on_how_the_bytes_arrive(
            text in "[ab \r\n]{0,40}",
            step in 1..9usize,
        ) {
            let plain = text.replace("\r\n", "\n").replace('\r', "\n");
            let expected = (1..).zip(plain.split('\n').map(str::trim));
            let expected = expected.filter(|line| !line.1.is_empty());
            let expected: Vec<_> = expected.map(|(number, text)| (number, Some(text.into()))).collect();
            prop_assert_eq!(lines(text.into_bytes(), step), expected);
        }
    }

    #[test]
    fn a_line_past_the_limit_is_reported_and_the_next_is_read() {
        let bytes = [b"a\n", &*vec![b'x'; MAX_LINE_BYTES + 3 * BLOCK_BYTES], b"\nb"].concat();
        let expected = [(1, Some(b"a".to_vec())), (2, None), (3, Some(b"b".to_vec()))];
        assert_eq!(lines(bytes, usize::MAX), expected);
    }
}
