//! Each named method against `Operator::run`, which the other tests call. The norms' are in `norms.rs`.

use onednn::DataType::I64;
use onednn::Pass::*;
use onednn::{
    ArgMax, Attention, Convolution, Dropout, Embedding, Linear, Matmul, Pad, Pooling,
    PoolingIndices, Reduce, Resize, Rotary, Select, TopK, TransposedConvolution,
};
use onednn_catalog::name::{BIAS, D_BIAS, DY, K, MASK, POSITIONS, V, X};
use onednn_catalog::{
    ArgMaxOp, AttentionOp, Border, DropoutOp, Fold, Op, Pool, Problem, RotaryOp, Settings, Slide,
    TopKOp,
};
use onednn_test_support::operators::Sample;
use onednn_test_support::tensors::{values, zeros};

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

#[test]
fn each_method_of_attention_runs_its_pass() {
    let plain = AttentionOp::new(2, 3, 3);
    let (op, mut it) = (Attention::new(), Sample::distinct(plain.on([2; 4])));
    it.check_apply(|[q, k, v]| op.apply(q, k, v));
    it.check_method(Forward, |[q, k, v], [y]| op.forward(q, k, v, y));
    it.check_method(Backward, |[q, k, v, dy], [dq, dk, dv]| op.backward(q, k, v, dy, dq, dk, dv));

    let mut it = Sample::distinct(AttentionOp { bias: Some(0), ..plain }.on([2; 4]));
    it.run(BackwardWeights, onednn::Context::global().unwrap());
    let [q, k, v, dy, bias] = [X, K, V, DY, BIAS].map(|name| &it.tensors[&name]);
    let mut d_bias = zeros(bias.dims());
    op.bias(bias).backward_bias(q, k, v, dy, &mut d_bias).unwrap();
    assert_eq!(values(&d_bias), it.values(D_BIAS));
}

#[test]
fn each_method_of_a_rotary_embedding_or_of_dropout_runs_its_pass() {
    let rotary = Op::Rotary(RotaryOp { is_interleaved: false, tables: vec![3, 2] });
    let (op, mut it) = (Rotary::halves(), Sample::distinct(Problem::new(rotary, &[2, 3, 4])));
    it.check_apply(|[x, cos, sin]| op.apply(x, cos, sin));
    it.check_method(Forward, |[x, cos, sin], [y]| op.forward(x, cos, sin, y));
    it.check_method(ForwardInPlace, |[cos, sin], [x]| op.forward_in_place(x, cos, sin));
    it.check_method(Backward, |[dy, cos, sin], [dx]| op.backward(dy, cos, sin, dx));
    it.check_method(BackwardInPlace, |[cos, sin], [dy]| op.backward_in_place(dy, cos, sin));

    let dropout = Op::Dropout(DropoutOp { probability: 0.5, seed: 3 });
    let (op, mut it) = (Dropout::new(0.5, 3), Sample::distinct(Problem::new(dropout, &[3, 9])));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(ForwardInPlace, |[], [x]| op.forward_in_place(x));
    it.check_method(Backward, |[dy], [dx]| op.backward(dy, dx));
    it.check_method(BackwardInPlace, |[], [dy]| op.backward_in_place(dy));
}

#[test]
fn each_method_with_indices_runs_its_pass() {
    let (op, mut it) = (Embedding::new(), Sample::distinct(Problem::embedding(&[4, 3], &[2, 3])));
    it.check_apply(|[indices, table]| op.apply(indices, table));
    it.check_method(Forward, |[indices, table], [y]| op.forward(indices, table, y));
    it.check_method(Backward, |[indices, dy], [d_table]| op.backward(indices, dy, d_table));

    let top = Op::TopK(TopKOp { k: 2, axis: 1, is_smallest: false });
    let (op, mut it) = (TopK::new(2, 1), Sample::distinct(Problem::new(top, &[3, 5])));
    it.check_apply(|[x]| op.apply(x).map(|(values, _)| values));
    it.check_method(Forward, |[x], [values, indices]| op.forward(x, values, indices));
    assert_eq!(values(&op.apply(&it.tensors[&X]).unwrap().1), it.values(POSITIONS));
    it.check_method(Backward, |[indices, dy], [dx]| op.backward(indices, dy, dx));

    let argmax = Op::ArgMax(ArgMaxOp { axis: 1, keep_dims: false });
    let (op, mut it) = (ArgMax::new(1), Sample::distinct(Problem::new(argmax, &[3, 5])));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [indices]| op.forward(x, indices));
}

fn named(name: &str, dims: &[(&str, &[usize])], list: &str, numbers: &[f64]) -> Sample {
    let dims = dims.iter().map(|&(name, dims)| (name.into(), dims.to_vec())).collect();
    let settings = Settings { dims, values: [(list.into(), numbers.to_vec())].into() };
    Sample::distinct(Problem::named(name, &settings).unwrap())
}

#[test]
fn each_method_of_a_transposed_convolution_runs_its_pass() {
    let dims: [(_, &[_]); 2] = [("x", &[2, 3, 5]), ("w", &[3, 4, 3])];
    let mut it = named("transposed_convolution", &dims, "stride", &[2.0]);
    let op = TransposedConvolution::new().stride(&[2]);
    it.check_apply(|[x, w]| op.apply(x, w));
    it.check_apply(|[x, w]| op.apply(x, op.pack(x, w)?));
    it.check_method(Forward, |[x, w], [y]| op.forward(x, w, y));
    it.check_method(BackwardData, |[dy, w], [dx]| op.backward_data(dy, w, dx));
    it.check_method(BackwardWeights, |[x, dy], [dw, db]| op.backward_weights(x, dy, dw, db));
}

#[test]
fn each_method_of_a_layer_that_moves_elements_runs_its_pass() {
    const IMAGE: &[usize] = &[2, 3, 6];
    let (op, mut it) =
        (Resize::linear(&[9]), named("resize_linear", &[("x", IMAGE)], "size", &[9.0]));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(Backward, |[dy], [dx]| op.backward(dy, dx));

    let (op, mut it) =
        (Pad::reflect(&[2, -1]), Sample::distinct(Problem::pad(Border::Reflect, IMAGE, &[2, -1])));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(Backward, |[dy], [dx]| op.backward(dy, dx));

    let (op, mut it) = (Select::new(), Sample::distinct(Problem::select(&[3, 6], IMAGE, IMAGE)));
    it.check_apply(|[mask, a, b]| op.apply(mask, a, b));
    it.check_method(Forward, |[mask, a, b], [y]| op.forward(mask, a, b, y));
    it.check_method(Backward, |[mask, dy], [da, db]| op.backward(mask, dy, da, db));
    let mask = &it.tensors[&MASK];
    let signs = values(mask).into_iter().map(|mask| if mask == 0.0 { -1.0 } else { 1.0 });
    assert_eq!(values(&op.apply(mask, 1.0_f32, -1.0_f32).unwrap()), Vec::from_iter(signs));

    let problem = Problem::adaptive_pooling(Pool::Max, IMAGE, &[4]).with_indices(I64);
    let (op, mut it) = (Pooling::adaptive_max(&[4]).with_indices(), Sample::distinct(problem));
    it.check_apply(|[x]| op.apply(x).map(|(y, _)| y));
    it.check_method(Forward, |[x], [y, indices]| op.forward(x, y, indices));
    assert_eq!(values(&op.apply(&it.tensors[&X]).unwrap().1), it.values(POSITIONS));
    it.check_method(Backward, |[indices, dy], [dx]| op.backward(indices, dy, dx));
}
