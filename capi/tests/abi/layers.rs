//! Every layer gives the bits that the crate gives a caller in Rust, by each route.

use std::collections::BTreeSet;

use onednn::Backend;
use onednn_catalog::{Problem, Random, Scope};
use onednn_test_support::layers;
use onednn_test_support::operators::Arrangement;

use crate::mirror::{Route, assert_matches_rust, layouts, low_precision};

#[test]
fn a_random_layer_matches() {
    let mut seen = BTreeSet::new();
    for seed in 0..600 {
        let random = &mut Random::seeded(seed);
        let problem = Problem::random_layer(random, Scope::Call);
        seen.insert(problem.op.family());
        let case = layers::call::case(problem, random, Backend::Auto);
        assert_matches_rust(&case, Backend::Auto, random.pick(&Route::ALL), |_| ());
    }
    assert_eq!(seen.len(), Problem::layer_families(), "{seen:?}");
}

#[test]
fn each_pass_of_each_layer_matches_by_each_route() {
    for problem in Problem::examples([2, 4, 3, 5]) {
        for case in layers::call::each_pass(&problem, &Arrangement::plain()) {
            for route in Route::ALL {
                assert_matches_rust(&case, Backend::Auto, route, |_| ());
            }
        }
    }
}

#[test]
fn a_random_call_in_low_precision_matches() {
    for check in low_precision::CHECKS {
        (0..30).for_each(|seed| check(&mut Random::seeded(seed)));
    }
}

#[test]
fn a_random_view_matches() {
    let made = (0..2000).filter(|&seed| layouts::a_view_matches(&mut Random::seeded(seed))).count();
    assert!((400..1600).contains(&made), "{made} of the views made sense");
}
