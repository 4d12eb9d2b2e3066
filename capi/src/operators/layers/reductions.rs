//! The reductions.

use onednn::Reduce;

use crate::operators::{Given, With, Work, onednn_rs_kind, unknown};
use crate::status::Result;

/// The sum over the list `axes`. FORWARD: x -> y. BACKWARD: x, dy -> dx. It has the flag `keep_dims`.
pub const ONEDNN_RS_SUM_OVER: onednn_rs_kind = 430 as onednn_rs_kind;
/// The mean, called in the same way.
pub const ONEDNN_RS_MEAN_OVER: onednn_rs_kind = 431 as onednn_rs_kind;
/// The greatest element, called in the same way.
pub const ONEDNN_RS_MAX_OVER: onednn_rs_kind = 432 as onednn_rs_kind;
/// The least element, called in the same way.
pub const ONEDNN_RS_MIN_OVER: onednn_rs_kind = 433 as onednn_rs_kind;
/// The sum of the absolute values, called in the same way.
pub const ONEDNN_RS_L1_OVER: onednn_rs_kind = 434 as onednn_rs_kind;
/// The root of the sum of the squares, called in the same way.
pub const ONEDNN_RS_L2_OVER: onednn_rs_kind = 435 as onednn_rs_kind;
/// The logarithm of the sum of the exponentials, called in the same way.
pub const ONEDNN_RS_LOG_SUM_EXP_OVER: onednn_rs_kind = 436 as onednn_rs_kind;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    let axes = || given.settings.need("axes");
    match given.op.kind {
        ONEDNN_RS_SUM_OVER => reduce(given, Reduce::sum(axes()?), work),
        ONEDNN_RS_MEAN_OVER => reduce(given, Reduce::mean(axes()?), work),
        ONEDNN_RS_MAX_OVER => reduce(given, Reduce::max(axes()?), work),
        ONEDNN_RS_MIN_OVER => reduce(given, Reduce::min(axes()?), work),
        ONEDNN_RS_L1_OVER => reduce(given, Reduce::l1(axes()?), work),
        ONEDNN_RS_L2_OVER => reduce(given, Reduce::l2(axes()?), work),
        ONEDNN_RS_LOG_SUM_EXP_OVER => reduce(given, Reduce::log_sum_exp(axes()?), work),
        kind => Err(unknown(kind)),
    }
}

fn reduce<'a>(given: &Given<'a>, reduce: Reduce<'a>, work: Work<'_>) -> Result<()> {
    work(&reduce.with_flag(given, "keep_dims", Reduce::keep_dims)?.context(given.context))
}
