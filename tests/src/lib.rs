//! Compiles and runs the examples of the Rust guide. The other tests are in `tests/rust`.

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct RustGuide;
