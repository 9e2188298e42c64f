//! Benchmarks of ratezone beside its peers.
