//! Steady time: the monotonic clock, shifted to start out as Unix time.
//!
//! Reading it exactly costs more than the rest of a check. So a thread that checks many times in
//! one tick of the kernel's coarse clock may settle for a span: from its last exact reading to two
//! ticks after it, for as long as the coarse clock has not moved. Other threads are always exact.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use ratezone_core::algorithm::Now;
use ratezone_core::units::SECOND;

use crate::control::Header;
use crate::memory::One;

/// A thread reads the exact time this often in a tick before it settles for spans.
const EXACT_READS_PER_TICK: u32 = 64;
/// After this many spans it reads the exact time again, in case the coarse clock has stalled.
const SPANS_PER_READ: u32 = 1024;
/// A span may be this small a part of a limit's refill time, at most.
const SPANS_PER_REFILL: u64 = 100;
/// A step of the wall clock is noticed within this time.
const WALL_CHECK_INTERVAL: u64 = 1_000_000;

type Query = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> libc::c_int;

#[inline(always)]
fn query_raw(call: Query, clock: libc::clockid_t) -> [u64; 2] {
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: both calls write one `timespec`, and cannot fail for the clocks used here.
    let time = unsafe {
        call(clock, time.as_mut_ptr());
        time.assume_init()
    };
    [time.tv_sec as u64, time.tv_nsec as u64]
}

#[inline(always)]
fn query(call: Query, clock: libc::clockid_t) -> u64 {
    let [seconds, nanoseconds] = query_raw(call, clock);
    seconds.wrapping_mul(SECOND).wrapping_add(nanoseconds)
}

/// A number that changes with the coarse clock.
#[inline(always)]
fn tick() -> u64 {
    let [seconds, nanoseconds] = query_raw(libc::clock_gettime, libc::CLOCK_MONOTONIC_COARSE);
    seconds << 30 | nanoseconds
}

#[inline(always)]
fn read(clock: libc::clockid_t) -> u64 {
    query(libc::clock_gettime, clock)
}

fn span() -> u64 {
    2 * query(libc::clock_getres, libc::CLOCK_MONOTONIC_COARSE)
}

/// Whether a span will do for limits that refill in `refill_time` or more.
pub(crate) fn span_suits(refill_time: u64) -> bool {
    refill_time / SPANS_PER_REFILL >= span()
}

/// The wall clock minus this process's monotonic clock. The coarse clocks move together, so two
/// readings from one tick give the difference exactly.
pub(crate) fn wall_minus_monotonic() -> u64 {
    let attempt = || {
        let (before, wall) =
            (read(libc::CLOCK_MONOTONIC_COARSE), read(libc::CLOCK_REALTIME_COARSE));
        (wall.wrapping_sub(before), before == read(libc::CLOCK_MONOTONIC_COARSE))
    };
    (0..3).map(|_| attempt()).find(|attempt| attempt.1).unwrap_or_else(attempt).0
}

/// How far this process's time namespace shifts the monotonic clock, if `/proc` says.
pub(crate) fn namespace_shift() -> Option<u64> {
    // The file describes the namespace of future children, which is nearly always our own.
    let link = |name| std::fs::read_link(format!("/proc/self/ns/{name}")).ok();
    (link("time") == link("time_for_children")).then_some(())?;
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut fields =
        offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    let mut number = || fields.next()?.parse::<i64>().ok().map(|number| number as u64);
    Some(number()?.wrapping_mul(SECOND).wrapping_add(number()?))
}

/// Names this boot, if `/proc` says. The monotonic clock starts anew with each.
pub(crate) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// One thread's clock.
pub(crate) struct Clock {
    /// The last exact reading, and the end of the span that it starts.
    last: Now,
    /// The coarse clock just before that reading.
    tick: u64,
    spans_left: u32,
    reads_in_tick: u32,
    /// Steady time minus this process's monotonic time, or `None` for the manual clock.
    offset: Option<u64>,
    span: u64,
    wall_checked_at: u64,
    reviewed_at: u64,
    /// Set once a second, as the clock is read, for its owner to take down.
    pub is_review_due: bool,
}

impl Clock {
    pub(crate) fn new(offset: Option<u64>) -> Self {
        let last = Now::default();
        Self {
            last,
            tick: 0,
            spans_left: 0,
            reads_in_tick: 0,
            offset,
            span: span(),
            wall_checked_at: 0,
            reviewed_at: read(libc::CLOCK_MONOTONIC).wrapping_add(offset.unwrap_or(0)),
            is_review_due: false,
        }
    }

    #[inline(always)]
    pub(crate) fn exact(&mut self, header: &Header) -> Now {
        let Some(offset) = self.offset else {
            self.note(read(libc::CLOCK_MONOTONIC));
            let wall_offset = header.manual_wall_offset.load(Relaxed) as i64;
            return Now { wall_offset, ..Now::at(header.manual_time.load(Relaxed)) };
        };
        let time = read(libc::CLOCK_MONOTONIC).wrapping_add(offset);
        if time.wrapping_sub(self.wall_checked_at) > WALL_CHECK_INTERVAL {
            self.check_wall(time, offset);
        }
        Now { earliest: time, latest: time, wall_offset: self.last.wall_offset }
    }

    #[cold]
    fn check_wall(&mut self, time: u64, offset: u64) {
        self.wall_checked_at = time;
        self.note(time);
        self.last.wall_offset = wall_minus_monotonic().wrapping_sub(offset) as i64;
    }

    #[cold]
    fn note(&mut self, time: u64) {
        if time.wrapping_sub(self.reviewed_at) > SECOND {
            (self.reviewed_at, self.is_review_due, self.spans_left) = (time, true, 0);
        }
    }

    /// A span that the present lies in, unless a review is due.
    #[inline(always)]
    pub(crate) fn rough(&mut self, header: &One<Header>) -> Option<Now> {
        let tick = tick();
        if tick == self.tick
            && let Some(left) = self.spans_left.checked_sub(1)
        {
            self.spans_left = left;
        } else if !self.renew(tick, header) {
            return None;
        }
        Some(self.last)
    }

    /// Reads the exact time. It starts a span only in a thread that is busy. False if a review is due.
    #[cold]
    #[inline(never)]
    fn renew(&mut self, tick: u64, header: &One<Header>) -> bool {
        self.reads_in_tick =
            if tick == self.tick { self.reads_in_tick.saturating_add(1) } else { 0 };
        let is_busy = self.reads_in_tick >= EXACT_READS_PER_TICK && self.offset.is_some();
        let (spans, span) = if is_busy { (SPANS_PER_READ, self.span) } else { (0, 0) };
        let now = self.exact(header);
        (self.tick, self.spans_left) = (tick, if self.is_review_due { 0 } else { spans });
        self.last = Now { latest: now.earliest.saturating_add(span), ..now };
        !self.is_review_due
    }
}
