//! Calls operators between protected pages, and compares them with the reference.
#![no_main]

use onednn_catalog::Random;
use onednn_test_support::guarded::GuardedScratch;
use onednn_test_support::operators::generator::{call_is_right, flawed_call_is_refused};
use onednn_test_support::seeds::Tally;

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let random = &mut Random::scripted(script);
    random.pick(&[call_is_right, call_is_right, flawed_call_is_refused])(
        random,
        &mut Tally::default(),
    );
});
