//! What the layers promise besides their values, as a user of the one-call API sees it.

mod alignment;
mod footprint;
mod gradients;
mod outputs;
mod packed;
mod refusals;
mod repeated;
mod sample;

use std::alloc::System;

use onednn_test_support::allocations::Counting;

#[global_allocator]
static ALLOCATOR: Counting<System> = Counting(System);
