//! The operators that the feature `layers` adds.

use onednn::{
    Activation, ArgMax, Attention, BatchNorm, Convolution, Dequantize, Dropout, Embedding,
    GroupNorm, LayerNorm, Linear, Matmul, Operator, Pad, Pooling, Quantize, QuantizedPooling,
    QuantizedProduct, Reduce, Resize, RmsNorm, Rotary, Scale, Select, TopK, TransposedConvolution,
};

use super::{Given, With, Work, activation, unknown};
use crate::kind::*;
use crate::status::{Failure, Result};

/// PyTorch's default.
const EPSILON: f64 = 1e-5;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let Given { op, settings, context } = *given;
    let (kernel, axes) = (|| settings.need("kernel"), || settings.need("axes"));
    let (size, amounts) = (|| settings.need("size"), || settings.need("amounts"));
    match op.kind {
        ONEDNN_RS_MATMUL => product(given, Matmul::new().context(context), Matmul::quantized, work),
        ONEDNN_RS_LINEAR => linear(given, work),
        ONEDNN_RS_CONVOLUTION => convolution(given, work),
        ONEDNN_RS_TRANSPOSED_CONVOLUTION => transposed_convolution(given, work),
        ONEDNN_RS_MAX_POOLING => pooling(given, sliding(given, Pooling::max(kernel()?))?, work),
        ONEDNN_RS_AVERAGE_POOLING => {
            let average = sliding(given, Pooling::average(kernel()?))?;
            let average = average.with_flag(given, "exclude_padding", Pooling::exclude_padding)?;
            pooling(given, average, work)
        }
        ONEDNN_RS_GLOBAL_MAX_POOLING => pooling(given, Pooling::global_max(), work),
        ONEDNN_RS_GLOBAL_AVERAGE_POOLING => pooling(given, Pooling::global_average(), work),
        ONEDNN_RS_ADAPTIVE_MAX_POOLING => pooling(given, Pooling::adaptive_max(size()?), work),
        ONEDNN_RS_ADAPTIVE_AVERAGE_POOLING => {
            pooling(given, Pooling::adaptive_average(size()?), work)
        }
        ONEDNN_RS_BATCH_NORM => batch_norm(given, work),
        ONEDNN_RS_LAYER_NORM => layer_norm(given, work),
        ONEDNN_RS_RMS_NORM => rms_norm(given, work),
        ONEDNN_RS_GROUP_NORM => {
            let groups = settings.need("groups")?;
            group_norm(given, |epsilon| GroupNorm::new(groups, epsilon), work)
        }
        ONEDNN_RS_INSTANCE_NORM => group_norm(given, GroupNorm::instance, work),
        ONEDNN_RS_SUM_OVER => reduce(given, Reduce::sum(axes()?), work),
        ONEDNN_RS_MEAN_OVER => reduce(given, Reduce::mean(axes()?), work),
        ONEDNN_RS_MAX_OVER => reduce(given, Reduce::max(axes()?), work),
        ONEDNN_RS_MIN_OVER => reduce(given, Reduce::min(axes()?), work),
        ONEDNN_RS_L1_OVER => reduce(given, Reduce::l1(axes()?), work),
        ONEDNN_RS_L2_OVER => reduce(given, Reduce::l2(axes()?), work),
        ONEDNN_RS_LOG_SUM_EXP_OVER => reduce(given, Reduce::log_sum_exp(axes()?), work),
        ONEDNN_RS_ATTENTION => attention(given, work),
        ONEDNN_RS_ROTARY => {
            let is_interleaved = given.or("interleaved", false)?;
            let rotary = if is_interleaved { Rotary::interleaved() } else { Rotary::halves() };
            work(&rotary.context(context))
        }
        ONEDNN_RS_EMBEDDING => work(&Embedding::new().context(context)),
        ONEDNN_RS_TOP_K => {
            let top = TopK::new(settings.need("k")?, given.axis()?).context(context);
            work(&top.with_flag(given, "smallest", TopK::smallest)?)
        }
        ONEDNN_RS_ARG_MAX => {
            let search = ArgMax::new(given.axis()?).context(context);
            work(&search.with_flag(given, "keep_dims", ArgMax::keep_dims)?)
        }
        ONEDNN_RS_DROPOUT => {
            let seed = settings.need::<i64>("seed")?.cast_unsigned();
            work(&Dropout::new(settings.need("probability")?, seed).context(context))
        }
        ONEDNN_RS_QUANTIZE => {
            work(&Quantize::new(settings.need("scale")?).axis(given.axis()?).context(context))
        }
        ONEDNN_RS_DEQUANTIZE => {
            work(&Dequantize::new(settings.need("scale")?).axis(given.axis()?).context(context))
        }
        ONEDNN_RS_SELECT => work(&Select::new().context(context)),
        ONEDNN_RS_RESIZE_NEAREST => resize(given, Resize::nearest(size()?), work),
        ONEDNN_RS_RESIZE_NEAREST_EXACT => resize(given, Resize::nearest_exact(size()?), work),
        ONEDNN_RS_RESIZE_LINEAR => resize(given, Resize::linear(size()?), work),
        ONEDNN_RS_PAD_CONSTANT => {
            work(&Pad::constant(amounts()?, given.or("value", 0.0)?).context(context))
        }
        ONEDNN_RS_PAD_REFLECT => work(&Pad::reflect(amounts()?).context(context)),
        ONEDNN_RS_PAD_REPLICATE => work(&Pad::replicate(amounts()?).context(context)),
        kind => {
            work(&further_activation(kind, given)?.ok_or_else(|| unknown(kind))?.context(context))
        }
    }
}

fn linear(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let linear = Linear::new()
        .context(given.context)
        .with_tensor(given, "bias", Linear::bias)?
        .with_tensor(given, "residual", Linear::residual)?;
    let linear = fused_activation(given)?.into_iter().fold(linear, Linear::activation);
    product(given, linear, Linear::quantized, work)
}

fn convolution(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let layer = Convolution::new()
        .context(given.context)
        .with(given, "stride", Convolution::stride)?
        .with(given, "padding", Convolution::padding)?
        .with(given, "end_padding", Convolution::end_padding)?
        .with(given, "dilation", Convolution::dilation)?
        .with(given, "groups", Convolution::groups)?
        .with_flag(given, "winograd", Convolution::winograd)?
        .with_tensor(given, "bias", Convolution::bias)?
        .with_tensor(given, "residual", Convolution::residual)?;
    let layer = fused_activation(given)?.into_iter().fold(layer, Convolution::activation);
    product(given, layer, Convolution::quantized, work)
}

fn transposed_convolution(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let layer = TransposedConvolution::new()
        .context(given.context)
        .with(given, "stride", TransposedConvolution::stride)?
        .with(given, "padding", TransposedConvolution::padding)?
        .with(given, "end_padding", TransposedConvolution::end_padding)?
        .with(given, "output_padding", TransposedConvolution::output_padding)?
        .with(given, "dilation", TransposedConvolution::dilation)?
        .with(given, "groups", TransposedConvolution::groups)?
        .with_tensor(given, "bias", TransposedConvolution::bias)?
        .with_tensor(given, "residual", TransposedConvolution::residual)?;
    work(&fused_activation(given)?.into_iter().fold(layer, TransposedConvolution::activation))
}

/// `None` if the kind is none of the activations that the core lacks.
pub(super) fn further_activation(
    kind: onednn_rs_kind,
    given: &Given<'_>,
) -> Result<Option<Activation>> {
    Ok(Some(match kind {
        ONEDNN_RS_HARDSWISH => Activation::Hardswish,
        ONEDNN_RS_HARDSIGMOID => Activation::Hardsigmoid,
        ONEDNN_RS_CLIP => {
            Activation::Clip(given.or("min", f64::NEG_INFINITY)?, given.or("max", f64::INFINITY)?)
        }
        ONEDNN_RS_EXP => Activation::Exp,
        ONEDNN_RS_LOG => Activation::Log,
        ONEDNN_RS_SQRT => Activation::Sqrt,
        ONEDNN_RS_ABS => Activation::Abs,
        _ => return Ok(None),
    }))
}

fn fused_activation(given: &Given<'_>) -> Result<Option<Activation>> {
    let Some(kind) = given.settings.get("activation")? else { return Ok(None) };
    match activation(kind, given, None)? {
        None => Err(Failure::invalid("activation", "the kind of an activation", kind)),
        found => Ok(found),
    }
}

/// Lends the layer, or its form on bytes if x has a scale.
fn product<'a, Layer: Operator>(
    given: &Given<'a>,
    layer: Layer,
    quantized: fn(Layer, Scale<'a>, Scale<'a>) -> QuantizedProduct<'a>,
    work: Work<'_>,
) -> Result<()> {
    let settings = given.settings;
    let Some(x_scale) = settings.get("x_scale")? else { return work(&layer) };
    let mut on_bytes = quantized(layer, x_scale, settings.need("w_scale")?);
    if let Some(scale) = settings.get("residual_scale")? {
        on_bytes = on_bytes.residual(settings.need::<&onednn::TensorRef<'_>>("residual")?, scale);
    }
    work(&on_bytes.with(given, "y_scale", QuantizedProduct::output)?)
}

fn sliding<'a>(given: &Given<'a>, pooling: Pooling<'a>) -> Result<Pooling<'a>> {
    pooling
        .with(given, "stride", Pooling::stride)?
        .with(given, "padding", Pooling::padding)?
        .with(given, "end_padding", Pooling::end_padding)?
        .with(given, "dilation", Pooling::dilation)?
        .with_flag(given, "ceil_mode", Pooling::ceil_mode)
}

fn pooling<'a>(given: &Given<'a>, pooling: Pooling<'a>, work: Work<'_>) -> Result<()> {
    let pooling = pooling.context(given.context);
    if given.or("with_indices", false)? {
        return work(&pooling.with_indices());
    }
    let Some(x_scale) = given.settings.get("x_scale")? else { return work(&pooling) };
    work(&pooling.quantized(x_scale).with(given, "y_scale", QuantizedPooling::output)?)
}

fn batch_norm(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let norm = BatchNorm::new(given.or("epsilon", EPSILON)?)
        .with_tensor(given, "scale", BatchNorm::scale)?
        .with_tensor(given, "shift", BatchNorm::shift)?
        .with_flag(given, "frozen", BatchNorm::frozen)?;
    work(&norm.context(given.context))
}

fn layer_norm(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let norm = LayerNorm::new(given.or("epsilon", EPSILON)?)
        .with(given, "last_axes", LayerNorm::last_axes)?
        .with_tensor(given, "scale", LayerNorm::scale)?
        .with_tensor(given, "shift", LayerNorm::shift)?;
    work(&norm.context(given.context))
}

fn rms_norm(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let norm = RmsNorm::new(given.or("epsilon", EPSILON)?)
        .with(given, "last_axes", RmsNorm::last_axes)?
        .with_tensor(given, "scale", RmsNorm::scale)?;
    work(&norm.context(given.context))
}

fn group_norm<'a>(
    given: &Given<'a>,
    with_epsilon: impl FnOnce(f64) -> GroupNorm<'a>,
    work: Work<'_>,
) -> Result<()> {
    let norm = with_epsilon(given.or("epsilon", EPSILON)?)
        .with_tensor(given, "scale", GroupNorm::scale)?
        .with_tensor(given, "shift", GroupNorm::shift)?;
    work(&norm.context(given.context))
}

fn resize<'a>(given: &Given<'a>, resize: Resize<'a>, work: Work<'_>) -> Result<()> {
    work(&resize.with_flag(given, "align_corners", Resize::align_corners)?.context(given.context))
}

fn reduce<'a>(given: &Given<'a>, reduce: Reduce<'a>, work: Work<'_>) -> Result<()> {
    work(&reduce.with_flag(given, "keep_dims", Reduce::keep_dims)?.context(given.context))
}

fn attention(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let attention = Attention::new()
        .with(given, "scale", Attention::scale)?
        .with_tensor(given, "bias", Attention::bias)?
        .with_tensor(given, "mask", Attention::mask)?
        .with_tensor(given, "lengths", Attention::lengths)?;
    work(&given.causal()?.into_iter().fold(attention, Attention::causal).context(given.context))
}
