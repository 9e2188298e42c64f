//! A check in shared memory allocates nothing and makes no system call.

use std::net::Ipv4Addr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ratezone::{Call, Counter, Rate, Transport, Zone, key};

use crate::support::{ALLOCATIONS, Algorithm, Fate, Site, Watchdog, fork, stats};

/// A small zone of each algorithm and of each kind of key, on the real clock.
fn zones(site: &Site) -> Vec<Zone> {
    let kinds = ["text", "secret", "account", "email", "ip"].into_iter().cycle();
    let zone = |(algorithm, kind): (Algorithm, _)| {
        algorithm.zone(&format!("{algorithm:?}"), 3, &format!(", size = '32k', key = '{kind}'"))
    };
    site.publish(&Algorithm::all().zip(kinds).map(zone).collect::<String>());
    let limiter = site.connect(Transport::Shared);
    Algorithm::all().map(|algorithm| limiter.zone(&format!("{algorithm:?}")).unwrap()).collect()
}

/// Every call, on keys that are new, known, refused, and so many that they evict.
fn exercise(zones: &[Zone], rounds: u32) {
    static RATE: LazyLock<Rate> = LazyLock::new(|| "2/hour".parse().unwrap());
    let own_limit = Call::new().rate(*RATE);
    for (round, zone) in (0..rounds).flat_map(|round| zones.iter().map(move |zone| (round, zone))) {
        let address = Ipv4Addr::from(0x0a00_0000 + round);
        let mut email = *b"Someone.With.A.Long.Name.000+tag@Example.org";
        email[25..28].copy_from_slice(&[100, 10, 1].map(|unit| b'0' + (round / unit % 10) as u8));
        let key: ratezone::Key<'_> =
            if zone.name() == "SlidingInParts" { address.into() } else { (&email).into() };
        let requests = [zone.request(key); 2];
        zone.allow(key).unwrap();
        zone.check_with(key, own_limit).unwrap();
        zone.limiter().check_all(&requests).unwrap();
        zone.limiter().check_each(&requests, |result| _ = result.unwrap());
        zone.peek(key, 1).and(zone.refund(key, 1)).and(zone.charge(key, 2)).unwrap();
        zones[0].check(key!("GET /search", round, address)).unwrap();
    }
}

#[test]
fn no_call_allocates() {
    let _watchdog = Watchdog::start();
    let site = Site::empty();
    let zones = zones(&site);
    exercise(&zones, 1);
    let before = ALLOCATIONS.get();
    exercise(&zones, 1000);
    assert_eq!(ALLOCATIONS.get(), before);
    for stats in zones.iter().map(stats) {
        assert!(stats.count(Counter::Denied) > 0 && stats.count(Counter::Evicted) > 0, "{stats:?}");
    }
    assert!(ALLOCATIONS.get() > before, "the allocator does not count");
}

/// Runs `work` in a child, after `warm_up`, where any system call but `spared` is fatal.
fn makes_a_system_call(spared: libc::c_long, warm_up: impl Fn(), work: impl Fn()) -> bool {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jt, k: u32| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 2, spared as u32),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_exit_group as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let mut child = fork::<()>(|| {
        warm_up();
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .and(rustix::thread::set_no_new_privs(true))
            .unwrap();
        // SAFETY: `program` and its filter outlive the call.
        let set = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        assert_eq!(set, 0, "cannot set a seccomp filter");
        work();
        // SAFETY: it ends the process, with no write of a result.
        unsafe { libc::_exit(0) }
    });
    match child.fate() {
        Fate::Exited(0) => false,
        Fate::Killed(libc::SIGSYS) => true,
        other => panic!("{other:?}"),
    }
}

#[test]
fn no_call_makes_a_system_call() {
    let _watchdog = Watchdog::start();
    let site = Site::empty();
    let zones = zones(&site);
    // On a host whose clock source has no vDSO, reading the time is a system call for everyone.
    let read_clock = || _ = std::hint::black_box(Instant::now());
    let spared = match makes_a_system_call(libc::SYS_exit_group, || (), read_clock) {
        true => libc::SYS_clock_gettime,
        false => libc::SYS_exit_group,
    };
    assert!(makes_a_system_call(spared, || (), std::thread::yield_now));
    let busy_loop = || (0..200_000).for_each(|_| _ = zones[0].allow("hot").unwrap());
    let work = || (exercise(&zones, 1000), busy_loop()).0;
    // Once a second a worker looks whether its files were replaced, so a slow run is repeated.
    let verdict = (0..10).find_map(|_| {
        let started = Instant::now();
        let made_one = makes_a_system_call(spared, || exercise(&zones, 1), work);
        (!made_one || started.elapsed() < Duration::from_secs(1)).then_some(made_one)
    });
    assert_eq!(verdict, Some(false));
    assert!(stats(&zones[0]).count(Counter::Denied) > 190_000);
}
