//! What a table must know of an entry without knowing its limit: whether it may go, whether it is
//! garbage, and which of its words are times.

use crate::Shape;
use crate::algorithm::{Bucket, FixedWindow, Head, Log, Now, Record, Records, SlidingWindow};
use crate::guard::ban::Ban;
use crate::guard::hold::Hold;
use crate::guard::slots::Slots;
use crate::guard::{Budget, login};
use crate::key::{Identity, Role};
use crate::rate::MAX_PERIOD;

/// An entry's claim to its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    /// It is as good as new, so its loss changes no decision.
    Recovered,
    /// It may be evicted.
    Live,
    /// It is never evicted.
    Pinned,
}

impl Tenure {
    #[inline(always)]
    fn of(has_recovered: bool, is_pinned: bool) -> Self {
        match (has_recovered, is_pinned) {
            (true, _) => Self::Recovered,
            (_, true) => Self::Pinned,
            _ => Self::Live,
        }
    }
}

impl Shape {
    /// The claim of the entry of `identity`, under whatever limit wrote it.
    #[inline(always)]
    pub fn tenure(&self, identity: Identity, head: Head, now: Now) -> Tenure {
        let (role, time) = (Role::of(identity), now.earliest);
        if role != Role::Usage {
            return other_tenure(role, head[0], head[1], head[2], time);
        }
        match self {
            Self::Bucket | Self::Srtcm => Tenure::of(Bucket::has_recovered(head, now), false),
            Self::Fixed { .. } => Tenure::of(FixedWindow::has_recovered(head, now), false),
            Self::Sliding => Tenure::of(SlidingWindow::has_recovered(head, now), false),
            Self::SlidingInParts { .. } | Self::Log { .. } | Self::Cooldown { .. } => {
                Tenure::of(Log::has_recovered(head, now), false)
            }
            Self::Login(_) => Tenure::of(login::has_recovered(head, time), login::is_pinned(head)),
            Self::Budget { .. } => Tenure::of(Budget::has_recovered(head, now), true),
            Self::Global(_) => Tenure::of(head[0] <= time, false),
            Self::Slots { .. } => Tenure::of(head[0] == 0, true),
        }
    }

    /// Whether the entry of `identity` is as good as new.
    #[inline(always)]
    pub fn has_recovered(&self, identity: Identity, head: Head, now: Now) -> bool {
        self.tenure(identity, head, now) == Tenure::Recovered
    }

    /// In a login zone, whether the entry is of an account that somebody has logged in to.
    pub fn is_trusted(&self, identity: Identity, head: Head) -> bool {
        matches!(self, Self::Login(_))
            && Role::of(identity) == Role::Usage
            && login::has_trust(head)
    }

    /// Whether the entry is of slots, which end with their holders and are not worth saving.
    pub fn is_in_flight(&self, identity: Identity) -> bool {
        matches!(self, Self::Slots { .. }) && Role::of(identity) == Role::Usage
    }

    /// Whether the entry is of slots whose holders are all dead.
    pub fn is_abandoned(
        &self,
        identity: Identity,
        head: Head,
        records: impl Records,
        is_dead: impl Fn(u64) -> bool,
    ) -> bool {
        self.is_in_flight(identity)
            && Slots::open(head, records, self.records()).census(is_dead).0 == 0
    }

    /// Whether `head` can be state at all. Each has a time, none of which is years ahead.
    pub fn is_plausible(&self, identity: Identity, head: Head, now: Now) -> bool {
        let time = match (Role::of(identity), self) {
            (Role::Usage, Self::Fixed { .. }) => FixedWindow::end(head),
            (Role::Usage, Self::Login(_)) => login::latest_time(head),
            (Role::Usage, Self::Budget { .. }) => Budget::end(head),
            _ => head[0],
        };
        time <= now.earliest.max(now.wall()).saturating_add(3 * MAX_PERIOD)
    }

    /// Adds `by` to the steady times in an entry, to bring it onto another boot's clock.
    pub fn shift(&self, identity: Identity, head: &mut Head, records: &mut [Record], by: i64) {
        let shift = |time: &mut u64| *time = time.saturating_add_signed(by);
        match (Role::of(identity), self) {
            (Role::Usage, Self::Fixed { .. }) => FixedWindow::shift(head, shift),
            (Role::Usage, Self::Login(_)) => login::shift(head, by),
            (Role::Usage, Self::Budget { .. } | Self::Slots { .. }) => {}
            // A lease may have been spent since it was saved.
            (Role::Usage, Self::Global(_)) => *head = Head::default(),
            (Role::Ban, _) => Ban::shift(head, by),
            (Role::Hold, Self::Budget { .. }) => shift(&mut head[0]),
            (Role::Hold, _) => head.iter_mut().step_by(2).for_each(shift),
            _ => shift(&mut head[0]),
        }
        if self.is_ring() {
            records.iter_mut().for_each(|record| shift(&mut record[0]));
        }
    }

    /// An entry with `from` records, laid out for a slot with `to`. Unused records are left off.
    pub fn relaid(
        &self,
        identity: Identity,
        head: Head,
        records: impl Records,
        (from, to): (usize, usize),
    ) -> (Head, Vec<Record>) {
        let used = match self {
            _ if Role::of(identity) != Role::Usage => 0,
            _ if self.is_ring() => return Log::repack(head, records, from as u32, to as u32),
            Self::Slots { .. } => head[0].min(from.min(to) as u64) as usize,
            Self::Login(_) => login::SOURCES,
            _ => to,
        };
        let head = if self.is_in_flight(identity) { [used as u64, 0, 0] } else { head };
        (head, (0..used).map(records).collect())
    }

    /// Whether the records form a ring.
    pub fn is_ring(&self) -> bool {
        matches!(self, Self::SlidingInParts { .. } | Self::Log { .. } | Self::Cooldown { .. })
    }
}

/// Each of these heads starts with the time at which it lapses, but for an address's bucket.
/// The head comes as words, so that a scan of slots need not keep each in memory.
#[cold]
#[inline(never)]
fn other_tenure(role: Role, first: u64, second: u64, third: u64, time: u64) -> Tenure {
    let (head, now, has_lapsed) = ([first, second, third], Now::at(time), first <= time);
    match role {
        Role::Address => Tenure::of(Bucket::has_recovered(head, now), false),
        Role::Ban => Tenure::of(has_lapsed, Ban::open(head, time).until > time),
        Role::Hold => Tenure::of(has_lapsed, Hold::is_pinned(head, time)),
        Role::Override => Tenure::of(has_lapsed, true),
        Role::Label | Role::Usage => Tenure::of(has_lapsed, false),
    }
}
