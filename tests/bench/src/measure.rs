//! Timing on a noisy machine: contenders take turns, and each gets the median of its rounds.

use std::net::Ipv4Addr;
use std::sync::Barrier;
use std::time::Instant;

use ratezone::{Config, Limiter};
use tempfile::TempDir;

const ROUNDS: usize = 15;

/// A limit that no benchmark reaches.
pub const GENEROUS: &str = r#"rate = "1000000000/s""#;

/// The median result of each contender, once each round is brought to the pace of the median round.
/// A busy host slows whole rounds, and plain medians could then come from rounds that differ.
pub fn medians<const N: usize>(contenders: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let mut rounds = [[0.0; N]; ROUNDS];
    for (round, results) in rounds.iter_mut().enumerate() {
        // Each round starts with the next contender.
        for index in (round..round + N).map(|turn| turn % N) {
            results[index] = contenders[index]();
        }
    }
    let median = |mut figures: [f64; ROUNDS]| {
        figures.sort_by(f64::total_cmp);
        figures[ROUNDS / 2]
    };
    let pace = median(rounds.map(|round| geometric_mean(&round)));
    std::array::from_fn(|it| pace * median(rounds.map(|round| round[it] / geometric_mean(&round))))
}

pub fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

/// Nanoseconds a call, as each of `workers` threads sees it, going round `keys` from different
/// starts. Every call must give `expected`.
pub fn time_calls<K: Sync>(
    keys: &[K],
    workers: usize,
    expected: bool,
    call: impl Fn(&K) -> bool + Sync,
) -> f64 {
    let calls = keys.len().max(200_000);
    let barrier = Barrier::new(workers);
    let work = |worker: usize| {
        let mut next = keys.len() * worker / workers;
        // A thread's first call sets it up.
        call(&keys[next]);
        barrier.wait();
        let (start, mut wrong) = (Instant::now(), 0);
        for _ in 0..calls {
            wrong += usize::from(call(std::hint::black_box(&keys[next])) != expected);
            next = if next + 1 == keys.len() { 0 } else { next + 1 };
        }
        assert_eq!(wrong, 0, "calls did not all give {expected}");
        start.elapsed().as_secs_f64() * 1e9 / calls as f64
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..workers).map(|worker| scope.spawn(move || work(worker))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a worker panicked"))
            .fold(0.0, f64::max)
    })
}

/// Calls `call` once on each key, in an order that is not the timed one.
pub fn fill<K>(keys: &[K], call: impl Fn(&K) -> bool) {
    let mut order: Vec<&K> = keys.iter().collect();
    fastrand::Rng::with_seed(7).shuffle(&mut order);
    assert!(order.into_iter().all(call), "a new key was refused");
}

/// Distinct numbers with no pattern.
fn scattered(count: usize) -> impl Iterator<Item = u32> {
    (1..=count as u32).map(|index| {
        let mixed = index.wrapping_mul(0x9e37_79b1);
        (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b)
    })
}

/// Keys such as `user:1234567890`.
pub fn text_keys(count: usize) -> Vec<String> {
    scattered(count).map(|number| format!("user:{number}")).collect()
}

pub fn ipv4_keys(count: usize) -> Vec<Ipv4Addr> {
    scattered(count).map(Ipv4Addr::from_bits).collect()
}

/// The `size` setting that holds `keys` keys of `bytes` each: the default, or as little as will do.
pub fn size_for(keys: usize, bytes: usize) -> String {
    format!("size = \"{}MiB\"", (keys * bytes).div_ceil(16_000 * 64).max(10))
}

pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").expect("/dev/shm takes a directory")
}

/// Real zone files, with a zone for each name and list of settings.
pub fn zones(zones: &[(&str, &[&str])]) -> (Limiter, TempDir) {
    let table =
        |(name, settings): &(&str, &[&str])| format!("[zones.{name}]\n{}\n", settings.join("\n"));
    let config =
        Config::parse(&zones.iter().map(table).collect::<String>()).expect("a valid config");
    let directory = scratch();
    (ratezone::embedded(&config, Some(directory.path())).expect("room for the zones"), directory)
}
