//! Each named method against `Operator::run`, which the other tests call. The loss's are in `loss.rs`.

use onednn::Pass::*;
use onednn::{Activation, Arithmetic, Concat, Context, Prelu, Reorder, Softmax, Split, Sum};
use onednn_catalog::{Function, Joining, Op, Problem};
use onednn_test_support::operators::Sample;

fn sample(op: Op) -> Sample {
    Sample::distinct(Problem::new(op, &[3, 4]))
}

#[test]
fn each_method_of_an_operator_on_elements_or_lanes_runs_its_pass() {
    let (op, mut it) = (Softmax::new(1), sample(Op::softmax(1, false)));
    it.check_apply(|[x]| op.apply(x));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(ForwardInPlace, |[], [x]| op.forward_in_place(x));
    it.check_method(BackwardFromOutput, |[y, dy], [dx]| op.backward_from_output(y, dy, dx));
    it.check_method(BackwardFromOutputInPlace, |[y], [dy]| op.backward_from_output_in_place(y, dy));

    // An activation has the same methods with a context and without one, but on two types.
    macro_rules! check_activation {
        ($op:expr) => {
            let (op, mut it) = ($op, sample(Op::Activation(Activation::Tanh)));
            it.check_apply(|[x]| op.apply(x));
            it.check_method(Forward, |[x], [y]| op.forward(x, y));
            it.check_method(ForwardInPlace, |[], [x]| op.forward_in_place(x));
            it.check_method(Backward, |[x, dy], [dx]| op.backward(x, dy, dx));
            it.check_method(BackwardInPlace, |[x], [dy]| op.backward_in_place(x, dy));
            it.check_method(BackwardFromOutput, |[y, dy], [dx]| op.backward_from_output(y, dy, dx));
            it.check_method(BackwardFromOutputInPlace, |[y], [dy]| {
                op.backward_from_output_in_place(y, dy)
            });
        };
    }
    check_activation!(Activation::Tanh);
    check_activation!(Activation::Tanh.context(Context::global().unwrap()));

    let (op, mut it) = (Prelu::new(), sample(Op::prelu(0b01)));
    it.check_apply(|[x, a]| op.apply(x, a));
    it.check_method(Forward, |[x, a], [y]| op.forward(x, a, y));
    it.check_method(ForwardInPlace, |[a], [x]| op.forward_in_place(x, a));
    it.check_method(Backward, |[x, a, dy], [dx, da]| op.backward(x, a, dy, dx, da));
    it.check_method(BackwardInPlace, |[x, a], [dy, da]| op.backward_in_place(x, a, dy, da));

    let (op, mut it) = (Arithmetic::divide(), sample(Op::arithmetic(Function::Divide, [0, 0])));
    it.check_apply(|[a, b]| op.apply(a, b));
    it.check_method(Forward, |[a, b], [y]| op.forward(a, b, y));
    it.check_method(ForwardInPlace, |[b], [a]| op.forward_in_place(a, b));
    it.check_method(Backward, |[a, b, dy], [da, db]| op.backward(a, b, dy, da, db));
    it.check_method(BackwardInPlace, |[a, b], [dy, db]| op.backward_in_place(a, b, dy, db));
}

#[test]
fn each_method_of_a_copy_or_a_sum_runs_its_pass() {
    let (op, mut it) = (Concat::new(1), sample(Op::concat(1, &[1, 3])));
    it.check_apply(|[a, b]| op.apply(&[a, b]));
    it.check_method(Forward, |[a, b], [y]| op.forward(&[a, b], y));
    it.check_method(Backward, |[dy], [da, db]| op.backward(dy, [da, db]));

    let (op, mut it) = (Split::new(1), sample(Op::joining(Joining::Split, 1, &[1, 3])));
    it.check_method(Forward, |[x], [a, b]| op.forward(x, [a, b]));
    it.check_method(Backward, |[da, db], [dx]| op.backward(&[da, db], dx));

    let (op, mut it) = (Sum::new(), sample(Op::sum(2)));
    it.check_apply(|[a, b]| op.apply(&[a, b]));
    it.check_method(Forward, |[a, b], [y]| op.forward(&[a, b], y));
    it.check_method(ForwardInPlace, |[b], [a]| op.forward_in_place(a, &[b]));
    it.check_method(Backward, |[dy], [da, db]| op.backward(dy, [da, db]));

    let (op, mut it) = (Reorder::new(), sample(Op::Reorder));
    it.check_apply(|[x]| op.apply(x, *x.layout(), x.data_type()));
    it.check_method(Forward, |[x], [y]| op.forward(x, y));
    it.check_method(Backward, |[dy], [dx]| op.backward(dy, dx));
}
