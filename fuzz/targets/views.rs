//! Makes and reshapes views from any numbers, and compares them with a model.
#![no_main]

use onednn_catalog::Random;
use onednn_test_support::guarded::GuardedScratch;
use onednn_test_support::operators::view_model::view_is_refused_or_right;
use onednn_test_support::seeds::Tally;

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    view_is_refused_or_right(&mut Random::scripted(script), &mut Tally::default());
});
