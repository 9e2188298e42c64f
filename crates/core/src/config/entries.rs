//! The entries of `exempt`, `block` and a tier's `keys`, inline or from files.

use ipnet::IpNet;

use super::ReadFile;
use super::reader::{Table, Value};
use crate::key::{Identifier, Identity, KeyKind, KeyRules, Secret};
use crate::lists::{Listing, Listings};
use crate::suggest::quoted;
use crate::{Error, Key, Result};

/// The most entries in all lists of a zone.
const MAX_ENTRIES: usize = 2_000_000;

#[derive(Clone, Default)]
pub(super) struct Entries {
    keys: Vec<(Vec<String>, Listing)>,
    networks: Vec<(IpNet, Listing)>,
}

/// Listed keys may be credentials.
impl std::fmt::Debug for Entries {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} keys and {} networks", self.keys.len(), self.networks.len())
    }
}

impl Entries {
    pub(super) fn seal(&self, rules: &KeyRules, secret: Secret) -> Result<Listings> {
        let identifier = Identifier::new(rules, secret);
        let keys =
            self.keys.iter().map(|(parts, listing)| Ok((identify(&identifier, parts)?, *listing)));
        Ok(Listings::new(keys.collect::<Result<_>>()?, &self.networks))
    }
}

fn identify(identifier: &Identifier, parts: &[String]) -> Result<Identity> {
    let parts: Vec<Key<'_>> = parts.iter().map(Key::from).collect();
    Ok(identifier.identify(&Key::Parts(&parts))?.0)
}

/// Gathers one zone's entries, and checks each against the zone's kind of key.
pub(super) struct Collector<'a> {
    pub entries: Entries,
    rules: &'a KeyRules,
    identifier: Identifier,
    read_file: ReadFile<'a>,
}

impl<'a> Collector<'a> {
    pub(super) fn new(rules: &'a KeyRules, read_file: ReadFile<'a>) -> Self {
        let identifier = Identifier::new(rules, Secret::default());
        Self { entries: Entries::default(), rules, identifier, read_file }
    }

    /// Reads the list at `name` and the files at `<name>_file`.
    pub(super) fn read(&mut self, table: &Table<'_>, name: &str, listing: Listing) -> Result<()> {
        for item in table.get(name).iter().flat_map(Value::items) {
            let part = |part: &Value<'_>| match part.as_integer() {
                Some(number) => Ok(number.to_string()),
                None => part.text("192.0.2.0/24").map(str::to_owned),
            };
            let parts = item.items().iter().map(part).collect::<Result<_>>()?;
            self.add(parts, listing).map_err(|error| item.error(error))?;
        }
        for file in table.get(&format!("{name}_file")).iter().flat_map(Value::items) {
            file.each_entry(self.read_file, |entry| self.add(vec![entry.to_owned()], listing))?;
        }
        Ok(())
    }

    fn add(&mut self, parts: Vec<String>, listing: Listing) -> Result<()> {
        if self.entries.keys.len() + self.entries.networks.len() == MAX_ENTRIES {
            return Err(Error::argument(format!("a zone lists at most {MAX_ENTRIES} entries")));
        }
        if let [entry] = &parts[..] {
            let entry = entry.trim();
            if self.rules.kinds.contains(&KeyKind::Ip) {
                let network = crate::http::parse_network(entry).ok_or_else(|| {
                    Error::argument(format!(
                        "{} is not an address or a network; write one such as \"192.0.2.0/24\"",
                        self.shown(entry)
                    ))
                })?;
                self.entries.networks.push((network, listing));
                return Ok(());
            } else if entry.parse::<IpNet>().is_ok() {
                return Err(Error::argument(format!(
                    "{entry} is a network, and the zone's keys are not addresses; set key = \"ip\""
                )));
            }
        }
        identify(&self.identifier, &parts)?;
        self.entries.keys.push((parts, listing));
        Ok(())
    }

    fn shown(&self, entry: &str) -> String {
        if self.rules.kinds.contains(&KeyKind::Secret) {
            "the entry".to_owned()
        } else {
            quoted(entry)
        }
    }
}
