//! Results against those of PyTorch and MXNet, and errors against f64. See `README.md`.

mod accuracy;
mod case;
mod compare;
mod departures;
mod floats;
#[cfg(feature = "layers")]
mod layers;
mod long_sums;
mod run;
mod specified;
mod sweeps;

use std::collections::BTreeSet;

use onednn::{Backend, DataType, Error};
use onednn_catalog::Class;
use onednn_test_support::contexts::default_context;

use case::Case;
use compare::{Outcome, mismatches};
use departures::DEPARTURES;

#[test]
fn auto_gives_the_specified_results() {
    assert_none(&mismatches_on(Backend::Auto, &specified::cases()));
}

#[test]
fn native_gives_the_specified_results() {
    assert_none(&mismatches_on(Backend::Native, &specified::cases()));
}

#[test]
fn onednn_gives_the_specified_results_but_for_its_listed_departures() {
    let (cases, code) = (specified::cases(), departures::code());
    let mut found = mismatches_on(Backend::OneDnn, &cases);
    found.retain(|outcome| !departures::follows_from_conversion(outcome));
    let mut misplaced = Vec::new();
    for departure in DEPARTURES.iter().filter(|departure| departure.is_of_this_architecture()) {
        let is_shown = found.iter().any(|outcome| departure.explains(outcome));
        if code.is_some_and(|code| is_shown != departure.is_shown_by(code)) {
            misplaced.push((departure.what, is_shown));
        }
        found.retain(|outcome| !departure.explains(outcome));
    }
    assert_eq!(misplaced, [], "whether {code:?} shows these is not as listed");
    assert_none(&found);
}

/// MXNet reads these gradients from y, with the wrong constant for selu and the wrong branch for a
/// negative a. It keeps some constants in f32, so the comparison is in f32.
#[test]
fn mxnet_agrees_but_for_its_wrong_gradients() {
    let (cases, context) =
        (case::read(include_str!("data/mxnet.txt")), default_context(Backend::Native));
    let differing: BTreeSet<_> = cases
        .iter()
        .flat_map(|case| mismatches(case, DataType::F32, &context).unwrap())
        .map(|outcome| format!("{} of {}", outcome.result, outcome.case.title))
        .collect();
    assert_eq!(
        Vec::from_iter(differing),
        ["dx of elu ordinary a=-0.5", "dx of leaky_relu ordinary a=-0.5", "dx of selu ordinary"]
    );
}

/// Runs each case in every type that holds its inputs exactly.
fn mismatches_on(backend: Backend, cases: &[Case]) -> Vec<Outcome<'_>> {
    let (context, mut found) = (default_context(backend), Vec::new());
    for case in cases {
        for data_type in case.data_types() {
            let is_refused = backend == Backend::OneDnn && onednn_lacks(case, data_type);
            match mismatches(case, data_type, &context) {
                Ok(outcomes) if !is_refused => found.extend(outcomes),
                Err(Error::Unsupported { .. }) if is_refused => {}
                other => panic!("{} in {data_type} gave {other:?}", case.title),
            }
        }
    }
    found
}

fn onednn_lacks(case: &Case, data_type: DataType) -> bool {
    let op = case.problem().op;
    (data_type == DataType::F64 && op.class() != Class::Copy)
        || !op.passes().into_iter().all(|pass| op.is_in_onednn(pass))
}

#[track_caller]
fn assert_none(mismatches: &[Outcome<'_>]) {
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}
