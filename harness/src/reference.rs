//! The right results of a case, from the catalog's references in f64.

use fastrand::Rng;
use onednn_catalog::name::INDICES;
use onednn_catalog::{Arrays, Elements};

use crate::workload::Workload;

const SEED: u64 = 2;

/// An output that takes more multiplications than this is sampled, with about this many.
const BUDGET: usize = 4_000_000;
const MIN_SAMPLE: usize = 256;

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

    fn within_budget(elements: &Elements<'_>) -> Self {
        let (len, count) = (elements.len, (BUDGET / elements.terms).max(MIN_SAMPLE));
        if len <= count {
            return Self { values: elements.all(), sample: None };
        }
        let mut rng = Rng::with_seed(SEED);
        // The ends are where padding and a kernel's remainders meet.
        let sample = Vec::from_iter((0..count).map(|_| rng.usize(..len)).chain([0, len - 1]));
        Self { values: sample.iter().map(|&at| elements.at(at)).collect(), sample: Some(sample) }
    }
}

pub fn results(workload: &Workload) -> Vec<Known> {
    let Workload { problem, inputs, outputs, .. } = workload;
    let inputs = Arrays::from_iter(inputs.iter().map(|slot| (slot.name, workload.array(slot))));
    let result = |name| match problem.elements(name, &inputs) {
        // Only the gradient tells whether a max pooling's indices are right.
        _ if name == INDICES => Known { values: Vec::new(), sample: None },
        Some(elements) => Known::within_budget(&elements),
        None => Known { values: problem.op.reference(&problem.dims, name, &inputs), sample: None },
    };
    outputs.iter().map(|slot| result(slot.name)).collect()
}
