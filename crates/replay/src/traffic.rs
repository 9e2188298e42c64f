//! A log as the charges that it makes, small enough to be replayed many times.
//!
//! In the spool a request is its time, its place in the log, and two words for each item: a charge,
//! or a rule that matched and has no charge of its own. Memory holds each key once.

use arrayvec::ArrayVec;
use foldhash::HashMap;
use ratezone::{Call, Error, Key, MAX_KEY_PARTS, Result};
use ratezone_core::config::Settings;
use ratezone_core::key::{Identifier, Identity, KeyKind, KeyRules, Secret};

use crate::batch::{Batch, Forms, KEY_HEAD, NONE, Roles};
use crate::clients::Clients;
use crate::keys::{Numbered, decode, whole};
use crate::spool::{LENGTH_BITS, READ_WORDS, Spool};

/// The requests of one client under one rule.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub rule: u32,
    pub client: u32,
}

/// An item of a request in the spool.
#[derive(Clone, Copy)]
pub(crate) struct Item {
    pub row: u32,
    /// The number of its key, and its cost.
    pub charge: Option<(u32, u64)>,
}

/// A request in the spool.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a>(pub &'a [u64]);

impl<'a> Stored<'a> {
    pub(crate) fn time(self) -> u64 {
        self.0[0]
    }

    pub(crate) fn place(self) -> u64 {
        self.0[1] >> (LENGTH_BITS + 2)
    }

    pub(crate) fn is_whole(self) -> bool {
        self.0[1] >> LENGTH_BITS & 1 != 0
    }

    pub(crate) fn overflows(self) -> bool {
        self.0[1] >> LENGTH_BITS & 2 != 0
    }

    /// A rule's items are together, and share their row.
    #[inline(always)]
    pub(crate) fn items(self) -> impl Iterator<Item = Item> + use<'a> {
        self.0[2..].as_chunks().0.iter().map(|&[both, cost]| {
            let key = (both >> 32) as u32;
            Item { row: both as u32, charge: (key != NONE).then_some((key, cost)) }
        })
    }
}

pub(crate) struct Traffic {
    pub spool: Spool,
    pub clients: Clients,
    pub rows: Vec<Row>,
    pub requests: u64,
    /// The first and the last time.
    pub span: (u64, u64),
    zones: Vec<(KeyRules, Option<Identifier>)>,
    keys: Numbered,
    /// For each key: its client if it names one, and that client's row once it has been needed.
    owners: Vec<(u32, u32)>,
    /// The client of each key as its zone sees it, where several spellings are one.
    identities: HashMap<(u32, Identity), u32>,
    row_numbers: HashMap<(u32, u32), u32>,
    forms: Forms,
}

impl Traffic {
    /// Identities take memory, so they are kept only to count keys, or where a zone folds names.
    pub(crate) fn new<'a>(zones: impl Iterator<Item = &'a Settings>, counts_keys: bool) -> Self {
        let identifier = |keys: &KeyRules| {
            let folds = keys.kinds.iter().any(|it| matches!(it, KeyKind::Account | KeyKind::Email));
            (counts_keys || folds).then(|| Identifier::new(keys, Secret::default()))
        };
        Self {
            spool: Spool::default(),
            clients: Clients::default(),
            rows: Vec::new(),
            requests: 0,
            span: (u64::MAX, 0),
            zones: zones.map(|zone| (zone.keys.clone(), identifier(&zone.keys))).collect(),
            keys: Numbered::default(),
            owners: Vec::new(),
            identities: HashMap::default(),
            row_numbers: HashMap::default(),
            forms: Forms::default(),
        }
    }

    /// Adds the requests of a block whose first line follows the place `before`.
    pub(crate) fn absorb(&mut self, batch: &mut Batch, before: u64) -> Result<()> {
        let Batch { requests, keys, bytes, forms } = batch;
        let forms: Vec<_> =
            (0..forms.len()).map(|it| self.forms.number(&forms.call(it, 1))).collect();
        let (mut keys, mut start, mut words) = (&keys[..], 0, Vec::new());
        for request in requests.iter() {
            let own = keys.split_off(..request.keys as usize).expect("the batch has its keys");
            let (place, time) = (before + u64::from(request.line), request.stamp.time);
            words.clear();
            words.extend([time, 0]);
            for of_rule in own.chunk_by(|a, b| a.rule == b.rule) {
                let (first, mut row) = (words.len(), NONE);
                for key in of_rule {
                    let text = &mut bytes[start..key.end as usize];
                    start = key.end as usize;
                    let form = forms.get(key.form as usize).unwrap_or(&NONE);
                    text[KEY_HEAD - 4..KEY_HEAD].copy_from_slice(&form.to_le_bytes());
                    let (number, is_new) = self.keys.number(text);
                    if is_new {
                        self.meet(text, key.roles, place)?;
                    }
                    if row == NONE && key.roles.naming != 0 {
                        row = self.row_of(number, key.rule);
                    }
                    if key.form != NONE {
                        words.extend([u64::from(number) << 32, key.cost]);
                    } else if words.len() == first {
                        words.extend([u64::from(NONE) << 32, 0]);
                    }
                }
                words[first..].iter_mut().step_by(2).for_each(|word| *word |= u64::from(row));
            }
            if words.len() >= READ_WORDS {
                return Err(Error::argument("a request matches too many rules; the most is 490"));
            }
            let flags = u64::from(request.overflows) << 1 | u64::from(request.stamp.is_whole);
            words[1] = (place << 2 | flags) << LENGTH_BITS | words.len() as u64;
            self.span = (self.span.0.min(time), self.span.1.max(time));
            self.spool.push(&words)?;
        }
        self.requests += requests.len() as u64;
        Ok(())
    }

    #[inline(never)]
    fn meet(&mut self, key: &[u8], Roles { naming, hidden }: Roles, place: u64) -> Result<()> {
        let mut parts = ArrayVec::<_, MAX_KEY_PARTS>::new();
        let zone = unpack(key, &mut parts).0;
        let named = (0..).zip(&parts).filter(|(at, _)| naming >> at & 1 != 0);
        let named = named.map(|(at, &part)| (part, hidden >> at & 1 != 0));
        let client = match self.zones.get(zone) {
            None => self.clients.number(named, &KeyRules::default(), place),
            Some((_, None)) if naming == 0 => NONE,
            Some((rules, None)) => self.clients.number(named, rules, place),
            Some((rules, Some(identifier))) => {
                let identity = (zone as u32, identifier.identify(&whole(&parts))?.0);
                let client = self.identities.entry(identity).or_insert(NONE);
                if *client == NONE && naming != 0 {
                    *client = self.clients.number(named, rules, place);
                }
                *client
            }
        };
        self.owners.push((if naming == 0 { NONE } else { client }, NONE));
        Ok(())
    }

    #[inline(always)]
    fn row_of(&mut self, key: u32, rule: u32) -> u32 {
        let (client, row) = &mut self.owners[key as usize];
        if *row == NONE {
            *row = *self.row_numbers.entry((rule, *client)).or_insert_with(|| {
                self.rows.push(Row { rule, client: *client });
                self.rows.len() as u32 - 1
            });
        }
        *row
    }

    /// The zone of a key, and the call that charges it `cost`. Its parts are appended to `parts`.
    #[inline(always)]
    pub(crate) fn charge<'a, const N: usize>(
        &'a self,
        (key, cost): (u32, u64),
        parts: &mut ArrayVec<Key<'a>, N>,
    ) -> (usize, Call<'a>) {
        let (zone, form) = unpack(self.keys.get(key), parts);
        (zone, self.forms.call(form, cost))
    }

    /// The client that an item's key names, or else that of its row.
    pub(crate) fn client_of(&self, item: Item) -> u32 {
        let named = item.charge.map(|(key, _)| self.owners[key as usize].0);
        named.filter(|&client| client != NONE).unwrap_or(self.rows[item.row as usize].client)
    }

    /// How many different keys the zones were asked about.
    pub(crate) fn distinct_keys(&self) -> u64 {
        self.identities.len() as u64
    }
}

/// The zone and the form of a stored key. Its parts are appended to `parts`.
#[inline(always)]
fn unpack<'a, const N: usize>(key: &'a [u8], parts: &mut ArrayVec<Key<'a>, N>) -> (usize, usize) {
    let (head, mut rest) = key.split_at(KEY_HEAD);
    while let Some(part) = decode(&mut rest) {
        parts.push(part);
    }
    let field = |at: usize| u32::from_le_bytes(head.as_chunks().0[at]) as usize;
    (field(1), field(2))
}
