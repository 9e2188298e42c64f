//! Reading a configuration with all that it includes, from disk or from the output of `nginx -T`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use ratezone::{Error, ErrorKind, Result};
use ratezone_core::units::{MIB, format_size};

use crate::notes::{Notes, brief, printable};
use crate::syntax::{Directive, Place, parse};

/// The most text in a configuration. A file counts each time that it is included.
const MAX_BYTES: u64 = 64 * MIB;
/// The most times that files are included.
const MAX_INCLUDES: usize = 200_000;

/// What `nginx -T` prints before each file's name.
const DUMP_HEADING: &str = "# configuration file ";

/// Directories of fragments, whose includes are relative to the nginx.conf above them.
const FRAGMENTS: &[&str] = &["conf.d", "http.d", "sites-available", "sites-enabled", "snippets"];

const AS_THE_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// The name and the directives of `path`, which is standard input if `-`, with every `include`
/// replaced.
pub(crate) fn read(path: &Path, notes: &mut Notes) -> Result<(String, Vec<Directive>)> {
    let (mut path, text) = match path == Path::new("-") {
        true => (PathBuf::from("stdin"), decode(io::stdin())),
        false => (path.to_owned(), File::open(path).and_then(decode)),
    };
    let mut text = text.map_err(|error| {
        let remedy = if path.is_dir() { "; name the nginx.conf in it" } else { "" };
        let message = format!("cannot read {}: {error}{remedy}", path.display());
        Error::new(ErrorKind::Config, printable(&message))
    })?;
    let dump = split_dump(&text);
    if let Some(first) = dump.first() {
        (path, text) = first.clone();
    }
    let dump = (!dump.is_empty()).then(|| dump.into_iter().collect());
    let mut reader =
        Reader { base: base_of(&path), dump, open: Vec::new(), bytes: 0, includes: 0, notes };
    Ok((path.to_string_lossy().into(), reader.file(&path, &text, 0)?))
}

/// A comment in another encoding is no reason to stop.
fn decode(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is over {}", format_size(MAX_BYTES))));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn base_of(path: &Path) -> PathBuf {
    let directory = path.parent().unwrap_or(path);
    let is_fragments = |directory: &Path| FRAGMENTS.iter().any(|name| directory.ends_with(name));
    if is_fragments(directory) {
        directory.parent().unwrap_or(directory).to_owned()
    } else if directory.join(".").canonicalize().is_ok_and(|whole| is_fragments(&whole)) {
        directory.join("..")
    } else {
        directory.to_owned()
    }
}

/// The files in the output of `nginx -T`, the main one first. Any other text has none.
fn split_dump(text: &str) -> Vec<(PathBuf, String)> {
    let mut files = Vec::<(PathBuf, String)>::new();
    for line in text.lines() {
        let heading = line.strip_circumfix(DUMP_HEADING, ':');
        match (heading, files.last_mut()) {
            (Some(name), _) => files.push((name.into(), String::new())),
            (None, Some((_, text))) => text.extend([line, "\n"]),
            (None, None) if line.starts_with("nginx: ") || line.trim().is_empty() => {}
            (None, None) => break,
        }
    }
    files
}

struct Reader<'a> {
    /// What relative includes start from, whichever file they are in.
    base: PathBuf,
    dump: Option<BTreeMap<PathBuf, String>>,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    bytes: u64,
    includes: usize,
    notes: &'a mut Notes,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, text: &str, depth: usize) -> Result<Vec<Directive>> {
        self.bytes += text.len() as u64;
        self.open.push(self.identity(path));
        let directives = self.expand(parse(path.to_string_lossy().into(), text, depth)?, depth);
        self.open.pop();
        directives
    }

    fn identity(&self, path: &Path) -> PathBuf {
        let real = self.dump.is_none().then(|| path.canonicalize().ok()).flatten();
        real.unwrap_or_else(|| path.to_owned())
    }

    fn expand(&mut self, directives: Vec<Directive>, depth: usize) -> Result<Vec<Directive>> {
        let mut expanded = Vec::with_capacity(directives.len());
        for mut directive in directives {
            match (directive.block.take(), directive.arguments()) {
                (None, [pattern]) if directive.is("include") => {
                    for path in self.find(pattern, &directive.place) {
                        expanded.extend(self.include(&path, &directive.place, depth + 1)?);
                    }
                }
                (block, _) => {
                    if directive.is("include") {
                        let message = "include takes one file or pattern; is a ; missing?";
                        self.notes.skipped(&directive.place, message);
                    }
                    let block = block.map(|block| self.expand(block, depth + 1)).transpose()?;
                    expanded.push(Directive { block, ..directive });
                }
            }
        }
        Ok(expanded)
    }

    /// The files that `pattern` names, in the order that nginx reads them.
    fn find(&mut self, pattern: &str, place: &Place) -> Vec<PathBuf> {
        let Some(wild) = pattern.find(['*', '?', '[']) else {
            return vec![self.base.join(pattern)];
        };
        // To nginx, `**` is `*`.
        let mut single: Vec<char> = pattern.replace("[^", "[!").chars().collect();
        single.dedup_by(|next, last| *next == '*' && *last == '*');
        let whole = Path::new(&Pattern::escape(&self.base.to_string_lossy()))
            .join(String::from_iter(single));
        let whole = whole.to_string_lossy();
        let found = match &self.dump {
            Some(dump) => Pattern::new(&whole).map(|pattern| {
                let matches = |path: &&PathBuf| pattern.matches_path_with(path, AS_THE_SHELL);
                dump.keys().filter(matches).cloned().map(Ok).collect::<Vec<_>>()
            }),
            None => glob::glob_with(&whole, AS_THE_SHELL).map(Iterator::collect),
        };
        let mut skip = |why: &dyn std::fmt::Display| {
            self.notes.skipped(place, format!("cannot include {}: {why}", brief(pattern)));
        };
        let found = found.map_err(|error| skip(&error.msg)).unwrap_or_default();
        // No match is no error to nginx, but a whole directory is missing only from a copy.
        let directory =
            self.base.join(pattern[..wild].rsplit_once('/').map_or(".", |parts| parts.0));
        if found.is_empty() && self.dump.is_none() && !directory.is_dir() {
            skip(&format_args!("there is no directory {}", directory.display()));
        }
        let mut paths: Vec<_> =
            found.into_iter().filter_map(|path| path.map_err(|error| skip(&error)).ok()).collect();
        paths.sort_by(|first, second| first.as_os_str().cmp(second.as_os_str()));
        paths
    }

    fn include(&mut self, path: &Path, place: &Place, depth: usize) -> Result<Vec<Directive>> {
        self.includes += 1;
        if self.includes > MAX_INCLUDES || self.bytes > MAX_BYTES {
            let most = format_size(MAX_BYTES);
            return Err(place.error(format!(
                "the includes add up to over {most} or {MAX_INCLUDES} files; import a part at a time"
            )));
        }
        let text = match &self.dump {
            _ if self.open.contains(&self.identity(path)) => {
                Err(io::Error::other("it includes itself"))
            }
            Some(dump) => dump.get(path).cloned().ok_or(io::Error::other("it is not in the dump")),
            // Opening a pipe could wait for ever.
            None => path.metadata().and_then(|metadata| match metadata.is_file() {
                true => File::open(path).and_then(decode),
                false => Err(io::Error::other("it is not a plain file")),
            }),
        };
        match text {
            Ok(text) => self.file(path, &text, depth),
            Err(error) => {
                self.notes.skipped(place, format!("cannot include {}: {error}", path.display()));
                Ok(Vec::new())
            }
        }
    }
}
