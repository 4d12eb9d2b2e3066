//! The layers, as primitives and in the one-call API, against an independent f64 reference.

mod contracts;
mod faults;
mod in_place;
mod products;
mod random;
mod sizes;
mod teams;
mod tuned;
mod values;

use onednn_test_support::guarded::GuardedScratch;

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;
