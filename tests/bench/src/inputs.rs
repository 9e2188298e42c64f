//! Keys and traffic as users have them, against `governor`, and on the socket.

use std::hash::Hash;
use std::hint::black_box;
use std::net::Ipv6Addr;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::clock::QuantaUpkeepClock;
use governor::{Quota, RateLimiter};
use ratezone::{Key, Request, Zone};

use crate::measure::{self, fill, geometric_mean, medians, size_for, time_calls};
use crate::servers::Daemon;

const KEYS: usize = 10_000;
/// Slow enough that a key is still live when its turn comes again, as `governor`'s keys are.
const LIMIT: &str = "rate = \"1/s\"\ncapacity = 1000000000";

fn quota() -> Quota {
    Quota::per_second(NonZeroU32::MIN)
        .allow_burst(NonZeroU32::new(1_000_000_000).expect("not zero"))
}

/// Gives a key of one type to the zone, in the parts that it has.
trait Input: Hash + Eq + Clone + Send + Sync {
    fn parts(&self) -> ([Key<'_>; 2], usize);
}

macro_rules! input {
    ($($type:ty => |$key:ident| $parts:expr, $count:literal;)*) => {$(
        impl Input for $type {
            #[inline(always)]
            fn parts(&self) -> ([Key<'_>; 2], usize) {
                let $key = self;
                ($parts, $count)
            }
        }
    )*};
}

input! {
    String => |key| [key.into(); 2], 1;
    u64 => |key| [(*key).into(); 2], 1;
    Ipv6Addr => |key| [(*key).into(); 2], 1;
    (String, String) => |key| [(&key.0).into(), (&key.1).into()], 2;
}

#[inline(always)]
fn key_of<'a>(parts: &'a ([Key<'a>; 2], usize)) -> Key<'a> {
    if parts.1 == 1 { parts.0[0] } else { Key::Parts(&parts.0) }
}

struct Table {
    clock: QuantaUpkeepClock,
    ratios: Vec<[f64; 2]>,
}

pub fn run() {
    println!("\nInputs: ns a call, and how many times as long governor takes as allow()\n");
    println!(
        "| Keys | Count | `allow()` | `check()` | governor | Ratio | tuned | Ratio | Socket, batched |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    let clock =
        QuantaUpkeepClock::from_interval(Duration::from_millis(1)).expect("one upkeep thread");
    let (mut table, mut random) =
        (Table { clock, ratios: Vec::new() }, fastrand::Rng::with_seed(11));
    let mut texts = |count, length| -> Vec<String> {
        (0..count).map(|_| (0..length).map(|_| random.alphanumeric()).collect()).collect()
    };
    for length in [4, 12, 20, 64, 200] {
        let keys = texts(KEYS, length);
        table.row(&format!("text of {length} bytes"), "text", &keys, &keys);
    }
    let tokens = texts(KEYS, 43);
    table.row("secret tokens", "secret", &tokens, &tokens);
    let mail: Vec<_> = texts(KEYS, 9).iter().map(|name| format!("{name}@example.org")).collect();
    table.row("mail addresses", "email", &mail, &mail);
    let routes = ["GET /search", "POST /v1/orders", "GET /v1/items"].into_iter().cycle();
    let pairs: Vec<_> = routes.map(str::to_owned).zip(tokens).collect();
    table.row("a route and a token", "text", &pairs, &pairs);

    let uuid = |bits: u128| {
        let hex = format!("{bits:032x}");
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    };
    let uuids: Vec<_> = (0..KEYS).map(|_| uuid(random.u128(..))).collect();
    table.row("UUIDs", "text", &uuids, &uuids);
    let numbers: Vec<_> = (0..KEYS).map(|_| random.u64(..1_000_000_000)).collect();
    table.row("integers", "text", &numbers, &numbers);
    let networks: Vec<_> =
        (0..KEYS).map(|_| Ipv6Addr::from_bits(0x2001 << 112 | random.u128(..) >> 16)).collect();
    table.row("IPv6", "ip", &networks, &networks);

    // A key's share of the traffic is inverse to its rank.
    let all = measure::text_keys(1_000_000);
    let zipf: Vec<_> = (0..all.len())
        .map(|_| all[(all.len() as f64).powf(random.f64()) as usize - 1].clone())
        .collect();
    table.row("Zipf traffic", "text", &all, &zipf);
    let all = measure::text_keys(10_000_000);
    let sample: Vec<_> = (0..1_000_000).map(|_| all[random.usize(..all.len())].clone()).collect();
    table.row("even traffic", "text", &all, &sample);
    table.flood(&all);

    let mean = |index: usize| {
        geometric_mean(&table.ratios.iter().map(|cell| cell[index]).collect::<Vec<_>>())
    };
    println!(
        "\nGeometric mean: {:.2}x against governor, and {:.2}x against it tuned",
        mean(0),
        mean(1)
    );
}

/// Nanoseconds a key, in batches of 100.
fn time_batches<K: Input>(zone: &Zone, traffic: &[K]) -> f64 {
    let (traffic, start) = (&traffic[..KEYS], Instant::now());
    for batch in traffic.chunks(100) {
        let parts: Vec<_> = batch.iter().map(K::parts).collect();
        let requests: Vec<Request<'_>> =
            parts.iter().map(|parts| zone.request(key_of(parts))).collect();
        zone.limiter()
            .check_each(&requests, |result| assert!(result.expect("a valid key").allowed));
    }
    start.elapsed().as_secs_f64() * 1e9 / traffic.len() as f64
}

impl Table {
    fn row<K: Input>(&mut self, name: &str, kind: &str, all: &[K], traffic: &[K]) {
        let daemon = Daemon::start(&format!(
            "[zones.bench]\n{LIMIT}\nkey = {kind:?}\n{}",
            size_for(all.len(), 64)
        ));
        let (zone, remote) = (daemon.zone("shared", "bench"), daemon.zone("socket", "bench"));
        let plain = RateLimiter::keyed(quota());
        let hasher = foldhash::fast::RandomState::default();
        let tuned = RateLimiter::dashmap_with_clock_and_hasher(quota(), self.clock.clone(), hasher);
        let allow = |key: &K| zone.allow(key_of(&key.parts())).expect("a valid key");
        let check =
            |key: &K| black_box(&zone.check(key_of(&key.parts())).expect("a valid key")).allowed;
        let (plain, tuned) =
            (|key: &K| plain.check_key(key).is_ok(), |key: &K| tuned.check_key(key).is_ok());
        fill(all, |key| allow(key) && plain(key) && tuned(key));
        let times = medians([
            &mut || time_calls(traffic, 1, true, allow),
            &mut || time_calls(traffic, 1, true, check),
            &mut || time_calls(traffic, 1, true, plain),
            &mut || time_calls(traffic, 1, true, tuned),
            &mut || time_batches(&remote, traffic),
        ]);
        self.print(name, all.len(), times);
    }

    /// Each round has keys of its own. `governor` is never full: it grows by all of them.
    fn flood(&mut self, keys: &[String]) {
        let daemon = Daemon::start("zones.bench = { rate = \"1000/day\" }");
        let (zone, remote) = (daemon.zone("shared", "bench"), daemon.zone("socket", "bench"));
        let (hasher, quota) =
            (foldhash::fast::RandomState::default(), Quota::per_hour(NonZeroU32::MIN));
        let (plain, tuned) = (
            RateLimiter::keyed(quota),
            RateLimiter::dashmap_with_clock_and_hasher(quota, self.clock.clone(), hasher),
        );
        let (filling, rest) = keys.split_at(400_000);
        fill(filling, |key| zone.allow(key).expect("a valid key"));
        let unused = std::cell::RefCell::new(rest.chunks(120_000));
        let fresh = || unused.borrow_mut().next().expect("there are keys for every round");
        let time = |call: &dyn Fn(&String) -> bool| {
            let (keys, start) = (fresh(), Instant::now());
            assert!(keys.iter().all(call), "a new key was refused");
            start.elapsed().as_secs_f64() * 1e9 / keys.len() as f64
        };
        let times = medians([
            &mut || time(&|key| zone.allow(key).expect("a valid key")),
            &mut || time(&|key| zone.check(key).expect("a valid key").allowed),
            &mut || time(&|key| plain.check_key(key).is_ok()),
            &mut || time(&|key| tuned.check_key(key).is_ok()),
            &mut || time_batches(&remote, fresh()),
        ]);
        self.print("a full zone, every key new", 160_000, times);
    }

    fn print(&mut self, name: &str, count: usize, [allow, check, plain, tuned, socket]: [f64; 5]) {
        self.ratios.push([plain / allow, tuned / allow]);
        println!(
            "| {name} | {count} | {allow:.1} | {check:.1} | {plain:.1} | {:.2} | {tuned:.1} | {:.2} | {socket:.0} |",
            plain / allow,
            tuned / allow
        );
    }
}
