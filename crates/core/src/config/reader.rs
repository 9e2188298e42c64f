//! Typed values out of a TOML document, each able to say where it stands.

use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ReadFile;
use crate::suggest::quoted;
use crate::units::parse_duration;
use crate::{Error, ErrorKind, Result, unknown};

pub(super) struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

impl<'a> Source<'a> {
    pub(super) fn parse(&self) -> Result<DeTable<'a>> {
        DeTable::parse(self.text).map(Spanned::into_inner).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            self.error(offset, format_args!("not valid TOML: {}", error.message()))
        })
    }

    pub(super) fn root(&'a self, document: &'a DeTable<'a>) -> Table<'a> {
        Table { source: self, path: String::new(), offset: 0, table: document }
    }

    fn error(&self, offset: usize, message: impl Display) -> Error {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        Error::new(ErrorKind::Config, format!("{}:{line}: {message}", self.name))
    }
}

pub(super) struct Table<'a> {
    source: &'a Source<'a>,
    path: String,
    offset: usize,
    table: &'a DeTable<'a>,
}

impl<'a> Table<'a> {
    pub(super) fn values(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let (source, parent) = (self.source, self.path.clone());
        self.table.iter().map(move |(key, value)| {
            let name: &str = key.get_ref();
            let dot = if parent.is_empty() { "" } else { "." };
            let path = format!("{parent}{dot}{}", name.escape_debug());
            Value { source, path, name, offset: key.span().start, value: value.get_ref() }
        })
    }

    pub(super) fn get(&self, name: &str) -> Option<Value<'a>> {
        self.values().find(|value| value.name == name)
    }

    /// The value at `name` as `read` takes it, if there is one.
    pub(super) fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Value<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(name).map(|value| read(&value)).transpose()
    }

    pub(super) fn allow_only(&self, known: &[&str]) -> Result<()> {
        match self.values().find(|value| !known.contains(&value.name)) {
            Some(stray) => {
                let message = unknown("key", stray.name, known.iter().copied());
                Err(self.source.error(stray.offset, self.about(message)))
            }
            None => Ok(()),
        }
    }

    pub(super) fn error(&self, message: impl Display) -> Error {
        self.source.error(self.offset, self.about(message))
    }

    /// The line of each of `values`, which are in the order of the file.
    pub(super) fn lines_of(&self, values: &[Value<'_>]) -> Vec<u32> {
        let (mut line, mut counted) = (1, 0);
        let next = |value: &Value<'_>| {
            let text = self.source.text.as_bytes().get(counted..value.offset).unwrap_or_default();
            line += text.iter().filter(|&&byte| byte == b'\n').count() as u32;
            counted = value.offset;
            line
        };
        values.iter().map(next).collect()
    }

    fn about(&self, message: impl Display) -> String {
        if self.path.is_empty() { message.to_string() } else { format!("{}: {message}", self.path) }
    }
}

#[derive(Clone)]
pub(super) struct Value<'a> {
    source: &'a Source<'a>,
    path: String,
    pub name: &'a str,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Value<'a> {
    pub(super) fn error(&self, message: impl Display) -> Error {
        self.source.error(self.offset, format_args!("{}: {message}", self.path))
    }

    fn expected(&self, what: impl Display) -> Error {
        self.error(format_args!("write {what}, not this {}", self.value.type_str()))
    }

    pub(super) fn table(&self) -> Result<Table<'a>> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        Ok(Table { source: self.source, path: self.path.clone(), offset: self.offset, table })
    }

    pub(super) fn text(&self, example: &str) -> Result<&'a str> {
        self.value
            .as_str()
            .ok_or_else(|| self.expected(format_args!("a string such as {example:?}")))
    }

    /// A string, as `parse` reads it.
    pub(super) fn parse<T>(
        &self,
        example: &str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        parse(self.text(example)?).map_err(|error| self.error(error))
    }

    /// A duration from `least` to `most`, which are written as a user would write them.
    pub(super) fn duration(&self, example: &str, least: &str, most: &str) -> Result<u64> {
        let (time, range) =
            (self.parse(example, parse_duration)?, parse_duration(least)?..=parse_duration(most)?);
        range.contains(&time).then_some(time).ok_or_else(|| {
            self.error(format_args!("out of range; write a duration from {least:?} to {most:?}"))
        })
    }

    pub(super) fn boolean(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub(super) fn as_integer(&self) -> Option<i128> {
        let integer = self.value.as_integer()?;
        Some(i128::from_str_radix(integer.as_str(), integer.radix()).unwrap_or(i128::MAX))
    }

    pub(super) fn number(&self, least: u64, most: u64) -> Result<u64> {
        let what = format!("a whole number from {least} to {most}");
        let number = self.as_integer().ok_or_else(|| self.expected(&what))?;
        u64::try_from(number)
            .ok()
            .filter(|number| (least..=most).contains(number))
            .ok_or_else(|| self.error(format_args!("{number} is out of range; write {what}")))
    }

    /// The items of an array, or the value itself if it is none.
    pub(super) fn items(&self) -> Vec<Self> {
        let item = |item: &'a Spanned<DeValue<'a>>| Self {
            offset: item.span().start,
            value: item.get_ref(),
            ..self.clone()
        };
        self.value
            .as_array()
            .map_or_else(|| vec![self.clone()], |all| all.iter().map(item).collect())
    }

    /// As [`Value::items`], with each named by its place, counted from 1.
    pub(super) fn numbered_items(&self) -> Vec<Self> {
        let number = |(index, item)| Self { path: format!("{}[{}]", self.path, index + 1), ..item };
        self.items().into_iter().enumerate().map(number).collect()
    }

    /// Gives `add` each entry of the list file that this value names.
    pub(super) fn each_entry(
        &self,
        read_file: ReadFile<'_>,
        mut add: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let path = self.text("crawlers.txt")?;
        let text = read_file(path)
            .map_err(|error| self.error(format_args!("cannot read {}: {error}", quoted(path))))?;
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        for (index, line) in lines.enumerate() {
            let entry = without_comment(line).trim();
            if !entry.is_empty() {
                add(entry).map_err(|error| {
                    let place = format!("{}:{}", path.escape_debug(), index + 1);
                    Error::new(ErrorKind::Config, error.message()).at(place)
                })?;
            }
        }
        Ok(())
    }
}

/// A comment starts at a `#` that opens the line or follows white space: keys may hold a `#`.
fn without_comment(line: &str) -> &str {
    let opens =
        |&(at, _): &(usize, &str)| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices('#').find(opens).map_or(line, |(at, _)| &line[..at])
}
