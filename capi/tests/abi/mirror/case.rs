//! A case of the catalog as a call from C.

use std::iter::zip;

use onednn::{Backend, Operator, Pass, TensorRef};
use onednn_catalog::name::{INDICES, W, X};
use onednn_catalog::{Source, Spelling, Views};
use onednn_rs::*;
use onednn_test_support::contexts::shared_context;
use onednn_test_support::operators::{Case, Fixtures, Request};

use super::handles::Weights;
use super::settings::constant;
use super::{Call, Route, Setting, Tensor, last_error, layouts};

impl Call {
    /// Returns `None` for the gradient of a max pooling whose forward pass the backend refuses.
    pub fn of(case: &Case, fixtures: &mut Fixtures, backend: Backend) -> Option<Self> {
        let (problem, Fixtures { inputs, outputs, .. }) = (&case.problem, fixtures);
        let Spelling { kind, settings } = problem.op.spelling();
        let settings = settings.into_iter().map(Setting::from).collect();
        let mut call = Self::new(constant(kind), settings, backend);
        call.pass = pass_number(case.pass);
        for operand in problem.inputs(case.pass) {
            let Some(view) = inputs.get(&operand.name).map(|input| input.view()) else { continue };
            let tensor = Tensor::new(view, None);
            call.tensors.push(match operand.name {
                name if operand.source == Source::Held => Tensor::held(view, &name.to_string()),
                W if case.is_packed => {
                    // SAFETY: the tensor lies in a live fixture.
                    let weights = unsafe { Weights::new(&tensor.c, ONEDNN_RS_UNQUANTIZED) };
                    tensor.replaced_by(weights.unwrap())
                }
                X if case.pass.is_backward() && problem.tensor(INDICES).is_some() => {
                    let pooling = problem.op.operator(&Views::new(), shared_context(backend))?;
                    call.memory.push(indices_of(&*pooling, view).ok()?);
                    Tensor::new(call.memory[0].view(), None)
                }
                _ => tensor,
            });
        }
        let replaced = problem.op.replaced(case.pass);
        for (index, (output, request)) in outputs.iter_mut().enumerate() {
            let output = output.view_mut();
            let request = match (replaced.filter(|_| index == 0), request) {
                (Some(input), _) => {
                    call.tensors.insert(input, Tensor::new(output.view(), None));
                    ONEDNN_RS_IN_PLACE
                }
                (_, Request::Overwrite) => ONEDNN_RS_OVERWRITE,
                (_, Request::Accumulate) => ONEDNN_RS_ACCUMULATE,
                (_, Request::Skip) => ONEDNN_RS_SKIP,
            };
            call.tensors.push(Tensor::new(output.view(), Some(request)));
        }
        Some(call)
    }
}

fn indices_of(pooling: &dyn Operator, x: TensorRef<'_>) -> onednn::Result<onednn::Tensor> {
    let layouts = pooling.output_layouts(Pass::ForwardTraining, &[x])?;
    let [y, indices] = [0, 1].map(|at| onednn::Tensor::zeros(layouts[at].0, layouts[at].1));
    let (mut y, mut indices) = (y?, indices?);
    pooling.run(Pass::ForwardTraining, &[x], &mut [y.overwrite(), indices.overwrite()])?;
    Ok(indices)
}

pub(super) fn pass_number(pass: Pass) -> onednn_rs_pass {
    match pass {
        Pass::Forward | Pass::ForwardInPlace => ONEDNN_RS_FORWARD,
        Pass::ForwardTraining | Pass::ForwardTrainingInPlace => ONEDNN_RS_FORWARD_TRAINING,
        Pass::Backward | Pass::BackwardInPlace => ONEDNN_RS_BACKWARD,
        Pass::BackwardData => ONEDNN_RS_BACKWARD_DATA,
        Pass::BackwardWeights => ONEDNN_RS_BACKWARD_WEIGHTS,
        _ => ONEDNN_RS_BACKWARD_FROM_OUTPUT,
    }
}

/// Checks that the call, after `respell` has changed it, leaves the bits that Rust gives, or that
/// both refuse it. For a forward pass it also compares the layouts of the outputs.
#[track_caller]
pub fn assert_matches_rust(
    case: &Case,
    backend: Backend,
    route: Route,
    respell: impl FnOnce(&mut Call),
) {
    let (problem, context) = (&case.problem, shared_context(backend));
    let Fixtures { inputs, outputs: mut expected, .. } = case.fixtures();
    let outcome = case.run_as(&problem.op, context, &inputs, &mut expected);
    assert!(outcome.is_ok() || backend == Backend::OneDnn, "{case:?}: {outcome:?}");

    let mut fixtures = case.fixtures();
    let Some(mut call) = Call::of(case, &mut fixtures, backend) else {
        return assert!(outcome.is_err(), "{case:?}");
    };
    respell(&mut call);
    let status = if outcome.is_ok() { ONEDNN_RS_OK } else { ONEDNN_RS_UNSUPPORTED };
    assert_eq!(call.run(route), status, "{route:?}, {case:?}: {}", last_error());
    for ((found, _), (expected, _)) in zip(&fixtures.outputs, expected) {
        assert!(found.bytes() == expected.bytes(), "{route:?}, {case:?}");
    }
    if case.pass == Pass::Forward && !case.is_packed {
        let views = Views::from_iter(inputs.iter().map(|(&name, input)| (name, input.view())));
        let operands = problem.inputs(case.pass).into_iter().filter(|it| it.source != Source::Held);
        let arguments = Vec::from_iter(operands.map(|operand| views[&operand.name]));
        let operator = problem.op.operator(&views, context).unwrap();
        layouts::assert_outputs_match(&call, &*operator, &arguments);
    }
}
