//! The one-call API against an independent f64 reference.

mod alignment;
mod arithmetic;
mod attention;
mod cache;
mod cross;
mod drift;
mod faults;
mod gradients;
mod lanes;
mod loss;
mod methods;
mod misuse;
mod owned;
mod plans;
mod random;
mod refusals;
mod shapes;
mod special_values;
mod streaming;
mod views;

use onednn_test_support::allocations::Counting;
use onednn_test_support::guarded::GuardedScratch;

#[global_allocator]
static ALLOCATOR: Counting<GuardedScratch> = Counting(GuardedScratch);
