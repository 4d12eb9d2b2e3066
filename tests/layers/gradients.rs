//! Each backward pass against finite differences of the layer's own forward pass.

use onednn::Backend;
use onednn_catalog::array::volume;
use onednn_catalog::{
    AttentionOp, DropoutOp, Fold, Fused, LinearOp, NormOp, Op, Over, Pool, PoolingOp, Problem,
    ReduceOp, RotaryOp, Slide, TopKOp,
};
use onednn_test_support::contexts::shared_context;
use onednn_test_support::operators::Sample;

const STEP: f64 = 1.0 / 256.0;
/// The rounding of y in f32, divided by the step.
const TOLERANCE: f64 = 1e-3;

fn check(problem: Problem) {
    let gap = 2.0 / volume(&problem.dims) as f64;
    assert!(STEP < gap, "a step could change which element is the greatest");
    let sample = Sample::distinct(problem.fusing(Fused::BIASED));
    sample.check_gradients(shared_context(Backend::Auto), STEP, TOLERANCE);
}

#[test]
fn every_example_of_the_catalog_matches_finite_differences() {
    let has_gradient = |layer: &Problem| layer.op.passes().iter().any(|pass| pass.is_backward());
    Problem::examples([2, 4, 3, 5]).into_iter().filter(has_gradient).for_each(check);
}

#[test]
fn matmul_matches_finite_differences() {
    check(Problem::matmul(&[3, 4], &[4, 5]));
    check(Problem::matmul(&[2, 1, 3, 4], &[3, 4, 2]));
    check(Problem::matmul(&[2, 3, 4], &[4]));
    check(Problem::matmul(&[4], &[2, 4, 3]));
}

#[test]
fn linear_matches_finite_differences() {
    check(Problem::linear(&[2, 3, 5], 4));
    check(Problem::linear(&[5], 4));
    for (x, w) in [(&[3, 5][..], vec![4, 5]), (&[2, 3, 5], vec![5])] {
        check(Problem::new(Op::Linear(LinearOp { w, bias: Vec::new(), fused: Fused::BIASED }), x));
    }
}

#[test]
fn convolution_matches_finite_differences() {
    let dense = |kernel| Slide::new(kernel, 1, 0);
    check(Problem::convolution(&[2, 3, 5, 4], 4, 1, &[Slide::new(3, 2, 1); 2]));
    check(Problem::convolution(&[2, 3, 7], 2, 1, &[Slide { dilation: 2, after: 3, ..dense(3) }]));
    check(Problem::convolution(&[3, 4], 2, 1, &[Slide::new(2, 1, 4)]));
    check(Problem::convolution(&[1, 4, 3, 3, 3], 6, 2, &[2, 1, 2].map(dense)));
    check(Problem::convolution(&[2, 3, 4, 4], 3, 3, &[Slide::new(3, 1, 1); 2]));
}

#[test]
fn pooling_matches_finite_differences() {
    const X: &[usize] = &[2, 3, 6, 5];
    for pool in [Pool::Max, Pool::AverageWithPadding, Pool::AverageWithoutPadding] {
        let dilated = |kernel| Slide { dilation: 2, after: 1, ..Slide::new(kernel, 1, 0) };
        let padded = PoolingOp::new(pool, X, &[3, 2].map(|kernel| Slide::new(kernel, 2, 1)));
        check(Problem::pooling(pool, X, &[3, 2].map(|kernel| Slide::new(kernel, kernel, 0))));
        check(Problem::new(Op::Pooling(PoolingOp { ceil_mode: true, ..padded }), X));
        check(Problem::pooling(pool, X, &[3, 2].map(dilated)));
        check(Problem::pooling(pool, X, &[6, 5].map(|whole| Slide::new(whole, 1, 0))));
    }
}

#[test]
fn norms_match_finite_differences() {
    let norm = |over| NormOp { epsilon: 0.1, ..NormOp::new(over) };
    for x in [&[9, 3][..], &[2, 3, 2, 4], &[2, 3, 9]] {
        check(Problem::new(Op::Norm(NormOp { is_frozen: true, ..norm(Over::Batch) }), x));
        for over in [Over::each(1), Over::each(2)].concat() {
            check(Problem::new(Op::Norm(norm(over)), x));
        }
    }
}

#[test]
fn reductions_match_finite_differences() {
    for fold in [Fold::Sum, Fold::Mean, Fold::Max, Fold::Min] {
        for (axes, keep_dims) in [(vec![-1], false), (vec![0, 2], true), (vec![], false)] {
            check(Problem::new(Op::Reduce(ReduceOp { fold, axes, keep_dims }), &[2, 3, 4]));
        }
    }
}

#[test]
fn attention_matches_finite_differences() {
    let plain = AttentionOp::new(2, 5, 2);
    let limited = AttentionOp { causal: Some(1), mask: Some(0b0010), scale: Some(1.5), ..plain };
    check(plain.on([2, 2, 3, 4]));
    check(AttentionOp { bias: Some(0b0001), ..limited }.on([2, 4, 3, 3]));
    check(AttentionOp { bias: Some(0b0100), lengths: Some(0), ..plain }.on([3, 2, 10, 2]));
}

#[test]
fn the_other_layers_of_a_transformer_match_finite_differences() {
    for is_interleaved in [false, true] {
        check(Problem::new(
            Op::Rotary(RotaryOp { is_interleaved, tables: vec![3, 2] }),
            &[2, 3, 5],
        ));
    }
    check(Problem::embedding(&[4, 3], &[2, 5]));
    for (axis, is_smallest) in [(-1, false), (1, true)] {
        check(Problem::new(Op::TopK(TopKOp { k: 2, axis, is_smallest }), &[2, 4, 5]));
    }
    check(Problem::new(Op::Dropout(DropoutOp { probability: 0.3, seed: 5 }), &[4, 9]));
}
