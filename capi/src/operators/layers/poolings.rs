//! The poolings.

use onednn::{Pooling, QuantizedPooling};

use crate::operators::{Given, With, Work, onednn_rs_kind, unknown};
use crate::status::Result;

/// The maximum of each window. FORWARD: x -> y. FORWARD_TRAINING: x -> y, indices. BACKWARD:
/// indices, dy -> dx. It needs the list `kernel`. Other settings: a convolution's four lists, and the
/// flag `ceil_mode`. On bytes it takes `x_scale`, and may take `y_scale`. With the flag `with_indices`,
/// FORWARD gives y and indices, which are i32, u32 or i64 and count within the spatial axes of x.
pub const ONEDNN_RS_MAX_POOLING: onednn_rs_kind = 410 as onednn_rs_kind;
/// The average of each window, with those settings and the flag `exclude_padding`. It has no indices.
pub const ONEDNN_RS_AVERAGE_POOLING: onednn_rs_kind = 411 as onednn_rs_kind;
/// The maximum over all axes after the first two. It takes only the scales and `with_indices`.
pub const ONEDNN_RS_GLOBAL_MAX_POOLING: onednn_rs_kind = 412 as onednn_rs_kind;
/// The average over all axes after the first two. It takes only the scales.
pub const ONEDNN_RS_GLOBAL_AVERAGE_POOLING: onednn_rs_kind = 413 as onednn_rs_kind;
/// The maximum of as many windows as the list `size` asks for. It takes the scales and `with_indices`.
pub const ONEDNN_RS_ADAPTIVE_MAX_POOLING: onednn_rs_kind = 414 as onednn_rs_kind;
/// The average of as many windows as the list `size` asks for. It takes the scales.
pub const ONEDNN_RS_ADAPTIVE_AVERAGE_POOLING: onednn_rs_kind = 415 as onednn_rs_kind;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let (kernel, size) = (|| given.settings.need("kernel"), || given.settings.need("size"));
    match given.op.kind {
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
        kind => Err(unknown(kind)),
    }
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
