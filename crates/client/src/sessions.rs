//! What each thread keeps for each limiter that it uses, so that threads never wait for each other.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::thread::LocalKey;

use crate::limiter::Link;

/// One thread's sessions of one transport.
pub(crate) struct Sessions<S> {
    /// The one used last, which the short path reaches with no search.
    current: Option<(Weak<Link>, S)>,
    /// The address of its link, which the weak reference keeps from being reused.
    current_link: *const Link,
    others: Vec<(Weak<Link>, S)>,
}

pub(crate) type PerThread<S> = LocalKey<RefCell<Sessions<S>>>;

impl<S> Sessions<S> {
    pub(crate) const fn new() -> RefCell<Self> {
        RefCell::new(Self { current: None, current_link: std::ptr::null(), others: Vec::new() })
    }

    /// The session for `link`, if it was the last one used.
    #[inline(always)]
    pub(crate) fn current(&mut self, link: &Arc<Link>) -> Option<&mut S> {
        let (_, session) = self.current.as_mut()?;
        std::ptr::eq(self.current_link, Arc::as_ptr(link)).then_some(session)
    }

    /// The session for `link`, made current. `is_usable` is false for a forked child's copy.
    fn select<E>(
        &mut self,
        link: &Arc<Link>,
        is_usable: impl Fn(&S) -> bool,
        start: impl FnOnce() -> Result<S, E>,
    ) -> Result<&mut S, E> {
        if !self.current(link).is_some_and(|session| is_usable(session)) {
            self.others.extend(self.current.take());
            self.others.retain(|(owner, session)| owner.strong_count() > 0 && is_usable(session));
            self.current_link = Arc::as_ptr(link);
            self.current = Some(
                match self.others.iter().position(|(owner, _)| owner.as_ptr() == Arc::as_ptr(link))
                {
                    Some(index) => self.others.swap_remove(index),
                    None => (Arc::downgrade(link), start()?),
                },
            );
        }
        Ok(self.current(link).expect("it was just made current"))
    }

    /// Runs `action` on this thread's session for `link`. A thread that is ending, or is inside a
    /// call already, gets one for this call alone.
    pub(crate) fn with<T, E>(
        sessions: &'static PerThread<S>,
        link: &Arc<Link>,
        is_usable: impl Fn(&S) -> bool,
        start: impl Fn() -> Result<S, E>,
        mut action: impl FnMut(&mut S) -> T,
    ) -> Result<T, E> {
        let kept = sessions.try_with(|sessions| {
            let mut sessions = sessions.try_borrow_mut().ok()?;
            Some(sessions.select(link, is_usable, &start).map(&mut action))
        });
        kept.ok().flatten().unwrap_or_else(|| start().map(|mut session| action(&mut session)))
    }

    /// Ends this thread's sessions of limiters that are gone. Other threads end theirs when they
    /// next change limiter, or exit.
    pub(crate) fn prune(sessions: &'static PerThread<S>) {
        let _ = sessions.try_with(|sessions| {
            if let Ok(mut sessions) = sessions.try_borrow_mut() {
                sessions.current.take_if(|(owner, _)| owner.strong_count() == 0);
                sessions.others.retain(|(owner, _)| owner.strong_count() > 0);
            }
        });
    }
}
