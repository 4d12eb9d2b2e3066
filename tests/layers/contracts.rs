//! What oneDNN leaves to its caller to check.

use onednn::DataType::{F32, F64, I32};
use onednn::primitive::PoolingAlgorithm::{AverageWithPadding, Max};
use onednn::primitive::Role::{Bias, DiffWeights, Dst, Weights};
use onednn::primitive::{
    Attributes, Binary, Eltwise, Normalization, Operation, PostOp, Reduction, Window,
};
use onednn_catalog::{Fold, Pool, Problem, Slide};
use onednn_test_support::layers::call::check_each_pass;
use onednn_test_support::layers::primitive::LayerCase;
use onednn_test_support::operators::Arrangement;
use onednn_test_support::primitive::{describe, row_major, strided, typed};

const BATCH_NORM: Normalization = Normalization::batch(1e-5);
const LAYER_NORM: Normalization = Normalization::layer(1e-5);

#[track_caller]
pub fn assert_refused(cause: &str, operation: &Operation) {
    let message = describe(operation).expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

fn with(operation: &Operation, post_op: PostOp) -> Operation {
    operation.clone().attributes(Attributes::default().post_op(post_op))
}

fn convolution(x: &[usize], w: &[usize], y: &[usize], window: Window) -> Operation {
    Operation::convolution_forward(&row_major(x), &row_major(w), None, &row_major(y), window)
}

fn pooling(x: &[usize], y: &[usize], kernel: &[usize], window: Window) -> Operation {
    Operation::pooling_forward(Max, &row_major(x), &row_major(y), kernel, window)
}

#[test]
fn a_bias_with_a_stride_is_refused_as_a_primitive_and_copied_by_the_operator() {
    let (x, w, bias) = (row_major(&[1, 2, 3]), row_major(&[2, 2, 1]), strided(&[2], &[3]));
    let window = Window::default();
    assert_refused("has gaps", &Operation::convolution_forward(&x, &w, Some(&bias), &x, window));
    let backward = Operation::convolution_backward_weights(&x, &x, &w, Some(&bias), window);
    assert_refused("has gaps", &backward);
    let (square, bias) = (row_major(&[2, 2]), strided(&[1, 2], &[6, 3]));
    assert_refused("has gaps", &Operation::matmul(&square, &square, Some(&bias), &square));

    let problem = Problem::convolution(&[1, 2, 3], 5, 1, &[Slide::new(1, 1, 0)]);
    check_each_pass(&problem, &Arrangement::gapped());
}

#[test]
fn a_pooling_of_two_ranks_or_with_no_kernel_is_refused() {
    let window = Window::default();
    assert_refused("expected [1, 1, 3]", &pooling(&[1, 1, 4], &[1, 1, 3, 1], &[2], window));
    assert_refused("kernel: expected 1 or more", &pooling(&[1, 1, 4], &[1, 1, 5], &[0], window));
    assert_refused("kernel: expected one number", &pooling(&[1, 1, 4], &[1, 1, 4], &[], window));
}

#[test]
fn the_gradient_of_a_pooling_goes_into_no_gaps_but_by_the_operator() {
    let (dy, dx) = (row_major(&[1, 2, 2]), strided(&[1, 2, 4], &[10, 5, 1]));
    for (algorithm, pool) in [(Max, Pool::Max), (AverageWithPadding, Pool::AverageWithPadding)] {
        let window = Window::default().stride(&[2]);
        assert_refused("has gaps", &Operation::pooling_backward(algorithm, &dy, &dx, &[2], window));
        let problem = Problem::pooling(pool, &[1, 2, 4], &[Slide::new(2, 2, 0)]);
        check_each_pass(&problem, &Arrangement::gapped());
    }
}

#[test]
fn a_post_op_must_suit_its_layer_and_its_tensor_the_output() {
    let (x, one, window) = (row_major(&[1, 4, 4]), row_major(&[1, 4, 1]), Window::default());
    let [batch, layer] =
        [BATCH_NORM, LAYER_NORM].map(|norm| Operation::normalization_forward(norm, &x, &x));
    let pool = pooling(&[1, 4, 4], &[1, 4, 4], &[1], window);
    for operation in [
        &Operation::matmul(&x, &x, None, &x),
        &convolution(&[1, 4, 4], &[4, 4, 1], &[1, 4, 4], window),
        &Operation::reduction(Reduction::Sum, &x, &one),
        &pool,
        &layer,
    ] {
        let short = PostOp::Binary(Binary::Add, row_major(&[1, 2, 1]));
        assert_refused("[1, 2, 1]", &with(operation, short));
    }
    for operation in [&pool, &layer, &batch] {
        assert_refused("with the post-ops", &with(operation, PostOp::sum(1.0)));
    }
    let relu = PostOp::Eltwise(Eltwise::Relu { slope: 0.0 });
    assert_refused("a plain relu", &with(&batch, PostOp::Eltwise(Eltwise::Tanh)));
    for backward in [
        Operation::convolution_backward_data(&x, &row_major(&[4, 4, 1]), &x, window),
        Operation::pooling_backward(Max, &x, &x, &[1], window),
        Operation::normalization_backward(BATCH_NORM, &x, &x, &x),
    ] {
        assert_refused("takes no post-ops", &with(&backward, relu.clone()));
    }
}

#[test]
fn a_window_must_fit_although_a_truncated_division_would_pass() {
    let (cause, window) = ("one that spans 3", Window::default().stride(&[2]));
    assert_refused(cause, &convolution(&[1, 1, 2], &[1, 1, 3], &[1, 1, 1], window));
    assert_refused(cause, &pooling(&[1, 1, 2], &[1, 1, 1], &[3], window));
}

#[test]
fn a_pooling_window_must_meet_its_input() {
    let (cause, window) = ("may miss its input", Window::default());
    assert_refused(cause, &pooling(&[1, 1, 2], &[1, 1, 5], &[2], window.padding(&[2])));
    let steps_over = window.padding(&[1]).dilation(&[3]);
    assert_refused(cause, &pooling(&[1, 1, 2], &[1, 1, 1], &[2], steps_over));
    assert_refused(cause, &pooling(&[1, 1, 0], &[1, 1, 1], &[2], window.padding(&[1])));
}

#[test]
fn a_sum_of_nothing_is_written_or_refused() {
    let no_channels = Problem::convolution(&[2, 0, 5], 3, 1, &[Slide::new(3, 1, 1)]);
    let no_images = Problem::convolution(&[0, 2, 5], 3, 1, &[Slide::new(3, 1, 1)]);
    let only_padding = Problem::convolution(&[2, 2, 0], 3, 1, &[Slide::new(2, 1, 2)]);
    let no_terms = Problem::matmul(&[3, 0], &[0, 4]);
    let no_elements = Problem::reduction(Fold::Sum, &[3, 0], &[1]);
    for problem in [&no_channels, &no_images, &only_padding, &no_terms, &no_elements] {
        check_each_pass(problem, &Arrangement::plain());
        let tag = &"abc"[..problem.dims.len()];
        assert_eq!(LayerCase::new(problem.clone(), Dst, tag).check().implementation(), "none");
    }
    LayerCase::new(no_images, DiffWeights, "abc").check();

    for output in [Dst, DiffWeights] {
        let mut biased = LayerCase::new(no_channels.clone(), output, "abc");
        biased.set(Bias, F32, "a");
        assert_refused("of empty inputs, with a bias", &biased.operation());
    }
    let x = row_major(&[0, 3]);
    let training = Operation::normalization_forward(BATCH_NORM.training(), &x, &x);
    assert_refused("the mean of no elements", &training);
    assert_refused(
        "of no elements",
        &Operation::reduction(Reduction::Max, &x, &row_major(&[1, 3])),
    );
}

#[test]
fn a_reduction_of_nothing_is_refused_as_a_primitive_and_copied_by_the_operator() {
    let x = row_major(&[3, 1]);
    assert_refused("along no axis", &Operation::reduction(Reduction::Sum, &x, &x));
    check_each_pass(&Problem::reduction(Fold::Max, &[3, 1], &[1]), &Arrangement::plain());
}

#[test]
fn f64_and_integers_are_refused_by_name() {
    for (data_type, cause) in [(F64, "is f64"), (I32, "the layers take f32, bf16 and f16")] {
        let x = typed(&[4, 4], data_type, "ab");
        assert_refused(cause, &Operation::matmul(&x, &x, None, &x));
        assert_refused(cause, &Operation::normalization_forward(LAYER_NORM, &x, &x));
    }
}

#[test]
fn chosen_weights_are_reported_with_their_padding() {
    let problem = Problem::convolution(&[1, 3, 9, 9], 5, 1, &[Slide::new(3, 1, 1); 2]);
    let desc = LayerCase::new(problem, Dst, "acdb").check();
    let weights = desc.desc(Weights).unwrap();
    assert_eq!(weights.dims(), [5, 3, 3, 3]);
    assert_eq!(weights.size() > 4 * 135, !weights.blocks().is_empty(), "{weights:?}");
}
