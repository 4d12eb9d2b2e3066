//! Each backward pass against finite differences of the crate's own forward pass.

use std::iter::zip;

use fastrand::Rng;
use onednn::{Backend, Context, DataType, Pass};
use onednn_test_support::array::Array;
use onednn_test_support::contexts::shared_context;
use onednn_test_support::operators::{
    ACTIVATIONS, ArithmeticOp, Arrangement, Fixture, Function, Limit, LossOp, Op, Reduction,
    Request, SoftmaxOp,
};

const DIMS: [usize; 3] = [2, 5, 3];

fn compute(
    op: &Op,
    pass: Pass,
    inputs: &[Array],
    data_type: DataType,
    context: &Context,
) -> Vec<Array> {
    let type_of = |index| *op.own_types(pass, index).first().unwrap_or(&data_type);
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
        Op::Softmax(softmax) => {
            let held = &inputs[1 + usize::from(softmax.bias.is_some())..];
            (Pass::BackwardFromOutput, [&[y, dy.clone()], held].concat())
        }
        Op::Activation(_) | Op::Prelu(_) | Op::Arithmetic(_) | Op::Loss(_) => {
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
    // At a tie, the two one-sided slopes have the mean that the gradient gives.
    operators.extend(Function::ALL.map(|function| {
        Op::Arithmetic(ArithmeticOp { function, ones: [0b100, 0b001], drops_ones: true })
    }));
    for axis in 0..DIMS.len() {
        let softmax =
            |is_log, temperature, limit| Op::limited_softmax(axis, is_log, temperature, limit);
        let (bias, temperatures, causal) = (Some(0b001), Some(0), (axis > 0).then_some(1));
        operators.push(Op::Softmax(SoftmaxOp {
            bias,
            temperatures,
            causal,
            ..SoftmaxOp::new(axis, false)
        }));
        operators.push(Op::Loss(LossOp {
            smoothing: 0.1 * axis as f64,
            ..LossOp::new(axis, Reduction::ALL[axis])
        }));
        operators.extend([
            softmax(false, 0.7, Limit::None),
            softmax(true, 2.0, Limit::None),
            softmax(false, 1.0, Limit::Mask(0)),
        ]);
        operators.push(Op::Concat(axis, vec![1, 1]));
    }
    for op in &operators {
        check(op, shared_context(Backend::Auto), DataType::F64, 1e-5, 1e-8);
        // A quotient is too curved for the long step of f32, and a sum of losses too large.
        let step =
            if matches!(op, Op::Arithmetic(_) | Op::Loss(_)) { (4e-3, 1e-3) } else { (1e-2, 2e-4) };
        check(op, shared_context(Backend::Auto), DataType::F32, step.0, step.1);
        if op.passes().iter().all(|&pass| op.is_in_onednn(pass)) {
            check(op, shared_context(Backend::OneDnn), DataType::F32, 1e-2, 2e-4);
        }
    }
}
