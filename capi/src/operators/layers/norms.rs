//! The norms.

use onednn::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};

use crate::operators::{Given, With, Work, onednn_rs_kind, unknown};
use crate::status::Result;

/// Normalises each channel. FORWARD: x, mean, variance -> y, which may replace x. FORWARD_TRAINING:
/// x -> y, mean, variance. BACKWARD: x, mean, variance, dy -> dx, d_scale, d_shift. Settings: the real
/// `epsilon`, by default 1e-5, the tensors `scale` and `shift`, and the flag `frozen`.
pub const ONEDNN_RS_BATCH_NORM: onednn_rs_kind = 420 as onednn_rs_kind;
/// Normalises each row. It is called as BATCH_NORM is, but FORWARD takes x alone, and it has the
/// integer `last_axes` in place of `frozen`.
pub const ONEDNN_RS_LAYER_NORM: onednn_rs_kind = 421 as onednn_rs_kind;
/// Divides each row by its root mean square. It is called as LAYER_NORM is, with one statistic,
/// mean_square, and with no `shift` or d_shift.
pub const ONEDNN_RS_RMS_NORM: onednn_rs_kind = 422 as onednn_rs_kind;
/// Normalises each group of channels of each sample. It is called as LAYER_NORM is, but needs the
/// integer `groups` in place of `last_axes`.
pub const ONEDNN_RS_GROUP_NORM: onednn_rs_kind = 423 as onednn_rs_kind;
/// A GROUP_NORM with a group for each channel, and so without `groups`.
pub const ONEDNN_RS_INSTANCE_NORM: onednn_rs_kind = 424 as onednn_rs_kind;

/// PyTorch's default.
const EPSILON: f64 = 1e-5;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    match given.op.kind {
        ONEDNN_RS_BATCH_NORM => batch_norm(given, work),
        ONEDNN_RS_LAYER_NORM => layer_norm(given, work),
        ONEDNN_RS_RMS_NORM => rms_norm(given, work),
        ONEDNN_RS_GROUP_NORM => {
            let groups = given.settings.need("groups")?;
            group_norm(given, |epsilon| GroupNorm::new(groups, epsilon), work)
        }
        ONEDNN_RS_INSTANCE_NORM => group_norm(given, GroupNorm::instance, work),
        kind => Err(unknown(kind)),
    }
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
