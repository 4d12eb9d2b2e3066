//! A linear layer on one to four rows, as in decoding.

use onednn::DataType::{self, Bf16, F16, F32};
use onednn::{Activation, Backend, Pass};
use onednn_catalog::{Fused, Problem};
use onednn_test_support::contexts::{context, shared_context};
use onednn_test_support::guarded::Edge;
use onednn_test_support::operators::{Arrangement, Case, Request};

const TYPES: [DataType; 3] = [F32, Bf16, F16];

/// Each number of rows, with each pair of types, on plain and on packed weights of these dims.
fn each_case([outputs, inputs]: [usize; 2]) -> impl Iterator<Item = Case> {
    (1..=4).flat_map(move |rows| {
        let case = Case::of(&Problem::linear(&[rows, inputs], outputs), Pass::Forward);
        let pairs = TYPES.into_iter().flat_map(|x| TYPES.map(|w| [x, w]));
        pairs.flat_map(move |[x, w]| {
            let typed = Case { input_types: vec![x, w], output_types: vec![x], ..case.clone() };
            [false, true].map(|is_packed| Case { is_packed, ..typed.clone() })
        })
    })
}

#[test]
fn every_pair_of_types_is_right_with_tails_in_both_dims() {
    let contexts = [1, 3].map(|threads| context(Backend::Auto, threads));
    for weights in [[1, 1], [7, 15], [64, 64], [259, 257], [67, 1_031], [1_030, 65]] {
        for case in each_case(weights) {
            assert!(case.check_between_guards(&contexts.each_ref(), &[Edge::End]));
        }
    }
}

#[test]
fn what_is_fused_or_accumulated_is_added_once() {
    let all = Fused { has_bias: true, has_residual: true, activation: None };
    let gated = Fused { has_bias: false, has_residual: false, activation: Some(Activation::Silu) };
    let fusions = [all, gated, Fused { activation: gated.activation, ..all }];
    for (case, fused) in each_case([259, 257]).flat_map(|case| fusions.map(|it| (case.clone(), it)))
    {
        let problem = case.problem.clone().fusing(fused);
        let case = Case { problem, output_types: vec![F32], ..case }.guarded(Edge::End);
        for request in [Request::Overwrite, Request::Accumulate] {
            case.clone().request(request).check(shared_context(Backend::Auto));
        }
    }
}

#[test]
fn rows_and_weights_may_be_parts_of_larger_matrices() {
    let narrowed = Arrangement { gap: 5, gapless: 1, ..Arrangement::plain() };
    for case in each_case([259, 257]).filter(|case| !case.is_packed) {
        case.arranged(&narrowed, &narrowed).guarded(Edge::End).check(shared_context(Backend::Auto));
    }
}

#[test]
fn large_weights_are_read_where_they_lie_by_our_kernel() {
    for case in each_case([512, 576]) {
        let plan = case.check(shared_context(Backend::Auto)).unwrap();
        // The few rows of x and of y may be copied.
        let is_direct = plan.copied_size() < 512 * 576;
        assert!(plan.implementation().starts_with("native:") && is_direct, "{case:?}: {plan:?}");
    }
}
