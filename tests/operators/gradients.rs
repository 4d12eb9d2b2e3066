//! Each backward pass against finite differences of the crate's own forward pass.

use std::iter::zip;

use fastrand::Rng;
use onednn::{Backend, Context, DataType, Pass};
use onednn_test_support::array::Array;
use onednn_test_support::contexts::shared_context;
use onednn_test_support::operators::{ACTIVATIONS, Arrangement, Fixture, Limit, Op, Request};

const DIMS: [usize; 3] = [2, 5, 3];

fn compute(
    op: &Op,
    pass: Pass,
    inputs: &[Array],
    data_type: DataType,
    context: &Context,
) -> Vec<Array> {
    let type_of = |index: usize| {
        if op.limit() != Limit::None && index + 1 == inputs.len() {
            DataType::Bool
        } else {
            data_type
        }
    };
    let fixtures: Vec<_> = zip(inputs, 0..)
        .map(|(array, index)| Fixture::holding(array, type_of(index), &Arrangement::plain()))
        .collect();
    let shapes = op.expected(pass, &DIMS, inputs);
    let mut results: Vec<_> = shapes
        .iter()
        .map(|shape| Fixture::new(&shape.dims, data_type, &Arrangement::plain()))
        .collect();
    let mut outputs: Vec<_> =
        results.iter_mut().map(|result| (result.view_mut(), Request::Overwrite)).collect();
    op.call(context, pass, &fixtures.iter().map(Fixture::view).collect::<Vec<_>>(), &mut outputs)
        .unwrap();
    results.iter().map(Fixture::read).collect()
}

fn check(op: &Op, context: &Context, data_type: DataType, step: f64, tolerance: f64) {
    let mut rng = Rng::with_seed(7);
    let mut inputs = op.inputs(Pass::Forward, &DIMS, &mut rng);
    // No step may cross the kink at 0.
    inputs[0] = inputs[0].map(|x| if x.abs() < 0.1 { 0.5 } else { x });
    let y = compute(op, Pass::Forward, &inputs, data_type, context).remove(0);
    let dy = Array::from_fn(&y.dims, |_| rng.f64() - 0.5);
    let (pass, arguments) = match op {
        Op::Softmax { .. } => (Pass::BackwardFromOutput, [&[y, dy.clone()], &inputs[1..]].concat()),
        Op::Activation(_) | Op::Prelu(_) => {
            (Pass::Backward, [inputs.clone(), vec![dy.clone()]].concat())
        }
        _ => (Pass::Backward, vec![dy.clone()]),
    };
    for (input, gradient) in compute(op, pass, &arguments, data_type, context).iter().enumerate() {
        for (position, found) in gradient.values.iter().enumerate() {
            let loss = |shift: f64| {
                let mut inputs = inputs.clone();
                inputs[input].values[position] += shift;
                zip(&compute(op, Pass::Forward, &inputs, data_type, context)[0].values, &dy.values)
                    .map(|(y, dy)| y * dy)
                    .sum::<f64>()
            };
            let slope = (loss(step) - loss(-step)) / (2.0 * step);
            assert!(
                (found - slope).abs() < tolerance,
                "{op:?} on {}, input {input}[{position}]: {found} against {slope}",
                context.backend()
            );
        }
    }
}

#[test]
fn gradients_match_finite_differences() {
    let mut operators = vec![
        Op::Prelu(0b111),
        Op::Prelu(0b101),
        Op::Prelu(0),
        Op::Stack(1),
        Op::Sum(2),
        Op::Reorder,
    ];
    operators.extend(ACTIVATIONS.map(Op::Activation));
    for axis in 0..DIMS.len() {
        let softmax = |is_log, temperature, limit| Op::Softmax { axis, is_log, temperature, limit };
        operators.extend([
            softmax(false, 0.7, Limit::None),
            softmax(true, 2.0, Limit::None),
            softmax(false, 1.0, Limit::Mask(0)),
        ]);
        operators.push(Op::Concat(axis, vec![1, 1]));
    }
    for op in &operators {
        check(op, shared_context(Backend::Auto), DataType::F64, 1e-5, 1e-8);
        check(op, shared_context(Backend::Auto), DataType::F32, 1e-2, 2e-4);
        if op.limit() == Limit::None {
            check(op, shared_context(Backend::OneDnn), DataType::F32, 1e-2, 2e-4);
        }
    }
}
