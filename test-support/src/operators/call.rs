//! Calls or plans any operator's pass.

use onednn::Pass::{self, *};
use onednn::{
    Concat, Context, Output, Plan, Prelu, Reorder, Result, Split, Sum, TensorMut, TensorRef,
};

use super::Op;
use super::operator::is_forward;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Overwrite,
    Accumulate,
    Skip,
}

impl Request {
    pub const ALL: [Self; 3] = [Self::Overwrite, Self::Accumulate, Self::Skip];

    pub fn of<'a>(self, tensor: &'a mut TensorMut<'_>) -> Output<'a> {
        match self {
            Self::Overwrite => tensor.overwrite(),
            Self::Accumulate => tensor.accumulate(),
            Self::Skip => Output::skip(tensor.dims()),
        }
    }
}

impl Op {
    /// Calls the method that the pass names.
    pub fn call(
        &self,
        context: &Context,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &mut [(TensorMut<'_>, Request)],
    ) -> Result<()> {
        let ((first, request), others) = outputs.split_first_mut().unwrap();
        let mut others = others.iter_mut().map(|(tensor, request)| request.of(tensor));
        macro_rules! all_outputs {
            () => {
                [request.of(first)].into_iter().chain(others)
            };
        }
        match (self, pass) {
            (Self::Arithmetic(arithmetic), _) => {
                let (arithmetic, a) = (arithmetic.function.operator().context(context), &inputs[0]);
                match (pass, others.next()) {
                    (Forward, _) => arithmetic.forward(a, &inputs[1], request.of(first)),
                    (Backward, Some(db)) => {
                        arithmetic.backward(a, &inputs[1], &inputs[2], request.of(first), db)
                    }
                    (_, Some(db)) => arithmetic.backward_in_place(a, &inputs[1], first, db),
                    _ => arithmetic.forward_in_place(first, &inputs[0]),
                }
            }
            (Self::Loss(loss), _) => {
                let loss = loss.operator().context(context);
                match (pass, inputs, others.next()) {
                    (Forward, [x, labels], _) => loss.forward(x, labels, request.of(first)),
                    (_, [x, labels], Some(value)) => {
                        loss.forward_training(x, labels, request.of(first), value)
                    }
                    (_, [labels], Some(value)) => {
                        loss.forward_training_in_place(first, labels, value)
                    }
                    (_, [x, labels, d_loss], _) => {
                        loss.backward(x, labels, d_loss, request.of(first))
                    }
                    _ => loss.backward_in_place(first, &inputs[0], &inputs[1]),
                }
            }
            (Self::Softmax(softmax), _) => {
                let softmax = softmax.operator(is_forward(pass), inputs).context(context);
                match pass {
                    Forward => softmax.forward(&inputs[0], request.of(first)),
                    ForwardInPlace => softmax.forward_in_place(first),
                    BackwardFromOutput => {
                        softmax.backward_from_output(&inputs[0], &inputs[1], request.of(first))
                    }
                    _ => softmax.backward_from_output_in_place(&inputs[0], first),
                }
            }
            (Self::Activation(activation), _) => {
                let activation = activation.context(context);
                match pass {
                    Forward => activation.forward(&inputs[0], request.of(first)),
                    ForwardInPlace => activation.forward_in_place(first),
                    Backward => activation.backward(&inputs[0], &inputs[1], request.of(first)),
                    BackwardInPlace => activation.backward_in_place(&inputs[0], first),
                    BackwardFromOutput => {
                        activation.backward_from_output(&inputs[0], &inputs[1], request.of(first))
                    }
                    _ => activation.backward_from_output_in_place(&inputs[0], first),
                }
            }
            (Self::Prelu(_), _) => {
                let prelu = Prelu::new().context(context);
                match pass {
                    Forward => prelu.forward(&inputs[0], &inputs[1], request.of(first)),
                    ForwardInPlace => prelu.forward_in_place(first, &inputs[0]),
                    Backward => prelu.backward(
                        &inputs[0],
                        &inputs[1],
                        &inputs[2],
                        request.of(first),
                        others.next().unwrap(),
                    ),
                    _ => prelu.backward_in_place(
                        &inputs[0],
                        &inputs[1],
                        first,
                        others.next().unwrap(),
                    ),
                }
            }
            (Self::Concat(..) | Self::Stack(_), Forward) => {
                self.as_concat().context(context).forward(inputs, request.of(first))
            }
            (Self::Concat(..) | Self::Stack(_), _) => {
                self.as_concat().context(context).backward(&inputs[0], all_outputs!())
            }
            (Self::Split(axis, _), Forward) => {
                Split::new(*axis as isize).context(context).forward(&inputs[0], all_outputs!())
            }
            (Self::Split(axis, _), _) => {
                Split::new(*axis as isize).context(context).backward(inputs, request.of(first))
            }
            (Self::Sum(_), Forward) => {
                Sum::new().context(context).forward(inputs, request.of(first))
            }
            (Self::Sum(_), ForwardInPlace) => {
                Sum::new().context(context).forward_in_place(first, inputs)
            }
            (Self::Sum(_), _) => Sum::new().context(context).backward(&inputs[0], all_outputs!()),
            (Self::Reorder, Forward) => {
                Reorder::new().context(context).forward(&inputs[0], request.of(first))
            }
            (Self::Reorder, _) => {
                Reorder::new().context(context).backward(&inputs[0], request.of(first))
            }
        }
    }

    pub fn plan(
        &self,
        context: &Context,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
    ) -> Result<Plan> {
        match self {
            Self::Softmax(softmax) => {
                let arguments =
                    &inputs[..inputs.len() - softmax.held_types(is_forward(pass)).len()];
                softmax
                    .operator(is_forward(pass), inputs)
                    .context(context)
                    .plan(pass, arguments, outputs)
            }
            Self::Arithmetic(arithmetic) => {
                arithmetic.function.operator().context(context).plan(pass, inputs, outputs)
            }
            Self::Loss(loss) => loss.operator().context(context).plan(pass, inputs, outputs),
            Self::Activation(activation) => activation.context(context).plan(pass, inputs, outputs),
            Self::Prelu(_) => Prelu::new().context(context).plan(pass, inputs, outputs),
            Self::Concat(..) | Self::Stack(_) => {
                self.as_concat().context(context).plan(pass, inputs, outputs)
            }
            Self::Split(axis, _) => {
                Split::new(*axis as isize).context(context).plan(pass, inputs, outputs)
            }
            Self::Sum(_) => Sum::new().context(context).plan(pass, inputs, outputs),
            Self::Reorder => Reorder::new().context(context).plan(pass, inputs, outputs),
        }
    }

    fn as_concat<'a>(&self) -> Concat<'a> {
        match *self {
            Self::Stack(axis) => Concat::stack(axis as isize),
            Self::Concat(axis, _) => Concat::new(axis as isize),
            _ => unreachable!(),
        }
    }
}
