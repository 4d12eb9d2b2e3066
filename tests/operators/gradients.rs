//! Each backward pass against finite differences of the crate's own forward pass.

use onednn::Backend;
use onednn::DataType::{F32, F64};
use onednn_catalog::{ACTIVATIONS, Function, Op, Problem, Reduction, SoftmaxOp};
use onednn_test_support::contexts::shared_context;
use onednn_test_support::operators::Sample;

const DIMS: [usize; 3] = [2, 5, 3];

#[test]
fn gradients_match_finite_differences() {
    let mut operators = vec![Op::stack(1), Op::sum(2), Op::Reorder];
    operators.extend([0b111, 0b101, 0].map(Op::prelu));
    operators.extend(ACTIVATIONS.map(Op::Activation));
    // At a tie, the two one-sided slopes have the mean that the gradient gives.
    operators.extend(Function::ALL.map(|function| Op::arithmetic(function, [0b100, 0b001])));
    for (axis, reduction) in
        [Reduction::Mean, Reduction::Sum, Reduction::PerLane].into_iter().enumerate()
    {
        let (plain, causal) = (SoftmaxOp::new(axis, false), (axis > 0).then_some(1));
        operators.extend([
            Op::Softmax(SoftmaxOp { bias: Some(0b001), temperatures: Some(0), causal, ..plain }),
            Op::Softmax(SoftmaxOp { temperature: 0.7, ..plain }),
            Op::Softmax(SoftmaxOp { temperature: 2.0, is_log: true, ..plain }),
            Op::Softmax(SoftmaxOp { mask: Some(0), ..plain }),
            Op::loss(axis, reduction, 0.1 * axis as f64),
            Op::weighted_loss(axis, reduction, 0.2 - 0.1 * axis as f64),
            Op::concat(axis, &[1, 1]),
        ]);
    }
    for op in &operators {
        let check = |backend, data_type, step, tolerance| {
            let sample = Sample::drawn(Problem::new(op.clone(), &DIMS), data_type);
            sample.check_gradients(shared_context(backend), step, tolerance);
        };
        check(Backend::Auto, F64, 1e-5, 1e-8);
        match op {
            // A quotient is too curved for the long step of f32, and a sum of losses too large.
            Op::Arithmetic(_) | Op::Loss(_) => check(Backend::Auto, F32, 4e-3, 1e-3),
            _ => check(Backend::Auto, F32, 1e-2, 2e-4),
        }
        // oneDNN's logarithm errs by more than a difference can bear. `cross.rs` checks its gradient.
        let is_coarse = op.spelling().kind == "LOG";
        if !is_coarse && op.passes().iter().all(|&pass| op.is_in_onednn(pass)) {
            check(Backend::OneDnn, F32, 1e-2, 2e-4);
        }
    }
}
