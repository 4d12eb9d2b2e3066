//! Maps a kind and a pass to the crate's operator and its method.

use onednn::internal::Signature;
use onednn::{
    Activation, ActivationIn, Arithmetic, Concat, Context, CrossEntropy, Pass, Prelu, Reorder,
    Softmax, Split, Sum, TensorRef,
};

use crate::op::*;
use crate::status::{Failure, Result};
use crate::view::Destination;

pub(crate) enum Operator<'a> {
    Softmax(Softmax<'a>),
    Activation(ActivationIn<'a>),
    Prelu(Prelu<'a>),
    Arithmetic(Arithmetic<'a>),
    Loss(CrossEntropy<'a>),
    Concat(Concat<'a>),
    Split(Split<'a>),
    Sum(Sum<'a>),
    Reorder(Reorder<'a>),
}

impl<'a> Operator<'a> {
    /// Takes in everything but the tensors that a softmax holds.
    #[inline]
    pub(crate) fn new(
        op: &onednn_rs_op,
        ignored_label: Option<i64>,
        context: &'a Context,
    ) -> Result<Self> {
        let axis = op.axis as isize;
        let softmax = |softmax: Softmax<'a>| {
            let softmax = softmax.temperature(op.temperature).context(context);
            match (op.is_causal, op.causal_offset) {
                (0, 0) => Ok(Self::Softmax(softmax)),
                (0, offset) => {
                    Err(Failure::invalid("causal_offset", "0, unless is_causal is set", offset))
                }
                (_, offset) => Ok(Self::Softmax(softmax.causal(offset))),
            }
        };
        let arithmetic = |arithmetic: Arithmetic<'a>| Self::Arithmetic(arithmetic.context(context));
        let activation = |activation: Activation| Self::Activation(activation.context(context));
        Ok(match op.kind {
            ONEDNN_RS_SOFTMAX => softmax(Softmax::new(axis))?,
            ONEDNN_RS_LOG_SOFTMAX => softmax(Softmax::log(axis))?,
            ONEDNN_RS_PRELU => Self::Prelu(Prelu::new().context(context)),
            ONEDNN_RS_CONCAT => Self::Concat(Concat::new(axis).context(context)),
            ONEDNN_RS_STACK => Self::Concat(Concat::stack(axis).context(context)),
            ONEDNN_RS_SPLIT => Self::Split(Split::new(axis).context(context)),
            ONEDNN_RS_SUM => Self::Sum(Sum::new().context(context)),
            ONEDNN_RS_REORDER => Self::Reorder(Reorder::new().context(context)),
            ONEDNN_RS_RELU => activation(Activation::Relu),
            ONEDNN_RS_LEAKY_RELU => activation(Activation::LeakyRelu(op.alpha)),
            ONEDNN_RS_ELU => activation(Activation::Elu(op.alpha)),
            ONEDNN_RS_SELU => activation(Activation::Selu),
            ONEDNN_RS_GELU => activation(Activation::Gelu),
            ONEDNN_RS_GELU_TANH => activation(Activation::GeluTanh),
            ONEDNN_RS_SIGMOID => activation(Activation::Sigmoid),
            ONEDNN_RS_LOG_SIGMOID => activation(Activation::LogSigmoid),
            ONEDNN_RS_TANH => activation(Activation::Tanh),
            ONEDNN_RS_SOFTPLUS => activation(Activation::Softplus),
            ONEDNN_RS_MISH => activation(Activation::Mish),
            ONEDNN_RS_SILU => activation(Activation::Silu),
            ONEDNN_RS_ADD => arithmetic(Arithmetic::add()),
            ONEDNN_RS_SUBTRACT => arithmetic(Arithmetic::subtract()),
            ONEDNN_RS_MULTIPLY => arithmetic(Arithmetic::multiply()),
            ONEDNN_RS_DIVIDE => arithmetic(Arithmetic::divide()),
            ONEDNN_RS_MIN => arithmetic(Arithmetic::min()),
            ONEDNN_RS_MAX => arithmetic(Arithmetic::max()),
            ONEDNN_RS_CROSS_ENTROPY => {
                let mean = CrossEntropy::new(axis).smoothing(op.smoothing).context(context);
                let mean = ignored_label.map_or(mean, |label| mean.ignoring(label));
                Self::Loss(match op.reduction {
                    ONEDNN_RS_REDUCE_MEAN => mean,
                    ONEDNN_RS_REDUCE_SUM => mean.sum(),
                    ONEDNN_RS_REDUCE_NONE => mean.per_lane(),
                    other => return Err(Failure::invalid("reduction", "0 to 2", other)),
                })
            }
            other => return Err(Failure::invalid("kind", "one that onednn_rs.h names", other)),
        })
    }

    /// What a pass takes. It is an error if the operator has no such pass.
    #[inline]
    pub(crate) fn signature(&self, pass: onednn_rs_pass) -> Result<&'static Signature> {
        let signatures = match self {
            Self::Softmax(op) => op.signatures(),
            Self::Activation(op) => op.signatures(),
            Self::Prelu(op) => op.signatures(),
            Self::Arithmetic(op) => op.signatures(),
            Self::Loss(op) => op.signatures(),
            Self::Concat(op) => op.signatures(),
            Self::Split(op) => op.signatures(),
            Self::Sum(op) => op.signatures(),
            Self::Reorder(op) => op.signatures(),
        };
        let pass = match pass {
            ONEDNN_RS_FORWARD => Pass::Forward,
            ONEDNN_RS_BACKWARD => Pass::Backward,
            ONEDNN_RS_BACKWARD_FROM_OUTPUT => Pass::BackwardFromOutput,
            ONEDNN_RS_FORWARD_TRAINING => Pass::ForwardTraining,
            other => return Err(Failure::invalid("pass", "0 to 3", other)),
        };
        signatures.iter().find(|signature| signature.pass == pass).ok_or_else(|| match pass {
            Pass::ForwardTraining => Failure::unsupported(
                "ONEDNN_RS_FORWARD_TRAINING of anything but a loss",
                "use ONEDNN_RS_FORWARD",
            ),
            Pass::Backward => Failure::unsupported(
                "softmax's gradient from its input",
                "use ONEDNN_RS_BACKWARD_FROM_OUTPUT",
            ),
            _ => Failure::unsupported(
                "this operator's gradient from its output",
                "use ONEDNN_RS_BACKWARD",
            ),
        })
    }

    /// Runs a pass on tensors that fit its signature.
    #[inline]
    pub(crate) fn run(
        &self,
        pass: onednn_rs_pass,
        inputs: &[TensorRef<'_>],
        outputs: &mut [Destination<'_>],
    ) -> onednn::Result<()> {
        use Operator::*;
        match (self, pass, inputs, outputs) {
            (Softmax(op), ONEDNN_RS_FORWARD, [x], [y]) => op.forward(x, y),
            (Softmax(op), _, [y, dy], [dx]) => op.backward_from_output(y, dy, dx),
            (Activation(op), ONEDNN_RS_FORWARD, [x], [y]) => op.forward(x, y),
            (Activation(op), ONEDNN_RS_BACKWARD, [x, dy], [dx]) => op.backward(x, dy, dx),
            (Activation(op), _, [y, dy], [dx]) => op.backward_from_output(y, dy, dx),
            (Prelu(op), ONEDNN_RS_FORWARD, [x, slope], [y]) => op.forward(x, slope, y),
            (Prelu(op), _, [x, slope, dy], [dx, d_slope]) => op.backward(x, slope, dy, dx, d_slope),
            (Arithmetic(op), _, [a, b], [y]) => op.forward(a, b, y),
            (Arithmetic(op), _, [a, b, dy], [da, db]) => op.backward(a, b, dy, da, db),
            (Loss(op), _, [x, labels], [loss]) => op.forward(x, labels, loss),
            (Loss(op), _, [x, labels], [dx, loss]) => op.forward_training(x, labels, dx, loss),
            (Loss(op), _, [x, labels, d_loss], [dx]) => op.backward(x, labels, d_loss, dx),
            (Concat(op), ONEDNN_RS_FORWARD, parts, [joined]) => op.forward(parts, joined),
            (Concat(op), _, [d_joined], d_parts) => op.backward(d_joined, d_parts),
            (Split(op), ONEDNN_RS_FORWARD, [joined], parts) => op.forward(joined, parts),
            (Split(op), _, d_parts, [d_joined]) => op.backward(d_parts, d_joined),
            (Sum(op), ONEDNN_RS_FORWARD, terms, [sum]) => op.forward(terms, sum),
            (Sum(op), _, [d_sum], d_terms) => op.backward(d_sum, d_terms),
            (Reorder(op), ONEDNN_RS_FORWARD, [x], [y]) => op.forward(x, y),
            (Reorder(op), _, [dy], [dx]) => op.backward(dy, dx),
            _ => unreachable!("the tensors fit the signature"),
        }
    }

    /// Runs a pass whose first output is the input that it replaces. That input's view is not used.
    pub(crate) fn run_in_place(
        &self,
        pass: onednn_rs_pass,
        inputs: &[TensorRef<'_>],
        outputs: &mut [Destination<'_>],
    ) -> onednn::Result<()> {
        use Operator::*;
        let [Destination::Overwrite(both), others @ ..] = outputs else {
            unreachable!("only an overwrite is in place");
        };
        match (self, pass, inputs, others) {
            (Softmax(op), ONEDNN_RS_FORWARD, [_], []) => op.forward_in_place(both),
            (Softmax(op), _, [y, _], []) => op.backward_from_output_in_place(y, both),
            (Activation(op), ONEDNN_RS_FORWARD, [_], []) => op.forward_in_place(both),
            (Activation(op), ONEDNN_RS_BACKWARD, [x, _], []) => op.backward_in_place(x, both),
            (Activation(op), _, [y, _], []) => op.backward_from_output_in_place(y, both),
            (Prelu(op), ONEDNN_RS_FORWARD, [_, slope], []) => op.forward_in_place(both, slope),
            (Prelu(op), _, [x, slope, _], [d_slope]) => {
                op.backward_in_place(x, slope, both, d_slope)
            }
            (Arithmetic(op), _, [_, b], []) => op.forward_in_place(both, b),
            (Arithmetic(op), _, [a, b, _], [db]) => op.backward_in_place(a, b, both, db),
            (Loss(op), _, [_, labels], [loss]) => op.forward_training_in_place(both, labels, loss),
            (Loss(op), _, [_, labels, d_loss], []) => op.backward_in_place(both, labels, d_loss),
            (Sum(op), ONEDNN_RS_FORWARD, [_, terms @ ..], []) => op.forward_in_place(both, terms),
            _ => unreachable!("the tensors fit a signature that has an input to replace"),
        }
    }
}
