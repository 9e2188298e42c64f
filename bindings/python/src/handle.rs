//! A value that `close` can take away, read with no atomic operation.

use std::cell::RefCell;

use pyo3::prelude::*;

use crate::error::closed;

pub(crate) struct Handle<T>(RefCell<Option<T>>);

// SAFETY: every method takes a `Python` token, and the module declares that it needs the GIL, so
// one thread at a time reaches the cell. No borrow outlasts a method.
unsafe impl<T: Send> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(RefCell::new(Some(value)))
    }

    pub(crate) const fn closed() -> Self {
        Self(RefCell::new(None))
    }

    /// Gives what `read` takes from the value. `read` must run no Python code, which may close it.
    #[inline(always)]
    pub(crate) fn if_open<R>(&self, _: Python<'_>, read: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.borrow().as_ref().map(read)
    }

    /// As [`Handle::if_open`], with an exception if it is closed.
    #[inline(always)]
    pub(crate) fn with<R>(&self, py: Python<'_>, read: impl FnOnce(&T) -> R) -> PyResult<R> {
        self.if_open(py, read).ok_or_else(closed)
    }

    /// A copy, which outlives a `close` by another thread.
    pub(crate) fn get(&self, py: Python<'_>) -> PyResult<T>
    where
        T: Clone,
    {
        self.with(py, T::clone)
    }

    pub(crate) fn is_closed(&self, _: Python<'_>) -> bool {
        self.0.borrow().is_none()
    }

    /// As [`Handle::if_open`], to change the value.
    pub(crate) fn change<R>(&self, _: Python<'_>, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.borrow_mut().as_mut().map(change)
    }

    /// Opens it with `value`, unless it is open.
    pub(crate) fn fill(&self, _: Python<'_>, value: T) {
        self.0.borrow_mut().get_or_insert(value);
    }

    pub(crate) fn get_mut(&mut self) -> &mut Option<T> {
        self.0.get_mut()
    }

    pub(crate) fn take(&self, _: Python<'_>) -> Option<T> {
        self.0.take()
    }

    pub(crate) fn close(&self, _: Python<'_>) {
        self.0.take();
    }
}
