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

const EXCEPTIONS: [Exception; 4] = [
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

#[cfg(feature = "layers")]
const LAYER_EXCEPTIONS: [Exception; 2] = [
    Exception {
        rule: "max pooling skips NaN, here for a 1; PyTorch gives NaN",
        operators: &["max_pool"],
        cases: &["nan"],
        result: "y",
        applies: |_, y| y.is_nan(),
        ours: 1.0,
    },
    Exception {
        rule: "max pooling gives no less than the lowest finite number; PyTorch gives -inf",
        operators: &["max_pool"],
        cases: &["only_minus_infinity", "window_misses_input"],
        result: "y",
        applies: |_, y| y == f64::NEG_INFINITY,
        ours: f32::MIN as f64,
    },
];

/// oneDNN's reference code agrees with PyTorch here.
#[cfg(feature = "layers")]
const OF_GENERATED_CODE: Exception = Exception {
    rule: "a fused relu turns NaN into 0; PyTorch keeps it",
    operators: &["linear+relu"],
    cases: &["nan"],
    result: "y",
    applies: |_, y| y.is_nan(),
    ours: 0.0,
};

pub fn cases() -> Vec<Case> {
    amended(include_str!("data/pytorch.txt"), EXCEPTIONS)
}

#[cfg(feature = "layers")]
pub fn layer_cases() -> Vec<Case> {
    let of_this_cpu = onednn_test_support::cpu::generates_code().then_some(OF_GENERATED_CODE);
    amended(
        include_str!("data/pytorch-layers.txt"),
        LAYER_EXCEPTIONS.into_iter().chain(of_this_cpu),
    )
}

fn amended(file: &'static str, exceptions: impl IntoIterator<Item = Exception>) -> Vec<Case> {
    let mut cases = case::read(file);
    for exception in exceptions {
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
