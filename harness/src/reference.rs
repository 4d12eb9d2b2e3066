//! The operators in f64, written to be plainly right.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use crate::case::{ELU_ALPHA, Family, LEAKY_SLOPE, Mask, Op, Pass};
use crate::workload::Workload;

const SELU_SCALE: f64 = 1.0507009873554805;
const SELU_ALPHA: f64 = 1.6732632423543772;

/// The values of each output, in row-major order.
pub fn results(workload: &Workload) -> Vec<Vec<f64>> {
    let op = workload.case.op;
    let input = |index: usize| workload.values(&workload.inputs[index]);
    vec![match (op.family(), workload.case.pass) {
        (Family::Softmax { is_log }, Pass::Forward) => softmax(workload, is_log),
        (Family::Softmax { is_log }, Pass::Backward) => softmax_gradient(workload, is_log),
        (Family::Activation(_), Pass::Forward) => input(0).map(|x| activate(op, x)).collect(),
        (Family::Activation(_), Pass::Backward) => {
            input(0).zip(input(1)).map(|(x, dy)| dy * slope(op, x)).collect()
        }
        (Family::Concat, Pass::Forward) => join(workload),
        (Family::Concat, Pass::Backward) => return split(workload),
    }]
}

/// The softmax of the first input.
pub fn softmax(workload: &Workload, is_log: bool) -> Vec<f64> {
    let x: Vec<_> = workload.values(&workload.inputs[0]).collect();
    let mut y = vec![if is_log { f64::NEG_INFINITY } else { 0.0 }; x.len()];
    for_each_lane(workload, |lane| {
        // The inputs are small, so nothing overflows without subtracting the maximum.
        let log_sum = lane.iter().map(|&i| x[i].exp()).sum::<f64>().ln();
        for &i in lane {
            y[i] = if is_log { x[i] - log_sum } else { (x[i] - log_sum).exp() };
        }
    });
    y
}

fn softmax_gradient(workload: &Workload, is_log: bool) -> Vec<f64> {
    let [y, dy] = [0, 1].map(|index| workload.values(&workload.inputs[index]).collect::<Vec<_>>());
    let mut dx = vec![0.0; y.len()];
    for_each_lane(workload, |lane| {
        let sum: f64 = lane.iter().map(|&i| if is_log { dy[i] } else { dy[i] * y[i] }).sum();
        for &i in lane {
            dx[i] = if is_log { dy[i] - y[i].exp() * sum } else { y[i] * (dy[i] - sum) };
        }
    });
    dx
}

/// Visits, lane by lane, the row-major indices of the places that the mask keeps.
fn for_each_lane(workload: &Workload, mut visit: impl FnMut(&[usize])) {
    let [outer, len, inner] = workload.case.extents();
    let mask: Vec<_> = workload.mask.iter().flat_map(|slot| workload.values(slot)).collect();
    let mut kept = Vec::with_capacity(len);
    for lane in 0..outer * inner {
        let first = lane / inner * len * inner + lane % inner;
        let is_kept = |&place: &usize| match workload.case.mask {
            Mask::None => true,
            Mask::Full => mask[first + place * inner] != 0.0,
            Mask::Broadcast => mask[place] != 0.0,
            Mask::Lengths => place < mask[lane] as usize,
        };
        kept.clear();
        kept.extend((0..len).filter(is_kept).map(|place| first + place * inner));
        visit(&kept);
    }
}

fn activate(op: Op, x: f64) -> f64 {
    let softplus = |x: f64| x.exp().ln_1p();
    let sigmoid = || 1.0 / (1.0 + (-x).exp());
    match op {
        Op::Relu | Op::LeakyRelu | Op::Elu if x > 0.0 => x,
        Op::Relu => 0.0,
        Op::LeakyRelu => LEAKY_SLOPE * x,
        Op::Elu => ELU_ALPHA * x.exp_m1(),
        Op::Selu if x > 0.0 => SELU_SCALE * x,
        Op::Selu => SELU_SCALE * SELU_ALPHA * x.exp_m1(),
        Op::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Op::GeluTanh => 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Op::Sigmoid => sigmoid(),
        Op::LogSigmoid => -softplus(-x),
        Op::Tanh => x.tanh(),
        Op::Softplus => softplus(x),
        Op::Mish => x * softplus(x).tanh(),
        Op::Silu => x * sigmoid(),
        Op::Softmax | Op::LogSoftmax | Op::Concat => unreachable!("{op} is not an activation"),
    }
}

/// A central difference is good to about 1e-10, and cannot share a wrong formula with a contender.
fn slope(op: Op, x: f64) -> f64 {
    const STEP: f64 = 1e-5;
    (activate(op, x + STEP) - activate(op, x - STEP)) / (2.0 * STEP)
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
