//! The layers against PyTorch.

use onednn::{Backend, Context, Convolution, DataType, Pass, Result, Tensor, TensorRef};
use onednn_catalog::name::Y;
use onednn_catalog::{Array, Source};
use onednn_test_support::operators::Fixture;
use onednn_test_support::tensors::values;

use crate::case::{self, Case};
use crate::compare::mismatches_in;
use crate::run::Runner;

/// Lists every refusal, and the first wrong element of every result.
#[test]
fn layers_give_the_specified_results() {
    let mut failures = Vec::new();
    for case in &case::read(include_str!("data/pytorch-layers.txt")) {
        for data_type in case.data_types() {
            match results(case, data_type) {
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

/// Beside the results of each pass, y as the layer lays it out, and y in place.
fn results(case: &Case, data_type: DataType) -> Result<Vec<(String, Array)>> {
    let context = Context::global()?;
    let mut runner = Runner::new(case, data_type, context);
    let mut results = runner.run_all()?;
    let (problem, views) = (&runner.problem, runner.views());
    let layer = problem.op.operator(&views, context).unwrap();
    let inputs = problem.inputs(Pass::Forward).into_iter();
    let arguments = inputs.filter(|input| input.source != Source::Held);
    let arguments = Vec::from_iter(arguments.map(|input| views[&input.name]));

    for pass in [Pass::Forward, Pass::ForwardTraining] {
        if layer.signature(pass).is_ok()
            && let [(layout, y_type)] = layer.output_layouts(pass, &arguments)?[..]
        {
            let own_type = problem.tensor(Y).unwrap().contents.types().first().copied();
            assert_eq!(y_type, own_type.unwrap_or(data_type), "{}", case.title);
            let mut y = Tensor::zeros(layout, y_type)?;
            layer.run(pass, &arguments, &mut [y.overwrite()])?;

            results.push(("y".into(), Array { dims: y.dims().to_vec(), values: values(&y) }));
        }
    }
    if problem.op.passes().contains(&Pass::ForwardInPlace) {
        let mut x = Fixture::plain(&case.inputs["x"], data_type);
        layer.run(Pass::ForwardInPlace, &arguments[1..], &mut [x.view_mut().into()])?;
        results.push(("y".into(), x.read()));
    }
    Ok(results)
}

/// No golden case can say so, since PyTorch then gives y no channels either.
#[test]
fn a_convolution_of_no_channels_gives_its_bias() {
    let [x, w] = [[1, 0, 3], [2, 0, 2]].map(|dims| TensorRef::new::<f32>(&[], &dims).unwrap());

    let y = Convolution::new().bias(&[1.0_f32, 2.0]).apply(x, w).unwrap();
    assert_eq!(y.dims(), [1, 2, 2]);
    assert_eq!(y.to_vec::<f32>().unwrap(), [1.0, 1.0, 2.0, 2.0]);
}
