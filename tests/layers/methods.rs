//! Each named method against `Operator::run`, which the other tests call. The norms' are in `norms.rs`.

use onednn::Pass::*;
use onednn::{Convolution, Linear, Matmul, Pooling, PoolingIndices, Reduce};
use onednn_catalog::{Fold, Pool, Problem, Slide};
use onednn_test_support::operators::Sample;

#[test]
fn each_method_of_a_product_runs_its_pass() {
    let (op, mut it) = (Matmul::new(), Sample::distinct(Problem::matmul(&[3, 3], &[3, 3])));
    it.check_apply(|[a, b]| op.apply(a, b));
    it.check_method(Forward, |[a, b], [c]| op.forward(a, b, c));
    it.check_method(Backward, |[a, b, dc], [da, db]| op.backward(a, b, dc, da, db));

    let (op, mut it) = (Linear::new(), Sample::distinct(Problem::linear(&[3, 3], 3)));
    it.check_apply(|[x, w]| op.apply(x, w));
    it.check_method(Forward, |[x, w], [y]| op.forward(x, w, y));
    it.check_method(BackwardData, |[dy, w], [dx]| op.backward_data(dy, w, dx));
    it.check_method(BackwardWeights, |[x, dy], [dw, db]| op.backward_weights(x, dy, dw, db));

    let problem = Problem::convolution(&[2, 3, 5], 4, 1, &[Slide::new(2, 1, 0)]);
    let (op, mut it) = (Convolution::new(), Sample::distinct(problem));
    it.check_apply(|[x, w]| op.apply(x, w));
    it.check_method(Forward, |[x, w], [y]| op.forward(x, w, y));
    it.check_method(BackwardData, |[dy, w], [dx]| op.backward_data(dy, w, dx));
    it.check_method(BackwardWeights, |[x, dy], [dw, db]| op.backward_weights(x, dy, dw, db));
}

#[test]
fn each_method_of_a_pooling_or_a_reduction_runs_its_pass() {
    let sample =
        |pool| Sample::distinct(Problem::pooling(pool, &[2, 3, 6], &[Slide::new(2, 2, 0)]));
    let (op, mut it, mut indices) = (Pooling::max(&[2]), sample(Pool::Max), PoolingIndices::new());
    it.check_apply(|[x]| op.apply(x));
    it.check_apply(|[x]| op.apply_training(x, &mut PoolingIndices::new()));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(ForwardTraining, |[x], [y]| op.forward_training(x, y, &mut indices));
    it.check_method(Backward, |[_, dy], [dx]| op.backward(&indices, dy, dx));

    let (op, mut it) = (Pooling::average(&[2]), sample(Pool::AverageWithPadding));
    it.check_method(Forward, |[x], [y]| op.forward_training(x, y, &mut indices));
    it.check_method(Backward, |[dy], [dx]| op.backward(&indices, dy, dx));

    let problem = Problem::reduction(Fold::Max, &[3, 4], &[1]);
    let (op, mut it) = (Reduce::max(&[1]).keep_dims(), Sample::distinct(problem));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(Backward, |[x, dy], [dx]| op.backward(x, dy, dx));
}
