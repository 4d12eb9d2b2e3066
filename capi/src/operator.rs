//! Makes the crate's operator from a description in C.

use std::iter::zip;

use onednn::{
    Activation, Arithmetic, Concat, Context, CrossEntropy, Operator, Pass, Prelu, Reorder,
    Signature, Softmax, Split, Sum, TensorRef,
};

use crate::op::*;
use crate::status::{Failure, Result};

/// The tensors among an operator's settings, in the order of [`HELD_NAMES`].
pub(crate) type Held<T> = [T; 4];

pub(crate) const HELD_NAMES: Held<&str> = ["mask", "lengths", "bias", "temperatures"];

impl onednn_rs_op {
    /// Lends the operator. `held` is `None` if the description points at no tensor.
    #[inline(always)]
    pub(crate) fn with_operator(
        &self,
        held: Option<&Held<Option<TensorRef<'_>>>>,
        ignored_label: Option<i64>,
        context: &Context,
        mut work: impl FnMut(&dyn Operator) -> Result<()>,
    ) -> Result<()> {
        let axis = self.axis as isize;
        if let ONEDNN_RS_SOFTMAX | ONEDNN_RS_LOG_SOFTMAX = self.kind {
            let (is_log, temperature) = (self.kind == ONEDNN_RS_LOG_SOFTMAX, self.temperature);
            let plain = || {
                let along = if is_log { Softmax::log(axis) } else { Softmax::new(axis) };
                along.temperature(temperature).context(context)
            };
            // A softmax has room for four views, so each move of one would slow a small call.
            return match (held, self.is_causal, self.causal_offset) {
                (None, 0, 0) => work(&plain()),
                (_, 0, 0) => work(&holding(plain(), held)),
                (_, 0, offset) => {
                    Err(Failure::invalid("causal_offset", "0, unless is_causal is set", offset))
                }
                (_, _, offset) => work(&holding(plain().causal(offset), held)),
            };
        }
        let operator: &dyn Operator = match self.kind {
            ONEDNN_RS_PRELU => &Prelu::new().context(context),
            ONEDNN_RS_CONCAT => &Concat::new(axis).context(context),
            ONEDNN_RS_STACK => &Concat::stack(axis).context(context),
            ONEDNN_RS_SPLIT => &Split::new(axis).context(context),
            ONEDNN_RS_SUM => &Sum::new().context(context),
            ONEDNN_RS_REORDER => &Reorder::new().context(context),
            ONEDNN_RS_RELU => &Activation::Relu.context(context),
            ONEDNN_RS_LEAKY_RELU => &Activation::LeakyRelu(self.alpha).context(context),
            ONEDNN_RS_ELU => &Activation::Elu(self.alpha).context(context),
            ONEDNN_RS_SELU => &Activation::Selu.context(context),
            ONEDNN_RS_GELU => &Activation::Gelu.context(context),
            ONEDNN_RS_GELU_TANH => &Activation::GeluTanh.context(context),
            ONEDNN_RS_SIGMOID => &Activation::Sigmoid.context(context),
            ONEDNN_RS_LOG_SIGMOID => &Activation::LogSigmoid.context(context),
            ONEDNN_RS_TANH => &Activation::Tanh.context(context),
            ONEDNN_RS_SOFTPLUS => &Activation::Softplus.context(context),
            ONEDNN_RS_MISH => &Activation::Mish.context(context),
            ONEDNN_RS_SILU => &Activation::Silu.context(context),
            ONEDNN_RS_ADD => &Arithmetic::add().context(context),
            ONEDNN_RS_SUBTRACT => &Arithmetic::subtract().context(context),
            ONEDNN_RS_MULTIPLY => &Arithmetic::multiply().context(context),
            ONEDNN_RS_DIVIDE => &Arithmetic::divide().context(context),
            ONEDNN_RS_MIN => &Arithmetic::min().context(context),
            ONEDNN_RS_MAX => &Arithmetic::max().context(context),
            ONEDNN_RS_CROSS_ENTROPY => &self.loss(ignored_label)?.context(context),
            other => return Err(Failure::invalid("kind", "one that onednn_rs.h names", other)),
        };
        if held.is_some() {
            let expected = "a softmax, for a mask, lengths, a bias or temperatures";
            return Err(Failure::invalid("kind", expected, self.kind));
        }
        work(operator)
    }

    fn loss<'a>(&self, ignored_label: Option<i64>) -> Result<CrossEntropy<'a>> {
        let mean = CrossEntropy::new(self.axis as isize).smoothing(self.smoothing);
        let mean = ignored_label.map_or(mean, |label| mean.ignoring(label));
        match self.reduction {
            ONEDNN_RS_REDUCE_MEAN => Ok(mean),
            ONEDNN_RS_REDUCE_SUM => Ok(mean.sum()),
            ONEDNN_RS_REDUCE_NONE => Ok(mean.per_lane()),
            other => Err(Failure::invalid("reduction", "0 to 2", other)),
        }
    }
}

fn holding<'a>(softmax: Softmax<'a>, held: Option<&Held<Option<TensorRef<'a>>>>) -> Softmax<'a> {
    let setters = [Softmax::mask, Softmax::lengths, Softmax::bias, Softmax::temperatures];
    zip(setters, held.into_iter().flatten()).fold(softmax, |softmax, (set, tensor)| {
        tensor.as_ref().map_or(softmax, |tensor| set(softmax, tensor))
    })
}

/// What a pass takes. It is an error if the operator has no such pass.
#[inline]
pub(crate) fn signature(
    operator: &dyn Operator,
    pass: onednn_rs_pass,
) -> Result<&'static Signature> {
    let pass = match pass {
        ONEDNN_RS_FORWARD => Pass::Forward,
        ONEDNN_RS_BACKWARD => Pass::Backward,
        ONEDNN_RS_BACKWARD_FROM_OUTPUT => Pass::BackwardFromOutput,
        ONEDNN_RS_FORWARD_TRAINING => Pass::ForwardTraining,
        other => return Err(Failure::invalid("pass", "0 to 3", other)),
    };
    operator.signatures().iter().find(|signature| signature.pass == pass).ok_or_else(
        || match pass {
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
        },
    )
}
