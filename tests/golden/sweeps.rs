//! The smooth activations in f32 against f64, over the whole range of x.

use std::iter::zip;

use onednn::{Backend, DataType};
use onednn_catalog::Array;
use onednn_test_support::contexts::default_context;
use onednn_test_support::cpu::{IS_ARM, has_512_bit_vectors};

use crate::accuracy::maximum;
use crate::case::{Arrays, Case};
use crate::run::run;

/// The bounds of `docs/operators.md`, for y and for dx, on |error| / max(1, |exact|).
const BOUNDS: [(&str, f64, f64); 10] = [
    ("elu", 2e-7, 2e-7),
    ("selu", 3e-7, 3e-7),
    ("gelu", 4e-7, 4e-7),
    ("gelu_tanh", 2e-7, 1e-6),
    ("sigmoid", 2e-7, 2e-7),
    ("log_sigmoid", 1.5e-6, 2e-7),
    ("tanh", 2e-7, 3e-7),
    ("softplus", 1.5e-6, 2e-7),
    ("mish", 1.5e-6, 1e-6),
    ("silu", 2e-7, 1.5e-6),
];

/// Our kernels keep this too.
const OUR_BOUND: f64 = 3e-7;

/// For y of softplus and log_sigmoid on `Backend::OneDnn`.
const ONEDNN_TAIL_BOUND: f64 = 1e-5;

/// For y of gelu on `Backend::OneDnn`, which has a coarser polynomial for vectors of 512 bits.
const WIDE_GELU_BOUND: f64 = 1.2e-6;

/// Those of `docs/onednn-faults.md`, where `Backend::OneDnn` has others on Arm.
const ARM_BOUNDS: [(&str, f64, f64); 4] =
    [("elu", 3e-7, 3e-7), ("selu", 4e-7, 3e-7), ("gelu_tanh", 4e-7, 3e-6), ("tanh", 2e-7, 4e-7)];

#[test]
fn smooth_activations_keep_their_stated_bounds_for_every_finite_x() {
    assert_eq!(broken_bounds(Backend::Auto, f32::MAX), [""; 0]);
}

#[test]
fn onednn_alone_keeps_its_stated_bounds_up_to_ten_thousand() {
    assert_eq!(broken_bounds(Backend::OneDnn, 1e4), [""; 0]);
}

#[test]
fn softplus_and_log_sigmoid_keep_their_sign_and_size_in_the_tail() {
    for operator in ["softplus", "log_sigmoid"] {
        let case = sweep(operator, 80.0);
        let (got, want) = results(&case, Backend::Auto);
        let errors =
            zip(&got["y"].values, &want["y"].values).map(|(got, want)| (got / want - 1.0).abs());
        let error = maximum(errors);
        assert!(error <= 1e-6, "{operator}: a relative error of {error:e}");
    }
}

/// The error is in units of the last place of the exact result, denormals included.
#[cfg(feature = "layers")]
#[test]
fn exp_log_and_sqrt_are_within_their_ulps_for_every_finite_x() {
    use crate::floats::is_same;

    for (operator, y_ulps, dx_ulps) in [("exp", 2.0, 2.0), ("log", 2.0, 0.5), ("sqrt", 0.5, 1.5)] {
        let (got, want) = results(&sweep(operator, f32::MAX), Backend::Auto);
        for (result, bound) in [("y", y_ulps), ("dx", dx_ulps)] {
            let errors = zip(got[result].iter(), want[result].iter()).map(|(got, want)| {
                let rounded = (want as f32).abs();
                let ulp = f64::from(rounded.next_up() - rounded);
                if is_same(got, (want as f32).into()) { 0.0 } else { (got - want).abs() / ulp }
            });
            let error = maximum(errors);
            println!("{operator} {result}: {error:.2} ulp");
            assert!(error <= bound, "{operator} {result}: {error:.2} ulp");
        }
    }
}

fn broken_bounds(backend: Backend, limit: f32) -> Vec<String> {
    let mut broken = Vec::new();
    let on_arm = |usual: (&str, _, _)| {
        ARM_BOUNDS.into_iter().find(|own| IS_ARM && backend == Backend::OneDnn && own.0 == usual.0)
    };
    for (operator, y_bound, dx_bound) in BOUNDS.map(|usual| on_arm(usual).unwrap_or(usual)) {
        let (got, want) = results(&sweep(operator, limit), backend);
        for (result, got) in got {
            let bound = match (operator, &*result) {
                ("softplus" | "log_sigmoid", "y") if backend == Backend::OneDnn => {
                    ONEDNN_TAIL_BOUND
                }
                ("gelu", "y") if backend == Backend::OneDnn && has_512_bit_vectors() => {
                    WIDE_GELU_BOUND
                }
                (_, "y") => y_bound,
                _ => dx_bound,
            };
            let bound = if backend == Backend::OneDnn { bound } else { bound.min(OUR_BOUND) };
            let errors = zip(&got.values, &want[&result].values).map(|(&got, &want)| {
                // Selu's result can be too large for f32.
                let overflows_rightly = got.is_infinite() && got as f32 == want as f32;
                if overflows_rightly { 0.0 } else { (got - want).abs() / want.abs().max(1.0) }
            });
            let error = maximum(errors);
            let line = format!("{backend:?} {operator} {result}: {error:.1e}");
            println!("{line}");
            broken.extend((error > bound).then_some(line));
        }
    }
    broken
}

/// The results in f32 on a backend, and in f64, which the golden files tie to PyTorch.
fn results(case: &Case, backend: Backend) -> (Arrays, Arrays) {
    (
        run(case, DataType::F32, &default_context(backend)).unwrap(),
        run(case, DataType::F64, &default_context(Backend::Auto)).unwrap(),
    )
}

/// Up to ±`limit`: about 128 values in every binade, and steps of 0.002 where the functions bend.
fn sweep(operator: &'static str, limit: f32) -> Case {
    let by_bits = (0..limit.to_bits()).step_by(65_537).map(f32::from_bits);
    let by_steps = (0..50_000).map(|step| step as f32 * 0.002);
    let magnitudes = by_bits.chain(by_steps).chain([limit]).filter(|&x| x <= limit);
    let x: Vec<_> = magnitudes.flat_map(|x| [x, -x]).map(f64::from).collect();
    let vector = |values: Vec<f64>| Array { dims: vec![values.len()], values };
    Case {
        operator,
        parameters: (operator == "elu").then_some(("a", 1.0)).into_iter().collect(),
        inputs: [("dy".into(), vector(vec![1.0; x.len()])), ("x".into(), vector(x))].into(),
        ..Case::default()
    }
}
