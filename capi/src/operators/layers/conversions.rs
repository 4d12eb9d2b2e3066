//! The conversions between floats and bytes.

use onednn::{Dequantize, Quantize};

use crate::operators::{Given, Work, onednn_rs_kind, unknown};
use crate::status::Result;

/// From floats to bytes. FORWARD: x -> y. It needs `scale`, whose channels lie along `axis`.
pub const ONEDNN_RS_QUANTIZE: onednn_rs_kind = 450 as onednn_rs_kind;
/// From bytes to floats, called in the same way.
pub const ONEDNN_RS_DEQUANTIZE: onednn_rs_kind = 451 as onednn_rs_kind;

pub(super) fn lend(given: &Given<'_>, work: Work<'_>) -> Result<()> {
    match given.op.kind {
        ONEDNN_RS_QUANTIZE => work(
            &Quantize::new(given.settings.need("scale")?)
                .axis(given.axis()?)
                .context(given.context),
        ),
        ONEDNN_RS_DEQUANTIZE => work(
            &Dequantize::new(given.settings.need("scale")?)
                .axis(given.axis()?)
                .context(given.context),
        ),
        kind => Err(unknown(kind)),
    }
}
