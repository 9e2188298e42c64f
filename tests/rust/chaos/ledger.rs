//! The calls that the workers make, and a record of the answers that outlives them.
//!
//! Nothing refills during the test, so each pass of a key leaves another `remaining`. One that
//! comes twice shows a lost charge or a lost key, however many calls were cut short around it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ratezone::{Decision, Limiter, Transport, Zone};

use crate::support::{SharedCount, shared_words, used};

const BUCKET: &str = "rate = '1/day', capacity = LIMIT";
const LOG: &str = "algorithm = 'sliding-log', rate = 'LIMIT/day'";
/// Workers use this many keys of a book at a time.
const KEYS_IN_USE: u64 = 4;

/// Keys that are charged in each of some zones, all or none.
struct Book {
    zones: &'static [(&'static str, &'static str)],
    limit: u64,
    keys: u64,
    /// For each key: calls that may have charged it, calls that did, and whether one was refused.
    counts: &'static [[AtomicU64; 3]],
    /// For each key, a bit for each `remaining` that a pass has left.
    seen: &'static [AtomicU64],
}

impl Book {
    fn new(zones: &'static [(&'static str, &'static str)], limit: u64, keys: u64) -> Self {
        let counts = shared_words(3 * keys as usize).as_chunks().0;
        Self {
            zones,
            limit,
            keys,
            counts,
            seen: shared_words((keys * limit).div_ceil(64) as usize),
        }
    }

    fn open(&self, limiter: &Limiter) -> Vec<Zone> {
        self.zones.iter().map(|zone| limiter.zone(zone.0).unwrap()).collect()
    }

    fn call(&self, zones: &[Zone], key: u64) -> Decision {
        let [possible, certain, refused] = &self.counts[key as usize];
        let limiter = zones[0].limiter();
        possible.fetch_add(1, SeqCst);
        let decision = match zones {
            [zone] => zone.check(key),
            // Either order, which must not deadlock.
            [a, b] if certain.load(SeqCst) % 2 == 0 => {
                limiter.check_all(&[a.request(key), b.request(key)])
            }
            [a, b] => limiter.check_all(&[b.request(key), a.request(key)]),
            _ => unreachable!("a book has one zone or two"),
        }
        .unwrap();
        if decision.degraded() {
            // The daemon may have charged a call that it never answered.
            possible.fetch_sub((limiter.transport() == Transport::Shared).into(), SeqCst);
        } else if decision.allowed {
            assert!(decision.remaining < self.limit, "key {key}: {decision:?}");
            let at = key * self.limit + decision.remaining;
            let before = self.seen[at as usize / 64].fetch_or(1 << (at % 64), SeqCst);
            assert!(before >> (at % 64) & 1 == 0, "a charge of key {key} was lost: {decision:?}");
            certain.fetch_add(1, SeqCst);
        } else {
            possible.fetch_sub(1, SeqCst);
            refused.store(1, SeqCst);
        }
        decision
    }

    fn balance(&self, limiter: &Limiter, totals: &mut Totals) {
        let zones = self.open(limiter);
        for (key, counts) in (0u64..).zip(self.counts) {
            let [possible, certain, refused] = counts.each_ref().map(|count| count.load(SeqCst));
            let (charged, name) = (used(&zones[0], key), zones[0].name());
            assert!(
                zones.iter().all(|zone| used(zone, key) == charged),
                "{name} {key} is half charged"
            );
            let range = certain..=possible.min(self.limit);
            assert!(range.contains(&charged), "{name} {key} has {charged} charges, not {range:?}");
            assert!(refused == 0 || charged == self.limit, "{name} {key} was refused at {charged}");
            totals.keys += u64::from(charged > 0);
            totals.refused_keys += refused;
            totals.passes += certain;
            totals.unanswered_charges += charged - certain;
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub keys: u64,
    pub refused_keys: u64,
    passes: u64,
    unanswered_charges: u64,
}

pub struct Ledger {
    books: [Book; 4],
    /// Each step of it brings new keys into use.
    pub turn: SharedCount,
}

/// The zones of each book, on one limiter.
pub type Handles = [Vec<Zone>; 4];

impl Ledger {
    /// Keys that are always contended, and for each of `turns` some that are new and soon spent.
    pub fn new(turns: u64) -> Self {
        let books = [
            Book::new(&[("hot", BUCKET)], 1 << 30, KEYS_IN_USE),
            Book::new(&[("hot-left", BUCKET), ("hot-right", BUCKET)], 1 << 30, KEYS_IN_USE),
            Book::new(&[("new", BUCKET)], 40, KEYS_IN_USE * turns),
            Book::new(&[("new-left", BUCKET), ("new-right", LOG)], 5, KEYS_IN_USE * turns),
        ];
        Self { books, turn: SharedCount::new() }
    }

    /// A configuration with room for every key, and `spare` KiB more in each zone.
    pub fn config(&self, mut spare: impl FnMut() -> u64) -> String {
        let mut text = "snapshot_interval = '100ms'\n".to_owned();
        for book in &self.books {
            // A degraded `check_all` that passes is charged for the keys that it can reach.
            let on_error = if book.zones.len() > 1 { "deny" } else { "allow" };
            for &(name, settings) in book.zones {
                let size = 64 + book.keys / if settings == LOG { 4 } else { 12 } + spare();
                let settings = settings.replace("LIMIT", &book.limit.to_string());
                text += &format!(
                    "zones.{name} = {{ {settings}, size = '{size}k', on_error = '{on_error}' }}\n"
                );
            }
        }
        text
    }

    pub fn open(&self, limiter: &Limiter) -> Handles {
        self.books.each_ref().map(|book| book.open(limiter))
    }

    /// Makes one call, and checks its answer against all before it.
    pub fn call(&self, handles: &Handles, random: &mut fastrand::Rng) -> Decision {
        let index = random.usize(..self.books.len());
        let book = &self.books[index];
        let first = (self.turn.get() * KEYS_IN_USE).min(book.keys - KEYS_IN_USE);
        book.call(&handles[index], first + random.u64(..KEYS_IN_USE))
    }

    /// Checks every key's usage against the answers given, once no process is at work.
    pub fn balance(&self, limiter: &Limiter) -> Totals {
        let mut totals = Totals::default();
        self.books.iter().for_each(|book| book.balance(limiter, &mut totals));
        totals
    }
}
