//! The operators in f64, written to be plainly right.

mod activation;
mod arithmetic;
pub mod layers;
pub mod softmax;

use crate::choices::{Family, Pass};
use crate::memory::Slot;
use crate::shapes::padded;
use crate::workload::Workload;

/// The right values of an output: all of them in row-major order, or those at the indices of a sample.
pub struct Known {
    pub values: Vec<f64>,
    pub sample: Option<Vec<usize>>,
}

impl Known {
    /// Each value, after its index.
    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        let index = |nth: usize| self.sample.as_ref().map_or(nth, |sample| sample[nth]);
        self.values.iter().enumerate().map(move |(nth, &value)| (index(nth), value))
    }
}

impl From<Vec<f64>> for Known {
    fn from(values: Vec<f64>) -> Self {
        Self { values, sample: None }
    }
}

pub fn results(workload: &Workload) -> Vec<Known> {
    match workload.case.op.layer() {
        Some(layer) => layers::results(workload, layer),
        None => whole_results(workload).into_iter().map(Known::from).collect(),
    }
}

fn whole_results(workload: &Workload) -> Vec<Vec<f64>> {
    let op = workload.case.op;
    let input = |index: usize| workload.values(&workload.inputs[index]);
    vec![match (op.family(), workload.case.pass) {
        (Family::Softmax { .. } | Family::Activation(_), Pass::Forward) => output(workload),
        (Family::Softmax { is_log }, Pass::Backward) => softmax::backward(workload, is_log),
        (Family::Activation(_), Pass::Backward) => {
            input(0).zip(input(1)).map(|(x, dy)| dy * activation::slope(op, x)).collect()
        }
        (Family::Activation(_), Pass::BackwardFromOutput) => {
            let x = input(0).map(|y| activation::inverse(op, y));
            x.zip(input(1)).map(|(x, dy)| dy * activation::slope(op, x)).collect()
        }
        (Family::Prelu, _) => return prelu(workload),
        (Family::Arithmetic(_), _) => return arithmetic::results(workload),
        (Family::Loss, Pass::Backward) => {
            softmax::cross_entropy(workload, input(2).sum())[0].clone()
        }
        (Family::Loss, _) => {
            return softmax::cross_entropy(workload, 1.0)[2 - workload.outputs.len()..].to_vec();
        }
        (Family::Concat, Pass::Forward) => join(workload),
        (Family::Concat, Pass::Backward) => return split(workload),
        (Family::Sum, Pass::Forward) => sum(workload),
        (Family::Sum, Pass::Backward) | (Family::Reorder, _) => {
            return vec![input(0).collect(); workload.outputs.len()];
        }
        _ => unreachable!("`Case::validate` refuses {}", workload.case),
    }]
}

/// The y of a softmax or an activation, with the first input as x.
pub fn output(workload: &Workload) -> Vec<f64> {
    let op = workload.case.op;
    match op.family() {
        Family::Softmax { is_log } => softmax::forward(workload, is_log),
        _ => workload.values(&workload.inputs[0]).map(|x| activation::value(op, x)).collect(),
    }
}

/// For each element of the case, the row-major index of the one in `slot` that broadcasts to it.
fn sources(workload: &Workload, slot: &Slot) -> Vec<usize> {
    let dims = workload.case.dims();
    let axes = dims.iter().zip(padded(slot.layout.dims(), dims.len()));
    axes.fold(vec![0], |starts, (&dim, own)| {
        starts.iter().flat_map(|start| (0..dim).map(move |i| start * own + i % own)).collect()
    })
}

/// The values of `slot`, broadcast to the dims of the case.
fn stretched(workload: &Workload, slot: &Slot) -> Vec<f64> {
    let values = Vec::from_iter(workload.values(slot));
    sources(workload, slot).into_iter().map(|index| values[index]).collect()
}

fn prelu(workload: &Workload) -> Vec<Vec<f64>> {
    let input = |index: usize| workload.values(&workload.inputs[index]);
    let [_, channels, inner] = workload.case.extents();
    let slopes: Vec<_> = input(1).collect();
    let x = input(0).enumerate().map(|(index, x)| (index / inner % channels, x));
    if workload.case.pass == Pass::Forward {
        return vec![x.map(|(channel, x)| if x > 0.0 { x } else { slopes[channel] * x }).collect()];
    }
    let (mut dx, mut d_slopes) = (Vec::new(), vec![0.0; channels]);
    for ((channel, x), dy) in x.zip(input(2)) {
        if x > 0.0 {
            dx.push(dy);
        } else {
            dx.push(slopes[channel] * dy);
            d_slopes[channel] += x * dy;
        }
    }
    vec![dx, d_slopes]
}

fn sum(workload: &Workload) -> Vec<f64> {
    let mut sums = vec![0.0; workload.case.elements()];
    for slot in &workload.inputs {
        sums.iter_mut().zip(workload.values(slot)).for_each(|(sum, term)| *sum += term);
    }
    sums
}

/// Which part each run of the joined tensor belongs to, and its length.
fn runs(workload: &Workload) -> impl Iterator<Item = (usize, usize)> {
    let case = &workload.case;
    let [outer, _, inner] = case.extents();
    let lens = case.shapes.parts().iter().map(move |dims| dims[case.axis] * inner);
    (0..outer).flat_map(move |_| lens.clone().enumerate())
}

fn join(workload: &Workload) -> Vec<f64> {
    let mut parts: Vec<_> = workload.inputs.iter().map(|slot| workload.values(slot)).collect();
    let mut joined = Vec::with_capacity(workload.case.elements());
    runs(workload).for_each(|(part, len)| joined.extend(parts[part].by_ref().take(len)));
    joined
}

fn split(workload: &Workload) -> Vec<Vec<f64>> {
    let mut joined = workload.values(&workload.inputs[0]);
    let mut parts = vec![Vec::new(); workload.outputs.len()];
    runs(workload).for_each(|(part, len)| parts[part].extend(joined.by_ref().take(len)));
    parts
}
