//! Errors in f32 on large random inputs, beside PyTorch's on the same inputs.

use std::iter::{successors, zip};

use onednn::{Backend, DataType};
use onednn_catalog::Array;
use onednn_test_support::contexts::default_context;
use onednn_test_support::cpu::IS_ARM;

use crate::case::{self, Case, numbers};
use crate::run::{DX_FROM_Y, run};

struct Measurement {
    operator: &'static str,
    result: String,
    title: &'static str,
    lane_len: usize,
    error: f64,
    pytorch_error: f64,
}

#[test]
fn our_kernels_err_at_most_four_times_as_much_as_pytorch() {
    let mut measurements = measure(Backend::Native);
    measurements.retain(|found| found.error > 4.0 * found.pytorch_error);
    assert_eq!(describe(&measurements), [""; 0]);
}

#[test]
fn onednn_keeps_its_stated_bounds_on_random_inputs() {
    let mut measurements = measure(Backend::OneDnn);
    measurements.retain(|found| found.error > stated_bound(found));
    assert_eq!(describe(&measurements), [""; 0]);
}

/// As in `docs/operators.md`, and for Arm in `docs/onednn-faults.md`.
fn stated_bound(found: &Measurement) -> f64 {
    match (found.operator, &*found.result) {
        // Arm's kernels keep one vector of sums, which may have only 4 elements.
        ("softmax", _) if IS_ARM && found.lane_len > 1000 => 2e-4,
        ("softmax", "y") if IS_ARM => 4e-6,
        ("log_softmax", "y") if IS_ARM => 6e-6,
        // The rounding of a long sum builds up.
        ("softmax", _) if found.lane_len > 1000 => 3e-5,
        ("softmax", _) => 3e-6,
        ("log_softmax", "y") => 2e-6,
        ("log_softmax", _) => 1e-5,
        (_, "dslope") => 2e-6,
        _ => 6e-8,
    }
}

fn describe(measurements: &[Measurement]) -> Vec<String> {
    let line = |Measurement { title, result, error, pytorch_error, .. }: &Measurement| {
        format!("{title}, {result}: {error:.1e}, PyTorch {pytorch_error:.1e}")
    };
    measurements.iter().map(line).collect()
}

fn measure(backend: Backend) -> Vec<Measurement> {
    let (tested, reference) = (default_context(backend), default_context(Backend::Auto));
    let mut measurements = Vec::new();
    for case in case::read(include_str!("data/pytorch-errors.txt")) {
        let case = with_inputs(case);
        let axis = case.parameters.get("axis");
        let lane_len = axis.map_or(1, |&axis| case.inputs["x"].dims[axis as usize]);
        let exact = run(&case, DataType::F64, &reference).unwrap();
        let mut results = run(&case, DataType::F32, &tested).unwrap();
        results.remove(DX_FROM_Y);
        for (result, got) in results {
            let want = &exact[&result].values;
            let [pytorch_error, pytorch_norm] =
                case.results[&result].values[..].try_into().unwrap();
            // Shows that both sides drew the same inputs, and have the same reference.
            let norm = want.iter().map(|value| value * value).sum::<f64>().sqrt();
            approx::assert_relative_eq!(norm, pytorch_norm, max_relative = 1e-10);

            let is_relative = (case.operator, &*result) == ("softmax", "y");
            let largest = maximum(want.iter().map(|value| value.abs()));
            let errors = zip(&got.values, want)
                .map(|(got, &want)| (got - want).abs() / if is_relative { want } else { largest });
            let (operator, title, error) = (case.operator, case.title, maximum(errors));
            measurements.push(Measurement {
                operator,
                result,
                title,
                lane_len,
                error,
                pytorch_error,
            });
        }
    }
    println!("{backend:?}\n{}", describe(&measurements).join("\n"));
    measurements
}

/// NaN counts as infinite.
pub fn maximum(errors: impl Iterator<Item = f64>) -> f64 {
    errors.map(|error| if error.is_nan() { f64::INFINITY } else { error }).fold(0.0, f64::max)
}

fn with_inputs(mut case: Case) -> Case {
    let dims: Vec<usize> = numbers(case.name, 'x');
    case.inputs.insert("x".into(), drawn(&dims, 1, case.parameters["scale"]));
    case.inputs.insert("dy".into(), drawn(&dims, 2, 1.0));
    if case.operator == "prelu" {
        case.inputs.insert("slope".into(), drawn(&dims[1..2], 3, 1.0));
    }
    case
}

/// Uniform in ±`scale`, from the generator of `uniform` in `catalog/python/support/cases.py`.
fn drawn(dims: &[usize], seed: u64, scale: f64) -> Array {
    let step = |state: &u64| {
        Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407))
    };
    let states = successors(Some(seed), step).skip(1).take(dims.iter().product());
    let values = states.map(|state| scale * ((state >> 40) as f64 / f64::from(1 << 23) - 1.0));
    Array { dims: dims.to_vec(), values: values.collect() }
}
