//! Calls operators between protected pages, and compares them with the reference.
#![no_main]

#[path = "../../tests/operators/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;

use support::generator::{call_is_right, flawed_call_is_refused};
use support::random::Random;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let random = &mut Random::scripted(script);
    random.pick(&[call_is_right, call_is_right, flawed_call_is_refused])(random);
});
