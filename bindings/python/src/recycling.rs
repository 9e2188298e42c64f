//! Decision objects that are used again, as `zip` does with its tuples.
//!
//! Making one and freeing it costs as much as the check. Most are dropped before the next call or
//! just after it, so the last two are kept, and one that nobody else refers to takes the new value.

use pyo3::prelude::*;

use crate::decision::Decision;
use crate::handle::Handle;

static KEPT: Handle<[Py<Decision>; 2]> = Handle::closed();

#[inline(always)]
pub(crate) fn object_of(
    py: Python<'_>,
    decision: ratezone::Decision,
) -> PyResult<Bound<'_, Decision>> {
    let unused = KEPT.if_open(py, |kept| {
        // SAFETY: the objects are alive, and the GIL is held.
        let unused = kept.iter().find(|it| unsafe { pyo3::ffi::Py_REFCNT(it.as_ptr()) } == 1)?;
        // Its last user may have assigned to `__class__`.
        Some(unused.bind(py)).filter(|it| it.is_exact_instance_of::<Decision>()).cloned()
    });
    let Some(object) = unused.flatten() else { return keep_new(py, decision) };
    let place = object.as_ptr().with_addr(std::ptr::from_ref(object.get()).addr());
    // SAFETY: the pointer is the object's own, moved to its value. Only `KEPT` refers to the object,
    // and the class takes no weak references, so nothing borrows the value or can see it change.
    unsafe { place.cast::<Decision>().write(Decision(decision)) };
    Ok(object)
}

/// Gives a new object, and keeps it in place of the older of the two.
#[inline(never)]
fn keep_new(py: Python<'_>, decision: ratezone::Decision) -> PyResult<Bound<'_, Decision>> {
    let object = Bound::new(py, Decision(decision))?;
    let share = || object.clone().unbind();
    let older = KEPT.change(py, |kept| {
        kept.swap(0, 1);
        std::mem::replace(&mut kept[1], share())
    });
    match older {
        // PyO3 has not been told that the GIL is held, and would put off a plain drop.
        Some(older) => older.drop_ref(py),
        None => KEPT.fill(py, [Py::new(py, Decision(decision))?, share()]),
    }
    Ok(object)
}
