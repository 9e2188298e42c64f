//! A call made ready to decide, which a batch does for all its calls before it decides any.

use ratezone_core::algorithm::Ask;
use ratezone_core::transaction::Question;
use ratezone_core::{Call, Key, Limit, Op, Result};

use crate::Zone;
use crate::table::Place;

/// A call with valid arguments, and its key hashed.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub(crate) zone: &'a Zone,
    pub(crate) place: Place,
    pub(crate) question: Question<'a>,
}

impl Zone {
    /// Checks a call's arguments and works out where its key lives. `own_limit` is what
    /// `Policy::own_limit` gives for the call.
    #[inline(always)]
    pub fn prepare<'a>(
        &'a self,
        op: Op,
        key: &'a Key<'a>,
        call: &'a Call<'a>,
        own_limit: Option<&'a Limit>,
    ) -> Result<Prepared<'a>> {
        let plan = self.policy.plan(key, call, own_limit)?;
        let ask = Ask::new(op, call, self.policy.settings.max_cost);
        let question = Question { policy: &self.policy, plan, ask, key, call };
        Ok(Prepared { zone: self, place: self.table.place(plan.identity), question })
    }
}

impl<'a> Prepared<'a> {
    /// Its zone.
    pub fn zone(&self) -> &'a Zone {
        self.zone
    }

    /// The call, apart from where its key lives.
    pub fn question(&self) -> &Question<'a> {
        &self.question
    }

    /// Whether the key's own entry, or a list, is all that the call needs.
    #[inline(always)]
    pub(crate) fn is_ordinary(&self) -> bool {
        let Question { ask, call, .. } = &self.question;
        self.zone.is_plain && ask.op.is_basic() && !call.has_extras()
    }

    /// Starts loading the key's tags. A batch does this for all its calls first.
    #[inline(always)]
    pub fn prefetch(&self) {
        self.zone.table.prefetch(&self.place);
        self.zone.table.prefetch_records(&self.place);
    }

    /// Starts loading the key's slot. A batch does this for all its calls next.
    #[inline(always)]
    pub fn prefetch_further(&self) {
        self.zone.table.prefetch_further(&self.place);
    }
}
