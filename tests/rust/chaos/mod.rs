//! Workers and daemon are killed and stopped at random, under load, resizes and snapshots.
//!
//! `RATEZONE_CHAOS_SIGNALS=10000` with `--nocapture` makes a long run and prints its figures.
//! `RATEZONE_SEED` changes the choices. Where each signal lands is up to the scheduler.

mod ledger;
mod workers;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};

use ledger::Ledger;
use ratezone::{Counter, ErrorKind, Transport};
use rustix::process::{Pid, Signal, kill_process};
use workers::{Pulse, Role, Stage};

use crate::support::{Child, SharedCount, Site, Watchdog, fork, setting, total, wait_until};

const ROLES: [Role; 6] = [
    Role::Daemon,
    Role::Mapped,
    Role::Socket,
    Role::OtherPids,
    Role::OtherPidsAndClock,
    Role::Parent,
];
/// A process that runs and gives no answer for this long has hung.
const HANG: Duration = Duration::from_secs(30);
const LULL: Duration = Duration::from_millis(5);
const SNAPSHOT: &str = "ratezone.snapshot";

/// One role, and the process that now has it.
struct Seat {
    role: Role,
    pulse: Pulse,
    answers: u64,
    answered_at: Instant,
    stopped_until: Option<Instant>,
    /// The daemon is left alone for a while after each signal, or it would never save.
    spared_until: Instant,
    kills: u64,
    stops: u64,
}

impl Seat {
    fn new(role: Role, pulse: Pulse) -> Self {
        let now = Instant::now();
        Self {
            role,
            pulse,
            answers: 0,
            answered_at: now,
            stopped_until: None,
            spared_until: now,
            kills: 0,
            stops: 0,
        }
    }

    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pulse.pid.load(SeqCst) as i32)
    }

    fn send(&self, signal: Signal) {
        kill_process(self.pid().unwrap(), signal).unwrap();
    }

    fn watch(&mut self) {
        let (now, answers) = (Instant::now(), self.pulse.answers.get());
        if std::mem::replace(&mut self.answers, answers) != answers {
            self.answered_at = now;
        }
    }

    /// Only a process that has just answered is struck, so that no kill hides a hang.
    fn is_at_work(&self, since: Instant) -> bool {
        self.answered_at > since.max(self.spared_until)
            && self.stopped_until.is_none()
            && self.pid().is_some()
    }
}

struct Chaos {
    /// First, so that the processes end before their directory goes.
    launchers: VecDeque<Child<()>>,
    site: Site,
    stage: Stage,
    seats: [Seat; ROLES.len()],
    random: fastrand::Rng,
    struck_at: Instant,
    saved_at: Option<SystemTime>,
    snapshots: u64,
}

fn spawn_daemon(site: &mut Site) -> Pid {
    let directory = site.path().to_owned();
    let log = File::options().create(true).append(true).open(directory.join("log")).unwrap();
    site.spawn_daemon(|command| {
        _ = command.arg("--state-dir").arg(directory.join("state")).stderr(log)
    })
}

impl Chaos {
    fn start(signals: u64, seed: u64) -> Self {
        let (mut site, ledger, daemon) = (Site::empty(), Ledger::new(signals), Pulse::new());
        site.configure(&ledger.config(|| 0));
        daemon.set_pid(spawn_daemon(&mut site));
        site.await_daemon();
        let stage = Stage {
            socket: ledger.open(&site.connect(Transport::Socket)),
            ledger,
            daemon,
            degraded_mapped: SharedCount::new(),
            degraded_socket: SharedCount::new(),
            orphans: SharedCount::new(),
            is_over: SharedCount::new(),
            faults: File::options()
                .create(true)
                .append(true)
                .open(site.path().join("faults"))
                .unwrap(),
        };
        let mut chaos = Self {
            launchers: VecDeque::new(),
            site,
            stage,
            seats: ROLES.map(|role| {
                Seat::new(role, if role == Role::Daemon { daemon } else { Pulse::new() })
            }),
            random: fastrand::Rng::with_seed(seed),
            struck_at: Instant::now(),
            saved_at: None,
            snapshots: 0,
        };
        (1..ROLES.len()).for_each(|index| chaos.launch(index));
        chaos
    }

    fn launch(&mut self, index: usize) {
        let Seat { role, pulse, .. } = self.seats[index];
        self.launchers.push_back(self.stage.launch(&self.site, role, pulse, self.random.u64(..)));
        self.launchers.retain_mut(|launcher| !launcher.has_ended());
    }

    fn signals(&self) -> u64 {
        self.seats.iter().map(|seat| seat.kills + seat.stops).sum()
    }

    fn snapshot(&self) -> PathBuf {
        self.site.path().join("state").join(SNAPSHOT)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.site.path().join(name)).unwrap()
    }

    /// Ends the stops whose time is up, some by a kill, and fails on any fault so far.
    fn watch(&mut self) {
        assert_eq!(self.read("faults"), "");
        for index in 0..ROLES.len() {
            let seat = &mut self.seats[index];
            seat.watch();
            if seat.answered_at.elapsed() > HANG {
                let (role, log) = (seat.role, self.read("log"));
                let ending: Vec<_> = log.lines().rev().take(5).collect();
                panic!("{role:?} gives no answer; the daemon's log, last line first: {ending:#?}");
            }
            if seat.stopped_until.take_if(|until| *until <= Instant::now()).is_some() {
                if self.random.u8(..3) == 0 { self.kill(index) } else { seat.send(Signal::CONT) }
            }
        }
        let saved_at = self.snapshot().metadata().and_then(|file| file.modified()).ok();
        self.snapshots += u64::from(std::mem::replace(&mut self.saved_at, saved_at) != saved_at);
    }

    /// Kills a process, and starts its successor.
    fn kill(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        seat.kills += 1;
        if seat.role == Role::Daemon {
            let status = self.site.end_daemon(Signal::KILL);
            assert_eq!(status.signal(), Some(libc::SIGKILL), "{}", self.read("log"));
            self.stage.daemon.set_pid(spawn_daemon(&mut self.site));
        } else {
            seat.send(Signal::KILL);
            self.launch(index);
        }
    }

    /// Waits for a process to strike. A lull means that a stopped one holds a key, and now and
    /// then that stop is made to outlast the patience of those who wait.
    fn choose(&mut self) -> usize {
        let mut prolongs = self.random.u8(..5) == 0 || self.stage.degraded_mapped.get() == 0;
        loop {
            self.watch();
            let index = self.random.usize(..ROLES.len());
            if self.seats[index].is_at_work(self.struck_at) {
                return index;
            }
            if prolongs && self.seats.iter().all(|seat| seat.answered_at.elapsed() > LULL) {
                prolongs = false;
                for seat in &mut self.seats {
                    let end = seat.answered_at + Duration::from_millis(700);
                    seat.stopped_until = seat.stopped_until.map(|until| until.max(end));
                }
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// Kills or stops one process.
    fn strike(&mut self, may_stop: bool) {
        self.stage.ledger.turn.add(1);
        let index = self.choose();
        self.struck_at = Instant::now();
        let (seat, random) = (&mut self.seats[index], &mut self.random);
        let is_daemon = seat.role == Role::Daemon;
        if is_daemon {
            seat.spared_until = self.struck_at + Duration::from_millis(random.u64(..250));
        }
        if may_stop && random.bool() {
            // Socket clients give up on a silent daemon after two seconds.
            let milliseconds =
                if is_daemon && random.u8(..30) == 0 { 2200 } else { random.u64(..20) };
            seat.send(Signal::STOP);
            seat.stopped_until = Some(self.struck_at + Duration::from_millis(milliseconds));
            seat.stops += 1;
        } else {
            self.kill(index);
        }
    }

    /// Starts a process that gives zones new sizes by reload, over and over.
    fn keep_resizing(&mut self, reloads: SharedCount) -> Child<()> {
        let mut random = self.random.fork();
        let resize = || {
            while self.stage.is_over.get() == 0 {
                self.site.configure(&self.stage.ledger.config(|| 32 * random.u64(..2)));
                match ratezone::daemon::reload(Some(self.site.path())) {
                    Ok(_) => reloads.add(1),
                    Err(error) if matches!(error.kind(), ErrorKind::NoDaemon | ErrorKind::Io) => {}
                    Err(error) => {
                        assert!(error.message().contains("still being resized"), "{error}")
                    }
                }
                std::thread::sleep(Duration::from_millis(random.u64(..40)));
            }
        };
        fork(|| self.stage.reporting(resize))
    }

    /// Lets every process answer once more, and then ends the workers.
    fn calm_down(&mut self) {
        let since = Instant::now();
        wait_until("every process is at work again", || {
            self.watch();
            self.seats.iter().all(|seat| seat.is_at_work(since))
        });
        self.stage.is_over.add(1);
        self.launchers.drain(..).for_each(Child::join);
    }
}

#[test]
fn random_kills_and_stops_of_workers_and_daemon_lose_no_charge_and_hang_nobody() {
    let signals = setting("RATEZONE_CHAOS_SIGNALS", 400).max(1);
    let _watchdog = Watchdog::alone_with(Duration::from_millis(100 * signals));
    let (started, reloads) = (Instant::now(), SharedCount::new());
    let mut chaos = Chaos::start(signals, setting("RATEZONE_SEED", 1));
    let resizer = chaos.keep_resizing(reloads);

    (0..signals / 4).for_each(|_| chaos.strike(false));
    assert_eq!(chaos.stage.degraded_mapped.get(), 0, "deaths alone degraded a mapped worker");
    let has_seen_everything = |chaos: &Chaos| {
        chaos.seats.iter().all(|seat| seat.kills > 0 && seat.stops > 0)
            && chaos.stage.degraded_mapped.get() > 0
            && [reloads.get(), chaos.snapshots, chaos.stage.orphans.get()]
                .iter()
                .all(|&count| count > 1)
    };
    while chaos.signals() < signals || !has_seen_everything(&chaos) {
        chaos.strike(true);
    }
    chaos.calm_down();
    resizer.join();
    assert_eq!(chaos.read("faults"), "");

    // With nobody stopped, a reload finishes any resize.
    ratezone::daemon::reload(Some(chaos.site.path())).unwrap();
    assert_eq!(ratezone::daemon::problems(Some(chaos.site.path())).unwrap(), [""; 0]);
    assert!(chaos.site.end_daemon(Signal::TERM).success(), "{}", chaos.read("log"));
    let Chaos { site, stage, .. } = &chaos;
    assert_eq!(chaos.read("log").lines().find(|line| line.contains("damaged")), None);
    site.recover();
    site.assert_sound();
    let limiter = site.connect(Transport::Shared);
    let totals = stage.ledger.balance(&limiter);
    assert!(totals.refused_keys > 0, "{totals:?}");
    assert_eq!(total(&limiter, Counter::Evicted), 0);
    assert_eq!(site.table_files().len(), limiter.stats(None).unwrap().len());

    let rebooted = Site::empty();
    rebooted.restore(&stage.ledger.config(|| 0), Some(&chaos.snapshot()));
    assert_eq!(stage.ledger.balance(&rebooted.connect(Transport::Shared)), totals);

    let struck: BTreeMap<_, _> =
        chaos.seats.iter().map(|seat| (seat.role, (seat.kills, seat.stops))).collect();
    println!(
        "{} signals in {:.0?}; kills and stops: {struck:?}",
        chaos.signals(),
        started.elapsed()
    );
    println!(
        "{} reloads, {} snapshots, {} orphans",
        reloads.get(),
        chaos.snapshots,
        stage.orphans.get()
    );
    println!(
        "degraded: {} mapped, {} on the socket",
        stage.degraded_mapped.get(),
        stage.degraded_socket.get()
    );
    println!("{totals:?}");
}
