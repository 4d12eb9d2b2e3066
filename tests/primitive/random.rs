//! Random operations and arguments, valid or not.

use onednn_test_support::primitive::generator;
use onednn_test_support::seeds::{Floor, for_each_seed};

#[test]
fn a_random_operation_is_refused_or_right() {
    for_each_seed(
        4_000,
        generator::operation_is_refused_or_right,
        Floor { families: 12, percent: 40 },
    );
}

#[test]
fn a_vast_operation_is_refused_or_created() {
    for_each_seed(
        2_000,
        generator::vast_operation_is_refused_or_created,
        Floor { families: 12, percent: 30 },
    );
}

#[test]
fn a_mismatched_argument_is_refused_before_any_write() {
    for_each_seed(
        1_000,
        generator::mismatched_argument_is_refused,
        Floor { families: 12, percent: 35 },
    );
}
