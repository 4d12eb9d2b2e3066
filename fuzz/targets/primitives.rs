//! Creates and runs primitives between protected pages, and compares them with the reference.
#![no_main]

#[path = "../../tests/primitive/support/mod.rs"]
#[allow(dead_code)]
mod support;

use support::generator::{
    mismatched_argument_is_refused, operation_is_refused_or_right,
    vast_operation_is_refused_or_created,
};
use support::guarded::GuardedScratch;
use support::random::Random;

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let random = &mut Random::scripted(script);
    match random.below(8) {
        0 => mismatched_argument_is_refused(random),
        1 => vast_operation_is_refused_or_created(random),
        _ => operation_is_refused_or_right(random),
    };
});
