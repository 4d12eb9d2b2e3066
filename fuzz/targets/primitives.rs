//! Creates and runs primitives between protected pages, and compares them with the reference.
#![no_main]

use onednn_catalog::Random;
use onednn_test_support::guarded::GuardedScratch;
use onednn_test_support::primitive::generator::{
    mismatched_argument_is_refused, operation_is_refused_or_right,
    vast_operation_is_refused_or_created,
};
use onednn_test_support::seeds::Tally;

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let (random, tally) = (&mut Random::scripted(script), &mut Tally::default());
    match random.below(8) {
        0 => mismatched_argument_is_refused(random, tally),
        1 => vast_operation_is_refused_or_created(random, tally),
        _ => operation_is_refused_or_right(random, tally),
    }
});
