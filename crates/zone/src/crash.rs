//! Named points between shared writes, at which a test can kill or stop its own process.
//!
//! Without the `fault-injection` feature they compile to nothing.

#[cfg(feature = "fault-injection")]
pub use armed::{POINTS, arm};

#[inline(always)]
pub(crate) fn point(_name: &'static str) {
    #[cfg(feature = "fault-injection")]
    armed::reach(_name);
    #[cfg(all(test, loom))]
    crate::model::reach(_name);
}

#[cfg(feature = "fault-injection")]
mod armed {
    use std::cell::Cell;

    use rustix::process::{Signal, getpid, kill_process};

    /// Every crash point.
    pub const POINTS: &[&str] = &[
        "journalled",
        "locked",
        "commit-pending",
        "committed",
        "head-torn",
        "record-pending",
        "tag-pending",
        "applied",
        "released",
        "lane-taken",
        "recovering",
        "tables-created",
        "catalog-written",
        "published",
        "sealed",
        "moved",
        "snapshot-written",
        "snapshot-synced",
        "snapshot-renamed",
    ];

    thread_local! {
        static ARMED: Cell<Option<(&'static str, u32, Signal)>> = const { Cell::new(None) };
    }

    /// Sends this process `signal` when this thread reaches `point`, having passed it `skip` times.
    pub fn arm(point: &'static str, skip: u32, signal: Signal) {
        ARMED.set(Some((point, skip, signal)));
    }

    pub(super) fn reach(name: &'static str) {
        let Some((point, skip, signal)) = ARMED.get() else { return };
        assert!(POINTS.contains(&name), "{name} is missing from the list of crash points");
        if point == name {
            ARMED.set(skip.checked_sub(1).map(|skip| (point, skip, signal)));
            if skip == 0 {
                kill_process(getpid(), signal).expect("a process may signal itself");
            }
        }
    }
}
