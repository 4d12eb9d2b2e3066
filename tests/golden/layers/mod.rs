//! The layers against PyTorch.

mod run;

use onednn::{Backend, Convolution, DataType, TensorRef};

use crate::compare::mismatches_in;
use crate::specified;

/// Lists every refusal, and the first wrong element of every result.
fn assert_agrees(is_chosen: impl Fn(&str) -> bool) {
    let (mut cases, mut failures) = (specified::layer_cases(), Vec::new());
    cases.retain(|case| is_chosen(case.operator));
    assert!(!cases.is_empty());
    for case in &cases {
        for data_type in case.data_types().filter(|&data_type| data_type != DataType::F64) {
            match run::run(case, data_type) {
                Ok(results) => {
                    let mut found = mismatches_in(&results, case, data_type, Backend::Auto);
                    found.dedup_by(|later, first| later.result == first.result);
                    failures.extend(found.iter().map(|outcome| format!("{outcome:?}")));
                }
                Err(error) => failures.push(format!("{} in {data_type}: {error}", case.title)),
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn matmul_gives_the_specified_results() {
    assert_agrees(|operator| operator == "matmul");
}

#[test]
fn linear_gives_the_specified_results() {
    assert_agrees(|operator| operator.starts_with("linear"));
}

#[test]
fn convolution_gives_the_specified_results() {
    assert_agrees(|operator| operator.starts_with("convolution"));
}

#[test]
fn pooling_gives_the_specified_results() {
    assert_agrees(|operator| operator.ends_with("pool"));
}

#[test]
fn norms_give_the_specified_results() {
    assert_agrees(|operator| operator.ends_with("norm"));
}

#[test]
fn reductions_give_the_specified_results() {
    assert_agrees(|operator| operator.starts_with("reduce"));
}

/// No golden case can say so, since PyTorch then gives y no channels either.
#[test]
fn a_convolution_of_no_channels_gives_its_bias() {
    let [x, w] = [[1, 0, 3], [2, 0, 2]].map(|dims| TensorRef::new::<f32>(&[], &dims).unwrap());
    let bias = TensorRef::new(&[1.0_f32, 2.0], &[2]).unwrap();
    let y = Convolution::new().bias(bias).apply(&x, w).unwrap();
    assert_eq!(y.dims(), [1, 2, 2]);
    assert_eq!(y.view().to_vec::<f32>().unwrap(), [1.0, 1.0, 2.0, 2.0]);
}
