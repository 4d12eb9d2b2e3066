//! Random views and calls, valid or not.

use onednn_test_support::operators::{generator, view_model};
use onednn_test_support::seeds::{Floor, for_each_seed};

#[test]
fn a_random_call_matches_the_reference() {
    for_each_seed(1_500, generator::call_is_right, Floor { families: 11, percent: 55 });
}

#[test]
fn a_random_call_with_one_flaw_is_refused_before_any_write() {
    for_each_seed(1_000, generator::flawed_call_is_refused, Floor { families: 11, percent: 35 });
}

#[test]
fn a_random_view_is_refused_or_reaches_just_its_elements() {
    for_each_seed(10_000, view_model::view_is_refused_or_right, Floor { families: 7, percent: 20 });
}
