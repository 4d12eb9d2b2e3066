//! Random layers.

use onednn_catalog::Problem;
use onednn_test_support::cpu::has_avx512;
use onednn_test_support::layers::{call, primitive};
use onednn_test_support::notice::not_checked;
use onednn_test_support::seeds::{Floor, for_each_seed};

#[test]
fn a_random_layer_primitive_is_right_and_seldom_refused() {
    for_each_seed(2_000, primitive::layer_is_refused_or_right, Floor { families: 9, percent: 95 });
}

/// CONTRIBUTING.md says how long it must run before `trusts` may list a further class.
#[test]
fn a_random_product_is_right_and_seldom_refused() {
    for_each_seed(
        3_000,
        primitive::product_is_refused_or_right,
        Floor { families: 4, percent: 95 },
    );
}

#[test]
fn a_random_product_reads_a_residual_of_bf16_rightly() {
    if !has_avx512() {
        return not_checked("generated code for bf16, which needs AVX-512");
    }
    for_each_seed(300, primitive::residual_is_refused_or_right, Floor { families: 2, percent: 95 });
}

#[test]
fn a_vast_layer_primitive_is_refused_or_created() {
    for_each_seed(
        500,
        primitive::vast_layer_is_refused_or_created,
        Floor { families: 9, percent: 30 },
    );
}

#[test]
fn a_random_layer_call_matches_the_reference() {
    let families = Problem::layer_families();
    for_each_seed(
        170 * families as u64,
        call::layer_call_is_right,
        Floor { families, percent: 90 },
    );
}

#[test]
fn a_random_attention_matches_the_reference() {
    for_each_seed(600, call::attention_call_is_right, Floor { families: 6, percent: 80 });
}
