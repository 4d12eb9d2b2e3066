//! Arithmetic with broadcasting.

use std::iter::zip;

use super::{sources, stretched};
use crate::choices::Op;
use crate::workload::Workload;

/// y or, if there is a dy, the gradients of a and b.
pub fn results(workload: &Workload) -> Vec<Vec<f64>> {
    let [a, b] = [0, 1].map(|input| stretched(workload, &workload.inputs[input]));
    let part =
        |index: usize| zip(&a, &b).map(move |(&a, &b)| evaluate(workload.case.op, a, b)[index]);
    let Some(dy) = workload.inputs.get(2) else { return vec![part(0).collect()] };
    let gradient = |input: usize| {
        let mut sums = vec![0.0; workload.inputs[input].layout.len()];
        let terms = zip(part(1 + input), workload.values(dy)).map(|(slope, dy)| slope * dy);
        zip(sources(workload, &workload.inputs[input]), terms)
            .for_each(|(at, term)| sums[at] += term);
        sums
    };
    vec![gradient(0), gradient(1)]
}

/// The value, and the derivatives by a and by b.
fn evaluate(op: Op, a: f64, b: f64) -> [f64; 3] {
    match op {
        Op::Add => [a + b, 1.0, 1.0],
        Op::Subtract => [a - b, 1.0, -1.0],
        Op::Multiply => [a * b, b, a],
        Op::Divide => [a / b, 1.0 / b, -a / (b * b)],
        _ if a.is_nan() || b.is_nan() => [f64::NAN, 1.0, 1.0],
        _ if a == b => [a, 0.5, 0.5],
        _ if (a < b) == (op == Op::Min) => [a, 1.0, 0.0],
        _ => [b, 0.0, 1.0],
    }
}
