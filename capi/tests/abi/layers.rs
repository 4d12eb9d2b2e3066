//! Every layer gives the bits that the crate gives a caller in Rust, by each route.

use std::collections::BTreeSet;

use onednn::Backend;
use onednn_catalog::{Problem, Random, Scope};
use onednn_rs::ONEDNN_RS_OK;
use onednn_test_support::layers;
use onednn_test_support::operators::{Arrangement, Fixtures};

use crate::mirror::settings::Value;
use crate::mirror::{Call, Route, assert_matches_rust, layouts, low_precision};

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

/// The call may still make sense. `Call::run` checks that it does not fail within.
#[test]
fn a_layer_that_refuses_an_extreme_setting_has_written_nothing() {
    let integers = [0, -1, 13, 1 << 31, 1 << 62, i64::MAX, i64::MIN];
    let lists = integers
        .iter()
        .flat_map(|&it| [vec![it], vec![it; 2], vec![it, it.saturating_neg()], vec![it; 14]]);
    let values = Vec::from_iter(
        (integers.map(Value::Integer).into_iter())
            .chain(lists.map(Value::Integers))
            .chain([f64::NAN, 1e300, f64::NEG_INFINITY].map(Value::Real)),
    );
    let mut refusals = 0;
    for problem in Problem::examples([2, 4, 3, 5]) {
        for case in layers::call::each_pass(&problem, &Arrangement::plain()) {
            let bytes = |fixtures: &Fixtures| {
                Vec::from_iter(fixtures.outputs.iter().map(|(it, _)| it.bytes().to_vec()))
            };
            let call_on = |fixtures: &mut _| Call::of(&case, fixtures, Backend::Auto).unwrap();
            for index in 0..call_on(&mut case.fixtures()).settings.len() {
                for value in &values {
                    // The outputs are new, or a refused call could write what an earlier one had.
                    let mut fixtures = case.fixtures();
                    let (mut call, before) = (call_on(&mut fixtures), bytes(&fixtures));
                    call.settings[index].value = value.clone();
                    if call.run(Route::List) != ONEDNN_RS_OK {
                        assert!(bytes(&fixtures) == before, "{:?}", call.settings);
                        refusals += 1;
                    }
                }
            }
        }
    }
    assert!(refusals > 1_000, "{refusals} refusals");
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
