//! Batch, layer and RMS norms, which differ in the elements that share their statistics.

use super::input;
use crate::case::Case;
use crate::choices::Op;
use crate::layer::{EPSILON, Role};
use crate::workload::Workload;

/// Sorts the elements of x into sets.
#[derive(Clone, Copy)]
struct Sets {
    count: usize,
    /// So many elements in a row belong to one set.
    run: usize,
    elements: usize,
}

impl Sets {
    fn sharing_parameters(case: &Case) -> Self {
        let [_, count, run] = case.extents();
        Self { count, run, elements: case.elements() }
    }

    fn sharing_statistics(case: &Case) -> Self {
        let [count, run, _] = case.extents();
        match case.op {
            Op::BatchNorm => Self::sharing_parameters(case),
            _ => Self { count, run, elements: case.elements() },
        }
    }

    fn of(self, index: usize) -> usize {
        index / self.run % self.count
    }

    fn sums(self, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.count];
        (0..self.elements).for_each(|index| sums[self.of(index)] += term(index));
        sums
    }

    fn means(self, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let size = (self.elements / self.count) as f64;
        self.sums(|index| term(index) / size)
    }

    /// The means that a norm takes off, of which an RMS norm has none.
    fn centres(self, op: Op, term: impl Fn(usize) -> f64) -> Vec<f64> {
        if op == Op::RmsNorm { vec![0.0; self.count] } else { self.means(term) }
    }
}

/// The mean and the biased variance of x.
pub fn statistics(workload: &Workload) -> [Vec<f64>; 2] {
    let (sets, x) = (Sets::sharing_statistics(&workload.case), input(workload, Role::X));
    let mean = sets.centres(workload.case.op, |i| x[i]);
    let variance = sets.means(|i| (x[i] - mean[sets.of(i)]).powi(2));
    [mean, variance]
}

pub fn output(workload: &Workload, output: Role) -> Vec<f64> {
    let case = &workload.case;
    let (sets, parameters) = (Sets::sharing_statistics(case), Sets::sharing_parameters(case));
    let [x, dy, scale, shift] =
        [Role::X, Role::Dy, Role::Scale, Role::Shift].map(|role| input(workload, role));
    let [mean, variance] = match [Role::Mean, Role::Variance].map(|role| input(workload, role)) {
        [mean, _] if mean.is_empty() => statistics(workload),
        given => given,
    };
    let deviation = |i| (variance[sets.of(i)] + EPSILON).sqrt();
    let normal = |i: usize| (x[i] - mean[sets.of(i)]) / deviation(i);
    let shift = |i| shift.get(parameters.of(i)).unwrap_or(&0.0);
    match output {
        Role::Mean => mean,
        Role::Variance => variance,
        Role::Y => (0..x.len()).map(|i| normal(i) * scale[parameters.of(i)] + shift(i)).collect(),
        Role::DScale => parameters.sums(|i| dy[i] * normal(i)),
        Role::DShift => parameters.sums(|i| dy[i]),
        _ => {
            let d_normal = |i: usize| dy[i] * scale[parameters.of(i)];
            let through_mean = sets.centres(case.op, d_normal);
            let through_variance = sets.means(|i| d_normal(i) * normal(i));
            let through_both =
                |i| through_mean[sets.of(i)] + normal(i) * through_variance[sets.of(i)];
            (0..x.len()).map(|i| (d_normal(i) - through_both(i)) / deviation(i)).collect()
        }
    }
}
