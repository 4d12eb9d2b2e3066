//! Products of matrices, and convolutions.

use onednn::{
    Activation, Convolution, Linear, Matmul, Operator, QuantizedProduct, Scale,
    TransposedConvolution,
};

use crate::operators::base::activation;
use crate::operators::{Given, With, Work, onednn_rs_kind, unknown};
use crate::status::{Failure, Result};

/// The product of matrices, batched as in NumPy. FORWARD: a, b -> c. BACKWARD: a, b, dc -> da, db.
/// On bytes it takes `x_scale` for a and `w_scale` for b, and may take `y_scale`.
pub const ONEDNN_RS_MATMUL: onednn_rs_kind = 400 as onednn_rs_kind;
/// x times the transpose of w. FORWARD: x, w -> y. BACKWARD_DATA: dy, w -> dx. BACKWARD_WEIGHTS:
/// x, dy -> dw, db. Settings: the tensors `bias` and `residual`, and the integer `activation`, a kind,
/// with its own settings. On bytes it takes `x_scale` and `w_scale`, and may take `y_scale` and
/// `residual_scale`.
pub const ONEDNN_RS_LINEAR: onednn_rs_kind = 401 as onednn_rs_kind;
/// A convolution in one to three dimensions, with the passes and settings of LINEAR. Further
/// settings: the lists `stride`, `padding`, `end_padding` and `dilation`, the integer `groups`, and
/// the flag `winograd`.
pub const ONEDNN_RS_CONVOLUTION: onednn_rs_kind = 402 as onednn_rs_kind;
/// The transposed convolution, whose w has the dims `[in, out / groups, ...]`. It is called as CONVOLUTION
/// is on floats, but has the list `output_padding` in place of `winograd`.
pub const ONEDNN_RS_TRANSPOSED_CONVOLUTION: onednn_rs_kind = 403 as onednn_rs_kind;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    match given.op.kind {
        ONEDNN_RS_MATMUL => {
            product(given, Matmul::new().context(given.context), Matmul::quantized, work)
        }
        ONEDNN_RS_LINEAR => linear(given, work),
        ONEDNN_RS_CONVOLUTION => convolution(given, work),
        ONEDNN_RS_TRANSPOSED_CONVOLUTION => transposed_convolution(given, work),
        kind => Err(unknown(kind)),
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

fn fused_activation(given: &Given<'_>) -> Result<Option<Activation>> {
    let Some(kind) = given.settings.get("activation")? else { return Ok(None) };
    match activation(kind, given, Some(given.op.alpha).filter(|alpha| !alpha.is_nan()))? {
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
