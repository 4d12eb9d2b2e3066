//! Each backward pass against finite differences of the layer's own forward pass.

use std::iter::zip;

use onednn::{Backend, BatchNorm, Convolution, LayerNorm, Linear, Pooling, Reduce, RmsNorm};
use onednn_test_support::contexts::shared_context;

use crate::sample::{Layer, Sample, values};

const STEP: f32 = 1.0 / 256.0;
/// The rounding of y in f32, divided by the step.
const TOLERANCE: f64 = 1e-3;

#[track_caller]
fn check(layer: Layer, inputs: &[&[usize]], y: &[usize]) {
    let (mut sample, context) = (Sample::new(layer, inputs, y), shared_context(Backend::Auto));
    let gap = 2.0 / sample.inputs[0].layout().len() as f32;
    assert!(STEP < gap, "a step could change which element is the greatest");
    sample.forward(context).unwrap();
    sample.backward(context).unwrap();
    let (dy, gradients) = (values(&sample.dy), Vec::from_iter(sample.gradients.iter().map(values)));
    for (input, gradient) in gradients.iter().enumerate() {
        for (position, start) in values(&sample.inputs[input]).into_iter().enumerate() {
            let mut loss_at = |value: f32| -> f64 {
                sample.inputs[input].as_mut_slice().unwrap()[position] = value;
                sample.forward(context).unwrap();
                zip(values(&sample.y), &dy).map(|(y, &dy)| f64::from(y) * f64::from(dy)).sum()
            };
            let slope = (loss_at(start + STEP) - loss_at(start - STEP)) / f64::from(2.0 * STEP);
            sample.inputs[input].as_mut_slice().unwrap()[position] = start;
            let found = f64::from(gradient[position]);
            assert!(
                (found - slope).abs() < TOLERANCE,
                "{sample:?}, input {input}[{position}]: {found} against {slope}"
            );
        }
    }
}

#[test]
fn matmul_matches_finite_differences() {
    check(Layer::Matmul, &[&[3, 4], &[4, 5]], &[3, 5]);
    check(Layer::Matmul, &[&[2, 1, 3, 4], &[3, 4, 2]], &[2, 3, 3, 2]);
    check(Layer::Matmul, &[&[2, 3, 4], &[4]], &[2, 3]);
    check(Layer::Matmul, &[&[4], &[2, 4, 3]], &[2, 3]);
}

#[test]
fn linear_matches_finite_differences() {
    let linear = Layer::Linear(Linear::new());
    check(linear, &[&[2, 3, 5], &[4, 5], &[4]], &[2, 3, 4]);
    check(linear, &[&[5], &[4, 5], &[4]], &[4]);
    check(linear, &[&[3, 5], &[4, 5], &[]], &[3, 4]);
    check(linear, &[&[2, 3, 5], &[5], &[]], &[2, 3]);
}

#[test]
fn convolution_matches_finite_differences() {
    let dense = Convolution::new();
    let check = |layer, x, w: &[usize], y| check(Layer::Convolution(layer), &[x, w, &w[..1]], y);
    check(dense.stride(&[2]).padding(&[1]), &[2, 3, 5, 4], &[4, 3, 3, 3], &[2, 4, 3, 2]);
    check(dense.dilation(&[2]).end_padding(&[3]), &[2, 3, 7], &[2, 3, 3], &[2, 2, 6]);
    check(dense.padding(&[4]), &[3, 4], &[2, 3, 2], &[2, 11]);
    check(dense.groups(2), &[1, 4, 3, 3, 3], &[6, 2, 2, 1, 2], &[1, 6, 2, 3, 2]);
    check(dense.groups(3).padding(&[1]), &[2, 3, 4, 4], &[3, 1, 3, 3], &[2, 3, 4, 4]);
}

#[test]
fn pooling_matches_finite_differences() {
    let check = |pool, y| check(Layer::Pooling(pool), &[&[2, 3, 6, 5]], y);
    let average = Pooling::average(&[3, 2]);
    for pool in [Pooling::max(&[3, 2]), average, average.exclude_padding()] {
        check(pool, &[2, 3, 2, 2]);
        check(pool.stride(&[2]).padding(&[1]).ceil_mode(), &[2, 3, 4, 3]);
        check(pool.stride(&[1]).dilation(&[2]).end_padding(&[1]), &[2, 3, 3, 4]);
    }
    check(Pooling::global_max(), &[2, 3, 1, 1]);
    check(Pooling::global_average(), &[2, 3, 1, 1]);
}

#[test]
fn batch_norm_matches_finite_differences() {
    for layer in [Layer::BatchNorm, Layer::FrozenBatchNorm] {
        for x in [&[9, 3][..], &[2, 3, 2, 4]] {
            check(layer(BatchNorm::new(0.1)), &[x, &[3], &[3]], x);
        }
    }
}

#[test]
fn layer_norm_matches_finite_differences() {
    let (norm, x) = (LayerNorm::new(0.1), &[2, 3, 9]);
    check(Layer::LayerNorm(norm), &[x, &[9], &[9]], x);
    check(Layer::LayerNorm(norm.last_axes(2)), &[x, &[3, 9], &[3, 9]], x);
}

#[test]
fn rms_norm_matches_finite_differences() {
    let (norm, x) = (RmsNorm::new(0.1), &[2, 3, 9]);
    check(Layer::RmsNorm(norm), &[x, &[9]], x);
    check(Layer::RmsNorm(norm.last_axes(2)), &[x, &[3, 9]], x);
}

#[test]
fn reductions_match_finite_differences() {
    let check = |reduce, y| check(Layer::Reduce(reduce), &[&[2, 3, 4]], y);
    for new in [Reduce::sum, Reduce::mean, Reduce::max, Reduce::min] {
        check(new(&[-1]), &[2, 3]);
        check(new(&[0, 2]).keep_dims(), &[1, 3, 1]);
        check(new(&[]), &[]);
    }
}
