//! The layers in f64.

mod norm;
mod product;
mod window;

pub use norm::statistics;

use super::{Known, activation};
use crate::case::extents;
use crate::choices::Op;
use crate::layer::{Layer, Role};
use crate::workload::Workload;

pub fn results(workload: &Workload, layer: Layer) -> Vec<Known> {
    let output = |role| match (layer, role) {
        (_, Role::DBias) => bias_gradient(workload).into(),
        (Layer::Matmul | Layer::Linear, _) => finish(workload, product::matrices(workload, role)),
        (Layer::Convolution, _) => finish(workload, product::convolution(workload, role)),
        (Layer::Pooling, _) => window::pooling(workload, role).into(),
        (Layer::Norm, _) => norm::output(workload, role).into(),
        (Layer::Reduce, Role::Y) => reduce(workload).into(),
        (Layer::Reduce, _) => reduce_backward(workload).into(),
    };
    workload.outputs.iter().filter_map(|slot| slot.role).map(output).collect()
}

/// Empty if the pass has no such input.
fn input(workload: &Workload, role: Role) -> Vec<f64> {
    workload.input(role).map_or_else(Vec::new, |slot| workload.values(slot).collect())
}

/// The index into the bias of each element of y.
fn channel_of(workload: &Workload) -> impl Fn(usize) -> usize {
    let dims = workload.case.dims();
    let axis = if workload.case.op == Op::Convolution { 1 } else { dims.len() - 1 };
    let [_, channels, inner] = extents(&dims, axis);
    move |index| index / inner % channels
}

/// Applies what is fused, of which a backward pass has none among its inputs.
fn finish(workload: &Workload, mut known: Known) -> Known {
    let (bias, residual) = (input(workload, Role::Bias), input(workload, Role::Residual));
    let channel = channel_of(workload);
    let finished = known.iter().map(|(index, sum)| {
        let y =
            sum + bias.get(channel(index)).unwrap_or(&0.0) + residual.get(index).unwrap_or(&0.0);
        workload.case.fused.activation.map_or(y, |op| activation::value(op, y))
    });
    known.values = finished.collect();
    known
}

fn bias_gradient(workload: &Workload) -> Vec<f64> {
    let (mut sums, channel) = (vec![0.0; workload.case.weight_dims()[0]], channel_of(workload));
    input(workload, Role::Dy).iter().enumerate().for_each(|(i, dy)| sums[channel(i)] += dy);
    sums
}

fn reduce(workload: &Workload) -> Vec<f64> {
    let (case, x) = (&workload.case, input(workload, Role::X));
    let [outer, len, inner] = extents(case.x_dims(), case.axis);
    let element = |index: usize| {
        let lane = (0..len).map(|step| x[(index / inner * len + step) * inner + index % inner]);
        match case.op {
            Op::ReduceMax => lane.fold(f64::NEG_INFINITY, f64::max),
            Op::ReduceMean => lane.sum::<f64>() / len as f64,
            _ => lane.sum(),
        }
    };
    (0..outer * inner).map(element).collect()
}

/// Elements that tie for the maximum share its gradient.
fn reduce_backward(workload: &Workload) -> Vec<f64> {
    let (case, x, dy) = (&workload.case, input(workload, Role::X), input(workload, Role::Dy));
    let [outer, len, inner] = extents(case.x_dims(), case.axis);
    let lane = |index: usize| index / inner / len * inner + index % inner;
    let maxima = if case.op == Op::ReduceMax { reduce(workload) } else { Vec::new() };
    let counts = |index: usize| f64::from(maxima.is_empty() || x[index] == maxima[lane(index)]);
    let (elements, mut sharers) = (0..outer * len * inner, vec![0.0; dy.len()]);
    elements.clone().for_each(|index| sharers[lane(index)] += counts(index));
    if case.op == Op::ReduceSum {
        sharers.fill(1.0);
    }
    elements.map(|index| counts(index) * dy[lane(index)] / sharers[lane(index)]).collect()
}
