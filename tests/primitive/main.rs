//! The safe binding, against an independent reference in `f64`.

mod arguments;
mod descriptors;
mod faults;
mod handles;
#[cfg(feature = "layers")]
mod layers;
mod operators;
mod random;
mod refusals;
mod threads;
mod views;

use onednn_test_support::allocations::Counting;
use onednn_test_support::guarded::GuardedScratch;

#[global_allocator]
static ALLOCATOR: Counting<GuardedScratch> = Counting(GuardedScratch);
