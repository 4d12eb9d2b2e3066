//! The layers, as primitives and in the one-call API, against an independent f64 reference.
#![cfg(unix)]

mod random;

use onednn_test_support::guarded::GuardedScratch;

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;
