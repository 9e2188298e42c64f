//! The calls on one key of one zone.
//!
//! The engine has short paths for plain calls on the commonest keys. `allow` and `check` reach
//! them with those facts as constants, so that the general translation folds away.

use std::mem::MaybeUninit;
use std::ptr::null;
use std::time::Duration;

use ratezone::{Call, Decision, Key, MAX_KEY_PARTS, Op, Zone};

use crate::decision::ratezone_decision;
use crate::error::{Result, barrier, guarded, ratezone_status, status_of};
use crate::key::{BYTES, IPV4, ratezone_key};
use crate::limiter::{OpenZone, ZONES, ratezone_zone};
use crate::options::{self, ratezone_options};
use crate::pointers::{output, write_if_wanted};

/// The `timeout` of a wait with no end.
pub const RATEZONE_FOREVER: u64 = 0xffff_ffff_ffff_ffff;

/// Stands for a type of key that is not known until the call.
pub(crate) const ANY: u32 = 0;

/// Reads a call's arguments and gives them to `action`.
/// Safety: the header's rules for pointers, and the key is of type `TYPE` unless that is `ANY`.
#[inline(always)]
pub(crate) unsafe fn with_arguments<const TYPE: u32, T>(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    action: impl FnOnce(&OpenZone, Key<'_>, Call<'_>) -> Result<T>,
) -> Result<T> {
    let mut room = [MaybeUninit::uninit(); MAX_KEY_PARTS];
    // SAFETY: the caller's promise.
    unsafe {
        let zone = ZONES.get(zone)?;
        let key = match TYPE {
            BYTES => key.text()?,
            IPV4 => key.ipv4(),
            _ => key.read(&mut &mut room[..])?,
        };
        action(zone, key, options::read(cost, options)?)
    }
}

/// The short path of `ratezone_allow` for one type of key. Each has a function of its own, and
/// leaves all else to one call at its end, so that the engine has the registers to itself.
/// Safety: as for `with_arguments`.
#[inline(never)]
unsafe extern "C" fn allow_plainly<const TYPE: u32>(
    zone: *const ratezone_zone,
    key: ratezone_key,
    status: *mut ratezone_status,
) -> bool {
    const UNDECIDED: u32 = 2;
    // SAFETY: the caller's promise.
    unsafe {
        let at_once = barrier(
            #[inline(always)]
            || {
                with_arguments::<TYPE, _>(
                    zone,
                    key,
                    1,
                    null(),
                    #[inline(always)]
                    // As wide as a failure, so that the result is two registers and not packed bits.
                    |open, key, _| {
                        Ok(open.zone.allow_inlined::<TYPE>(key).map_or(UNDECIDED, u32::from))
                    },
                )
            },
        );
        match at_once {
            Ok(UNDECIDED) => ratezone_allow_with(zone, key, 1, null(), status),
            _ => {
                write_if_wanted(status, status_of(at_once));
                matches!(at_once, Ok(1))
            }
        }
    }
}

/// Safety: as for `with_arguments`.
#[inline(always)]
pub(crate) unsafe fn decide<const TYPE: u32>(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    decision: *mut ratezone_decision,
    action: impl FnOnce(&Zone, Key<'_>, Call<'_>) -> ratezone::Result<Decision>,
) -> ratezone_status {
    // SAFETY: the caller's promise.
    guarded(|| unsafe {
        with_arguments::<TYPE, _>(zone, key, cost, options, |open, key, call| {
            let out = output(decision, "decision")?;
            // Read where it lies: moving it out of its `Result` stalls the processor.
            match action(&open.zone, key, call) {
                Ok(ref made) => out.write(ratezone_decision::new(made, open.name)),
                Err(error) => return Err(error.into()),
            };
            Ok(())
        })
    })
}

/// Safety: the header's rules for pointers.
#[inline(never)]
unsafe fn call(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    decision: *mut ratezone_decision,
    op: Op,
) -> ratezone_status {
    // SAFETY: the caller's promise.
    unsafe {
        decide::<ANY>(zone, key, cost, options, decision, |zone, key, call| {
            zone.call(op, key, &call)
        })
    }
}

/// Charges `key` one unit if it fits, and says whether it did. This is the fastest call.
/// An error gives false. To tell it from a refusal, pass a `status`, which is always written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_allow(
    zone: *const ratezone_zone,
    key: ratezone_key,
    status: *mut ratezone_status,
) -> bool {
    // SAFETY: the header's rules for pointers.
    unsafe {
        if key.key_type == BYTES {
            allow_plainly::<BYTES>(zone, key, status)
        } else if let Some(key) = key.as_ipv4() {
            allow_plainly::<IPV4>(zone, key, status)
        } else {
            ratezone_allow_with(zone, key, 1, null(), status)
        }
    }
}

/// As `ratezone_allow`, with a cost and options. A bool cannot carry a delay, so `max_delay` is
/// ignored.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn ratezone_allow_with(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    status: *mut ratezone_status,
) -> bool {
    // SAFETY: the header's rules for pointers.
    unsafe {
        let allowed = barrier(|| {
            with_arguments::<ANY, _>(zone, key, cost, options, |open, key, call| {
                Ok(open.zone.allow_with(key, call)?)
            })
        });
        write_if_wanted(status, status_of(allowed));
        allowed.unwrap_or(false)
    }
}

/// Charges `key` the `cost` if it fits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_check(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    decision: *mut ratezone_decision,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    unsafe {
        if cost != 1 || !options.is_null() {
            call(zone, key, cost, options, decision, Op::Check)
        } else if let Some(key) = key.as_ipv4() {
            decide::<IPV4>(zone, key, 1, null(), decision, |zone, key, _| zone.check(key))
        } else {
            decide::<ANY>(zone, key, 1, null(), decision, |zone, key, _| zone.check(key))
        }
    }
}

/// Says what a check would decide, and changes nothing. `remaining` is what is left now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_peek(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    decision: *mut ratezone_decision,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    unsafe { call(zone, key, cost, options, decision, Op::Peek) }
}

/// Records a cost known only afterwards. It is never refused, and may put the key in debt.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_charge(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    decision: *mut ratezone_decision,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    unsafe { call(zone, key, cost, options, decision, Op::Charge) }
}

/// Gives a cost back, never above the limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_refund(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    decision: *mut ratezone_decision,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    unsafe { call(zone, key, cost, options, decision, Op::Refund) }
}

/// Forgets the usage of `key`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_reset(
    zone: *const ratezone_zone,
    key: ratezone_key,
    decision: *mut ratezone_decision,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    unsafe { call(zone, key, 1, null(), decision, Op::Reset) }
}

/// Forgets the usage of every key, and sets `count`, unless that is NULL, to the number that had
/// any. On the socket, only an administrator may.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_clear(
    zone: *const ratezone_zone,
    count: *mut u64,
) -> ratezone_status {
    // SAFETY: the header's rules for pointers.
    guarded(|| unsafe {
        write_if_wanted(count, ZONES.get(zone)?.zone.clear()?);
        Ok(())
    })
}

/// Sleeps until the call passes, and gives that decision. If it cannot pass within `timeout`
/// nanoseconds, this gives the refusal at once, with nothing charged. `max_delay` is ignored,
/// and a signal does not end the wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ratezone_wait(
    zone: *const ratezone_zone,
    key: ratezone_key,
    cost: u64,
    options: *const ratezone_options,
    timeout: u64,
    decision: *mut ratezone_decision,
) -> ratezone_status {
    let timeout = (timeout != RATEZONE_FOREVER).then(|| Duration::from_nanos(timeout));
    // SAFETY: the header's rules for pointers.
    unsafe {
        decide::<ANY>(zone, key, cost, options, decision, |zone, key, call| {
            zone.wait(key, call, timeout)
        })
    }
}
