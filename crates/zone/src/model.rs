//! The lock protocol under loom.
