//! The method that a case stands for.

use std::hint::black_box;
use std::iter;
use std::time::Duration;

use onednn::{
    Concat, Context, CrossEntropy, Output, Plan, Prelu, Reorder, Softmax, Sum, TensorMut, TensorRef,
};

use super::layers::ReadyLayer;
use crate::case::Case;
use crate::choices::{Family, Mask, Pass, Request};
use crate::contender::Turn;
use crate::operands::Held;

pub(super) struct Call<'a> {
    pub(super) case: &'a Case,
    pub(super) context: &'a Context,
    pub(super) layer: Option<&'a ReadyLayer>,
    pub(super) inputs: &'a [TensorRef<'a>],
    pub(super) held: &'a Held<TensorRef<'a>>,
}

impl<'a> Call<'a> {
    pub(super) fn time(
        &self,
        outputs: &mut [TensorMut<'_>],
        turn: Turn,
    ) -> onednn::Result<Duration> {
        if let Some(layer) = self.layer {
            return layer.time(self, outputs, turn);
        }
        if self.case.request == Request::InPlace {
            return self.time_in_place(outputs, turn);
        }
        // The compiler must not lift the making of the cache key out of the loop.
        let input = |index: usize| black_box(&self.inputs[index]);
        match (self.case.op.family(), self.case.pass) {
            (Family::Softmax { is_log }, pass) => {
                let (softmax, result) = (self.softmax(is_log), &mut outputs[0]);
                match pass {
                    Pass::Forward => turn.time(|| softmax.forward(input(0), self.output(result))),
                    _ => turn.time(|| {
                        softmax.backward_from_output(input(0), input(1), self.output(result))
                    }),
                }
            }
            (Family::Activation(activation), pass) => {
                let (activation, result) = (activation.context(self.context), &mut outputs[0]);
                match pass {
                    Pass::Forward => {
                        turn.time(|| activation.forward(input(0), self.output(result)))
                    }
                    Pass::Backward => {
                        turn.time(|| activation.backward(input(0), input(1), self.output(result)))
                    }
                    _ => turn.time(|| {
                        activation.backward_from_output(input(0), input(1), self.output(result))
                    }),
                }
            }
            (Family::Concat, Pass::Forward) => turn.time(|| {
                self.concat().forward(black_box(self.inputs), self.output(&mut outputs[0]))
            }),
            (Family::Concat, Pass::Backward) => turn.time(|| {
                self.concat().backward(input(0), outputs.iter_mut().map(|part| self.output(part)))
            }),
            (Family::Prelu, Pass::Forward) => {
                turn.time(|| self.prelu().forward(input(0), input(1), self.output(&mut outputs[0])))
            }
            (Family::Prelu, Pass::Backward) => {
                let (dx, d_slope) = outputs.split_at_mut(1);
                turn.time(|| {
                    let (dx, d_slope) = (self.output(&mut dx[0]), self.output(&mut d_slope[0]));
                    self.prelu().backward(input(0), input(1), input(2), dx, d_slope)
                })
            }
            (Family::Arithmetic(arithmetic), _) => {
                let arithmetic = arithmetic.context(self.context);
                turn.time(|| match outputs {
                    [da, db] => arithmetic.backward(
                        input(0),
                        input(1),
                        input(2),
                        self.output(da),
                        self.output(db),
                    ),
                    _ => arithmetic.forward(input(0), input(1), self.output(&mut outputs[0])),
                })
            }
            (Family::Loss, pass) => turn.time(|| match (pass, &mut *outputs) {
                (_, [dx, loss]) => self.loss().forward_training(
                    input(0),
                    input(1),
                    self.output(dx),
                    self.output(loss),
                ),
                (Pass::Forward, [loss]) => {
                    self.loss().forward(input(0), input(1), self.output(loss))
                }
                _ => {
                    self.loss().backward(input(0), input(1), input(2), self.output(&mut outputs[0]))
                }
            }),
            (Family::Sum, Pass::Forward) => turn
                .time(|| self.sum().forward(black_box(self.inputs), self.output(&mut outputs[0]))),
            (Family::Sum, Pass::Backward) => turn.time(|| {
                self.sum().backward(input(0), outputs.iter_mut().map(|term| self.output(term)))
            }),
            (Family::Reorder, Pass::Forward) => {
                turn.time(|| self.reorder().forward(input(0), self.output(&mut outputs[0])))
            }
            (Family::Reorder, Pass::Backward) => {
                turn.time(|| self.reorder().backward(input(0), self.output(&mut outputs[0])))
            }
            _ => unreachable!("`Case::validate` refuses {}", self.case),
        }
    }

    fn time_in_place(&self, outputs: &mut [TensorMut<'_>], turn: Turn) -> onednn::Result<Duration> {
        let ([data, others @ ..], inputs) = (outputs, self.inputs) else {
            unreachable!("every case has an output")
        };
        match (self.case.op.family(), self.case.pass) {
            (Family::Softmax { is_log }, pass) => {
                let softmax = self.softmax(is_log);
                turn.time(|| match pass {
                    Pass::Forward => softmax.forward_in_place(data),
                    _ => softmax.backward_from_output_in_place(&inputs[0], data),
                })
            }
            (Family::Activation(activation), pass) => {
                let activation = activation.context(self.context);
                turn.time(|| match pass {
                    Pass::Forward => activation.forward_in_place(data),
                    Pass::Backward => activation.backward_in_place(&inputs[0], data),
                    _ => activation.backward_from_output_in_place(&inputs[0], data),
                })
            }
            (Family::Prelu, Pass::Forward) => {
                turn.time(|| self.prelu().forward_in_place(data, &inputs[1]))
            }
            (Family::Prelu, Pass::Backward) => turn.time(|| {
                self.prelu().backward_in_place(&inputs[0], &inputs[1], data, &mut others[0])
            }),
            (Family::Arithmetic(arithmetic), _) => {
                let arithmetic = arithmetic.context(self.context);
                turn.time(|| match others {
                    [db] => arithmetic.backward_in_place(&inputs[0], &inputs[1], data, db),
                    _ => arithmetic.forward_in_place(data, &inputs[1]),
                })
            }
            (Family::Loss, _) => turn.time(|| match others {
                [loss] => self.loss().forward_training_in_place(data, &inputs[1], loss),
                _ => self.loss().backward_in_place(data, &inputs[1], &inputs[2]),
            }),
            (Family::Sum, Pass::Forward) => {
                turn.time(|| self.sum().forward_in_place(data, &inputs[1..]))
            }
            _ => unreachable!("`Case::validate` refuses {}", self.case),
        }
    }

    pub(super) fn plan(&self, outputs: &mut [TensorMut<'_>]) -> onednn::Result<Plan> {
        use onednn::Pass::*;

        if let Some(layer) = self.layer {
            return layer.plan(self, outputs);
        }
        let outputs: Vec<_> = outputs.iter_mut().map(|tensor| self.output(tensor)).collect();
        let family = self.case.op.family();
        let (apart, in_place) = match self.case.pass {
            Pass::Forward => (Forward, ForwardInPlace),
            Pass::ForwardTraining => (ForwardTraining, ForwardTrainingInPlace),
            _ if self.case.starts_from_output() => (BackwardFromOutput, BackwardFromOutputInPlace),
            _ => (Backward, BackwardInPlace),
        };
        let pass = if self.case.request == Request::InPlace { in_place } else { apart };
        match family {
            Family::Softmax { is_log } => self.softmax(is_log).plan(pass, self.inputs, &outputs),
            Family::Activation(activation) => {
                activation.context(self.context).plan(pass, self.inputs, &outputs)
            }
            Family::Prelu => self.prelu().plan(pass, self.inputs, &outputs),
            Family::Arithmetic(arithmetic) => {
                arithmetic.context(self.context).plan(pass, self.inputs, &outputs)
            }
            Family::Loss => self.loss().plan(pass, self.inputs, &outputs),
            Family::Concat => self.concat().plan(pass, self.inputs, &outputs),
            Family::Sum => self.sum().plan(pass, self.inputs, &outputs),
            Family::Reorder => self.reorder().plan(pass, self.inputs, &outputs),
            Family::Layer(_) => unreachable!("`Ours::new` readies every layer"),
        }
    }

    fn softmax(&self, is_log: bool) -> Softmax<'a> {
        let along = if is_log { Softmax::log } else { Softmax::new };
        let softmax =
            along(self.case.axis as isize).temperature(self.case.temperature).context(self.context);
        let softmax = self.case.causal_offset().map_or(softmax, |offset| softmax.causal(offset));
        let limit = if self.case.mask == Mask::Lengths { Softmax::lengths } else { Softmax::mask };
        iter::zip([limit, Softmax::bias, Softmax::temperatures], self.held)
            .fold(softmax, |softmax, (set, tensor)| {
                tensor.as_ref().map_or(softmax, |tensor| set(softmax, tensor))
            })
    }

    fn loss(&self) -> CrossEntropy<'a> {
        CrossEntropy::new(self.case.axis as isize).context(self.context)
    }

    fn concat(&self) -> Concat<'a> {
        Concat::new(self.case.axis as isize).context(self.context)
    }

    fn prelu(&self) -> Prelu<'a> {
        Prelu::new().context(self.context)
    }

    fn sum(&self) -> Sum<'a> {
        Sum::new().context(self.context)
    }

    fn reorder(&self) -> Reorder<'a> {
        Reorder::new().context(self.context)
    }

    pub(super) fn output<'t>(&self, tensor: &'t mut TensorMut<'_>) -> Output<'t> {
        match self.case.request {
            Request::Overwrite | Request::InPlace => black_box(tensor).overwrite(),
            Request::Accumulate => black_box(tensor).accumulate(),
        }
    }
}
