//! Zone names, each kept once for the life of the process.
//!
//! A decision can then name its zone with no copy and no reference count, and a thread finds its
//! own view of a zone by the name's number. Only names of zones that exist come here.

use arc_swap::ArcSwapOption;

/// Not behind a lock, which a `fork` could leave held.
static NAMES: ArcSwapOption<Vec<&'static str>> = ArcSwapOption::const_empty();

#[derive(Clone, Copy, Debug)]
pub(crate) struct Name {
    pub text: &'static str,
    pub number: usize,
}

impl Name {
    pub(crate) fn of(text: &str) -> Self {
        loop {
            let known = NAMES.load();
            let names = known.as_deref().map_or(&[][..], Vec::as_slice);
            if let Some(number) = names.iter().position(|name| *name == text) {
                return Self { text: names[number], number };
            }
            let longer =
                names.iter().copied().chain([&*String::from(text).leak()]).collect::<Vec<_>>();
            NAMES.compare_and_swap(&known, Some(longer.into()));
        }
    }

    /// This name's entry in a list that has one for each.
    pub(crate) fn entry<T: Default>(self, entries: &mut Vec<T>) -> &mut T {
        if entries.len() <= self.number {
            entries.resize_with(self.number + 1, T::default);
        }
        &mut entries[self.number]
    }
}
