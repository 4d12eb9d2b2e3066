//! The layers, as primitives and in the one-call API, against an independent f64 reference.

mod alignment;
mod attention;
mod contracts;
mod dropout;
mod embedding;
mod every_layer;
mod faults;
mod few_rows;
mod gradients;
mod indices;
mod methods;
mod norms;
mod onednn_backend;
mod outputs;
mod packed;
mod products;
mod quantized;
mod random;
mod refusals;
mod repeated;
mod rotary;
mod sizes;
mod stretches;
mod teams;
mod top_k;
mod tuned;
mod values;
mod winograd;

use onednn_test_support::allocations::Counting;
use onednn_test_support::guarded::GuardedScratch;

#[global_allocator]
static ALLOCATOR: Counting<GuardedScratch> = Counting(GuardedScratch);
