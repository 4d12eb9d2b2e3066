//! The activations that the core lacks.

use onednn::Activation;

use crate::operators::{Given, onednn_rs_kind};
use crate::status::Result;

/// x * hardsigmoid(x). This and the kinds below are called as RELU is, but need the layers.
pub const ONEDNN_RS_HARDSWISH: onednn_rs_kind = 500 as onednn_rs_kind;
/// (x + 3) / 6, kept between 0 and 1.
pub const ONEDNN_RS_HARDSIGMOID: onednn_rs_kind = 501 as onednn_rs_kind;
/// x, kept between the reals `min` and `max`, which by default are infinite.
pub const ONEDNN_RS_CLIP: onednn_rs_kind = 502 as onednn_rs_kind;
/// The exponential.
pub const ONEDNN_RS_EXP: onednn_rs_kind = 503 as onednn_rs_kind;
/// The natural logarithm.
pub const ONEDNN_RS_LOG: onednn_rs_kind = 504 as onednn_rs_kind;
/// The square root.
pub const ONEDNN_RS_SQRT: onednn_rs_kind = 505 as onednn_rs_kind;
/// The absolute value.
pub const ONEDNN_RS_ABS: onednn_rs_kind = 506 as onednn_rs_kind;

/// `None` if the kind is none of these.
pub(in crate::operators) fn further_activation(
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
