//! Numbers for holds, which must differ over all threads, processes, boots and hosts.
//!
//! Each thread counts on from a random start, and starts again in a forked child.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use ratezone_core::{Error, Result};
use ratezone_zone::ForkWitness;
use rustix::rand::GetRandomFlags;

/// Not behind a lock, which a `fork` could leave held.
static PROCESS: OnceBox<ForkWitness> = OnceBox::new();

thread_local! {
    /// The process that the count was started in, and the count.
    static LAST: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, GetRandomFlags::empty())
        .map_err(|error| Error::io("cannot get random bytes", error))?;
    Ok(u64::from_ne_bytes(bytes).max(1))
}

/// A number that no ancestor of this process has, or 0 until it has taken a hold.
pub(super) fn process() -> u64 {
    PROCESS.get().map_or(0, |witness| witness.word().load(Relaxed))
}

/// The number of this [`process`], and one for a hold. Neither is 0.
pub(super) fn fresh() -> Result<(u64, u64)> {
    let (process, last) = match (process(), LAST.get()) {
        (process @ 1.., last) if last.0 == process => last,
        _ => start()?,
    };
    let number = last.wrapping_add(1).max(1);
    LAST.set((process, number));
    Ok((process, number))
}

#[cold]
fn start() -> Result<(u64, u64)> {
    let witness = PROCESS
        .get_or_try_init(|| ForkWitness::new().map(Box::new))
        .map_err(|error| Error::io("cannot map a page", error))?;
    let _ = witness.word().compare_exchange(0, random()?, Relaxed, Relaxed);
    Ok((process(), random()?))
}
