//! Makes and reshapes views from any numbers, and compares them with a model.
#![no_main]

#[path = "../../tests/operators/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    support::view_model::view_is_refused_or_right(&mut support::random::Random::scripted(script));
});
