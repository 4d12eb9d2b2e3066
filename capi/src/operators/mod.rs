//! Makes the crate's operator from a kind and its settings.
//!
//! An operator takes each of its settings by name, as the type that its setter has. The call then
//! refuses any setting that was not taken, so no list of names is kept anywhere else.

#[cfg(feature = "layers")]
mod layers;

use onednn::{
    Activation, Arithmetic, Concat, Context, CrossEntropy, Operator, Prelu, Reorder, Softmax,
    Split, Sum, TensorRef,
};

use crate::kind::*;
use crate::op::*;
use crate::settings::{FromValue, Settings};
use crate::status::{Failure, Result};

/// What is done with the operator. It is lent rather than returned, since it would have to be boxed.
type Work<'w> = &'w mut dyn FnMut(&dyn Operator) -> Result<()>;

/// Hands `work` the operator that `op` describes.
#[inline(always)]
pub(crate) fn lend(
    op: &onednn_rs_op,
    settings: &Settings<'_>,
    context: &Context,
    work: Work<'_>,
) -> Result<()> {
    let given = &Given { op, settings, context };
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
        #[cfg(feature = "layers")]
        kind if LAYER_KINDS.contains(&kind) => layers::lend(given, work),
        #[cfg(not(feature = "layers"))]
        kind if LAYER_KINDS.contains(&kind) => Err(Failure::without_layers("a layer")),
        kind => match activation(kind, given, Some(op.alpha))? {
            Some(activation) => work(&activation.context(context)),
            None => Err(unknown(kind)),
        },
    }
}

#[cold]
fn unknown(kind: onednn_rs_kind) -> Failure {
    Failure::invalid("kind", "one that onednn_rs.h names", kind)
}

/// What an operator is made from.
struct Given<'a> {
    op: &'a onednn_rs_op,
    settings: &'a Settings<'a>,
    context: &'a Context,
}

impl<'a> Given<'a> {
    #[inline]
    fn or<T: FromValue<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.settings.get(name)?.unwrap_or(default))
    }

    #[inline]
    fn axis(&self) -> Result<isize> {
        Ok(self.or("axis", self.op.axis)? as isize)
    }

    /// The number of cached keys, if the operator is causal.
    #[inline]
    fn causal(&self) -> Result<Option<usize>> {
        match (self.settings.get("causal")?, self.op.is_causal, self.op.causal_offset) {
            (Some(cached), ..) => Ok(Some(cached)),
            (None, 0, 0) => Ok(None),
            (None, 0, offset) => {
                Err(Failure::invalid("causal_offset", "0, unless is_causal is set", offset))
            }
            (None, _, offset) => Ok(Some(offset)),
        }
    }
}

/// Each method calls a setter of the operator, if the setting of that name was given.
trait With: Sized {
    #[inline(always)]
    fn with<'a, T: FromValue<'a>>(
        self,
        given: &Given<'a>,
        name: &str,
        set: impl FnOnce(Self, T) -> Self,
    ) -> Result<Self> {
        Ok(match given.settings.get(name)? {
            Some(value) => set(self, value),
            None => self,
        })
    }

    /// A setter of a tensor is generic, so this says which type it gets.
    #[inline(always)]
    fn with_tensor<'a>(
        self,
        given: &Given<'a>,
        name: &str,
        set: impl FnOnce(Self, &'a TensorRef<'a>) -> Self,
    ) -> Result<Self> {
        self.with(given, name, set)
    }

    #[cfg(feature = "layers")]
    #[inline(always)]
    fn with_flag(
        self,
        given: &Given<'_>,
        name: &str,
        set: impl FnOnce(Self) -> Self,
    ) -> Result<Self> {
        Ok(if given.or(name, false)? { set(self) } else { self })
    }
}

impl<T: Operator> With for T {}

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
fn activation(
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
        _ => return layers::further_activation(kind, given),
        #[cfg(not(feature = "layers"))]
        _ => return Ok(None),
    }))
}
