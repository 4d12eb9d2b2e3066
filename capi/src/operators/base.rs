//! The operators that every build has.

use onednn::{Activation, Arithmetic, Concat, CrossEntropy, Prelu, Reorder, Softmax, Split, Sum};

use super::{Given, With, Work, onednn_rs_kind, unknown};
use crate::op::{ONEDNN_RS_REDUCE_MEAN, ONEDNN_RS_REDUCE_NONE, ONEDNN_RS_REDUCE_SUM};
use crate::status::{Failure, Result};

/// Softmax along `axis`. Settings: the real `temperature`, the integer `causal`, and the tensors
/// `bias`, `mask`, `lengths` and `temperatures`.
pub const ONEDNN_RS_SOFTMAX: onednn_rs_kind = 1 as onednn_rs_kind;
/// The logarithm of softmax, with the same settings.
pub const ONEDNN_RS_LOG_SOFTMAX: onednn_rs_kind = 2 as onednn_rs_kind;
/// x if x > 0, else slope * x, where the slope is a tensor.
pub const ONEDNN_RS_PRELU: onednn_rs_kind = 3 as onednn_rs_kind;
/// Joins parts along `axis`. On bytes, `x_scale` has a scale for each part, and `y_scale` may be given.
pub const ONEDNN_RS_CONCAT: onednn_rs_kind = 4 as onednn_rs_kind;
/// Joins equal parts along a new `axis`, with the same settings.
pub const ONEDNN_RS_STACK: onednn_rs_kind = 5 as onednn_rs_kind;
/// Copies into parts along `axis`. Their dims say where to cut.
pub const ONEDNN_RS_SPLIT: onednn_rs_kind = 6 as onednn_rs_kind;
/// Adds tensors of equal dims.
pub const ONEDNN_RS_SUM: onednn_rs_kind = 7 as onednn_rs_kind;
/// Copies into another layout or element type.
pub const ONEDNN_RS_REORDER: onednn_rs_kind = 8 as onednn_rs_kind;
/// x if x > 0, else 0.
pub const ONEDNN_RS_RELU: onednn_rs_kind = 100 as onednn_rs_kind;
/// x if x > 0, else `alpha` * x.
pub const ONEDNN_RS_LEAKY_RELU: onednn_rs_kind = 101 as onednn_rs_kind;
/// x if x > 0, else `alpha` * (exp(x) - 1).
pub const ONEDNN_RS_ELU: onednn_rs_kind = 102 as onednn_rs_kind;
/// The scaled elu.
pub const ONEDNN_RS_SELU: onednn_rs_kind = 103 as onednn_rs_kind;
/// x times the normal distribution function of x.
pub const ONEDNN_RS_GELU: onednn_rs_kind = 104 as onednn_rs_kind;
/// Gelu, approximated by tanh.
pub const ONEDNN_RS_GELU_TANH: onednn_rs_kind = 105 as onednn_rs_kind;
/// 1 / (1 + exp(-x)).
pub const ONEDNN_RS_SIGMOID: onednn_rs_kind = 106 as onednn_rs_kind;
/// log(sigmoid(x)).
pub const ONEDNN_RS_LOG_SIGMOID: onednn_rs_kind = 107 as onednn_rs_kind;
/// The hyperbolic tangent.
pub const ONEDNN_RS_TANH: onednn_rs_kind = 108 as onednn_rs_kind;
/// log(1 + exp(x)).
pub const ONEDNN_RS_SOFTPLUS: onednn_rs_kind = 109 as onednn_rs_kind;
/// x * tanh(softplus(x)).
pub const ONEDNN_RS_MISH: onednn_rs_kind = 110 as onednn_rs_kind;
/// x * sigmoid(x).
pub const ONEDNN_RS_SILU: onednn_rs_kind = 111 as onednn_rs_kind;
/// a + b. As in NumPy, dims are matched from the last, and a 1 or a missing dim repeats.
pub const ONEDNN_RS_ADD: onednn_rs_kind = 200 as onednn_rs_kind;
/// a - b.
pub const ONEDNN_RS_SUBTRACT: onednn_rs_kind = 201 as onednn_rs_kind;
/// a * b.
pub const ONEDNN_RS_MULTIPLY: onednn_rs_kind = 202 as onednn_rs_kind;
/// a / b.
pub const ONEDNN_RS_DIVIDE: onednn_rs_kind = 203 as onednn_rs_kind;
/// The smaller of a and b, or NaN if either is.
pub const ONEDNN_RS_MIN: onednn_rs_kind = 204 as onednn_rs_kind;
/// The larger of a and b, or NaN if either is.
pub const ONEDNN_RS_MAX: onednn_rs_kind = 205 as onednn_rs_kind;
/// The loss of logits whose classes lie along `axis`. Settings: the real `smoothing`, the
/// integers `reduction` and `ignoring`, and the tensor `weights`, with one for each class.
pub const ONEDNN_RS_CROSS_ENTROPY: onednn_rs_kind = 300 as onednn_rs_kind;

#[inline(always)]
pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let Given { op, context, .. } = *given;
    match op.kind {
        ONEDNN_RS_SOFTMAX => softmax(given, Softmax::new, work),
        ONEDNN_RS_LOG_SOFTMAX => softmax(given, Softmax::log, work),
        ONEDNN_RS_PRELU => work(&Prelu::new().context(context)),
        ONEDNN_RS_CONCAT => concat(given, Concat::new, work),
        ONEDNN_RS_STACK => concat(given, Concat::stack, work),
        ONEDNN_RS_SPLIT => work(&Split::new(given.axis()?).context(context)),
        ONEDNN_RS_SUM => work(&Sum::new().context(context)),
        ONEDNN_RS_REORDER => work(&Reorder::new().context(context)),
        ONEDNN_RS_ADD => work(&Arithmetic::add().context(context)),
        ONEDNN_RS_SUBTRACT => work(&Arithmetic::subtract().context(context)),
        ONEDNN_RS_MULTIPLY => work(&Arithmetic::multiply().context(context)),
        ONEDNN_RS_DIVIDE => work(&Arithmetic::divide().context(context)),
        ONEDNN_RS_MIN => work(&Arithmetic::min().context(context)),
        ONEDNN_RS_MAX => work(&Arithmetic::max().context(context)),
        ONEDNN_RS_CROSS_ENTROPY => work(&loss(given)?.context(context)),
        kind => match activation(kind, given, Some(op.alpha))? {
            Some(activation) => work(&activation.context(context)),
            None => Err(unknown(kind)),
        },
    }
}

#[inline(always)]
fn softmax<'a>(given: &Given<'a>, along: fn(isize) -> Softmax<'a>, work: Work<'_>) -> Result<()> {
    let (axis, temperature) = (given.axis()?, given.or("temperature", given.op.temperature)?);
    let plain = || along(axis).temperature(temperature).context(given.context);
    let causal = given.causal()?;
    // A softmax has room for four views, so each move of one would slow a small call.
    if given.settings.is_empty() && causal.is_none() {
        return work(&plain());
    }
    let softmax = causal
        .into_iter()
        .fold(plain(), Softmax::causal)
        .with_tensor(given, "bias", Softmax::bias)?
        .with_tensor(given, "mask", Softmax::mask)?
        .with_tensor(given, "lengths", Softmax::lengths)?
        .with_tensor(given, "temperatures", Softmax::temperatures)?;
    work(&softmax)
}

fn concat<'a>(given: &Given<'a>, along: fn(isize) -> Concat<'a>, work: Work<'_>) -> Result<()> {
    let concat = along(given.axis()?).context(given.context);
    #[cfg(feature = "layers")]
    if let Some(scales) = given.settings.get("x_scale")? {
        let on_bytes = concat.quantized(scales);
        return work(&on_bytes.with(given, "y_scale", onednn::QuantizedConcat::output)?);
    }
    work(&concat)
}

fn loss<'a>(given: &Given<'a>) -> Result<CrossEntropy<'a>> {
    let mean = CrossEntropy::new(given.axis()?)
        .smoothing(given.or("smoothing", given.op.smoothing)?)
        .with(given, "ignoring", CrossEntropy::ignoring)?
        .with_tensor(given, "weights", CrossEntropy::weights)?;
    match given.or("reduction", given.op.reduction)? {
        ONEDNN_RS_REDUCE_MEAN => Ok(mean),
        ONEDNN_RS_REDUCE_SUM => Ok(mean.sum()),
        ONEDNN_RS_REDUCE_NONE => Ok(mean.per_lane()),
        other => Err(Failure::invalid("reduction", "0 to 2", other)),
    }
}

/// `None` if the kind is no activation. Without the setting `alpha` or a `default`, it has its usual alpha.
#[inline]
pub(super) fn activation(
    kind: onednn_rs_kind,
    given: &Given<'_>,
    default: Option<f64>,
) -> Result<Option<Activation>> {
    let alpha = |usual| given.or("alpha", default.unwrap_or(usual));
    Ok(Some(match kind {
        ONEDNN_RS_RELU => Activation::Relu,
        ONEDNN_RS_LEAKY_RELU => Activation::LeakyRelu(alpha(0.01)?),
        ONEDNN_RS_ELU => Activation::Elu(alpha(1.0)?),
        ONEDNN_RS_SELU => Activation::Selu,
        ONEDNN_RS_GELU => Activation::Gelu,
        ONEDNN_RS_GELU_TANH => Activation::GeluTanh,
        ONEDNN_RS_SIGMOID => Activation::Sigmoid,
        ONEDNN_RS_LOG_SIGMOID => Activation::LogSigmoid,
        ONEDNN_RS_TANH => Activation::Tanh,
        ONEDNN_RS_SOFTPLUS => Activation::Softplus,
        ONEDNN_RS_MISH => Activation::Mish,
        ONEDNN_RS_SILU => Activation::Silu,
        #[cfg(feature = "layers")]
        _ => return super::layers::further_activation(kind, given),
        #[cfg(not(feature = "layers"))]
        _ => return Ok(None),
    }))
}
