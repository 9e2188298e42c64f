//! End-to-end tests of ratezone.
