//! The Rust contender of `run`. It does what `contender.c` does, through the crate.

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use ratezone::http::{Gate, Header, Request};
use ratezone::{Config, Key, Login, Result, Zone, key};

/// Calls `call` on each of `keys` in turn, and gives how many of `calls` were allowed.
#[inline(never)]
fn spin<K: Copy>(keys: &[K], calls: usize, call: impl Fn(K) -> Result<bool>) -> Result<usize> {
    let mut allowed = 0;
    for _ in 0..calls / keys.len() {
        for &key in keys {
            allowed += usize::from(call(key)?);
        }
    }
    Ok(allowed)
}

fn round<'k, K: Copy + Into<Key<'k>>>(
    zone: &Zone,
    call: &str,
    keys: &[K],
    calls: usize,
) -> Result<usize> {
    match call {
        "allow" => spin(keys, calls, |key| zone.allow(key)),
        "login" => spin(keys, calls, |key| {
            let login = Login::new(key, Ipv4Addr::new(10, 0, 0, 0));
            let tried = zone.attempt(&login)?;
            black_box(zone.success(&login)?);
            Ok(black_box(&tried).allowed)
        }),
        "reserve" => spin(keys, calls, |key| {
            let hold = zone.reserve(key, 10)?;
            black_box(hold.settle(7)?);
            Ok(hold.allowed())
        }),
        "acquire" => spin(keys, calls, |key| Ok(zone.acquire(key)?.allowed())),
        // Every field is worked out, as it is for a caller in C.
        _ => spin(keys, calls, |key| Ok(black_box(&zone.check(key)?).allowed)),
    }
}

fn http(gate: &Gate, peer: Ipv4Addr) -> bool {
    let headers: [Header<'_>; _] =
        [(b"Host", b"example.com"), (b"User-Agent", b"curl/8"), (b"Accept", b"*/*")];
    let request =
        Request { headers: &headers, ..Request::new("GET", "/api/items?page=2", IpAddr::V4(peer)) };
    let (verdict, mut count) = (gate.check(black_box(&request)), 0);
    verdict.headers(200, |name, value| {
        black_box((name, value));
        count += 1;
    });
    verdict.allowed() && count == 2
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let [_, config, directory, keys_file, form] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: contender CONFIG DIRECTORY KEYS_FILE FORM".into());
    };
    let limiter = ratezone::embedded(&Config::load(config)?, Some(directory.as_ref()))?;
    let gate = Gate::new(&limiter)?;
    let letters = std::fs::read_to_string(keys_file)?;
    let texts: Vec<_> = letters.lines().collect();
    let lines = || texts.iter();
    let addresses: Vec<Ipv4Addr> = lines().map_while(|text| text.parse().ok()).collect();
    let integers: Vec<u64> = lines().map_while(|text| text.parse().ok()).collect();
    let pairs: Vec<_> = lines().map_while(|text| text.split_once('\t')).collect();

    for line in std::io::stdin().lines() {
        let line = line?;
        let [call, zone, first, keys, calls] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err("expected: CALL ZONE FIRST KEYS CALLS".into());
        };
        let (zone, first, calls) = (limiter.zone(zone)?, first.parse()?, calls.parse()?);
        let range = first..first + keys.parse::<usize>()?;
        let started = Instant::now();
        let allowed =
            match (call, form.as_str()) {
                ("http", _) => spin(&addresses[range], calls, |peer| Ok(http(&gate, peer)))?,
                ("allow", "pair") => spin(&pairs[range], calls, |(a, b)| zone.allow(key!(a, b)))?,
                (_, "pair") => spin(&pairs[range], calls, |(a, b)| {
                    Ok(black_box(&zone.check(key!(a, b))?).allowed)
                })?,
                (_, "integer") => round(&zone, call, &integers[range], calls)?,
                (_, "ipv4") => round(&zone, call, &addresses[range], calls)?,
                _ => round(&zone, call, &texts[range], calls)?,
            };
        println!("{} {allowed}", started.elapsed().as_nanos());
    }
    Ok(())
}
