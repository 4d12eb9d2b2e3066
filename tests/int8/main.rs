//! Tensors of u8 and i8 with given scales and zero points, against a reference in integers.

mod contracts;
mod golden;
mod others;
mod primitives;
mod products;
mod reference;
mod tensors;

use onednn_test_support::guarded::GuardedScratch;

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;
