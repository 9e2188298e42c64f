//! One key's stored state, kept as a zone keeps it.

use ratezone_core::algorithm::{Ask, Head, Now, Record, Step};
use ratezone_core::{Call, Limit, MAX_COST, Op, Policy, Verdict};

/// 2026-01-01 00:00:00 UTC.
pub const START: u64 = 1_767_225_600 * ratezone_core::units::SECOND;

pub fn ask(op: Op, cost: u64) -> Ask {
    Ask::new(op, &Call::new().cost(cost), MAX_COST)
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub head: Head,
    pub records: Vec<Record>,
}

impl Stored {
    /// A new key. Its records hold what an evicted key left there.
    pub fn with_records(count: u32) -> Self {
        Self { head: Head::default(), records: vec![[u64::MAX / 3, 12_345]; count as usize] }
    }

    pub fn new(zone: &Policy) -> Self {
        Self::with_records(zone.settings.shape.records())
    }

    /// What the call would do.
    pub fn step(&self, limit: &Limit, now: Now, ask: Ask) -> Option<Step> {
        limit.step(self.head, |index| self.records[index], now, ask)
    }

    pub fn commit(&mut self, step: &Step) {
        if let Some(write) = step.write {
            self.head = write.head;
            if let Some((index, record)) = write.record {
                self.records[index as usize] = record;
            }
        }
    }

    /// The verdict at `time`, with nothing stored.
    pub fn foresee(&self, limit: &Limit, time: u64, ask: Ask) -> Verdict {
        self.step(limit, Now::at(time), ask).expect("an instant always has an answer").verdict
    }

    pub fn call_at(&mut self, limit: &Limit, now: Now, ask: Ask) -> Verdict {
        let step = self.step(limit, now, ask).expect("an instant always has an answer");
        self.commit(&step);
        step.verdict
    }

    pub fn call(&mut self, limit: &Limit, time: u64, ask: Ask) -> Verdict {
        self.call_at(limit, Now::at(time), ask)
    }
}
