//! The results that this crate promises: PyTorch's, with the exceptions named here.

use std::iter::zip;

use crate::case::{self, Case};
use crate::floats::is_same;

struct Exception {
    rule: &'static str,
    operators: &'static [&'static str],
    cases: &'static [&'static str],
    result: &'static str,
    /// Takes x and PyTorch's result.
    applies: fn(f64, f64) -> bool,
    ours: f64,
}

const EXCEPTIONS: [Exception; 5] = [
    Exception {
        rule: "relu's gradient is dy only if x > 0; PyTorch passes dy at NaN too",
        operators: &["relu"],
        cases: &["non_finite"],
        result: "dx",
        applies: |x, _| x.is_nan(),
        ours: 0.0,
    },
    Exception {
        rule: "elu's gradient is a·eˣ·dy unless x > 0; PyTorch takes the positive branch at NaN",
        operators: &["elu", "selu"],
        cases: &["non_finite"],
        result: "dx",
        applies: |x, _| x.is_nan(),
        ours: f64::NAN,
    },
    Exception {
        rule: "hardswish's gradient at NaN is NaN; PyTorch gives that in vectors, but dy in a tail",
        operators: &["hardswish"],
        cases: &["non_finite"],
        result: "dx",
        applies: |x, _| x.is_nan(),
        ours: f64::NAN,
    },
    Exception {
        rule: "a softmax lane with everything masked out is 0; PyTorch gives NaN",
        operators: &["softmax"],
        cases: &["all_masked", "zero_length"],
        result: "y",
        applies: |_, y| y.is_nan(),
        ours: 0.0,
    },
    Exception {
        rule: "a log_softmax lane with everything masked out is -inf; PyTorch gives NaN",
        operators: &["log_softmax"],
        cases: &["all_masked", "zero_length"],
        result: "y",
        applies: |_, y| y.is_nan(),
        ours: f64::NEG_INFINITY,
    },
];

pub fn cases() -> Vec<Case> {
    let mut cases = case::read(include_str!("data/pytorch.txt"));
    // Some activations need the layers.
    cases.retain(|case| cfg!(feature = "layers") || case.known_problem().is_some());
    for exception in EXCEPTIONS {
        let is_named = |case: &&mut Case| {
            exception.operators.contains(&case.operator) && exception.cases.contains(&case.name)
        };
        for case in cases.iter_mut().filter(is_named) {
            let result = case.results.get_mut(exception.result).unwrap();
            let mut differs = false;
            for (&x, value) in zip(&case.inputs["x"].values, &mut result.values) {
                if (exception.applies)(x, *value) {
                    differs |= !is_same(*value, exception.ours);
                    *value = exception.ours;
                }
            }
            assert!(differs, "{} no longer shows that {}", case.title, exception.rule);
        }
    }
    cases
}
