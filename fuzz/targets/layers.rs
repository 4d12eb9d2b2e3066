//! Runs layers between protected pages, as primitives and by their operators, and compares them with the reference.
#![no_main]

use onednn_catalog::Random;
use onednn_test_support::guarded::GuardedScratch;
use onednn_test_support::layers::call::{attention_call_is_right, layer_call_is_right};
use onednn_test_support::layers::primitive::{
    deconvolution_is_refused_or_right, further_layer_is_refused_or_right, layer_is_refused_or_right,
};
use onednn_test_support::seeds::Tally;

#[global_allocator]
static ALLOCATOR: GuardedScratch = GuardedScratch;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let random = &mut Random::scripted(script);
    let checks = [
        layer_call_is_right,
        layer_is_refused_or_right,
        attention_call_is_right,
        deconvolution_is_refused_or_right,
        further_layer_is_refused_or_right,
    ];
    random.pick(&checks)(random, &mut Tally::default());
});
